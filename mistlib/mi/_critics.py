"""Critics: networks that score how well an x and a y go together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mistlib.mi._base import partners, whole_number
from mistlib.mi._networks import HIDDEN_DIMS, MLP, Units


class _Critic(nn.Module):
    def __init__(self, x_dim: int, y_dim: int) -> None:
        super().__init__()
        self.x_dim, self.y_dim = x_dim, y_dim
        self.x_units, self.y_units = Units("x_dim", x_dim), Units("y_dim", y_dim)

    def prepare(self, x: Tensor, y: Tensor) -> None:
        """Take the critic's units from the rows `x` and `y`, on the first call."""
        self.x_units.fit(x)
        self.y_units.fit(y)


class JointCritic(_Critic):
    """One network f(x, y) of both variables: flexible, but it runs once for each pair scored.

    Calling it scores ``(..., x_dim)`` against ``(..., y_dim)``; the leading axes broadcast.
    """

    def __init__(self, x_dim: int, y_dim: int, *, hidden_dims: Sequence[int] = HIDDEN_DIMS) -> None:
        super().__init__(x_dim, y_dim)
        self.net = MLP(x_dim + y_dim, hidden_dims, 1)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = self.x_units(x), self.y_units(y)
        shape = torch.broadcast_tensors(x[..., 0], y[..., 0])[0].shape
        pairs = torch.cat([x.expand(*shape, -1), y.expand(*shape, -1)], dim=-1)
        return self.net(pairs.view(-1, pairs.shape[-1])).view(shape)


class SeparableCritic(_Critic):
    r"""The critic :math:`f(x, y) = g(x)^\top h(y)`, whose networks run once for each row.

    All pairs of a batch then cost one matrix product. Override :meth:`embed` to use other
    networks. Calling it broadcasts as :class:`JointCritic` does.
    """

    def __init__(
        self,
        x_dim: int,
        y_dim: int,
        *,
        hidden_dims: Sequence[int] = HIDDEN_DIMS,
        embedding_dim: int = 32,
    ) -> None:
        super().__init__(x_dim, y_dim)
        embedding_dim = whole_number("embedding_dim", embedding_dim)
        self.g = MLP(x_dim, hidden_dims, embedding_dim)
        self.h = MLP(y_dim, hidden_dims, embedding_dim)

    def embed(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return g(x) and h(y), each of shape ``(..., embedding_dim)``."""
        return self.g(self.x_units(x)), self.h(self.y_units(y))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        g, h = self.embed(x, y)
        return (g * h).sum(-1)


class Baseline(nn.Module):
    """A network for log a(x), TUBA's guess at the log of the critic's normaliser."""

    def __init__(self, x_dim: int) -> None:
        super().__init__()
        self.units, self.net = Units("x_dim", x_dim), MLP(x_dim, HIDDEN_DIMS, 1, gain=0.1)

    def prepare(self, x: Tensor) -> None:
        self.units.fit(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.net(self.units(x))


def one_per_row(name: str, module: nn.Module, *rows: Tensor) -> Tensor:
    """Call a module, perhaps the user's, that must give one number for each row."""
    value, n = module(*rows), len(rows[0])
    if value.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"the {name} must return shape ({n},) or ({n}, 1) for {n} rows, "
            f"got {tuple(value.shape)}"
        )
    return value.reshape(n)


def score_candidates(critic: nn.Module, x: Tensor, candidates: Tensor) -> Tensor:
    """Score each x, ``(n, ...)``, against its own k values of y, ``(n, k, ...)``."""
    if isinstance(critic, _Critic):
        return critic(x[:, None], candidates)
    n, k = candidates.shape[:2]
    pairs = x.repeat_interleave(k, dim=0), candidates.flatten(0, 1)
    return one_per_row("critic", critic, *pairs).view(n, k)


def score_batch(critic: nn.Module, x: Tensor, y: Tensor, m: int) -> Tensor:
    """Return f(x_i, y_(i + j)) for j = 0, ..., m, shape ``(n, m + 1)``."""
    index = partners(len(x), m, x.device)
    if not isinstance(critic, SeparableCritic):
        return score_candidates(critic, x, y[index])
    g, h = critic.embed(x, y)
    if len(x) <= (m + 1) * g.shape[1]:  # whichever of the two takes less memory
        return (g @ h.T).gather(1, index)
    return (g[:, None] * h[index]).sum(-1)
