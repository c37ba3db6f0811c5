"""``mistlib mi``: one estimate from a table, or a ranking of its columns."""

import json
import math
import warnings
from argparse import Namespace
from typing import Any

import pandas as pd
from tqdm import tqdm

import mistlib
from mistlib.cli import _tables
from mistlib.cli._values import is_identifier

_FIELDS = ("value", "bits", "stderr", "interval", "p_value", "method", "warnings", "n_rows")


def mi(args: Namespace) -> None:
    table = _tables.read(
        args.file, decimal=args.decimal, dates=args.dates, sheet=args.sheet, missing=args.missing
    )
    x, y, given, ignored, categories = map(
        table.select, (args.x, args.y, args.given, args.ignore, args.categories)
    )

    def frame(names: list[str]) -> pd.DataFrame:
        values = pd.DataFrame({n: table.values(n, as_text=n in categories) for n in names})
        if empty := [name for name in names if values[name].isna().all()]:
            raise ValueError(f"{table.path}, column {empty[0]!r}: it has no values")
        return values

    y_values, given_values = frame(y), frame(given) if given else None

    def estimate(x_values: pd.DataFrame) -> dict[str, Any]:
        options = {"method": args.method, "seed": args.seed, "device": args.device}
        with warnings.catch_warnings(action="ignore"):  # they are in the result too
            result = mistlib.estimate_mi(x_values, y_values, given=given_values, **options)
        names = {"x": list(x_values.columns), "y": y, "given": given}
        return names | {field: getattr(result, field) for field in _FIELDS}

    if x:
        results = [estimate(frame(x))]
    else:
        others = [name for name in table.cells.columns if name not in (*y, *given, *ignored)]
        results, skipped = [], {}
        for name in tqdm(others, unit="column", disable=None, leave=False):
            try:
                values = frame([name])
                if values[name].dtype == object and is_identifier(values[name]):
                    raise ValueError(f"column {name!r} has different text in nearly every row")
                results.append(estimate(values))
            except ValueError as error:
                skipped[name] = str(error)
        if not results:
            raise ValueError(next(iter(skipped.values()), f"{table.path} has no other column"))
        for name, reason in skipped.items():
            warnings.warn(f"{name!r} is not ranked: {reason}", stacklevel=2)
        results.sort(key=lambda result: (-result["value"], result["x"]))

    if args.json:
        print(json.dumps(_finite(results[0] if x else results), indent=2))
    else:
        _print(results, bits=args.bits)


def _finite(value: Any) -> Any:
    """The same structure with None for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _print(results: list[dict[str, Any]], *, bits: bool) -> None:
    unit, scale = ("bits", 1 / math.log(2)) if bits else ("nats", 1)
    digits = 5 if max(result["interval"][1] for result in results) < 0.02 else 3

    def amount(nats: float) -> str:
        return f"{nats * scale:z.{digits}f}"

    rows = [["x", unit, "95% interval", "p-value", "method"]]
    for result in results:
        p_value = "-" if result["p_value"] is None else f"{result['p_value']:.2g}"
        interval = " to ".join(map(amount, result["interval"]))
        rows += [
            [", ".join(result["x"]), amount(result["value"]), interval, p_value, result["method"]]
        ]
    y, given = (", ".join(results[0][key]) for key in ("y", "given"))
    print(f"Information about {y}" + (f", given {given}" if given else ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for result in results:
        for warning in result["warnings"]:
            print(f"Warning ({', '.join(result['x'])}): {warning}")
