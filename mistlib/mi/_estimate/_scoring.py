"""Scoring a fitted model on rows that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np
import torch
from torch import Tensor

from mistlib.mi._estimate._sample import Problem

NEGATIVES = 1536
_CHUNK = 512


@dataclass
class Model:
    """A critic: `pairs(i, j)` scores every x at rows `i` against every y at rows `j`.

    If `normalized`, the scores are the log-ratio q(x, y) / (q(x) q(y)) of a density.
    """

    pairs: Callable[[np.ndarray, np.ndarray], Tensor]
    normalized: bool = False


@dataclass
class Scores:
    """For each row: its term of the InfoNCE bound, and the critic's own value."""

    bound: np.ndarray
    own: np.ndarray
    ceiling: float

    def unconfirmed(self) -> float:
        """How far the bound lies under the least it would be if the critic were the true log-ratio.

        The M - 1 negatives of a true ratio sum to M - 1 on average, so by Jensen's inequality
        the bound is then at least the mean of the soft minimum of the log-ratio and ln M.
        """
        expected = -np.logaddexp(-self.own + np.log1p(-np.exp(-self.ceiling)), -self.ceiling)
        return float(np.mean(expected - self.bound))


def score(
    problem: Problem, model: Model, rows: np.ndarray, spare: np.ndarray, negatives: int = NEGATIVES
) -> Scores:
    """Score `rows`, against every label or against other rows and then the `spare` ones."""
    y, pool = problem.y, np.concatenate([rows, spare])
    size = min(len(pool), negatives)
    if y.is_label:
        counts = np.bincount(y.codes)
        examples = np.empty(len(counts), dtype=np.int64)
        examples[y.codes] = np.arange(len(y))
        log_weight = torch.as_tensor(np.log(counts / len(y)), device=problem.device)
    chunk = _CHUNK * NEGATIVES // max(len(counts), 32) if y.is_label else min(_CHUNK, size)
    parts = []
    for start in range(0, len(rows), chunk):
        batch = rows[start : start + chunk]
        if y.is_label:
            f = model.pairs(batch, examples)
            own = f.gather(1, torch.as_tensor(y.codes[batch, None], device=f.device))[:, 0]
            normalizer = (f + log_weight).logsumexp(1)
        else:
            f = model.pairs(batch, pool[(start + np.arange(size)) % len(pool)])
            own, top = f.diagonal(), f.amax(1, keepdim=True)
            # exp2 is three times as fast as exp on some processors.
            normalizer = (f - top).float().mul_(1 / log(2)).clamp_(min=-60).exp2_().mean(
                1
            ).log() + top[:, 0]
        parts.append(torch.stack([own - normalizer, own]).double())
    # One part in n of "independent" keeps the bound valid, and no outlier can cost over ln n.
    mixed = np.logaddexp(torch.cat(parts, 1).cpu().numpy() + np.log1p(-1 / len(y)), -log(len(y)))
    return Scores(mixed[0], mixed[1], np.inf if y.is_label else log(min(len(pool), NEGATIVES)))
