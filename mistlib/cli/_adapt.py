"""``mistlib adapt``: fill in a target table's missing labels."""

import os
import sys
import warnings
from argparse import Namespace
from pathlib import Path

import pandas as pd

import mistlib
from mistlib.cli import _tables, _writing
from mistlib.cli._tables import Table
from mistlib.cli._values import is_date, is_identifier, is_missing, is_number, spelling_key, tidy


def adapt(args: Namespace) -> None:
    _check_outputs(args)
    source, target = (
        _tables.read(
            file, decimal=args.decimal, dates=args.dates, sheet=args.sheet, missing=args.missing
        )
        for file in (args.source, args.target)
    )
    _writing.check(Path(args.output), len(target.cells))
    label, categories = source.find(args.label), source.select(args.categories)
    target_label = target.find(label) if target.matches(label) else label
    y_source = _source_labels(source, label, exact=label in categories)
    y_target = _target_labels(target, target_label, y_source)
    left_out = [label, *source.select(args.ignore)]
    X_source, X_target = _features(source, target, left_out, categories)

    model = mistlib.AVDA(
        recipe=args.recipe,
        steps=args.steps,
        pretrain_steps=args.pretrain_steps,
        random_state=args.seed,
        device=args.device,
        progress=sys.stderr.isatty(),
    )
    model.fit(X_source.loc[y_source.index], y_source, X_target=X_target, y_target=y_target)
    proba = pd.DataFrame(model.predict_proba(X_target), X_target.index, model.classes_)

    predicted = proba.idxmax(axis=1)
    given, mark = y_target.notna(), target.habits.decimal or "."
    rows = target.cells.copy()
    rows[target_label] = y_target.where(given, predicted)
    for name, column in {
        f"predicted_{target_label}": predicted,
        "probability": proba.max(axis=1).map(lambda p: f"{p:.4f}".replace(".", mark)),
        "label_origin": given.map({True: "given", False: "predicted"}),
    }.items():
        while name in rows.columns:
            name += "_new"
        rows[name] = column
    _writing.write(Path(args.output), rows, target.separator, mark)
    print(f"Wrote {args.output}: {given.sum():,} labels given, {(~given).sum():,} predicted")
    if args.save_model:
        model.save(args.save_model)
        print(f"Saved the model as {args.save_model}")


def _check_outputs(args: Namespace) -> None:
    """Refuse, before any work is done, to write where we must not or cannot."""
    taken = {Path(args.source): "the source table", Path(args.target): "the target table"}
    for path in map(Path, filter(None, (args.output, args.save_model))):
        for other, role in taken.items():
            both_exist = path.exists() and other.exists()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise ValueError(f"{path} is {role}, which is never overwritten; choose another")
        if path.exists() and not path.is_file():
            raise ValueError(f"cannot write {path}: it is not an ordinary file")
        if not path.resolve().parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(path.resolve().parent, os.W_OK):
            raise ValueError(f"cannot write {path}: its folder is read-only")
        taken[path] = "the output table"


def _key(text: str) -> str:
    """What the spellings of one category share in two files: 1 and 1.0, Male and MALE."""
    if is_number(text):
        whole, _, fraction = text.replace(",", ".").partition(".")
        return text if fraction.strip("0") else whole
    return spelling_key(text)


def _respell(values: pd.Series, known: pd.Series) -> pd.Series:
    """Write each value as `known` most often writes it, unless `known` has it exactly."""
    spellings = known.value_counts().index
    usual = {_key(text): text for text in spellings[::-1]}
    mapping = {t: t if t in spellings else usual.get(_key(t), t) for t in values.dropna().unique()}
    return values.map(mapping).astype(object)


def _source_labels(source: Table, label: str, *, exact: bool) -> pd.Series:
    labels = source.values(label, as_text=True).dropna()
    if not exact:
        usual = labels.groupby(labels.map(_key)).agg(lambda texts: texts.mode()[0])
        labels = labels.map(_key).map(usual).astype(object)
    if labels.nunique() > max(20, len(labels) / 2):
        raise ValueError(
            f"{source.path}, column {label!r}: {labels.nunique():,} different values in "
            f"{len(labels):,} rows are not classes; adapt predicts classes, not amounts"
        )
    if unlabelled := len(source.cells) - len(labels):
        message = f"{source.path}: {unlabelled:,} rows have no {label!r} and are left out"
        warnings.warn(message, stacklevel=2)
    return labels


def _target_labels(target: Table, label: str, y_source: pd.Series) -> pd.Series:
    if label not in target.cells.columns:
        message = f"{target.path} has no column {label!r}, so no target label guides the adaptation"
        warnings.warn(message, stacklevel=2)
        return pd.Series(None, target.cells.index, dtype=object)
    labels = _respell(target.values(label, as_text=True), y_source)
    known = labels.isin(y_source.unique())
    for row, text in labels[~known].dropna().drop_duplicates().items():
        if not is_missing(text) and _key(text) != "-1":
            classes = ", ".join(map(repr, sorted(y_source.unique())[:20]))
            raise ValueError(
                f"{target.path}: the label {text!r} in row {row} is not among the source's "
                f"({classes}); empty the cell if the row has no label"
            )
    return labels.where(known, None)


def _kind(table: Table, name: str, values: pd.Series) -> tuple[str, str]:
    """What a column holds, and its first value as the file has it."""
    first = tidy(table.cells[name][values.notna()].iloc[0])
    return "text" if values.dtype == object else "dates" if is_date(first) else "numbers", first


def _features(
    source: Table, target: Table, left_out: list[str], categories: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The columns to learn from, under the source's names. The target may have more."""
    ours, theirs = {}, {}
    for name in (name for name in source.cells.columns if name not in left_out):
        values = source.values(name, as_text=name in categories)
        if values.isna().all() or (name not in categories and is_identifier(values)):
            reason = "is empty" if values.isna().all() else "only names or counts the rows"
            warnings.warn(f"column {name!r} {reason}, and is not used", stacklevel=2)
            continue
        if not target.matches(name):
            raise ValueError(
                f"{target.path} has no column {name!r}, which {source.path} has; "
                "name it in --ignore to do without"
            )
        is_text = values.dtype == object
        other = target.values(target.find(name), as_text=is_text)
        if not is_text and other.notna().any():
            kind, _ = _kind(source, name, values)
            other_kind, example = _kind(target, target.find(name), other)
            if kind != other_kind:
                raise ValueError(
                    f"column {name!r} has {kind} in {source.path} but {other_kind} in "
                    f"{target.path}, such as {example!r}; write both alike, or name it in --ignore"
                )
        ours[name], theirs[name] = values, _respell(other, values) if is_text else other
    if not ours:
        raise ValueError(f"{source.path} has no column to learn from")
    # As categories, so that AVDA does not wonder whether the text is numbers.
    chosen = {name: "category" for name in ours if name in categories}
    return pd.DataFrame(ours).astype(chosen), pd.DataFrame(theirs).astype(chosen)
