"""The one training loop, and evaluation."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from mistlib._device import resolve_device
from mistlib.mi._base import MIEstimator, paired, whole_number

Data = Mapping[str, Any] | tuple[Any, Any]
_CHECK_EVERY = 50  # steps between looks at the loss, each of which waits for the device


def train_mi_estimator(
    estimator: MIEstimator,
    train_data: Data,
    *,
    valid_data: Data | None = None,
    valid_percentage: float = 0.1,
    batch_size: int = 128,
    max_epochs: int = 10,
    lr: float = 3e-3,
    weight_decay: float = 0.0,
    lr_annealing: bool = False,
    early_stopping: bool = True,
    patience: int = 5,
    prepare: bool = True,
    device: str | torch.device | None = None,
    seed: int = 0,
    verbose: bool = False,
) -> pd.DataFrame:
    """Train `estimator` in place with AdamW, and return the log.

    Args:
        estimator: Any estimator. One with nothing to train is prepared and evaluated once.
        train_data: ``{"x": x, "y": y}`` or ``(x, y)``: tensors, arrays or tables of numbers.
        valid_data: Rows to validate on after each epoch.
        valid_percentage: Without `valid_data`, the fraction of rows to hold out for it (0.1 is
            a tenth).
        batch_size: Rows a step. A last batch of one row joins the one before.
        max_epochs: Passes over the rows, at most.
        lr: The learning rate.
        weight_decay: AdamW's weight decay.
        lr_annealing: Whether the rate falls to zero along half a cosine.
        early_stopping: Whether to stop once the validation loss has not improved for `patience`
            epochs, and to end with the parameters of the best epoch. It needs validation rows.
        patience: See `early_stopping`.
        prepare: Whether to begin with ``estimator.prepare`` on the training rows. Turn it off
            for an estimator that you have trained unprepared, whose units it would change.
        device: Where to move the estimator and data; by default, where the estimator is.
        seed: Fixes the split, the batches and any draws. The global random state is left alone.
        verbose: Whether to show a progress bar.

    Returns:
        The columns ``epoch``, ``iteration`` (both from 1), ``split`` (``"train"`` for each step,
        ``"valid"`` for each epoch), ``name`` (``"loss"``, ``"mutual_information"``) and ``value``.

    Raises:
        FloatingPointError: If the loss stops being finite. The estimator is put back to its best
            epoch, or without early stopping to its last whole one.
    """
    for name, value in dict(
        batch_size=batch_size, max_epochs=max_epochs, patience=patience
    ).items():
        whole_number(name, value)
    if not 0 <= valid_percentage < 1:
        raise ValueError(f"valid_percentage is a fraction from 0 to below 1: {valid_percentage}")
    if not 0 < lr < math.inf:
        raise ValueError(f"lr must be positive, got {lr}")
    x, y = _place(estimator, train_data, device)
    parameters = [p for p in estimator.parameters() if p.requires_grad]
    with _running(estimator, seed, x.device), torch.enable_grad():
        valid = None if valid_data is None else _shuffle(*_place(estimator, valid_data, x.device))
        if valid is None and valid_percentage and parameters:
            held = max(2, round(valid_percentage * len(x)))
            if len(x) - held < 2:
                raise ValueError(f"{len(x)} rows are too few to hold {held} out for validation")
            x, y = _shuffle(x, y)
            valid, x, y = (x[:held], y[:held]), x[held:], y[held:]
        if prepare:
            estimator.prepare(x, y)
        if not parameters:
            size = estimator.default_batch_size and batch_size
            return _table([(1, [0], "train", _average(estimator, *_shuffle(x, y), size)[None])])

        fused = x.device.type in ("cpu", "cuda")
        optimizer = torch.optim.AdamW(parameters, lr, weight_decay=weight_decay, fused=fused)
        total = max_epochs * len(_batches(x, y, batch_size))
        log: list[tuple[int, Any, str, Tensor]] = []
        step, best, waited, kept = 0, math.inf, 0, _snapshot(estimator)
        with tqdm(total=total, unit="step", disable=not verbose) as bar:
            for epoch in range(1, max_epochs + 1):
                estimator.train()
                batches = _batches(*_shuffle(x, y), batch_size)
                for start in range(0, len(batches), _CHECK_EVERY):
                    values: list[Tensor] = []
                    for batch in batches[start : start + _CHECK_EVERY]:
                        if lr_annealing:
                            rate = lr * (1 + math.cos(math.pi * step / total)) / 2
                            optimizer.param_groups[0]["lr"] = rate
                        values += _step(estimator, optimizer, *batch)
                        step += 1
                    chunk = torch.stack(values).view(-1, 2).cpu()
                    steps = range(step - len(chunk) + 1, step + 1)
                    if len(bad := (~chunk[:, 0].isfinite()).nonzero()):
                        estimator.load_state_dict(kept)
                        raise FloatingPointError(
                            f"the loss of {type(estimator).__name__} is not finite at step "
                            f"{steps[bad[0]]} (epoch {epoch}); try a lower lr, and look for "
                            "outliers or values that a density cannot produce"
                        )
                    log.append((epoch, steps, "train", chunk))
                    bar.set_postfix(epoch=epoch, nats=float(chunk[:, 1].mean()), refresh=False)
                    bar.update(len(chunk))
                if valid is not None:
                    log.append(
                        (epoch, [step], "valid", _average(estimator, *valid, batch_size)[None])
                    )
                if valid is None or not early_stopping:
                    kept = _snapshot(estimator)
                elif (loss := float(log[-1][3][0, 0])) < best or best == math.inf:
                    best, waited, kept = min(best, loss), 0, _snapshot(estimator)
                elif (waited := waited + 1) >= patience:
                    break
        estimator.load_state_dict(kept)
        optimizer.zero_grad()
    return _table(log)


def evaluate_mi(
    estimator: MIEstimator,
    data: Data | None = None,
    *,
    train_data: Data | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    device: str | torch.device | None = None,
    seed: int = 0,
) -> float:
    """Return the estimate on `data` in nats: the mean over batches, each weighted by its size.

    A bound holds only on rows that the estimator was not trained on.

    Args:
        estimator: Any estimator; it is not changed, except to move it to `device`.
        data: As for :func:`train_mi_estimator`.
        train_data: Another name for `data`.
        batch_size: Rows a batch, which is the N of estimators with negatives. By default the
            estimator's ``default_batch_size``. A last batch of one row joins the one before.
        shuffle: Whether to shuffle the rows, so that negatives are random even in sorted data.
        device: As for :func:`train_mi_estimator`.
        seed: Fixes the order and any draws. The global random state is left alone.

    >>> from mistlib.mi import DoE, MultivariateCorrelatedNormal
    >>> p = MultivariateCorrelatedNormal(rho=0.75)
    >>> estimate = evaluate_mi(DoE(p.conditional("x"), p.marginal("y")), p.sample([20_000]))
    >>> abs(estimate - p.mutual_information()) < 0.04
    True
    """
    given = [rows for rows in (data, train_data) if rows is not None]
    if len(given) != 1:
        raise TypeError("give the rows once, as data or as train_data")
    x, y = _place(estimator, given[0], device)
    size = estimator.default_batch_size
    if batch_size is not None:
        size = whole_number("batch_size", batch_size)
    with _running(estimator, seed, x.device):
        return float(_average(estimator, *(_shuffle(x, y) if shuffle else (x, y)), size)[1])


def _step(
    estimator: MIEstimator, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    """Make one update, and return the loss and the estimate without waiting for the device."""
    loss, rows = estimator.terms(x, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach(), rows.detach().mean()


@torch.no_grad()
def _average(estimator: MIEstimator, x: Tensor, y: Tensor, batch_size: int | None) -> Tensor:
    """The loss and the estimate over all rows, shape (2,), on the CPU."""
    estimator.eval()
    sums = []
    for batch in _batches(x, y, batch_size or len(x)):
        loss, rows = estimator.terms(*batch)
        sums.append(torch.stack([loss, rows.mean()]) * len(batch[0]))
    return torch.stack(sums).cpu().double().sum(0) / len(x)


def _batches(x: Tensor, y: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    cuts = list(range(size, len(x) - 1, size))  # a row alone would have no negatives
    return list(zip(x.tensor_split(cuts), y.tensor_split(cuts), strict=True))


def _shuffle(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    order = torch.randperm(len(x), device=x.device)
    return x[order], y[order]


def _snapshot(estimator: MIEstimator) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in estimator.state_dict().items()}


def _place(estimator: MIEstimator, data: Data, device: Any) -> tuple[Tensor, Tensor]:
    """Check the data, and bring it and the estimator to one device and one float type."""
    if isinstance(data, Mapping | pd.DataFrame) and "x" in data and "y" in data:
        data = data["x"], data["y"]
    if not isinstance(data, tuple | list) or len(data) != 2:
        found = f"the keys {list(data)}" if isinstance(data, Mapping) else type(data).__name__
        raise TypeError(f"the data must be {{'x': x, 'y': y}} or (x, y), got {found}")
    x, y = paired(_tensor("x", data[0]), _tensor("y", data[1]))
    if device is not None:
        estimator.to(device := resolve_device(device))
    own = chain(estimator.parameters(), estimator.buffers(), (x, y), [x[:0] * 1.0])
    like = next(tensor for tensor in own if tensor.is_floating_point())
    x, y = _cast("x", x, like.dtype), _cast("y", y, like.dtype)
    return x.to(device or like.device), y.to(device or like.device)


def _cast(name: str, value: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring floats to `dtype`, and say what that loses. Integers, which may be labels, stay."""
    cast = value.to(dtype)
    if bad := int((~cast.isfinite()).flatten(1).any(1).sum()):
        raise ValueError(f"{name} is NaN or infinite in {bad} of its {len(value)} rows, as {dtype}")
    if value.dtype != dtype and len(value) > 1:
        exact = value.cpu().double()
        if ((cast.cpu() - exact).std(0) > 0.01 * exact.std(0)).any():
            warnings.warn(
                f"a column of {name} varies too little around its mean for {dtype}, which rounds "
                "the variation away; subtract the mean, or call estimator.double()",
                stacklevel=4,
            )
    return cast if value.is_floating_point() else value


def _tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        array = np.asarray(value)
        try:
            value = torch.from_numpy(array.astype(int if array.dtype.kind in "biu" else float))
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold numbers only: {error}") from None
    return value.long() if value.dtype == torch.bool else value.detach()


@contextmanager
def _running(estimator: MIEstimator, seed: int, device: torch.device) -> Iterator[None]:
    """Seed the random numbers; afterwards restore them, and each module's training mode."""
    modes = [(module, module.training) for module in estimator.modules()]
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(whole_number("seed", seed, least=0))
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(int(seed))
        try:
            yield
        finally:
            for module, mode in modes:
                module.training = mode


def _table(log: list[tuple[int, Any, str, Tensor]]) -> pd.DataFrame:
    keys = [(epoch, step, split) for epoch, steps, split, _ in log for step in steps]
    wide = pd.DataFrame(keys, columns=["epoch", "iteration", "split"])
    values = torch.cat([chunk.double() for *_, chunk in log]).numpy()
    tidy = wide.loc[wide.index.repeat(2)].reset_index(drop=True)
    return tidy.assign(name=["loss", "mutual_information"] * len(wide), value=values.ravel())
