"""From the checked arguments of ``fit`` to the tensors that training draws from."""

from collections.abc import Sequence

import numpy as np
import torch

from mistlib.avda import _images, _tables
from mistlib.avda._guesses import floored
from mistlib.avda._inputs import Domains
from mistlib.avda._model import TARGET
from mistlib.avda._recipe import Recipe
from mistlib.avda._training import Data

# The source's and, if there is one, the target's.
Codecs = Sequence[_images.Images | _tables.Table]


def longest_side(given: Domains) -> int | None:
    """Of any image in either domain; None for tables."""
    if given.rows[0].ndim == 2:
        return None
    return max(map(_images.longest_side, given.rows, given.names))


def describe(given: Domains, recipe: Recipe, keep_shape: bool) -> tuple[Codecs, np.ndarray]:
    """How to encode each domain, and the class proportions, shape (2, K), that each starts with."""
    pi = np.tile(np.bincount(given.y_source) / len(given.y_source), (2, 1))
    if given.rows[0].ndim > 2:
        return _images.fit(given.rows, recipe, like_source=keep_shape), pi
    tables, target = _tables.fit(
        given.rows, given.names, recipe.scaling, given.y_source, given.y_target
    )
    if recipe.target_proportions and len(tables) > 1:
        pi[TARGET] = floored(torch.tensor(target)).numpy()
    return tables, pi


def encode(given: Domains, codecs: Codecs, device: torch.device) -> Data:
    """The target is split before it is encoded, which spares a copy of its largest form."""
    rows, names, _, y_s, y_t = given
    x_s = codecs[0].encode(rows[0], names[0]).to(device)
    x_t, x_u = (
        codecs[-1].encode(rows[-1][part], names[-1]).to(device) if part.any() else x_s[:0]
        for part in (y_t >= 0, y_t < 0)
    )
    y = [torch.tensor(labels, device=device).long() for labels in (y_s, y_t[y_t >= 0])]
    return Data(x_s, y[0], x_t, y[1], x_u)
