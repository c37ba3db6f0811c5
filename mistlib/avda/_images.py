"""Users' images, of any size and layout, to the encoder's tensors and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mistlib.avda._recipe import Recipe


@dataclass
class Images:
    """How one domain's images are scaled, and how they looked when they arrived."""

    shape: list[int]  # The encoder's (channels, height, width).
    scaling: str
    original: list[int]
    dtype: str
    low: float
    high: float
    mean: float
    sd: float  # Within an image, on average.

    @property
    def n_features(self) -> int:
        return int(np.prod(self.original))

    def encode(self, X: Any, name: str) -> Tensor:
        X = _checked(X, name)
        channels, *size = self.shape
        out = torch.empty(0, *self.shape, dtype=torch.float32)
        for start in range(0, len(X), 2048):
            x = torch.from_numpy(_channels_first(X[start : start + 2048]).astype(np.float32))
            x = _resize(_with_channels(x, channels, name), size)
            if self.scaling == "standard":
                x = standardize(x)
            else:
                x = 2 * (x - self.low) / (self.high - self.low or 1) - 1
            if not start:  # Filled in place, since joining the parts would double the memory.
                layout = torch.contiguous_format if x.is_contiguous() else torch.channels_last
                out = torch.empty(len(X), *self.shape, dtype=x.dtype, memory_format=layout)
            out[start : start + len(x)] = x
        return out

    def decode(self, x: Tensor) -> np.ndarray:
        out = np.empty((len(x), *self.original), self.dtype)
        view = _channels_first(out)
        x = x.view(-1, *self.shape).cpu()
        x = _resize(x, view.shape[2:])
        if self.scaling == "standard":
            x = self.mean + self.sd * x
        else:
            x = self.low + (self.high - self.low) * (x + 1) / 2
        if view.shape[1] == 4 and x.shape[1] == 3:
            x = torch.cat([x, torch.full_like(x[:, :1], self.high)], 1)
        x = _with_channels(x, view.shape[1], "z").clamp(self.low, self.high)
        view[...] = (x if out.dtype.kind == "f" else x.round()).numpy()
        return out


def fit(domains: Sequence[np.ndarray], recipe: Recipe, like_source: bool) -> list[Images]:
    """One description a domain. `like_source` keeps the source's size and channels."""
    shapes = [_channels_first(X).shape[1:] for X in domains]
    counts = [shape[0] for shape in shapes]
    channels = max(counts) if 1 in counts and not recipe.gray else min(counts)
    shape = list(shapes[0]) if like_source else [channels, recipe.image_size, recipe.image_size]
    described = []
    for X in domains:
        some = X[:: 1 + len(X) // 2000].astype(float)
        sd = some.reshape(len(some), -1).std(1).mean()
        statistics = map(float, (X.min(), X.max(), some.mean(), sd))
        described.append(Images(shape, recipe.scaling, [*X.shape[1:]], X.dtype.name, *statistics))
    return described


def _checked(X: Any, name: str) -> np.ndarray:
    if X.ndim not in (3, 4):
        raise ValueError(
            f"{name} must hold images, shaped (n, height, width) with channels first or last if "
            f"any; got shape {X.shape}"
        )
    if X.dtype.kind not in "buif" or 0 in X.shape:
        raise ValueError(f"{name} must hold images of numbers, got {X.dtype} of shape {X.shape}")
    if X.dtype.kind == "f" and not np.isfinite(X).all():
        row = np.argwhere(~np.isfinite(X))[0, 0]
        raise ValueError(f"{name} must be finite, but image {row} has NaN or infinite pixels")
    return X


def longest_side(X: Any, name: str) -> int:
    return max(_channels_first(_checked(X, name)).shape[2:])


def standardize(x: Tensor) -> Tensor:
    """Give each image a mean of 0 and a variance of 1; a blank one becomes zeros."""
    mean = x.mean((1, 2, 3), keepdim=True)
    sd = (x - mean).square().mean((1, 2, 3), keepdim=True).sqrt()
    return (x - mean) / (sd + 1e-4 * mean.abs() + 1e-20)


def _channels_first(X: np.ndarray) -> np.ndarray:
    """A view shaped (n, channels, height, width). Channels are the shorter of the two end axes."""
    if X.ndim == 3:
        return X[:, None]
    return X if X.shape[1] < X.shape[3] else X.transpose(0, 3, 1, 2)


def _with_channels(x: Tensor, channels: int, name: str) -> Tensor:
    if x.shape[1] == 4 and channels in (1, 3):
        x = x[:, :3]  # The fourth is transparency.
    if channels == 1:
        return x.mean(1, keepdim=True)
    if x.shape[1] not in (1, channels):
        raise ValueError(f"{name} must have 1 or {channels} channels, got {x.shape[1]}")
    return x.expand(-1, channels, -1, -1)


def _resize(x: Tensor, size: Sequence[int]) -> Tensor:
    return interpolate(x, tuple(size), mode="bilinear", antialias=True)
