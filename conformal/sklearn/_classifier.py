"""Prediction sets from a scikit-learn classifier."""

from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from conformal._arrays import squeeze_column
from conformal._errors import preview, warn
from conformal._inputs.frames import is_series, series_values
from conformal._inputs.labels import Labels, label_array, read_classes, read_labels
from conformal._results.sets import PredictionSets
from conformal._tasks.spec import ScoreSpec
from conformal._typing import Array, ArrayLike, FloatArray, LabelArray
from conformal.scores._names import ScoreLike
from conformal.sklearn._base import (
    ConformalEstimator,
    Estimators,
    Model,
    advice_if_unfitted,
    require_y,
)
from conformal.sklearn._class_outputs import (
    class_outputs,
    classes_of,
    output_method,
    train_classifier,
)
from conformal.sklearn._columns import call
from conformal.sklearn._estimators import is_frozen


class ConformalClassifier(ClassifierMixin, ConformalEstimator):  # type: ignore[misc]
    """Fits a classifier and calibrates its prediction sets.

    Args:
        estimator: Has `predict_proba` or `decision_function`; for "lvq_margin", `distances`. Put
            any preprocessing inside it, so that it never sees the calibration rows.
        nonconformity: The score, in any form that `Calibrator` takes.
        alpha: The share of new rows that may be missed.
        cv: The share of rows to hold out; "prefit" to calibrate a fitted estimator on them all;
            or a number of folds or a splitter, for cross-conformal sets.
        calibrator_params: More options for the calibrator, such as `class_conditional`.
        n_jobs: How many folds to fit at once.
        verbose: Show a progress bar. By default, only once several folds have taken ten seconds.
        random_state: For the split.

    Attributes:
        classes_: The label of each column of the sets.
        estimators_: The fitted estimator of each split.
        calibrator_: A `Calibrator`, or a `CrossCalibrator` for several folds.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        nonconformity: ScoreLike = "lac",
        alpha: float = 0.1,
        cv: Any = 0.25,
        calibrator_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.nonconformity = nonconformity
        self.alpha = alpha
        self.cv = cv
        self.calibrator_params = calibrator_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        coverage_groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the estimator, and calibrate it.

        Args:
            X: The rows, in any form that the estimator takes.
            y: Their labels.
            groups: For the splitter, which keeps each group on one side.
            coverage_groups: A label for each row. Each such group is then covered by itself.
            **fit_params: For the estimator.

        Returns:
            This wrapper.
        """
        require_y(y, self)
        ScoreSpec.of(self._score()).require_sets("ConformalClassifier")
        # scikit-learn would turn pandas' nullable integers and booleans into floats.
        y = series_values(y) if is_series(y) else y
        if isinstance(y, list | tuple) and all(isinstance(label, str) for label in y):
            y = label_array(y)  # and would pad every string to the length of the longest
        y = column_or_1d(y, warn=True)
        read_labels(y, "y")
        check_classification_targets(y)
        if not self._is_prefit and len(np.unique(y)) < 2:
            raise ValueError(
                f"y holds {len(np.unique(y))} class. Sets need two or more to choose from."
            )
        return self._fit(X, y, None, groups=groups, coverage_groups=coverage_groups, **fit_params)

    def predict(self, X: Any) -> LabelArray:
        """Classify rows.

        Args:
            X: New rows.

        Returns:
            The estimator's labels; with several folds, those of their mean output.
        """
        check_is_fitted(self)
        if len(self._models) > 1 or not hasattr(self.estimators_[0], "predict"):
            mean = np.mean(self._by_model(self._outputs, X), axis=0)
            return cast(LabelArray, self.classes_[mean.argmax(axis=1)])
        (labels,) = self._by_model(lambda model, X: call(model["point"], "predict", X), X)
        labels, model = squeeze_column(np.asarray(labels)), self._models[0]
        if "classes" in model and hasattr(model["point"], "classes_"):
            labels = model["classes"][Labels.of(model["point"].classes_).find(labels)]
        return cast(LabelArray, labels)

    @available_if(  # type: ignore[untyped-decorator]
        lambda self: hasattr(getattr(self, "estimators_", [self.estimator])[0], "predict_proba")
    )
    def predict_proba(self, X: Any) -> FloatArray:
        """Give the estimator's own probabilities. Calibration does not change them.

        Args:
            X: New rows.

        Returns:
            A column for each of `classes_`; with several folds, their mean.
        """

        def probabilities(model: Model, X: Any) -> Array:
            return class_outputs(model, "predict_proba", X, Labels.of(self.classes_), logits=False)

        return np.asarray(np.mean(self._by_model(probabilities, X), axis=0))

    def predict_set(
        self, X: Any, *, alpha: float | None = None, coverage_groups: ArrayLike | None = None
    ) -> PredictionSets:
        """Predict sets of labels.

        Args:
            X: New rows.
            alpha: Another level, which needs no refit.
            coverage_groups: One for each row, if `fit` had them.

        Returns:
            A set for each row.
        """
        sets: PredictionSets = self._ask("predict", X, coverage_groups, alpha=alpha)
        return sets

    def _trainer(self) -> Callable[..., Model]:
        return train_classifier

    def _prefit_model(self, estimators: Estimators) -> Model:
        if not hasattr(estimators["estimator"], "classes_") and self._given_classes is None:
            with advice_if_unfitted(estimators):
                raise ValueError(
                    f"{type(self.estimator).__name__} has no classes_. Give the label of each "
                    'column of its outputs, as in calibrator_params={"classes": [...]}.'
                )
        return {"point": estimators["estimator"]}

    def _prepare(self, models: list[Model], y: Array) -> dict[str, Any]:
        if self._given_classes and (self._is_prefit or is_frozen(self.estimator)):
            for model in models:
                _name_columns(model, self._given_classes)
        labels, known = np.unique(y), [classes_of(model) for model in models]
        classes = self._given_classes or Labels.of(labels)
        if self._is_prefit or is_frozen(self.estimator):
            unknown = labels[known[0].find(labels) < 0].tolist()
            _report_unknown_labels(unknown, known[0], are_all=len(unknown) == len(labels))
            if not self._given_classes and (self._is_prefit or known[0] != classes):
                classes = Labels.of([*known[0].items, *unknown])
        if others := [own for own in known if -1 in classes.positions_of(own)]:
            raise ValueError(
                f"The model's classes are {preview(others[0].items)}, but the sets' are "
                f"{preview(classes.items)}. Give y, and any classes, as the model has them."
            )
        for model in models:
            model["input"] = self._score().input
        is_same = classes.items == tuple(labels.tolist())
        self.classes_: LabelArray = labels if is_same else classes.array
        return {"classes": self.classes_, "logits": self._are_logits(models[0])}

    def _outputs(self, model: Model, X: Any) -> Array:
        method = output_method(model["point"], model["input"])
        return class_outputs(model, method, X, Labels.of(self.classes_), self._are_logits(model))

    def _are_logits(self, model: Model) -> bool:
        by_method = output_method(model["point"], model["input"]) == "decision_function"
        return bool((self.calibrator_params or {}).get("logits", by_method))

    @property
    def _given_classes(self) -> Labels | None:
        given = (self.calibrator_params or {}).get("classes")
        return None if given is None else read_classes(given)


def _name_columns(model: Model, given: Labels) -> None:
    """Classes that are not a fitted model's own are names for its columns."""
    own = getattr(model["point"], "classes_", None)
    if own is None or (len(own) == len(given) and set(own) != set(given.items)):
        model["classes"] = given.array


def _report_unknown_labels(unknown: list[Any], known: Labels, *, are_all: bool) -> None:
    found = f"y has {preview(unknown)}, but the fitted model knows only {preview(known.items)}."
    if are_all:
        raise ValueError(
            f"{found} Give y as the model was trained on it, or name the model's columns with "
            'calibrator_params={"classes": [...]}.'
        )
    if unknown:
        warn(f"{found} The others count as impossible, which enlarges the sets. Check the labels.")
