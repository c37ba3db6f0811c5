"""For a label y: count the labels in each cell of a partition of x."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mistlib.mi._estimate._sample import Sample
from mistlib.mi._estimate._scoring import Model


def table(sample: Sample) -> Model | None:
    """The cells are the distinct values of a discrete x."""
    x, y = sample.problem.x, sample.problem.y
    return _smoothed(sample, x.codes) if x.discrete and y.is_label else None


def tree(sample: Sample) -> Model | None:
    """The cells are the leaves of a decision tree, which finds sharp edges and rare labels."""
    x, y = sample.problem.x, sample.problem.y
    if not y.is_label or x.is_label or y.codes.max() > min(256, len(sample.rows) / 4):
        return None
    kept = sample.relevant[0][:16].cpu().numpy() if x.width > 8 else np.arange(x.width)
    if not len(kept):
        return None
    chunks = np.array_split(np.arange(len(x)), 1 + len(x) // 20_000)
    features = np.concatenate([x.features(rows)[:, kept].astype(np.float32) for rows in chunks])
    from sklearn.tree import DecisionTreeClassifier  # slow to import, and only labels need it

    # Grown past splits that gain nothing, as parity needs, and cut back to those worth 8 bits.
    model = DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=3,
        max_leaf_nodes=max(64, 4 * int(y.codes.max())),
        ccp_alpha=8 / len(sample.rows),
        random_state=0,
    )
    model.fit(features[sample.rows], y.codes[sample.rows])
    return _smoothed(sample, model.apply(features))


def _smoothed(sample: Sample, cells: np.ndarray) -> Model:
    """Label frequencies by cell, drawn towards p(y) as far as the choosing rows favour."""
    problem, rows, labels = sample.problem, sample.all_rows, sample.problem.y.codes
    share = np.bincount(labels) / len(labels)
    counts = sparse.csr_array(
        (np.ones(len(rows)), (cells[rows], labels[rows])), shape=(cells.max() + 1, len(share))
    )
    size, check = counts.sum(1), problem.choosing
    seen = counts[cells[check], labels[check]] / share[labels[check]]
    strengths = np.geomspace(0.01, 1e4, 25)[:, None]
    gains = np.log((seen + strengths) / (size[cells[check]] + strengths)).mean(1)
    strength = strengths[gains.argmax(), 0]

    def pairs(rows_x: np.ndarray, rows_y: np.ndarray) -> Tensor:
        seen = counts[cells[rows_x]].toarray()[:, labels[rows_y]] / share[labels[rows_y]]
        ratio = (seen + strength) / (size[cells[rows_x], None] + strength)
        return torch.as_tensor(np.log(ratio), device=problem.device)

    return Model(pairs)
