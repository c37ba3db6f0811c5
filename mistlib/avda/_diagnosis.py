"""What a fitted model's embedding knows, and signs that adapting went wrong."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.special import entr

from mistlib.avda._guesses import neighbors
from mistlib.avda._losses import class_posterior, gaussian_kl
from mistlib.avda._model import Model
from mistlib.avda._training import draw

MAX_ROWS = 2000
_Row = tuple[str, float, str, str, bool]


class View(NamedTuple):
    """Rows of one domain, as the encoder sees them; `y` is -1 where there is no label."""

    x: Tensor
    y: Tensor
    domain: int


@torch.no_grad()
def diagnose(
    model: Model, augment: Callable[[Tensor], Tensor], target: View, source: View | None = None
) -> pd.DataFrame:
    rows = [*_class_information(model, target)]
    if source is not None:
        rows += _domain_information(model, source, target)
    rows += _signs(model, augment, target)
    columns = ["quantity", "value", "unit", "kind", "needs_labels"]
    return pd.DataFrame(rows, columns=columns).set_index("quantity")


def _class_information(model: Model, view: View) -> Iterator[_Row]:
    if not (labeled := view.y >= 0).any():
        return
    x, y = _some(MAX_ROWS, view.x[labeled], view.y[labeled])
    q_z, p_z = model.encode(x), model.prior()
    log_pi = model.prior.pi[view.domain].log()
    cross_entropy = -class_posterior(q_z.sample(), p_z, log_pi).gather(1, y[:, None]).mean()
    entropy = entr(y.bincount() / len(y)).sum()
    yield "I(z; y)", float(entropy - cross_entropy), "nats", "lower bound", True
    rate = gaussian_kl(q_z, p_z).gather(1, y[:, None]).mean()
    yield "I(x; z | y)", float(rate), "nats", "upper bound", True


def _domain_information(model: Model, *views: View) -> Iterator[_Row]:
    """With as many rows from one domain as from the other, so that the most is ln 2."""
    from mistlib.mi import estimate_mi

    for name, given in (("I(z; domain)", False), ("I(z; domain | y)", True)):
        known = [(v.x[v.y >= 0], v.y[v.y >= 0]) if given else (v.x, v.y) for v in views]
        if (n := min(MAX_ROWS // 2, *(len(x) for x, _ in known))) < 20:
            continue
        x, y = map(torch.cat, zip(*(_some(n, *rows) for rows in known), strict=True))
        z, domain = model.encode(x).sample(), np.repeat(["source", "target"], n)
        labels = y.cpu().numpy().astype(str) if given else None
        with torch.enable_grad():
            result = estimate_mi(z, domain, given=labels, device=z.device)
        yield name, result.value, "nats", "estimate", given


def _signs(model: Model, augment: Callable[[Tensor], Tensor], view: View) -> Iterator[_Row]:
    (x,) = _some(MAX_ROWS, view.x)
    q = model.classify(x, view.domain).exp()
    label = q.argmax(1)
    changed = model.classify(augment(x.clone()), view.domain).argmax(1) != label
    yield "prediction entropy", float(entr(q).sum(1).mean()), "nats", "sign", False
    yield "classes in use", float(entr(q.mean(0)).sum().exp()), "classes", "sign", False
    yield "flips under augmentation", float(changed.float().mean()), "share", "sign", False
    if len(x) > 1:
        differs = label[neighbors(x.flatten(1), 5)[:, 1:]] != label[:, None]
        yield "neighbor disagreement", float(differs.float().mean()), "share", "sign", False


def _some(n: int, *columns: Tensor) -> tuple[Tensor, ...]:
    return draw(n, *columns, replace=False)
