"""Calibrates on, and predicts for, Dask arrays and data frames that no one machine could hold.

Each partition is scored where it lives, and only scores travel. The results equal those of
`Calibrator.fit` and `Calibrator.predict` bit for bit, under any partitioning.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeVar, cast, overload

import numpy as np

from conformal._errors import needs_extra
from conformal._inputs.classes import labels_seen
from conformal._inputs.labels import label_array
from conformal._inputs.per_row import require_as_at_fit, without_none
from conformal._partitions import compute, delayed, opaque, partitions, warn_if_order_changes
from conformal._results.boxes import Boxes
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._tasks.data import CalibrationData
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.task import Task
from conformal._tasks.thresholds import Thresholds
from conformal._typing import Array, ArrayLike
from conformal.calibrators import Calibrator
from conformal.calibrators._base import options_as
from conformal.calibrators._split.guarantee import Guarantee
from conformal.calibrators._split.state import SplitState

with needs_extra("dask"):
    import dask.array as da

__all__ = ["fit", "predict"]

C = TypeVar("C", bound=Calibrator[Any])


def fit(
    calibrator: C,
    y_pred: ArrayLike,
    y_true: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    units: ArrayLike | None = None,
    progress: bool = False,
) -> C:
    """Fit a calibrator, on the current Dask scheduler.

    Args:
        calibrator: A `Calibrator` or a `CQRCalibrator`.
        y_pred: A Dask array, data frame or series, or a tuple of two columns.
        y_true: Partitioned in any way, or in memory. Rows are matched by position.
        groups: As in `Calibrator.fit`, in any of those forms.
        weights: Likewise.
        ids: Likewise.
        units: Likewise. A unit may span partitions.
        progress: Show a progress bar.

    Returns:
        The same calibrator.
    """
    _require_split(calibrator)
    sizes, parts = partitions(
        y_pred, y_true=y_true, groups=groups, weights=weights, ids=ids, units=units
    )
    filled = [(index, part) for index, part in enumerate(parts) if sizes[index]]
    if not filled:
        raise ValueError("There are no calibration rows. Pass some held-out rows.")
    core = calibrator.__conformal_core__()
    learn = partial(delayed(_learn), opaque(core.spec), *filled[0])
    blank, has_unseen_names = learn().compute()
    if has_unseen_names:  # only the labels can say how those classes are spelt
        seen = compute([delayed(_run)(_labels, *part) for part in filled], progress=False)
        blank, _ = learn(opaque(label_array(dict.fromkeys(chain(*seen))))).compute()
    guarantee = options_as(Guarantee, calibrator)
    work = opaque(partial(_score, blank, guarantee))
    results = compute([delayed(_run)(work, *part) for part in filled], progress)
    tasks, scored = zip(*results, strict=True)
    task, data = reduce(Task.merge, tasks), CalibrationData.join(scored)
    calibrator.state_ = SplitState.of_all(task, guarantee, data)
    return calibrator


@overload
def predict(
    calibrator: Calibrator[PredictionSets],
    y_pred: ArrayLike,
    *,
    alpha: float | None = ...,
    groups: ArrayLike | None = ...,
    weights: ArrayLike | None = ...,
    ids: ArrayLike | None = ...,
) -> da.Array: ...
@overload
def predict(
    calibrator: Calibrator[Intervals | Boxes],
    y_pred: ArrayLike,
    *,
    alpha: float | None = ...,
    groups: ArrayLike | None = ...,
    weights: ArrayLike | None = ...,
    ids: ArrayLike | None = ...,
) -> tuple[da.Array, da.Array]: ...
def predict(
    calibrator: Calibrator[Any],
    y_pred: ArrayLike,
    *,
    alpha: float | None = None,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    ids: ArrayLike | None = None,
) -> da.Array | tuple[da.Array, ...]:
    """Predict lazily. A later refit does not change the result.

    Args:
        calibrator: A fitted `Calibrator` or `CQRCalibrator`.
        y_pred: A Dask array, data frame or series, or a tuple of two columns.
        alpha: Another level than the calibrator's own.
        groups: One for each row, partitioned in any way, if `fit` had them.
        weights: Likewise.
        ids: Likewise.

    Returns:
        Dask arrays: `(lower, upper)`, `(outer, inner)`, or for sets one mask, whose columns are
        `calibrator.classes_`.
    """
    _require_split(calibrator)
    state = calibrator.state_
    per_row = without_none({"groups": groups, "weights": weights, "ids": ids})
    require_as_at_fit(per_row.keys(), state.task.schema.per_row - {"units"})
    work = partial(
        _predict, state.task, state.thresholds(calibrator.alpha if alpha is None else alpha)
    )
    sizes, parts = partitions(y_pred, **per_row)
    warn_if_order_changes(y_pred)
    sent = opaque(work)
    jobs = [delayed(_run)(sent, *part) for part in enumerate(parts)]

    def lazy(field: int, like: Array) -> da.Array:
        blocks = [
            da.from_delayed(job[field], (size, *like.shape[1:]), like.dtype)  # type: ignore[no-untyped-call]
            for job, size in zip(jobs, sizes, strict=True)
        ]
        return cast(da.Array, da.concatenate(blocks))  # type: ignore[no-untyped-call]

    # The result for no rows tells the shapes and types.
    fields = [
        lazy(*field) for field in enumerate(work(y_pred=[], **{name: [] for name in per_row}))
    ]
    return fields[0] if len(fields) == 1 else tuple(fields)


def _require_split(calibrator: object) -> None:
    if not isinstance(calibrator, Calibrator):
        raise TypeError(
            f"conformal.dask does not support {type(calibrator).__name__}, only Calibrator and "
            "CQRCalibrator."
        )
    if calibrator.__conformal_core__().spec.options.class_axis is not None:
        raise ValueError(
            "conformal.dask does not support class_axis. Pass a row for each position, with units; "
            "or give the blocks to partial_fit and predict."
        )


def _learn(
    spec: ScoreSpec, index: int, part: dict[str, Any], labels: Array | None = None
) -> tuple[Task[Any], bool]:
    """Return a task for rows like these, and whether a named class is missing from them."""
    with _in_partition(index):
        others = dict(part)
        numbers, y_true = spec.read(others.pop("y_pred")), others.pop("y_true")
        spec.refuse_unusable(numbers, y_true)
        task = spec.learn(numbers, y_true if labels is None else labels, **others)
        by_names = spec.makes_sets and spec.classes is None and numbers.names is not None
        return task, by_names and len(labels_seen(y_true)) < len(numbers.names or ())


def _labels(y_true: ArrayLike, **others: Any) -> tuple[Any, ...]:
    return labels_seen(y_true)


def _score(
    blank: Task[Any], guarantee: Guarantee, **part: Any
) -> tuple[Task[Any], CalibrationData]:
    task, data = blank.calibrate(**part)
    return task, guarantee.keep(data)


def _predict(task: Task[Any], thresholds: Thresholds, **part: Any) -> list[Array]:
    result = task.answer(thresholds=thresholds, **part)
    return [np.array(getattr(result, name)) for name in result.__match_args__]


def _run(work: Callable[..., Any], index: int, part: dict[str, Any]) -> Any:
    with _in_partition(index):
        return work(**part)


@contextmanager
def _in_partition(index: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In partition {index} of y_pred, counting its rows: {error}") from error
