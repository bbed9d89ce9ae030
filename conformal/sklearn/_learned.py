"""Intervals whose widths are learned from features."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from conformal._arrays import without_wild
from conformal._format.header import VERSION, Header, plain, require_known_version
from conformal._inputs.features import FeatureTable
from conformal._inputs.finite import Finite
from conformal._reports.coverage import judge, slab_features
from conformal._reports.report import Report, as_json
from conformal._results.intervals import Intervals
from conformal._tasks.spec import ScoreSpec
from conformal._typing import Array, ArrayLike, File
from conformal.calibrators import Calibrator
from conformal.calibrators._base import write_file
from conformal.scores import get_score
from conformal.sklearn import _error_model
from conformal.sklearn._helpers import aim_at_quantile, tail_of


class LearnedCalibrator(BaseEstimator):  # type: ignore[misc]
    """Learns where a point model errs, and makes its intervals wide only there.

    It learns the errors' quantiles on one part of the rows, and calibrates them by CQR on the rest,
    so the guarantee is that of `Calibrator`.

    Args:
        alpha: The share of new rows that may be missed.
        estimator: Your own learner of the errors, which can be set to a quantile, such as gradient
            boosting. By default, an ensemble of forests and boosting.
        train_share: The share of the rows to learn from.
        calibrator_params: More options for the calibrator, such as `bounds` or `side`.
        random_state: For the split, and the default learner.

    Attributes:
        calibrator_: The `Calibrator` of the learned quantiles.
        trust_: How far the widths follow the features: 0 for a constant width, up to 1.
    """

    def __init__(
        self,
        alpha: float = 0.1,
        *,
        estimator: Any = None,
        train_share: float = 0.5,
        calibrator_params: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.estimator = estimator
        self.train_share = train_share
        self.calibrator_params = calibrator_params
        self.random_state = random_state

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        unfitted = Calibrator("cqr", self.alpha, **self.calibrator_params or {})
        return str(getattr(self, "calibrator_", unfitted).promise)

    def fit(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        features: ArrayLike,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn and calibrate, on rows that the model was not trained on.

        Args:
            y_pred: The model's point predictions, of one output.
            y_true: The true values.
            features: A table with a row for each, which may have categories and missing values.
            groups: A label for each row. Each such group is then covered by itself.

        Returns:
            This calibrator.
        """
        options = self.calibrator_params or {}
        if {"alpha", "score"} & options.keys():
            raise ValueError("calibrator_params cannot hold alpha or score. Set alpha itself.")
        calibrator = Calibrator("cqr", self.alpha, **options)
        if self.estimator is not None:
            aim_at_quantile(clone(self.estimator), 0.5, "or leave estimator out")
        point, y = Finite.column(y_pred, "y_pred").values, Finite.column(y_true, "y_true").values
        # Faults are found on all the rows, where their numbers are those that the user knows.
        limits = {name: options[name] for name in options.keys() & {"bounds", "integer"}}
        plain = ScoreSpec.of(get_score("absolute_difference"), **limits)
        labels = plain.calibrate(point, y_true, groups=groups)[1].per_row.groups
        table, rng = FeatureTable(features, len(y)), check_random_state(self.random_state)
        train, rest = np.split(rng.permutation(len(y)), [self._rows_to_learn_from(len(y))])
        if labels is not None:  # every group must reach the calibrator, however small
            is_there = np.isin(labels.codes[train], labels.codes[rest])
            if is_there.any():
                train, rest = train[is_there], np.r_[rest, train[~is_there]]
        errors = y[train] - point[train]
        is_usual = without_wild(errors) == errors  # only for learning; calibration counts all rows
        train, errors = train[is_usual], errors[is_usual]
        model = table.learn_coding(train)
        model |= {"centre": without_wild(point[train]).mean(), "unit": np.abs(errors).mean() or 1.0}
        X, tail = _inputs(model, point, table), tail_of(self.alpha, options)
        levels, seed = np.array([tail, 1 - tail]), int(rng.randint(2**31 - 1))
        model |= _error_model.learn(X[train], errors / model["unit"], levels, self.estimator, seed)
        own_groups = None if labels is None else labels.distinct.array[labels.codes[rest]]
        calibrator.fit(_ends(model, point[rest], X[rest]), y[rest], groups=own_groups)
        self._model, self.calibrator_, self.trust_ = model, calibrator, model["trust"]
        return self

    def predict(
        self,
        y_pred: ArrayLike,
        *,
        features: ArrayLike,
        alpha: Any = None,
        groups: ArrayLike | None = None,
    ) -> Intervals:
        """Predict intervals for new rows.

        Args:
            y_pred: The model's point predictions.
            features: The same columns as at `fit`.
            alpha: Another level, or a list of several. They are valid, but less tight than a refit.
            groups: One for each row, if `fit` had them.

        Returns:
            An interval for each row; for several levels, a dict from each to its intervals.
        """
        check_is_fitted(self)
        model, point = self._model, Finite.column(y_pred, "y_pred").values
        ends = _ends(model, point, _inputs(model, point, FeatureTable(features, len(point))))
        intervals: Intervals = self.calibrator_.predict(ends, alpha=alpha, groups=groups)
        return intervals

    def evaluate(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        features: ArrayLike,
        groups: ArrayLike | None = None,
    ) -> Report:
        """Measure the coverage on new labelled rows, and where it is worst along the features.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.
            features: As for `fit`.
            groups: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        result, inner = self.predict(y_pred, features=features, groups=groups), self.calibrator_
        table = slab_features(features, len(result))
        report = judge(result, y_true, inner.state_.terms(), groups=groups, features=table)
        options = as_json(self.get_params(deep=False))
        return replace(report, promise=self.promise, options=options, n_calibration=inner.n_)

    def save(self, path: File) -> None:
        """Write one file for `conformal.load` to read, with any version of scikit-learn.

        Args:
            path: Exactly where to write it, with no suffix added; or an open binary file.
        """
        check_is_fitted(self)
        if self.estimator is not None or "folds" in self._model:
            raise ValueError(
                "A file holds only plain data, and your own estimator is a Python object. Leave "
                "estimator out, or use joblib.dump and load it with the same scikit-learn."
            )
        if type(self) is not LearnedCalibrator:
            raise TypeError(
                f"A {type(self).__name__} would load as a plain LearnedCalibrator, without your "
                "own methods. Use joblib.dump."
            )
        options = self.get_params(deep=False)
        if not isinstance(self.random_state, Real):
            options["random_state"] = None  # a generator has moved on, and matters only to a refit
        header = Header(
            calibrator="LearnedCalibrator",
            built_in=True,
            options=options,
            scoring=None,
            state={"model": self._model, "calibrator": self.calibrator_},
            arrays=[],
            attributes={},
        )
        write_file(path, plain(header), {})

    def to_rule(self) -> dict[str, Any]:
        """Refuse, since the widths come from hundreds of trees.

        Returns:
            Nothing: it raises an error that names the ways out.
        """
        raise ValueError(
            "LearnedCalibrator has no rule of a few numbers. Use save and conformal.load, or a "
            "Calibrator with groups=, whose widths differ by group and fit in a table."
        )

    def _rows_to_learn_from(self, n_rows: int) -> int:
        if not (isinstance(self.train_share, Real) and 0 < float(self.train_share) < 1):
            raise ValueError(f"train_share must be between 0 and 1, not {self.train_share!r}.")
        if n_rows < 2:
            raise ValueError("There is 1 sample. Pass some to learn from, and some to calibrate.")
        return min(max(round(self.train_share * n_rows), 1), n_rows - 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if header := state.get("header"):  # from conformal.load
            for name, value in header["options"].items():
                setattr(self, name, value)
            self._model, self.calibrator_ = header["state"]["model"], header["state"]["calibrator"]
            self.trust_ = self._model["trust"]
            return
        state = dict(state)
        require_known_version(state.pop("_format_version"), "This pickle")
        if "_model" in state:
            state["_model"] = _error_model.upgraded(state["_model"])
        super().__setstate__(state)


def _inputs(model: dict[str, Any], point: Array, table: FeatureTable) -> Array:
    return np.column_stack([*table.coded(model), (point - model["centre"]) / model["unit"]])


def _ends(model: dict[str, Any], point: Array, X: Array) -> Array:
    return point[:, None] + model["unit"] * np.sort(_error_model.quantiles(model, X), axis=1)
