"""What a fitted estimator does: predict, embed, generate and diagnose."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from mistlib.avda import _augment, _data, _diagnosis, _inputs
from mistlib.avda._model import SOURCE, TARGET, Model
from mistlib.avda._random import Stream


class Fitted(ClassifierMixin, TransformerMixin, BaseEstimator):
    """The methods of ``AVDA`` that only read its state."""

    augment: bool | Callable[[Tensor], Tensor] | None
    unlabeled: Any
    random_state: int | np.random.RandomState | None
    classes_: np.ndarray
    settings_: dict[str, Any]
    _model: Model
    _domains: _data.Codecs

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

    @property
    def target_proportions_(self) -> np.ndarray:
        return self._model.prior.pi[self._index("target")].cpu().numpy().copy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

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
