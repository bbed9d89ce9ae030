"""Splits the rows, fits the models, and hands their outputs to a calibrator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias, cast

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from conformal._format import release_0_1
from conformal._format.header import VERSION, require_known_version
from conformal._inputs.containers import Numbers, as_numbers
from conformal._kernels.rounding import precision_of
from conformal._reports.coverage import judge
from conformal._reports.report import Report, about
from conformal._reports.tallies import Terms
from conformal._typing import Array, ArrayLike
from conformal.calibrators import Calibrator, CrossCalibrator
from conformal.scores import Score
from conformal.scores._registry import is_built_in, list_scores, resolve_score
from conformal.sklearn._columns import (
    column_names,
    in_order_of,
    warn_if_order_is_in_doubt,
    warn_unless_as_trained,
)
from conformal.sklearn._estimators import calls_out, is_frozen, is_unchanged, own_copy, take_witness
from conformal.sklearn._routing import check_nothing_to_route, route
from conformal.sklearn._splits import Split, make_splits, take, take_params, warn_of_groups_left_out

# All that one split fits: estimators by their role, and notes on them. It is a plain dict, so that
# a pickle names no private class.
Model: TypeAlias = dict[str, Any]
# The estimators by the names of their arguments, and likewise the arguments for each one's fit.
Estimators: TypeAlias = dict[str, Any]
FitParams: TypeAlias = dict[str, dict[str, Any]]
# Gives the targets of some rows, as the calibrator takes them.
Truth: TypeAlias = Callable[[Any], ArrayLike]

_QUIET_SECONDS = 10


class ConformalEstimator(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """What the classifier and the regressor share."""

    # Like a group splitter, it takes any groups that are routed, or they would straddle its split.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _estimator_names: ClassVar[tuple[str, ...]] = ("estimator",)
    # Calibrators that `nonconformity` may name. Each learns a score from points and features.
    _learners: ClassVar[dict[str, type]] = {}

    estimator: Any
    nonconformity: Any
    alpha: float
    cv: Any
    calibrator_params: dict[str, Any] | None
    n_jobs: int | None
    verbose: bool | None
    random_state: Any

    @abstractmethod
    def _trainer(self) -> Callable[[Estimators, Any, Array, FitParams], Model]:
        """Return what fits one split. It runs in a worker, so it must not need the score."""

    @abstractmethod
    def _prefit_model(self, estimators: Estimators) -> Model: ...

    @abstractmethod
    def _outputs(self, model: Model, X: Any) -> ArrayLike:
        """Return what the score takes, running each estimator once."""

    def _prepare(self, models: list[Model], y: Array) -> dict[str, Any]:
        """Learn what `_outputs` needs from the fitted models. Return options for the calibrator."""
        return {}

    @property
    def promise(self) -> str:
        """What the calibrator promises, in one sentence."""
        if isinstance(self.cv, TimeSeriesSplit):
            return "None: rows in time order are not exchangeable."
        if hasattr(self, "calibrator_"):
            return str(self.calibrator_.promise)
        n_splits = len(self.cv) if isinstance(self.cv, list) else getattr(self.cv, "n_splits", 0)
        is_one_split = self._is_prefit or isinstance(self.cv, float) or n_splits == 1
        return str(self._calibrator(Calibrator if is_one_split else CrossCalibrator).promise)

    def evaluate(
        self,
        X: Any,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        coverage_groups: ArrayLike | None = None,
    ) -> Report:
        """Measure the coverage on new labelled rows.

        Args:
            X: Rows that neither the estimator nor the calibrator has seen.
            y: Their labels or values.
            groups: A label for each row. The rows of one are then judged together, as a unit.
            coverage_groups: One for each row, if `fit` had them.

        Returns:
            The calibrator's report. Nothing is changed.
        """
        if groups is None:
            return cast(Report, self._ask("evaluate", X, coverage_groups, y_true=y))
        result = self._ask("predict", X, coverage_groups)
        inner = getattr(self.calibrator_, "calibrator_", self.calibrator_)
        terms = inner.state_.terms() if isinstance(inner, Calibrator) else Terms()
        report = judge(result, y, terms, groups=coverage_groups, units=groups)
        return about(inner, report, inner.n_)

    def get_metadata_routing(self) -> MetadataRouter:
        """Say where the arguments of `fit` go, when scikit-learn routes metadata.

        Returns:
            A router to each estimator's `fit`, and to the splitter.
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        for name, estimator in self._estimators().items():
            router.add(
                **{name: estimator}, method_mapping=MethodMapping().add(caller="fit", callee="fit")
            )
        return router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )

    def _fit(self, X: Any, y: Array, names: Any, **arguments: Any) -> Self:
        """Fit and calibrate, or else leave this wrapper as it was."""
        if {"alpha", "score"} & (self.calibrator_params or {}).keys():
            raise ValueError("Set alpha and nonconformity themselves, not in calibrator_params.")

        def truth(rows: Any) -> ArrayLike:
            return y[rows] if names is None else Numbers(y[rows], precision_of(y), names)

        before = dict(vars(self))
        calibrate = self._calibrate_prefit if self._is_prefit else self._fit_and_calibrate
        try:
            self._models, self.calibrator_ = calibrate(X, y, truth, **arguments)
        except BaseException:
            self.__dict__ = before
            raise
        self._models[0]["features"] = column_names(X)
        self.estimators_ = [model["point"] for model in self._models]
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
            if hasattr(self.estimators_[0], name):
                setattr(self, name, getattr(self.estimators_[0], name))
        if self._models[0].get("columns") is not None:
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = len(y)
        return self

    def _calibrate_prefit(
        self, X: Any, y: Array, truth: Truth, groups: Any, coverage_groups: Any, **fit_params: Any
    ) -> tuple[list[Model], Calibrator | CrossCalibrator]:
        check_nothing_to_route(groups, fit_params)
        given = self._estimators()
        estimators = {name: own_copy(given[name], prefit=True) for name in given}
        model = self._prefit_model(estimators)
        for estimator in estimators.values():
            warn_unless_as_trained(X, estimator)
        calibrator = self._calibrator(Calibrator, **self._prepare([model], y))
        with advice_if_unfitted(estimators):
            outputs = self._outputs(model, X)
        calibrator.fit(
            outputs, truth(slice(None)), groups=coverage_groups, **_features(calibrator, X)
        )
        if any(own is given[name] or calls_out(own) for name, own in estimators.items()):
            model["witness"] = take_witness(partial(self._outputs, model), X, outputs)
        return [model], calibrator

    def _fit_and_calibrate(
        self, X: Any, y: Array, truth: Truth, groups: Any, coverage_groups: Any, **fit_params: Any
    ) -> tuple[list[Model], Calibrator | CrossCalibrator]:
        if self._learner and groups is not None:
            raise ValueError(
                f'"{self.nonconformity}" splits the held-out rows again, which would cut through '
                'groups. Use nonconformity="cqr" or "scaled_ad".'
            )
        given = self._estimators()
        params = route(self, given, groups, fit_params)
        X, y, groups = indexable(X, y, groups)
        splits = make_splits(self.cv, self.random_state, X, y, groups, **params.pop("splitter"))
        kind = Calibrator if len(splits) == 1 else CrossCalibrator
        if coverage_groups is not None and len(splits) > 1:
            raise ValueError(
                "coverage_groups need one split, since CV+ has no guarantee by group. Pass a "
                'share of rows as cv, or "prefit".'
            )
        self._calibrator(kind)  # so that a bad option fails at once
        estimators = {name: own_copy(given[name], prefit=False) for name in given}
        models = self._fit_splits(estimators, X, y, splits, params)
        calibrator = self._calibrator(kind, **self._prepare(models, y))
        tests = [split.test for split in splits]
        outputs = [
            self._outputs(m, take(X, rows, m["columns"]))
            for m, rows in zip(models, tests, strict=True)
        ]
        if len(splits) > 1:
            return models, _fit_across(calibrator, outputs, tests, truth)
        if coverage_groups is not None:
            coverage_groups = indexable(coverage_groups, y)[0]
            if not (self.calibrator_params or {}).get("fallback"):
                warn_of_groups_left_out(coverage_groups, tests[0], len(y))
            coverage_groups = take(coverage_groups, tests[0])
        per_row = {"groups": coverage_groups} | _features(calibrator, X, tests[0])
        return models, calibrator.fit(outputs[0], truth(tests[0]), **per_row)

    def _calibrator(self, kind: type, **options: Any) -> Any:
        plain = kind(self._score(), self.alpha, **(self.calibrator_params or {}) | options)
        if self._learner is None:
            return plain
        if kind is not Calibrator:
            raise ValueError(
                f'"{self.nonconformity}" needs one split. Pass a share of rows as cv, or "prefit".'
            )
        return self._learner(
            self.alpha, calibrator_params=self.calibrator_params, random_state=self.random_state
        )

    @property
    def _learner(self) -> type | None:
        """A user's own score of such a name comes first."""
        name = self.nonconformity
        if (
            not isinstance(name, str)
            or name not in self._learners
            or "_carried_score" in vars(self)
        ):
            return None
        return None if name in list_scores() else self._learners[name]

    def _fit_splits(
        self, estimators: Estimators, X: Any, y: Array, splits: list[Split], params: FitParams
    ) -> list[Model]:
        job = partial(delayed(_fit_split), self._trainer(), estimators, X, y, params)
        jobs = (job(split.train) for split in splits)
        try:
            parallel = Parallel(self.n_jobs, return_as="generator")
        except ValueError:  # this back end gives its results only all together
            parallel = Parallel(self.n_jobs)
        is_quiet = len(splits) == 1 if self.verbose is None else not self.verbose
        delay = _QUIET_SECONDS if self.verbose is None else 0
        return list(
            tqdm(parallel(jobs), "Fitting", len(splits), unit="fold", disable=is_quiet, delay=delay)
        )

    def _ask(self, method: str, X: Any, coverage_groups: ArrayLike | None, **more: Any) -> Any:
        """Call the calibrator's `predict` or `evaluate` on the models' outputs."""
        outputs = self._by_model(self._outputs, X)
        call = getattr(self.calibrator_, method)
        if isinstance(self.calibrator_, CrossCalibrator):
            if coverage_groups is not None:
                raise ValueError("coverage_groups were not passed to fit. Leave them out.")
            return call(outputs, **more)
        witness = self._models[0].get("witness")
        if witness and not is_unchanged(partial(self._outputs, self._models[0]), witness):
            raise ValueError(
                "The prefit model gives other outputs than when it was calibrated, which voids "
                "the guarantee. If it was refitted, call fit again with rows that it has not seen."
            )
        try:
            return call(
                outputs[0], groups=coverage_groups, **more, **_features(self.calibrator_, X)
            )
        except ValueError as error:
            if not str(error).startswith("groups "):
                raise
            raise ValueError(f"coverage_{error}") from None

    def _by_model(self, function: Callable[[Model, Any], Any], X: Any) -> list[Any]:
        check_is_fitted(self)
        if self._models[0].get("columns") is not None and np.shape(X)[1:] != (self.n_features_in_,):
            raise ValueError(
                f"X has shape {np.shape(X)}, but a precomputed kernel needs a column for each of "
                f"the {self.n_features_in_} rows of fit."
            )
        at_fit, estimator = self._models[0].get("features"), self.estimators_[0]
        warn_if_order_is_in_doubt(X, at_fit, estimator)
        X = in_order_of(X, at_fit, estimator)
        return [function(model, take(X, None, model.get("columns"))) for model in self._models]

    def _estimators(self) -> Estimators:
        given = {name: getattr(self, name) for name in self._estimator_names}
        return {
            name: each for name, each in given.items() if each is not None or name == "estimator"
        }

    def _score(self) -> Score:
        """Return the score. One that a worker has not registered comes along with the wrapper."""
        source, score = vars(self).get("_carried_score", (None, None))
        if score is not None and (source is self.nonconformity or source == self.nonconformity):
            return score  # type: ignore[no-any-return]
        return resolve_score("absolute_difference" if self._learner else self.nonconformity)

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_format_version": VERSION}
        with suppress(ValueError, TypeError):  # a bad score is for fit to report
            if not is_built_in(score := self._score()):
                state["_carried_score"] = self.nonconformity, score
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state) if "_format_version" in state else release_0_1.wrapper_state(state)
        require_known_version(state.pop("_format_version", 1), "This pickle")
        super().__setstate__(state)

    def __sklearn_clone__(self) -> Self:
        twin: Self = super().__sklearn_clone__()
        for name in vars(self).keys() & {"_carried_score"}:
            setattr(twin, name, vars(self)[name])
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibrator_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags


@contextmanager
def advice_if_unfitted(estimators: Estimators) -> Iterator[None]:
    """Ask only after a failure: a model that keeps its state private looks unfitted."""
    try:
        yield
    except (AttributeError, ValueError):
        advice = (
            'With cv="prefit", %(name)s must be fitted already. To keep it so through clone '
            "or a search, wrap it in sklearn.frozen.FrozenEstimator."
        )
        for estimator in estimators.values():
            if isinstance(estimator, BaseEstimator):
                check_is_fitted(estimator, msg=advice)
        raise


def _features(calibrator: Any, X: Any, rows: Array | None = None) -> dict[str, Any]:
    """Return the rows themselves, for a calibrator that learns from them too."""
    takes_features = isinstance(calibrator, BaseEstimator)
    return {"features": take(X, rows)} if takes_features else {}


def require_y(y: ArrayLike, owner: object) -> None:
    if y is None:
        name = type(owner).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def is_pairwise(estimator: Any) -> bool:
    """Whether fitting it takes a square kernel."""
    is_fitted_here = hasattr(estimator, "__sklearn_tags__") and not is_frozen(estimator)
    return is_fitted_here and get_tags(estimator).input_tags.pairwise


def _fit_split(
    train: Callable[..., Model],
    estimators: Estimators,
    X: Any,
    y: Array,
    params: FitParams,
    rows: Array,
) -> Model:
    columns = rows if is_pairwise(estimators["estimator"]) else None
    if columns is not None and np.shape(X) != (len(y), len(y)):
        raise ValueError(f"A precomputed kernel must be square, but X has shape {np.shape(X)}.")
    params = {name: take_params(own, rows, len(y)) for name, own in params.items()}
    return train(estimators, take(X, rows, columns), y[rows], params) | {"columns": columns}


def _fit_across(
    calibrator: CrossCalibrator,
    outputs: list[Any],
    tests: list[Array],
    truth: Truth,
) -> CrossCalibrator:
    numbers = [as_numbers(each, "y_pred") for each in outputs]
    rows, out_of_fold = np.concatenate(tests), np.concatenate([each.values for each in numbers])
    folds = np.arange(len(tests)).repeat([len(test) for test in tests])
    tested, positions = np.unique(rows, return_inverse=True)
    if len(tested) == len(rows):
        return calibrator.fit(replace(numbers[0], values=out_of_fold), truth(rows), folds=folds)
    # Test sets that overlap are bags: each row goes by the mean of the models that tested it.
    by_model = np.zeros((len(tests), len(tested), *out_of_fold.shape[1:]), out_of_fold.dtype)
    in_bag = np.ones(by_model.shape[:2], bool)
    by_model[folds, positions], in_bag[folds, positions] = out_of_fold, False
    return calibrator.fit(by_model, truth(tested), in_bag=in_bag)
