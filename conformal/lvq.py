"""Chow's reject option for prototype classifiers: GLVQ and its relatives."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from conformal._arrays import as_columns, namespace, read_only, row_blocks
from conformal._backends import NUMPY, backend_of, is_traced
from conformal._errors import describe_rows, warn
from conformal._inputs.checks import DISTANCES, enforce, require_finite
from conformal._inputs.containers import as_array, as_numbers, origin_of
from conformal._inputs.frames import names_of
from conformal._inputs.labels import (
    Labels,
    factorize,
    read_labels,
    read_true_labels,
    with_rejections,
)
from conformal._inputs.names import Names, column_order
from conformal._stats.selective import Tally
from conformal._typing import Array, ArrayLike, FloatArray, LabelArray
from conformal.calibrators._reject import Rejector
from conformal.scores import lvq_confidence
from conformal.scores._classification.prototype import LVQMargin, nearest_by_class

__all__ = ["REJECT_LABEL", "PrototypeClassifier", "RejectOptionMixin"]

REJECT_LABEL = -1

# A distance function may hold (rows, prototypes, features) numbers: this many blocks' worth.
_BLOCKS_A_CALL = 32
# The method through which a host of the mixin, such as a model of prosemble, offers its metric.
_HOST_METRIC = "_compute_distances_for_rejection"


class RejectOptionMixin:
    """Adds confidence and rejection to a prototype classifier.

    The host needs `prototypes_`, `prototype_labels_`, `distance_fn(X, prototypes)`, `predict(X)`
    and `_check_fitted()`. One with a learned metric overrides `_compute_distances_for_rejection`.
    These thresholds carry no guarantee; `Rejector` sets one that does.
    """

    prototypes_: Any
    prototype_labels_: Any
    distance_fn: Any
    predict: Any
    _check_fitted: Any
    _feature_names: Names | None = None

    def confidence(self, X: ArrayLike) -> FloatArray:
        """Say how far each row is from a border between classes.

        Args:
            X: (n, features) rows.

        Returns:
            (d- - d+) / (d- + d+) for each row: 0 on a border, and 1 on a prototype.
        """
        self._check_fitted()
        distances = self._compute_distances_for_rejection(
            _read_features(X, at_fit=self._feature_names)
        )
        return lvq_confidence(distances, self.prototype_labels_)

    def predict_with_rejection(
        self, X: ArrayLike, threshold: float = 0.0, *, reject_label: Any = REJECT_LABEL
    ) -> LabelArray:
        """Answer only where the confidence reaches a threshold.

        Args:
            X: (n, features) rows.
            threshold: The least confidence that is accepted.
            reject_label: What stands for no answer.

        Returns:
            `predict(X)`, with `reject_label` in the other rows.
        """
        accepted, labels = self._accepts(X, threshold), self.predict(X)
        labels = labels if origin_of(labels) is not NUMPY else as_array(labels, "predict(X)")
        return with_rejections(labels, accepted, self._prototype_classes(), reject_label)

    def rejection_rate(self, X: ArrayLike, threshold: float = 0.0) -> float:
        """Count the rows that a threshold rejects.

        Args:
            X: (n, features) rows.
            threshold: The least confidence that is accepted.

        Returns:
            Their share.
        """
        return float(np.mean(~_some(np.asarray(self._accepts(X, threshold)))))

    def accuracy_coverage_curve(
        self, X: ArrayLike, y: ArrayLike, n_thresholds: int = 50
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Trade accuracy against the share of rows that are answered.

        Args:
            X: (n, features) rows.
            y: Their labels.
            n_thresholds: How many to try, evenly over [-1, 1].

        Returns:
            The thresholds, and the accuracy and share accepted at each. The accuracy is 1 where
            nothing is accepted.
        """
        tally, thresholds = self._tally(X, y), _grid(n_thresholds)
        accepted, errors = tally.accepted(thresholds)
        return thresholds, 1 - errors / np.maximum(accepted, 1), accepted / len(tally.confidence)

    def optimal_threshold(
        self,
        X: ArrayLike,
        y: ArrayLike,
        cost_reject: float = 0.5,
        cost_error: float = 1.0,
        n_thresholds: int = 100,
    ) -> float:
        """Search a grid for the cheapest threshold. `Rejector(cost_reject=...)` finds it exactly.

        Args:
            X: (n, features) rows.
            y: Their labels.
            cost_reject: The cost of a rejected row.
            cost_error: The cost of a wrong answer.
            n_thresholds: How many to try, evenly over [-1, 1].

        Returns:
            The first grid point of least cost.
        """
        Rejector(cost_reject=cost_reject, cost_error=cost_error)  # validates the costs
        return self._tally(X, y).cheapest(_grid(n_thresholds), cost_reject, cost_error)

    def _compute_distances_for_rejection(self, X: Array) -> Array:
        """Return the (n, P) distances under the metric that `predict` uses."""
        return self.distance_fn(X, self.prototypes_)

    def _accepts(self, X: ArrayLike, threshold: float) -> Array:
        if not is_traced(threshold) and math.isnan(threshold):
            raise ValueError("threshold is NaN. Pass a confidence between 0 and 1.")
        return self.confidence(X) >= threshold

    def _prototype_classes(self) -> Labels:
        return factorize(read_labels(self.prototype_labels_, "prototype_labels_"))[0]

    def _tally(self, X: ArrayLike, y: ArrayLike) -> Tally:
        confidence = _some(np.asarray(self.confidence(X), float))
        classes = self._prototype_classes()
        predicted, true = (
            read_true_labels(labels, classes, len(confidence)) for labels in (self.predict(X), y)
        )
        return Tally(confidence, np.asarray(predicted != true))


class PrototypeClassifier(RejectOptionMixin):
    """Predicts the class of the nearest prototype, with a reject option.

    Args:
        prototypes: (P, features), in any order.
        prototype_labels: The class of each, of any type.
        distance_fn: Maps `(X, prototypes)` to (n, P) distances; squared Euclidean by default.

    Attributes:
        classes_: The distinct prototype labels, sorted.

    >>> model = PrototypeClassifier([[0.0], [4.0]], ["near", "far"])
    >>> model.predict_with_rejection([[1.0], [2.1]], 0.5, reject_label="?").tolist()
    ['near', '?']
    """

    def __init__(
        self,
        prototypes: ArrayLike,
        prototype_labels: ArrayLike,
        distance_fn: Callable[[Array, Array], Array] | None = None,
    ) -> None:
        values = _read_features(prototypes, "prototypes")
        labels = read_labels(prototype_labels, "prototype_labels")
        if len(labels) != len(values):
            raise ValueError(
                f"prototypes has shape {values.shape}, but prototype_labels has shape "
                f"{labels.shape}. Pass one label for each prototype."
            )
        self._labels = LVQMargin(prototype_labels=tuple(labels)).prototype_labels
        self._feature_names = names_of(prototypes)
        self.prototypes_ = read_only(values.copy())
        self.prototype_labels_ = Labels.of(labels).array
        self.classes_ = self._prototype_classes().array
        self.distance_fn = distance_fn or _squared_euclidean

    @classmethod
    def from_model(cls, model: Any, X: ArrayLike | None = None) -> Self:
        """Adapt a fitted model with `prototypes_` and `prototype_labels_`, such as prosemble's.

        Args:
            model: Its `_compute_distances_for_rejection` gives the distances if it has one, since
                a learned metric may be reachable in no other way; otherwise its `distance_fn`.
            X: Sample rows. Warns if their nearest prototype is not the class that it predicts.

        Returns:
            A classifier with the model's prototypes and metric.
        """
        if any(getattr(model, name, None) is None for name in ("prototypes_", "prototype_labels_")):
            raise ValueError(
                f"This {type(model).__name__} has no prototypes_ and prototype_labels_. Fit it "
                "first, or pass them to PrototypeClassifier yourself."
            )
        distance_fn = getattr(model, "distance_fn", None)
        if hasattr(model, _HOST_METRIC):
            # A copy, so that a later refit cannot part the metric from these prototypes.
            distance_fn = _ModelDistances(copy.copy(model))
        adapted = cls(model.prototypes_, model.prototype_labels_, distance_fn)
        if X is not None:
            differs = np.asarray(adapted.predict(X)) != read_labels(model.predict(X), "predict(X)")
            if differs.any():
                warn(
                    f"The nearest prototype is not the class that {type(model).__name__} predicts "
                    f"in {describe_rows(differs)}, so these distances describe another classifier. "
                    "Pass its true distance_fn to PrototypeClassifier, or use its probabilities."
                )
        return adapted

    def distances(self, X: ArrayLike) -> FloatArray:
        """Compute the `y_pred` of "lvq_margin".

        Args:
            X: (n, features) rows.

        Returns:
            The (n, P) distances to the prototypes.
        """
        return self._compute_distances_for_rejection(_read_features(X, at_fit=self._feature_names))

    def predict(self, X: ArrayLike) -> LabelArray:
        """Classify rows.

        Args:
            X: (n, features) rows.

        Returns:
            The class of the nearest prototype. A tie goes to the first class.
        """
        winners = nearest_by_class(self.distances(X), self._labels).argmin(axis=1)
        backend = backend_of(winners)
        classes = backend.asarray(self.classes_) if backend.holds(self.classes_) else self.classes_
        return cast(LabelArray, classes[winners])

    def __getstate__(self) -> dict[str, Any]:
        """Leave out this module's own distance functions, whose names are private."""
        state = dict(vars(self))
        if isinstance(self.distance_fn, _ModelDistances):
            return state | {"distance_fn": None, "distance_model": self.distance_fn.model}
        return state | {"distance_fn": None} if self.distance_fn is _squared_euclidean else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (model := vars(self).pop("distance_model", None)) is not None:
            self.distance_fn = _ModelDistances(model)
        self.distance_fn = self.distance_fn or _squared_euclidean

    def _check_fitted(self) -> None:
        """It is born fitted."""

    def _compute_distances_for_rejection(self, X: Array) -> Array:
        xp, n_prototypes = namespace(X), len(self.prototypes_)
        if not len(X):
            return xp.zeros((0, n_prototypes))
        row_bytes = 8 * n_prototypes * X[0].size // _BLOCKS_A_CALL
        blocks = [slice(None)] if is_traced(X) else row_blocks(len(X), row_bytes)
        parts = [xp.asarray(self.distance_fn(X[rows], self.prototypes_)) for rows in blocks]
        distances = xp.concatenate(parts)
        if distances.shape != (len(X), n_prototypes):
            raise ValueError(
                f"distance_fn must return shape {(len(X), n_prototypes)}, not {distances.shape}."
            )
        enforce(DISTANCES.rules, distances, "The result of distance_fn")
        return distances


# The pickles of release 0.1 name these two.
@dataclass(frozen=True)
class _ModelDistances:
    model: Any

    def __call__(self, X: Array, prototypes: Array) -> Array:
        xp = namespace(self.model.prototypes_)
        return getattr(self.model, _HOST_METRIC)(xp.asarray(X, dtype=float))


def _squared_euclidean(X: Array, prototypes: Array) -> Array:
    # From differences: |x|² - 2 x·w + |w|² cancels to noise, or below zero, far from the origin.
    if X.shape[1:] != prototypes.shape[1:]:
        raise ValueError(
            f"X has shape {X.shape}, but the prototypes have shape {prototypes.shape}. Pass the "
            "same features."
        )
    X, prototypes = as_columns(X), as_columns(prototypes)
    if namespace(X) is not np:
        return ((X.astype(float)[:, None] - prototypes) ** 2).sum(axis=2)
    from scipy.spatial.distance import cdist

    return cdist(X, prototypes, "sqeuclidean")


def _read_features(X: ArrayLike, name: str = "X", at_fit: Names | None = None) -> Array:
    numbers = as_numbers(X, name)
    numbers = numbers.in_order(column_order(name, numbers.names, at_fit))
    values = numbers.values
    if values.ndim < 2 and values.shape != (0,):
        raise ValueError(
            f"{name} has shape {values.shape}. Pass (n, features); one row is a batch of one."
        )
    require_finite(values, name)
    if values.dtype.kind in "biu":
        values = values.astype(float)  # unsigned pixels would wrap around when subtracted
    return numbers.origin.asarray(values)


def _grid(n_thresholds: int) -> Array:
    if not isinstance(n_thresholds, int | np.integer) or n_thresholds < 1:
        raise ValueError(f"n_thresholds must be a positive integer, not {n_thresholds!r}.")
    return np.linspace(-1.0, 1.0, n_thresholds)


def _some(values: Array) -> Array:
    if not len(values):
        raise ValueError("X has no rows, so there is no share to report. Pass some.")
    return values
