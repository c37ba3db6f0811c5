"""Everything in AVDA that has weights: the encoder, two decoders, the prior and a discriminator."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal

from mistlib.avda._losses import class_posterior

SOURCE, TARGET = 0, 1


def _normal(loc: Tensor, log_scale: Tensor) -> Normal:
    # Validation would make every step wait for the device; the loop checks the losses instead.
    return Normal(loc, log_scale.clamp(-7, 7).exp(), validate_args=False)


class Encoder(nn.Module):
    """q(z|x): a network that gives `n_features` numbers a row, then a linear layer."""

    def __init__(self, body: nn.Module, n_features: int, latent_dim: int) -> None:
        super().__init__()
        self.body, self.head = body, nn.Linear(n_features, 2 * latent_dim)

    def forward(self, x: Tensor) -> Normal:
        return _normal(*self.head(self.body(x).flatten(1)).chunk(2, -1))


class Decoder(nn.Module):
    """p(x|z) over the flattened x, from a network that gives its mean or its logits."""

    def __init__(self, body: nn.Module, n_outputs: int, likelihood: str) -> None:
        super().__init__()
        self.body, self.likelihood = body, likelihood
        self.log_scale = nn.Parameter(torch.zeros(n_outputs), likelihood == "learned")

    def forward(self, z: Tensor) -> Normal | Bernoulli:
        out = self.body(z).flatten(1)
        if self.likelihood == "bernoulli":
            return Bernoulli(logits=out, validate_args=False)
        # The floor keeps a constant pixel from earning an unbounded likelihood.
        return _normal(out, self.log_scale.clamp(min=-2.5))

    def log_prob(self, x: Tensor, z: Tensor) -> Tensor:
        """log p(x|z), shape (n,). A Bernoulli reads x in [-1, 1] as probabilities in [0, 1]."""
        x = (x + 1) / 2 if self.likelihood == "bernoulli" else x
        return self(z).log_prob(x.flatten(1)).sum(-1)

    def mean(self, z: Tensor) -> Tensor:
        """The expected x given z, flattened."""
        return 2 * self(z).mean - 1 if self.likelihood == "bernoulli" else self(z).mean


class MixturePrior(nn.Module):
    """p(y) p(z|y): one learned normal a class, and the class proportions of each domain."""

    pi: Tensor

    def __init__(self, n_classes: int, latent_dim: int) -> None:
        super().__init__()
        self.loc = nn.Parameter(torch.randn(n_classes, latent_dim))
        self.log_scale = nn.Parameter(torch.zeros(n_classes, latent_dim))
        self.register_buffer("pi", torch.full((2, n_classes), 1 / n_classes))

    def forward(self) -> Normal:
        return _normal(self.loc, self.log_scale)

    @torch.no_grad()
    def match(self, q_z: Normal, y: Tensor) -> None:
        """Give each class the mean and variance of its rows' z, which minimises their KL term."""
        member = (y == torch.arange(len(self.loc), device=y.device)[:, None]).to(self.loc)  # (K, n)
        member = member / member.sum(1, keepdim=True)
        self.loc.copy_(member @ q_z.loc)
        self.log_scale.copy_(0.5 * (member @ (q_z.variance + (q_z.loc - self.loc[y]) ** 2)).log())


class Model(nn.Module):
    """The parts together. `decoders` and `prior.pi` are indexed by SOURCE and TARGET."""

    def __init__(
        self,
        encoder: Encoder,
        decoders: list[Decoder],
        prior: MixturePrior,
        discriminator: nn.Module,
    ) -> None:
        super().__init__()
        self.encoder, self.prior, self.discriminator = encoder, prior, discriminator
        self.decoders = nn.ModuleList(decoders)

    def decoder(self, domain: int) -> Decoder:
        decoder = self.decoders[domain]
        assert isinstance(decoder, Decoder)
        return decoder

    def encode(self, x: Tensor) -> Normal:
        """q(z|x) of any number of rows, each independent of the others."""
        parts = _apply(self.encoder, x)
        loc, scale = torch.cat([q.loc for q in parts]), torch.cat([q.scale for q in parts])
        return Normal(loc, scale, validate_args=False)

    def first_layer(self, x: Tensor) -> Tensor:
        """The rows after the encoder's first block, or as they are if it has no blocks."""
        body = self.encoder.body
        return (torch.cat(_apply(body[0], x)) if isinstance(body, nn.Sequential) else x).flatten(1)

    @torch.no_grad()
    def classify(self, x: Tensor, domain: int) -> Tensor:
        """log q(y|x), shape (n, K)."""
        return class_posterior(self.encode(x).loc, self.prior(), self.prior.pi[domain].log())


@torch.no_grad()
def _apply(module: nn.Module, x: Tensor) -> list[Any]:
    """The module's output for each chunk of rows, with batch norm and dropout at rest."""
    training = module.training
    module.eval()
    parts = [module(chunk) for chunk in x.split(256)]
    module.train(training)
    return parts
