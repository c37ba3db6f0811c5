"""The training loop: pretraining, the prior's initialisation, then adaptation."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Normal

from mistlib.avda import _losses as losses
from mistlib.avda._guesses import Guesses, guess, guess_table
from mistlib.avda._model import SOURCE, TARGET, Model
from mistlib.avda._networks import DecayingLinear
from mistlib.avda._recipe import Recipe

CHECK_EVERY = 50  # Steps between looks at the losses, each of which waits for the device.
ROUNDS = 8  # How often the guessed labels are renewed.
POOL = 10_000  # How many rows are guessed each time.


class Data(NamedTuple):
    """The three sets of rows, on the model's device. Either target set may be empty."""

    source: Tensor
    y_source: Tensor
    labeled: Tensor
    y_labeled: Tensor
    unlabeled: Tensor


class Training:
    """One model's optimisers and log. Each step returns its loss terms, still on the device."""

    def __init__(
        self, model: Model, data: Data, recipe: Recipe, augment: Callable[[Tensor], Tensor]
    ) -> None:
        self.model, self.data, self.recipe, self.augment = model, data, recipe, augment
        variational = [p for n, p in model.named_parameters() if not n.startswith("discriminator")]
        fused = data.source.device.type in ("cpu", "cuda")
        decaying = {m.weight: m for m in model.modules() if isinstance(m, DecayingLinear)}
        groups: list[dict[str, Any]] = [{"params": [p for p in variational if p not in decaying]}]
        groups += [{"params": [p], "weight_decay": m.weight_decay} for p, m in decaying.items()]
        self.optimizer = torch.optim.Adam(groups, fused=fused, decoupled_weight_decay=True)
        self.d_optimizer = torch.optim.Adam(model.discriminator.parameters(), fused=fused)
        self.total = recipe.pretrain_steps + recipe.steps
        self.history: list[dict[str, float | str]] = []
        self.guesses: Guesses | None = None
        self.expected = model.prior.pi[TARGET].clone()  # The proportions, before any guess.
        self.correct_before = 0

    @torch.inference_mode(False)
    @torch.enable_grad()
    def advance(self, n: int) -> None:
        """Take the next `n` steps, or those that are left."""
        recipe, pending = self.recipe, []
        self.model.train()
        try:
            for step in range(len(self.history), min(len(self.history) + n, self.total)):
                for group in (*self.optimizer.param_groups, *self.d_optimizer.param_groups):
                    group["lr"] = recipe.rate(step)
                adapted = step - recipe.pretrain_steps
                if adapted == 0:
                    self.correct_before = self.correct()
                if adapted >= 0 and adapted % math.ceil(recipe.steps / ROUNDS) == 0:
                    self.renew_guesses(adapted / recipe.steps)
                terms = self.pretrain_step() if adapted < 0 else self.adapt_step()
                pending.append({name: term.detach() for name, term in terms.items()})
                if len(pending) == CHECK_EVERY or adapted == -1:
                    self._log(pending)
                if adapted == -1:
                    self._initialize_prior()
        finally:
            self.model.eval()
            self._log(pending)

    def pretrain_step(self) -> dict[str, Tensor]:
        """L_sup on the source, and reconstruction alone on the target."""
        data, recipe = self.data, self.recipe
        x_s, y_s = draw(recipe.batch_size, data.source, data.y_source)
        x_t, y_t = data.labeled[:0], data.y_labeled[:0]
        if recipe.pretrain_labeled:
            x_t, y_t = draw(recipe.labeled_batch_size, data.labeled, data.y_labeled)
        (x_u,) = draw(recipe.labeled_batch_size, max(data.unlabeled, data.labeled, key=len))
        q_s, q_t, q_u = self._encode(x_s, x_t, x_u if recipe.joint_updates else x_u[:0])
        terms = self._labeled(x_s, y_s, q_s, x_t, y_t, q_t)
        if recipe.joint_updates:
            terms |= self._reconstruction(x_u, q_u)
        _descend(self.optimizer, sum(terms.values()))
        if not recipe.joint_updates and len(x_u) and recipe.reconstruction_weight:
            target = self._reconstruction(x_u, *self._encode(x_u))
            _descend(self.optimizer, sum(target.values()))
            terms |= target
        return terms

    def adapt_step(self) -> dict[str, Tensor]:
        """Eq. 18 on three batches, then the game between the discriminator and the encoder."""
        data, recipe, model = self.data, self.recipe, self.model
        x_s, y_s = draw(recipe.batch_size, data.source, data.y_source)
        x_t, y_t = draw(recipe.labeled_batch_size, data.labeled, data.y_labeled)
        if (guesses := self.guesses) is None:
            (x_u,) = draw(recipe.unlabeled_batch_size, data.unlabeled)
        else:
            drawn = guesses.draw(recipe.unlabeled_batch_size)
            x_u = guesses.x[drawn]
        q_s, q_t, q_u = self._encode(x_s, x_t, x_u)

        terms = self._labeled(x_s, y_s, q_s, x_t, y_t, q_t)
        loss = recipe.gamma * sum(terms.values())
        if len(x_u):
            p_z, log_pi = model.prior(), model.prior.pi[TARGET].log()
            rows = losses.unsupervised_terms(self._log_px(TARGET, x_u, q_u), q_u, p_z, log_pi)
            unsupervised = {f"unlabeled_{name}": term.mean() for name, term in rows.items()}
            loss = loss + (1 - recipe.gamma) * sum(unsupervised.values())
            terms |= unsupervised
            if guesses is not None:
                log_q = losses.class_posterior(q_u.loc, p_z, log_pi)
                log_q = log_q.gather(1, guesses.label[drawn, None])[:, 0]
                terms["pseudo_label"] = -(guesses.trusted[drawn] * log_q).mean()
                loss = loss + recipe.pseudo_label_weight * terms["pseudo_label"]

        x_a, q_a = (x_u, q_u) if len(x_u) else (x_t, q_t)
        if not (recipe.adversarial_weight and len(x_a)):
            _descend(self.optimizer, loss)
            return terms
        if not recipe.joint_updates:
            _descend(self.optimizer, loss)
            loss, (q_a,) = 0.0, self._encode(x_a)
        # Weighting the source to the target's proportions lets the two keep their own.
        weight = (model.prior.pi[TARGET] / model.prior.pi[SOURCE])[y_s]
        z_t = q_a.rsample()
        logits = model.discriminator(torch.cat([q_s.sample(), z_t.detach()]))
        terms["discriminator"] = losses.discriminator_loss(
            logits[: len(x_s), 0], logits[len(x_s) :, 0], weight / weight.mean()
        )
        _descend(self.d_optimizer, terms["discriminator"])
        terms["adversarial"] = losses.adversarial_loss(
            model.discriminator(z_t), saturating=recipe.saturating
        )
        _descend(self.optimizer, loss + recipe.adversarial_weight * terms["adversarial"])
        return terms

    def renew_guesses(self, progress: float) -> None:
        """Guess labels for a fresh pool of unlabelled rows, and the target's class proportions."""
        recipe, x = self.recipe, self.data.unlabeled
        if not (len(x) and (recipe.pseudo_label_weight or recipe.target_proportions)):
            return
        (pool,) = draw(POOL, x, replace=False)
        if x.ndim == 2:
            guesses = guess_table(self.model, pool, recipe, progress, self.expected)
        else:
            guesses = guess(self.model, pool, recipe, progress)
        if recipe.target_proportions:
            self.model.prior.pi[TARGET] = guesses.proportions
        if recipe.pseudo_label_weight:
            self.guesses = guesses

    def correct(self) -> int:
        """How many of the labelled target rows the model gets right."""
        if not len(self.data.labeled):
            return 0
        predicted = self.model.classify(self.data.labeled, TARGET).argmax(1)
        return int((predicted == self.data.y_labeled).sum())

    def _initialize_prior(self) -> None:
        y = self.data.y_source
        rows = torch.cat([draw(500, (y == k).nonzero()[:, 0])[0] for k in y.unique()])
        self.model.prior.match(self.model.encode(self.data.source[rows]), y[rows])

    def _encode(self, *batches: Tensor) -> list[Normal]:
        """q(z|x) of augmented batches, in one pass so that batch norm sees both domains."""
        q = self.model.encoder(self.augment(torch.cat(batches)))
        sizes = [len(x) for x in batches]
        pairs = zip(q.loc.split(sizes), q.scale.split(sizes), strict=True)
        return [Normal(loc, scale, validate_args=False) for loc, scale in pairs]

    def _log_px(self, domain: int, x: Tensor, q_z: Normal) -> Tensor:
        if not self.recipe.reconstruction_weight:
            return x.new_zeros(len(x))
        log_px = self.model.decoder(domain).log_prob(x, q_z.rsample())
        return self.recipe.reconstruction_weight * log_px

    def _reconstruction(self, x: Tensor, q_z: Normal) -> dict[str, Tensor]:
        return {"unlabeled_reconstruction": -self._log_px(TARGET, x, q_z).mean()} if len(x) else {}

    def _labeled(
        self, x_s: Tensor, y_s: Tensor, q_s: Normal, x_t: Tensor, y_t: Tensor, q_t: Normal
    ) -> dict[str, Tensor]:
        terms = self._supervised("source", SOURCE, x_s, y_s, q_s)
        target = self._supervised("target", TARGET, x_t, y_t, q_t) if len(x_t) else {}
        if x_t.ndim == 2 and self.recipe.pretrain_labeled:
            # A table's few labels, seen at every step, would otherwise outweigh the whole source.
            n = len(self.data.labeled)
            target = {name: term * n / (n + 30) for name, term in target.items()}
        return terms | target

    def _supervised(
        self, name: str, domain: int, x: Tensor, y: Tensor, q_z: Normal
    ) -> dict[str, Tensor]:
        prior, log_px = self.model.prior, self._log_px(domain, x, q_z)
        alpha = self.recipe.alpha[domain]
        rows = losses.supervised_terms(log_px, q_z, prior(), prior.pi[domain].log(), y, alpha)
        return {f"{name}_{term}": value.mean() for term, value in rows.items()}

    def _log(self, pending: list[dict[str, Tensor]]) -> None:
        """Move one phase's buffered terms to the host in one transfer, and check them."""
        if not pending:
            return
        names = list(pending[0])
        values = torch.stack([term for terms in pending for term in terms.values()])
        pending.clear()
        for row in values.view(-1, len(names)).tolist():
            step, terms = len(self.history) + 1, dict(zip(names, row, strict=True))
            phase = "pretrain" if step <= self.recipe.pretrain_steps else "adapt"
            self.history.append({"step": step, "phase": phase, **terms})
            if bad := [name for name in names if not math.isfinite(terms[name])]:
                raise FloatingPointError(
                    f"the loss term {bad[0]!r} stopped being finite at step {step} ({phase}); "
                    f"try a learning_rate below {self.recipe.learning_rate:g}"
                )


def draw(size: int, *columns: Tensor, replace: bool = True) -> tuple[Tensor, ...]:
    """Random rows of each column, or all of them if there are no more than `size`."""
    n, device = len(columns[0]), columns[0].device
    if n <= size:
        return columns
    if replace:
        rows = torch.randint(n, (size,), device=device)
    else:
        rows = torch.randperm(n, device=device)[:size]
    return tuple(column[rows] for column in columns)


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor | float) -> None:
    assert isinstance(loss, Tensor)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
