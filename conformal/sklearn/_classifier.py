"""Prediction sets from a scikit-learn classifier."""

from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from conformal._inputs.labels import (
    Labels,
    read_labels,
)
from conformal._results.sets import PredictionSets
from conformal._tasks.spec import ScoreSpec
from conformal._typing import Array, ArrayLike, LabelArray
from conformal.scores._names import ScoreLike
from conformal.scores._registry import resolve_score
from conformal.sklearn._base import ConformalEstimator, require_prefit, require_y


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
        verbose: Report each fold. By default, only once a fit has taken ten seconds.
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
        self, X: Any, y: ArrayLike, *, groups: ArrayLike | None = None, **fit_params: Any
    ) -> Self:
        """Fit the estimator, and calibrate it.

        Args:
            X: The rows, in any form that the estimator takes.
            y: Their labels.
            groups: For the splitter, which keeps each group on one side.
            **fit_params: For the estimator.

        Returns:
            This wrapper.
        """
        require_y(y, self)
        ScoreSpec.of(resolve_score(self.nonconformity)).require_sets("ConformalClassifier")
        y = column_or_1d(y, warn=True)
        read_labels(y, "y")
        check_classification_targets(y)
        classes = np.unique(y)
        if self._is_prefit:
            known = np.asarray(require_prefit(self.estimator).classes_)
            classes = np.concatenate([known, np.setdiff1d(classes, known)])
        if len(classes) < 2:
            raise ValueError(f"y holds {len(classes)} class. Sets need two or more to choose from.")
        before = dict(vars(self))
        self.classes_: LabelArray = classes
        try:
            models, calibrator = self._calibrate(X, y, groups, fit_params)
        except BaseException:
            self.__dict__ = before
            raise
        self._adopt(models, models, calibrator)
        return self

    def predict(self, X: Any) -> LabelArray:
        """Classify rows.

        Args:
            X: New rows.

        Returns:
            The estimator's labels; with several folds, those of their mean output.
        """
        check_is_fitted(self)
        if len(self.estimators_) == 1:
            return cast(LabelArray, self.estimators_[0].predict(X))
        mean = np.mean([self._outputs(model, X) for model in self.estimators_], axis=0)
        return cast(LabelArray, self.classes_[mean.argmax(axis=1)])

    def predict_set(self, X: Any, *, alpha: float | None = None) -> PredictionSets:
        """Predict sets of labels.

        Args:
            X: New rows.
            alpha: Another level, which needs no refit.

        Returns:
            A set for each row.
        """
        sets: PredictionSets = self._conformal(X, alpha)
        return sets

    def _fit_model(self, X: Any, y: Array, fit_params: dict[str, Any]) -> Any:
        return clone(self.estimator).fit(X, y, **fit_params)

    def _prefit_model(self) -> Any:
        return self.estimator

    def _calibrator_options(self) -> dict[str, Any]:
        return {"classes": self.classes_, "logits": self._method() == "decision_function"}

    def _outputs(self, model: Any, X: Any) -> Array:
        method = self._method()
        outputs = np.asarray(getattr(model, method)(X))
        if method == "distances":
            return outputs
        if outputs.ndim == 1:
            outputs = np.stack([np.zeros_like(outputs), outputs], axis=1)
        columns = Labels.of(self.classes_).find(np.asarray(model.classes_))
        if np.array_equal(columns, np.arange(len(self.classes_))):
            return outputs
        # A rare class that this model never saw still has its column.
        absent = 0 if method == "predict_proba" else -np.inf
        padded = np.full((len(outputs), len(self.classes_)), absent, outputs.dtype)
        padded[:, columns] = outputs
        return padded

    def _method(self) -> str:
        methods = {"distances": ["distances"], "logits": ["decision_function"]}.get(
            resolve_score(self.nonconformity).input, ["predict_proba", "decision_function"]
        )
        for method in methods:
            if hasattr(self.estimator, method):
                return method
        raise TypeError(
            f"{type(self.estimator).__name__} has no {' or '.join(methods)}, which this score "
            "needs. Choose another estimator or score."
        )
