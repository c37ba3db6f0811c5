"""The scikit-learn estimator around the model and its training loop."""

import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from tqdm.auto import tqdm

from mistlib._device import resolve_device
from mistlib.avda import _augment, _data, _diagnosis, _harm, _inputs, _recipe, _storage, _tables
from mistlib.avda._model import SOURCE, TARGET, Model
from mistlib.avda._networks import build
from mistlib.avda._random import Stream
from mistlib.avda._training import CHECK_EVERY, Training


class AVDA(ClassifierMixin, TransformerMixin, BaseEstimator):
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

    _model: Model
    _domains: _data.Codecs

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

    def predict_proba(
        self, X: Any, domain: str = "target", *, sample_domain: Any = None
    ) -> np.ndarray:
        r"""Return :math:`q(y \mid x)`, one column for each of ``classes_``.

        ``domain`` says whether the rows come from the ``"target"`` or the ``"source"``, and
        ``sample_domain`` says it row by row instead. The other methods take both in the same way.
        """
        log_q = self._by_domain(lambda x, d: self._model.classify(x, d), X, domain, sample_domain)
        return log_q.double().softmax(-1).numpy()

    def predict(self, X: Any, domain: str = "target", *, sample_domain: Any = None) -> np.ndarray:
        """Return the most probable label of each row."""
        best = self.predict_proba(X, domain, sample_domain=sample_domain).argmax(1)
        return self.classes_[best]

    def score(
        self,
        X: Any,
        y: Any,
        domain: str = "target",
        *,
        sample_domain: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """Return the accuracy, from 0 to 1, over the rows that have a label."""
        predicted = self.predict(X, domain, sample_domain=sample_domain)
        y = _inputs.known(y, len(predicted), self.classes_, self.unlabeled)
        if not (known := ~pd.isna(y)).any():
            raise ValueError("y has no labels to score: every entry marks a row without one")
        if sample_weight is not None and np.shape(sample_weight) != y.shape:
            raise ValueError(
                f"sample_weight must have shape {y.shape}, got {np.shape(sample_weight)}"
            )
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(predicted[known].astype(object) == y[known], weights=weights))

    def transform(self, X: Any, domain: str = "target", *, sample_domain: Any = None) -> np.ndarray:
        r"""Return the embedding, the mean of :math:`q(z \mid x)`, shape ``(n, latent_dim)``."""
        z = self._by_domain(lambda x, _: self._model.encode(x).loc, X, domain, sample_domain)
        return z.numpy()

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and return the embedding of ``X``, each row read as from its own domain."""
        self.fit(X, y, **fit_params)
        return self.transform(X, "source", sample_domain=fit_params.get("sample_domain"))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the embedding's columns: ``z0``, ``z1`` and so on."""
        check_is_fitted(self)
        return np.array([f"z{j}" for j in range(self.settings_["latent_dim"])], dtype=object)

    def posterior(self, X: Any, domain: str = "target") -> torch.distributions.Normal:
        r"""Return :math:`q(z \mid x)`: normals shaped ``(n, latent_dim)``, on the device."""
        x = self._encoded(X, self._index(domain))
        return self._model.encode(x)

    def prior(self) -> torch.distributions.Normal:
        r"""Return :math:`p(z \mid y)`: normals with one row for each of ``classes_``."""
        check_is_fitted(self)
        p_z = self._model.prior()
        return torch.distributions.Normal(p_z.loc.detach().clone(), p_z.scale.detach())

    def sample(self, label: Any, n: int = 1, domain: str = "target") -> np.ndarray | pd.DataFrame:
        r"""Return ``n`` new rows of a class, in the domain's own shape and units.

        Each is the mean of :math:`p(x \mid z)` at a draw from :math:`p(z \mid y)`, made with
        ``random_state``. So rows vary less than real ones. Dates come back as seconds since 1970.
        """
        index, classes = self._index(domain), self.classes_.tolist()
        if label not in classes:
            raise ValueError(f"label must be one of {classes}, got {label!r}")
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"n must be a whole number of at least 1, got {n!r}")
        p_z = self.prior()
        with Stream(self.random_state, p_z.loc.device):
            return self._decoded(p_z.sample((n,))[:, classes.index(label)], index)

    def translate(self, X: Any, to: str = "source") -> np.ndarray | pd.DataFrame:
        """Return rows of the other domain as they would look in the domain ``to``."""
        index = self._index(to, "to")
        return self._decoded(self.posterior(X, "target" if to == "source" else "source").loc, index)

    def diagnose(
        self, X: Any, y: Any = None, *, X_source: Any = None, y_source: Any = None
    ) -> pd.DataFrame:
        r"""Return what the embedding knows, and signs of trouble, as a small table.

        The columns are ``value``, its ``stderr``, ``unit``, ``kind`` (a bound, which holds up to
        that error, or a sign) and ``needs_labels``. The rows are those that the arguments allow:

        - With ``y``: ``I(z; y)`` and ``I(x; z | y)`` in the target. The first is negative if the
          model is confidently wrong.
        - With ``X_source``: ``I(z; domain)``, at most :math:`\ln 2`; with all four arguments, also
          ``I(z; domain | y)``. Each needs 20 rows of each domain, labelled ones for the second.
        - Always: ``prediction entropy``; ``classes in use``, the exponential of the predicted
          labels' entropy; ``flips under augmentation``, the share of predictions that ``augment``
          changes; and, from 6 rows, ``neighbor disagreement``, the share of a row's five nearest
          inputs that are predicted otherwise. Good signs do not prove a good model.

        Here :math:`z` is a draw from :math:`q(z \mid x)`, made with ``random_state``; the mean that
        :meth:`transform` returns can reveal much more. At most 2,000 rows are used for each
        quantity. Pass rows that the model was not trained on, which would flatter it.

        Args:
            X: Target rows.
            y: Their labels, if any are known.
            X_source: Source rows.
            y_source: Their labels.
        """
        if X_source is None and y_source is not None:
            raise ValueError("y_source was given without X_source")
        views = []
        for rows, labels, domain, names in [
            (X, y, "target", ("X", "y")),
            (X_source, y_source, "source", ("X_source", "y_source")),
        ]:
            if rows is not None:
                x = self._encoded(rows, index := self._index(domain), names[0])
                labels = [None] * len(x) if labels is None else labels
                labels = _inputs.known(labels, len(x), self.classes_, self.unlabeled, *names)
                labels = torch.tensor(_inputs.indices(labels, self.classes_, names[1]))
                views.append(_diagnosis.View(x, labels.to(x.device), index))
        with Stream(self.random_state, views[0].x.device):
            return _diagnosis.diagnose(self._model, self._perturbation(), *views)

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

    @property
    def target_proportions_(self) -> np.ndarray:
        return self._model.prior.pi[self._index("target")].cpu().numpy().copy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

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
        data = _data.encode(given, domains, device)
        with (stream := Stream(self.random_state, device)):
            model = build(domains[0].shape, pi.shape[1], recipe, self.encoder, self.decoders)
            augment = _augment.chosen(self.augment, recipe.augment, recipe.scaling)
            _augment.check(augment, data.source[:2])
        model.prior.pi[:] = torch.tensor(pi)
        self._adopt(model.to(device), domains, given.classes, vars(recipe), pd.DataFrame())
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

    def _perturbation(self) -> Callable[[Tensor], Tensor]:
        return _augment.chosen(self.augment, True, self.settings_["scaling"])

    def _index(self, domain: str, name: str = "domain") -> int:
        """SOURCE or TARGET. A model fitted without a target reads every row as the source's."""
        check_is_fitted(self)
        if not isinstance(domain, str) or domain not in ("source", "target"):
            raise ValueError(f"{name} must be 'target' or 'source', got {domain!r}")
        return TARGET if domain == "target" and len(self._domains) > 1 else SOURCE

    def _encoded(self, X: Any, index: int, name: str = "X") -> Tensor:
        x = self._domains[index].encode(_inputs.rows(X, name), name)
        return x.to(self._model.prior.loc.device)

    @torch.no_grad()
    def _decoded(self, z: Tensor, index: int) -> np.ndarray | pd.DataFrame:
        if not self.settings_["reconstruction_weight"]:
            raise ValueError("the decoders were not trained, because reconstruction_weight is 0")
        return self._domains[index].decode(self._model.decoder(index).mean(z))

    def _by_domain(
        self, f: Callable[[Tensor, int], Tensor], X: Any, domain: str, sample_domain: Any
    ) -> Tensor:
        """f of the rows, each scaled and read as its own domain's."""
        index = self._index(domain)
        if sample_domain is None:
            return f(self._encoded(X, index), index).cpu()
        X = _inputs.rows(X, "X")
        target = _inputs.is_target(sample_domain, len(X))
        groups = [(~target, "source"), (target, "target")]
        parts = [self._by_domain(f, X[rows], name, None) for rows, name in groups if rows.any()]
        return torch.cat(parts)[np.argsort(np.argsort(target, kind="stable"))]
