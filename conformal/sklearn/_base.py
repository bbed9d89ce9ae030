"""Splits the rows, fits the models, and hands their outputs to a calibrator."""

import numbers
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, ShuffleSplit, check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from conformal._errors import warn
from conformal._format import release_0_1
from conformal._format.header import VERSION, require_known_version
from conformal._inputs.labels import (
    factorize,
    read_labels,
)
from conformal._typing import Array, ArrayLike
from conformal.calibrators import Calibrator, CrossCalibrator

_QUIET_SECONDS = 10
_FEW_GROUPS = 10


class ConformalEstimator(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """What the classifier and the regressor share. A "model" is all that one split fits."""

    estimator: Any
    nonconformity: Any
    alpha: float
    cv: Any
    calibrator_params: dict[str, Any] | None
    n_jobs: int | None
    verbose: bool | None
    random_state: Any

    @abstractmethod
    def _fit_model(self, X: Any, y: Array, fit_params: dict[str, Any]) -> Any: ...

    @abstractmethod
    def _prefit_model(self) -> Any: ...

    @abstractmethod
    def _outputs(self, model: Any, X: Any) -> Array:
        """Return what the score takes, running each estimator once."""

    @abstractmethod
    def _calibrator_options(self) -> dict[str, Any]: ...

    def _calibrate(
        self, X: Any, y: Array, groups: ArrayLike | None, fit_params: dict[str, Any]
    ) -> tuple[list[Any], Calibrator | CrossCalibrator]:
        options = self._calibrator_options() | (self.calibrator_params or {})
        if {"alpha", "score"} & options.keys():
            raise ValueError("Set alpha and nonconformity themselves, not in calibrator_params.")
        if self._is_prefit:
            if fit_params or groups is not None:
                raise ValueError('With cv="prefit" nothing is split or fitted. Pass only X and y.')
            model, calibrator = (
                self._prefit_model(),
                Calibrator(self.nonconformity, self.alpha, **options),
            )
            return [model], calibrator.fit(self._outputs(model, X), y)

        X, y, groups = indexable(X, y, groups)
        splits = list(self._splitter(groups).split(X, y, groups))
        if any(np.intersect1d(train, test).size for train, test in splits):
            raise ValueError("cv trains on rows that it also tests on, which voids the guarantee.")
        _warn_of_weak_splits(splits, groups, len(y))
        # Built before the models, so that a bad option fails at once.
        kind = Calibrator if len(splits) == 1 else CrossCalibrator
        unfitted = kind(self.nonconformity, self.alpha, **options)
        jobs = (delayed(self._fit_split)(X, y, *split, fit_params) for split in splits)
        done = Parallel(self.n_jobs, return_as="generator")(jobs)
        models, outputs = map(list, zip(*self._with_progress(done, len(splits)), strict=True))
        tests = [np.arange(len(y))[test] for _, test in splits]
        if isinstance(unfitted, Calibrator):
            return models, unfitted.fit(outputs[0], y[tests[0]])
        return models, _fit_across(unfitted, outputs, tests, y)

    def _conformal(self, X: Any, alpha: float | None) -> Any:
        check_is_fitted(self)
        outputs = [self._outputs(model, X) for model in self._models]
        is_split = isinstance(self.calibrator_, Calibrator)
        return self.calibrator_.predict(outputs[0] if is_split else outputs, alpha=alpha)

    def _adopt(self, models: list[Any], estimators: list[Any], calibrator: Any) -> None:
        self._models, self.estimators_, self.calibrator_ = models, estimators, calibrator
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
            if hasattr(estimators[0], name):
                setattr(self, name, getattr(estimators[0], name))

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _fit_split(
        self, X: Any, y: Array, train: Array, test: Array, fit_params: dict[str, Any]
    ) -> tuple[Any, Array]:
        params = {name: _rows_of(value, train, len(y)) for name, value in fit_params.items()}
        model = self._fit_model(_safe_indexing(X, train), y[train], params)
        return model, self._outputs(model, _safe_indexing(X, test))

    def _splitter(self, groups: ArrayLike | None) -> Any:
        # Never stratified: choosing rows by their labels would make them unlike new rows.
        cv, seed = self.cv, self.random_state
        if isinstance(cv, numbers.Integral) and int(cv) >= 2:
            return (KFold if groups is None else GroupKFold)(cv, shuffle=True, random_state=seed)
        if isinstance(cv, numbers.Real) and 0 < float(cv) < 1:
            kind = ShuffleSplit if groups is None else GroupShuffleSplit
            return kind(1, test_size=cv, random_state=seed)
        if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
            raise ValueError(
                'cv must be a share between 0 and 1, "prefit", two or more folds, or a splitter, '
                f"not {cv!r}."
            )
        return check_cv(cv)

    def _with_progress(self, results: Iterable[Any], total: int) -> Iterable[Any]:
        start = time.monotonic()
        for done, result in enumerate(results, 1):
            seconds = time.monotonic() - start
            is_long = total > 1 and seconds > _QUIET_SECONDS
            if self.verbose or (self.verbose is None and is_long):
                print(f"Fitted {done} of {total} folds in {seconds:.0f} s", file=sys.stderr)
            yield result

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state) if "_format_version" in state else release_0_1.wrapper_state(state)
        require_known_version(state.pop("_format_version", 1), "This pickle")
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibrator_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags


def require_y(y: ArrayLike, owner: object) -> None:
    if y is None:
        name = type(owner).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def require_prefit(estimator: Any) -> Any:
    if isinstance(estimator, BaseEstimator):
        advice = (
            'With cv="prefit", %(name)s must be fitted already. To keep it so through clone or a '
            "search, wrap it in sklearn.frozen.FrozenEstimator."
        )
        check_is_fitted(estimator, msg=advice)
    return estimator


def _warn_of_weak_splits(splits: list[Any], groups: ArrayLike | None, n_rows: int) -> None:
    tested = np.concatenate([test for _, test in splits])
    if groups is not None:
        n_groups = len(factorize(read_labels(groups, "groups")[tested])[0])
        if n_groups < _FEW_GROUPS:
            warn(
                f"The calibration rows come from only {n_groups} groups, which says little about "
                "new ones. Here groups are kept out of training together. To cover each group by "
                "itself, use Calibrator.fit(..., groups=...) on the model's outputs."
            )
    is_disjoint = len(splits) > 1 and len(np.unique(tested)) == len(tested)
    if is_disjoint and any(len(train) + len(test) < n_rows for train, test in splits):
        warn(
            "Some folds' models do not train on all the other rows, so this is not CV+ and has no "
            "guarantee. For a time series, use OnlineCalibrator."
        )


def _fit_across(
    calibrator: CrossCalibrator, outputs: list[Array], tests: list[Array], y: Array
) -> CrossCalibrator:
    rows, out_of_fold = np.concatenate(tests), np.concatenate(outputs)
    folds = np.arange(len(tests)).repeat([len(test) for test in tests])
    tested, positions = np.unique(rows, return_inverse=True)
    if len(tested) == len(rows):
        return calibrator.fit(out_of_fold, y[rows], folds=folds)
    # Test sets that overlap are bags: each row goes by the mean of the models that tested it.
    by_model = np.zeros((len(tests), len(tested), *out_of_fold.shape[1:]), out_of_fold.dtype)
    in_bag = np.ones(by_model.shape[:2], bool)
    by_model[folds, positions], in_bag[folds, positions] = out_of_fold, False
    return calibrator.fit(by_model, y[tested], in_bag=in_bag)


def _rows_of(value: Any, rows: Array, n_rows: int) -> Any:
    per_row = not isinstance(value, str | dict) and hasattr(value, "__len__")
    return _safe_indexing(value, rows) if per_row and len(value) == n_rows else value
