"""AVDA as a Pyro model and guide: a second route to the closed-form losses."""

from collections.abc import Callable

import pyro
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution, Normal

from mistlib.avda._losses import class_posterior


def model(
    x: Tensor,
    y: Tensor | None,
    encoder: Callable[[Tensor], Normal],
    decoder: Callable[[Tensor], Distribution],
    p_z: Normal,
    log_pi: Tensor,
) -> None:
    r"""The generative model :math:`p(y)\, p(z \mid y)\, p(x \mid z)` of one domain (Eqs. 1-8).

    Args:
        x: The rows, shape ``(n, ...)``, with :math:`P` numbers in each.
        y: Their class indices, or ``None`` if they have no labels.
        encoder: Unused here; Pyro gives a model and its guide the same arguments.
        decoder: Takes ``z`` to a torch or Pyro distribution of batch shape ``(n, P)``.
        p_z: The prior's normals, shape ``(K, J)``.
        log_pi: The log class proportions, shape ``(K,)``.
    """
    with pyro.plate("rows", len(x), device=str(x.device)):
        y = pyro.sample("y", dist.Categorical(logits=log_pi), obs=y)
        z = pyro.sample("z", dist.Normal(p_z.loc[y], p_z.scale[y]).to_event(1))
        pyro.sample("x", dist.Independent(decoder(z), 1), obs=x.flatten(1))


def guide(
    x: Tensor,
    y: Tensor | None,
    encoder: Callable[[Tensor], Normal],
    decoder: Callable[[Tensor], Distribution],
    p_z: Normal,
    log_pi: Tensor,
) -> None:
    r"""The posterior :math:`q(z \mid x)\, q(y \mid x)`, with :math:`y` enumerated (Eqs. 9, 10, 17).

    ``encoder`` takes ``x`` to a normal of shape ``(n, J)``; the rest is as for :func:`model`. Under
    ``TraceEnum_ELBO(max_plate_nesting=1)`` the loss is the sum over the rows of
    :func:`supervised_loss` with ``alpha=0``, or of :func:`unsupervised_loss`, in expectation.
    Neither function registers parameters: optimise the ELBO's ``differentiable_loss``.
    """
    q_z = encoder(x)
    with pyro.plate("rows", len(x), device=str(x.device)):
        pyro.sample("z", dist.Normal(q_z.loc, q_z.scale).to_event(1))
        if y is None:
            q_y = dist.Categorical(logits=class_posterior(q_z.loc, p_z, log_pi))
            pyro.sample("y", q_y, infer={"enumerate": "parallel"})
