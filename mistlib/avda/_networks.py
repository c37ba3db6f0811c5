"""The built-in networks, and a model put together from them or from the user's own."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mistlib.avda._model import Decoder, Encoder, MixturePrior, Model
from mistlib.avda._recipe import Recipe

WIDE = 200  # From this many inputs on, a table gets a first layer made for wide ones.


def build(
    shape: Sequence[int],
    n_classes: int,
    recipe: Recipe,
    encoder: nn.Module | None = None,
    decoders: Sequence[nn.Module] | None = None,
) -> Model:
    """An untrained model for rows of this shape. The user's modules are copied, not changed."""
    latent, n_outputs = recipe.latent_dim, math.prod(shape)
    if encoder is None:
        encoder = _lenet(shape, recipe.network) if len(shape) == 3 else _mlp(shape, recipe.network)
    if decoders is None:
        decoders = [_one_layer(latent, n_outputs) for _ in range(2)]
    if not isinstance(decoders, list | tuple) or len(decoders) != 2:
        raise ValueError(f"decoders must be a (source, target) pair of modules, got {decoders!r}")
    encoder, *decoders = (_copy(module) for module in (encoder, *decoders))
    for decoder in decoders:
        if (width := _width("decoders", decoder, (latent,))) != n_outputs:
            raise ValueError(
                f"decoders must give one row of shape {tuple(shape)} for each z, "
                f"which is {n_outputs} numbers; got {width}"
            )
    return Model(
        Encoder(encoder, _width("encoder", encoder, shape), latent),
        [Decoder(decoder, n_outputs, recipe.likelihood) for decoder in decoders],
        MixturePrior(n_classes, latent),
        _one_layer(latent, 1),
    )


def _lenet(shape: Sequence[int], kind: str) -> nn.Module:
    """Two convolutions with pooling, then fully connected layers."""
    if kind == "lenet5":
        first = nn.Sequential(nn.Conv2d(shape[0], 6, 5), nn.MaxPool2d(2), nn.ReLU())
        second = nn.Sequential(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU())
    else:
        # Pooling comes first, so that batch norm and ReLU touch a quarter of the numbers.
        first = nn.Sequential(
            nn.Conv2d(shape[0], 24, 5, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(24), nn.ReLU()
        )
        pool = nn.MaxPool2d(2) if min(shape[1:]) >= 24 else nn.Identity()
        second = nn.Sequential(
            nn.Conv2d(24, 64, 3, bias=False), pool, nn.BatchNorm2d(64), nn.ReLU()
        )
    width = _width("network", nn.Sequential(first, second), shape)
    sizes = (width, 120, 84) if kind == "lenet5" else (width, 256)
    layers = [first, second, nn.Flatten(), *_dense(sizes, kind)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _mlp(shape: Sequence[int], kind: str) -> nn.Module:
    if kind == "batch_norm" and shape[0] >= WIDE:
        first = nn.Sequential(DecayingLinear(shape[0] + 2, 128), nn.BatchNorm1d(128), nn.ReLU())
        return nn.Sequential(_RowNorm(), first, *_dense((128, 128), kind))
    return nn.Sequential(*_dense((shape[0], 128, 128), kind))


class DecayingLinear(nn.Linear):
    """A layer with more weights than the rows can settle, which training shrinks at this rate."""

    weight_decay = 3.0

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.weight *= 0.1  # What the rows never overwrite stays in the model as noise.


class _RowNorm(nn.Module):
    """Standardises each row, and appends its mean and spread, so that nothing is lost.

    A text's length or a spectrum's level then moves two inputs instead of all of them.
    """

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean(1, keepdim=True)
        sd = ((x - mean).square().mean(1, keepdim=True) + 1e-4).sqrt()
        # The mean of many columns varies little, so it is scaled to count as one of them.
        return torch.cat([(x - mean) / sd, (mean * x.shape[1] ** 0.5).asinh(), sd], 1)


def _dense(sizes: Sequence[int], kind: str) -> list[nn.Module]:
    norm = nn.Identity if kind == "lenet5" else nn.BatchNorm1d
    pairs = zip(sizes, sizes[1:], strict=False)
    return [nn.Sequential(nn.Linear(i, o), norm(o), nn.ReLU()) for i, o in pairs]


def _one_layer(n_inputs: int, n_outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_inputs, 64), nn.ReLU(), nn.Linear(64, n_outputs))


def _copy(module: nn.Module) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise ValueError(f"encoder and decoders must be torch.nn.Module objects, got {module!r}")
    return copy.deepcopy(module).to("cpu", torch.float32)


@torch.no_grad()
def _width(name: str, module: nn.Module, shape: Sequence[int]) -> int:
    """How many numbers the module gives for one row."""
    try:
        return module.eval()(torch.zeros(2, *shape)).flatten(1).shape[1]
    except (RuntimeError, AttributeError, IndexError) as error:
        raise ValueError(
            f"{name} must turn a batch of rows of shape {tuple(shape)} into one tensor with a row "
            f"for each, but it failed: {error}"
        ) from error
