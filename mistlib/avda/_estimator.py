"""The scikit-learn estimator: its settings, and fitting, saving and loading it."""

import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from tqdm.auto import tqdm

from mistlib._device import resolve_device
from mistlib.avda import _augment, _data, _harm, _inputs, _recipe, _storage, _tables
from mistlib.avda._fitted import Fitted
from mistlib.avda._model import Model
from mistlib.avda._networks import build
from mistlib.avda._random import Stream
from mistlib.avda._training import CHECK_EVERY, Training


class AVDA(Fitted):
    r"""A classifier for a target domain with few labels or none, helped by a labelled source.

    One encoder maps both domains to a latent space with one learned normal a class
    (Pérez-Carrasco et al., arXiv:1909.11651). Rows are images, shaped ``(n, height, width)`` with
    channels first or last if any, or a table: an array, a sparse matrix or a DataFrame, which may
    have categories, dates and gaps.

    From ``latent_dim`` to ``gray``, ``None`` means the recipe's value, given below as
    (``strong``; ``paper``). For a table, ``strong`` takes fewer steps (from 100 and 150), 64 source
    rows a step, 2 for ``alpha`` and ``pseudo_label_weight``, and 0 for ``confidence``; for a wide
    one it lowers ``learning_rate`` and ``reconstruction_weight`` too. ``settings_`` has the values.

    Args:
        recipe: ``"strong"``, ours, or ``"paper"``, the published method and nothing else.
        latent_dim: The size of :math:`z` (20; 20).
        pretrain_steps: Steps before adapting (200 to 800, by the source's size; 1,000).
        pretrain_labeled: Whether pretraining also learns from the target's labels (yes; no). In a
            table, :math:`n` such labels then weigh :math:`n / (n + 30)` throughout.
        steps: Steps of adaptation (300 to 2,000, by the size of the data; 1,000).
        batch_size: Source rows a step (32; 128).
        labeled_batch_size: Labelled target rows a step, and target rows a step of pretraining
            (10; 128).
        unlabeled_batch_size: Unlabelled target rows a step (80; 128).
        learning_rate: Adam's rate (3e-3; 1e-4).
        schedule: While adapting, the rate falls to zero over the second half (``"linear"``; in
            ``strong``) or by a tenth every 100 steps (``"step"``).
        alpha: The weight of :math:`-\log q(y \mid x)`, or a (source, target) pair (10; 1).
        gamma: The weight of the labelled losses; the unlabelled one gets ``1 - gamma`` (0.9; 0.9).
        likelihood: :math:`p(x \mid z)` is ``"gaussian"`` with variance 1 (in both), a Gaussian with
            a ``"learned"`` variance for each pixel or column, or ``"bernoulli"``.
        reconstruction_weight: The weight of :math:`\log p(x \mid z)`; 0 leaves the decoders out
            (0.02; 0.002).
        adversarial_weight: The weight of :math:`L_A`; 0 leaves the discriminator out (1; 1).
        saturating: Whether :math:`L_A` has the paper's form (no; yes).
        joint_updates: Whether the encoder's losses are added into one update, rather than taken in
            turn (yes; no).
        pseudo_label_weight: The weight of the cross-entropy against the labels guessed for
            unlabelled rows (10; 0).
        confidence: A guess is used if its probability is above this (0.6; unused).
        neighbors: How many similar rows vote on each guess (5; 0).
        balance: The most, in nats, by which early guesses are pushed towards a class that gets
            too few rows, or from one that gets too many (2; 0).
        target_proportions: Whether the target has its own class proportions (yes; no).
        augment: ``True`` warps images and perturbs tables; ``False`` does not; a function takes a
            batch, as the encoder sees it, to a changed one (yes; no).
        network: ``"batch_norm"``, two convolutions (or one dense layer) and a dense layer with
            batch norm (in ``strong``), or the classic ``"lenet5"``, without it.
        scaling: ``"standard"`` standardises each image, or each of the source's columns, and
            matches the target's to them, allowing for its class proportions (in ``strong``).
            ``"range"`` maps a domain's values to [-1, 1], and so keeps brightness.
        image_size: The side to which images are resized (16, or 32 if any is larger than 32; 32).
        gray: If one domain is grey and one in colour, whether both become grey (yes; no).
        encoder: Your own module, from a batch to any number of features a row; a linear layer then
            gives :math:`q(z \mid x)`. It is copied, with its weights. Images reach it channels
            first, with the source's size and channels unless ``image_size`` is given.
        decoders: Your own (source, target) modules, from :math:`z` to a row as the encoder sees it.
        unlabeled: What marks a target row with no label, besides ``None`` and NaN. By default -1,
            unless that is a class.
        device: ``"auto"``, ``"cpu"`` or ``"cuda"``.
        random_state: A seed. On one CPU and thread count, the same seed gives the same model.
        progress: Whether to show a progress bar.

    Attributes:
        classes_: The source's labels, sorted.
        history_: A DataFrame with the ``step``, its ``phase`` and every loss term, in nats.
        settings_: The value that each of the recipe's settings took.
        target_proportions_: The class proportions that predictions for the target assume.
        n_features_in_: The number of columns, or of values in a source image.
        feature_names_in_: The columns' names, if the source had them.

    >>> rng = np.random.default_rng(0)
    >>> y = np.arange(200) % 2
    >>> source, target = rng.normal(size=(2, 200, 3)) + 4 * y[:, None]
    >>> model = AVDA(pretrain_steps=30, steps=30, random_state=0, progress=False)
    >>> model.fit(source, y, X_target=10 * target + 50).score(10 * target + 50, y) > 0.95
    True
    """

    # With metadata routing on, as under skada, a Pipeline hands these methods the domains.
    __metadata_request__fit = {"sample_domain": True}
    __metadata_request__predict = {"sample_domain": True}
    __metadata_request__predict_proba = {"sample_domain": True}
    __metadata_request__score = {"sample_domain": True}
    __metadata_request__transform = {"sample_domain": True}

    def __init__(
        self,
        recipe: str = "strong",
        *,
        latent_dim: int | None = None,
        pretrain_steps: int | None = None,
        pretrain_labeled: bool | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        labeled_batch_size: int | None = None,
        unlabeled_batch_size: int | None = None,
        learning_rate: float | None = None,
        schedule: str | None = None,
        alpha: float | tuple[float, float] | None = None,
        gamma: float | None = None,
        likelihood: str | None = None,
        reconstruction_weight: float | None = None,
        adversarial_weight: float | None = None,
        saturating: bool | None = None,
        joint_updates: bool | None = None,
        pseudo_label_weight: float | None = None,
        confidence: float | None = None,
        neighbors: int | None = None,
        balance: float | None = None,
        target_proportions: bool | None = None,
        augment: bool | Callable[[Tensor], Tensor] | None = None,
        network: str | None = None,
        scaling: str | None = None,
        image_size: int | None = None,
        gray: bool | None = None,
        encoder: nn.Module | None = None,
        decoders: tuple[nn.Module, nn.Module] | None = None,
        unlabeled: Any = None,
        device: str | torch.device = "auto",
        random_state: int | np.random.RandomState | None = None,
        progress: bool = True,
    ) -> None:
        self.recipe, self.latent_dim = recipe, latent_dim
        self.pretrain_steps, self.steps, self.batch_size = pretrain_steps, steps, batch_size
        self.pretrain_labeled, self.labeled_batch_size = pretrain_labeled, labeled_batch_size
        self.unlabeled_batch_size = unlabeled_batch_size
        self.learning_rate, self.schedule = learning_rate, schedule
        self.alpha, self.gamma = alpha, gamma
        self.likelihood, self.reconstruction_weight = likelihood, reconstruction_weight
        self.adversarial_weight, self.saturating = adversarial_weight, saturating
        self.joint_updates, self.pseudo_label_weight = joint_updates, pseudo_label_weight
        self.confidence, self.neighbors, self.balance = confidence, neighbors, balance
        self.target_proportions, self.augment = target_proportions, augment
        self.network, self.scaling = network, scaling
        self.image_size, self.gray = image_size, gray
        self.encoder, self.decoders, self.unlabeled = encoder, decoders, unlabeled
        self.device, self.random_state, self.progress = device, random_state, progress

    def fit(
        self,
        X: Any,
        y: Any,
        X_target: Any = None,
        y_target: Any = None,
        *,
        sample_domain: Any = None,
        unlabeled: Any = None,
    ) -> "AVDA":
        """Train on the source, and adapt to the target if there is one.

        Warns if adapting seems to have done harm. Ctrl-C stops the training with a warning, and
        leaves the model usable as it then is.

        Args:
            X: The source's rows, or those of both domains with ``sample_domain``.
            y: One label a row: strings, booleans or integers.
            X_target: The target's rows, labelled or not.
            y_target: ``None``, or one entry a row of ``X_target``, with ``None``, NaN or the
                ``unlabeled`` marker where there is no label.
            sample_domain: One number a row of ``X``, negative for the target (skada's convention).
            unlabeled: Overrides the constructor's marker.

        Raises:
            ValueError: For bad input, before any training.
            FloatingPointError: If a loss term stops being finite; it names the term and the step.
        """
        training, stream = self._prepare(X, y, X_target, y_target, sample_domain, unlabeled)
        try:
            for _ in self._train(training, stream, max(training.total, 1), stacklevel=3):
                pass
        except KeyboardInterrupt:
            warnings.warn(
                f"training was interrupted after {len(training.history)} of {training.total} "
                "steps; the model is usable as it is",
                stacklevel=2,
            )
        return self

    def fit_steps(
        self,
        X: Any,
        y: Any,
        X_target: Any = None,
        y_target: Any = None,
        *,
        sample_domain: Any = None,
        every: int = 50,
    ) -> Iterator[int]:
        """Do what :meth:`fit` does, but pause after ``every`` steps to yield the number taken.

        The model can be used in each pause, and ends the same as under :meth:`fit`.
        """
        if not isinstance(every, int | np.integer) or every < 1:
            raise ValueError(f"every must be a whole number of at least 1, got {every!r}")
        return self._train(*self._prepare(X, y, X_target, y_target, sample_domain, None), every)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and return the embedding of ``X``, each row read as from its own domain."""
        self.fit(X, y, **fit_params)
        return self.transform(X, "source", sample_domain=fit_params.get("sample_domain"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file, whole or not at all. No code is stored."""
        check_is_fitted(self)
        _storage.save(self, path)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | torch.device = "auto",
        encoder: nn.Module | None = None,
        decoders: tuple[nn.Module, nn.Module] | None = None,
        augment: Callable[[Tensor], Tensor] | None = None,
    ) -> "AVDA":
        """Read a model that :meth:`save` wrote, onto any device.

        A model with your own ``encoder`` or ``decoders`` needs modules of the same design here;
        their weights come from the file. Your own ``augment`` is needed only to fit again.

        Raises:
            ValueError: If the file is cut, damaged, no AVDA model, or from a newer release.
        """
        model = cls(device=device, encoder=encoder, decoders=decoders, augment=augment)
        _storage.load(model, path)
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.string = inputs.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _prepare(
        self, X: Any, y: Any, X_target: Any, y_target: Any, sample_domain: Any, unlabeled: Any
    ) -> tuple[Training, Stream]:
        """Check everything, and only then replace the fitted state by an untrained model."""
        device = resolve_device(self.device)
        marker = self.unlabeled if unlabeled is None else unlabeled
        given = _inputs.domains(X, y, X_target, y_target, sample_domain, marker)
        sizes = len(given.y_source), len(given.y_target), _data.longest_side(given)
        recipe = _recipe.resolve(self.recipe, vars(self), *sizes, given.rows[0].shape[1])
        own = self.encoder is not None or self.decoders is not None
        domains, pi = _data.describe(given, recipe, keep_shape=own and self.image_size is None)
        with torch.inference_mode(False), (stream := Stream(self.random_state, device)):
            data = _data.encode(given, domains, device)
            model = build(domains[0].shape, pi.shape[1], recipe, self.encoder, self.decoders)
            augment = _augment.chosen(self.augment, recipe.augment, recipe.scaling)
            _augment.check(augment, data.source[:2])
            model.to(device).prior.pi[:] = torch.tensor(pi)
        self._adopt(model, domains, given.classes, vars(recipe), pd.DataFrame())
        return Training(model, data, recipe, augment), stream

    def _adopt(
        self,
        model: Model,
        domains: _data.Codecs,
        classes: np.ndarray,
        settings: dict[str, Any],
        history: pd.DataFrame,
    ) -> None:
        self._model, self._domains = model.eval(), domains
        self.classes_, self.settings_, self.history_ = classes, dict(settings), history
        self.n_features_in_ = domains[0].n_features
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(domains[0], _tables.Table) and domains[0].names:
            self.feature_names_in_ = np.array(domains[0].names, dtype=object)

    def _train(
        self, training: Training, stream: Stream, every: int, stacklevel: int = 2
    ) -> Iterator[int]:
        with tqdm(total=training.total, desc="AVDA", unit="step", disable=not self.progress) as bar:
            for start in range(0, training.total, every):
                try:
                    while (left := min(start + every, training.total) - len(training.history)) > 0:
                        with stream:
                            training.advance(steps := min(left, CHECK_EVERY))
                        bar.update(steps)
                except FloatingPointError:
                    del self._model  # Its weights are no longer numbers.
                    raise
                finally:
                    self.history_ = pd.DataFrame(training.history)
                yield len(training.history)
        for message in _harm.harm(training, self.classes_):
            warnings.warn(message, stacklevel=stacklevel)
