"""Random changes that keep a row's class: warps for images, noise and dropout for tables."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from mistlib.avda._images import standardize
from mistlib.avda._networks import WIDE


def chosen(own: object, built_in: bool, scaling: str) -> Callable[[Tensor], Tensor]:
    """The user's function if `own` is one, else ours if `built_in`, else no change."""
    if callable(own):
        return own
    return partial(_augment, scaling=scaling) if built_in else torch.clone


def check(augment: Callable[[Tensor], Tensor], x: Tensor) -> None:
    out = augment(x.clone())
    if not isinstance(out, Tensor) or (out.shape, out.dtype) != (x.shape, x.dtype):
        got = f"{out.dtype} of shape {tuple(out.shape)}" if isinstance(out, Tensor) else type(out)
        raise ValueError(
            f"augment must return a tensor like its input, {x.dtype} of shape {tuple(x.shape)}; "
            f"got {got}"
        )


def _augment(x: Tensor, scaling: str) -> Tensor:
    """A changed copy of a batch, scaled as the batch was."""
    if x.ndim == 2:
        return _perturb(x)
    x = _change_contrast(_warp(x))
    return standardize(x) if scaling == "standard" else x


def _perturb(x: Tensor) -> Tensor:
    # Among few columns each may be the only one that tells the class, so none is dropped.
    drop = 0.4 * min(1, max(0, (x.shape[1] - 8) / (WIDE - 8)))
    x = x * (torch.rand_like(x) >= drop) / (1 - drop)
    return x if x.shape[1] >= WIDE else x + 0.1 * torch.randn_like(x)


def _warp(x: Tensor) -> Tensor:
    """Zoom, stretch, turn, shear and shift each image, and bend it a little."""
    n, _, height, width = x.shape
    zoom, stretch, turn, shear, right, down = 2 * torch.rand(6, n, device=x.device) - 1
    s_y = (0.25 * zoom).exp()
    s_x = s_y * (0.1 * stretch).exp()
    a, b = 0.2 * turn, 0.2 * turn + 0.15 * shear
    affine = [
        s_x * a.cos(),
        s_y * a.sin(),
        -s_x * b.sin(),
        s_y * b.cos(),
        0.12 * right,
        0.12 * down,
    ]
    basis = _basis(height, width, x.device)  # (pixels, 16)
    bend = 0.02 * torch.randn(n, basis.shape[1] - 3, 2, device=x.device)
    weights = torch.cat([torch.stack(affine, 1).view(n, 3, 2), bend], 1)
    grid = (weights.mT @ basis.T).mT.reshape(n, height, width, 2)
    return grid_sample(x, grid, padding_mode="border", align_corners=False)


@lru_cache(maxsize=8)
def _basis(height: int, width: int, device: torch.device) -> Tensor:
    """Functions of a pixel's place (u, v): u, v and 1 for an affine map, then slow waves."""
    sides = [(torch.arange(n, device=device) + 0.5) * 2 / n - 1 for n in (height, width)]
    v, u = (side.flatten() for side in torch.meshgrid(*sides, indexing="ij"))
    waves = [
        torch.cos(i * math.pi * (u + 1) / 2) * torch.cos(j * math.pi * (v + 1) / 2)
        for i in range(4)
        for j in range(4)
        if i + j > 1
    ]
    return torch.stack([u, v, torch.ones_like(u), *waves], 1)


def _change_contrast(x: Tensor) -> Tensor:
    """Raise each image to a random power within its own range: strokes get thicker or thinner."""
    low = x.amin((1, 2, 3), keepdim=True)
    span = x.amax((1, 2, 3), keepdim=True) - low + 1e-6
    power = (2 * torch.rand_like(low) - 1).exp()
    return low + span * (((x - low) / span + 1e-4).log() * power).exp()
