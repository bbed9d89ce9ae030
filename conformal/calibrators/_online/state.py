"""The fitted state of a stream: a tracker for each component of each series."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from conformal._arrays import as_columns, to_numpy
from conformal._errors import describe_rows, warn
from conformal._format.header import Record, Saved
from conformal._inputs.batch import Batch
from conformal._inputs.labels import Coded, Labels
from conformal._results.base import Result
from conformal._results.basis import Basis
from conformal._tasks.data import CalibrationData
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import Array
from conformal.calibrators._online.trackers import Rule, Tracker

# The label of the only series, where there are no groups.
_ALONE = Labels.of([None])
_OWN_ROWS = (
    "Pass the result that predict gave for these very rows, in their order, as in issued[rows]."
)


class _OnlineRecord(Record):
    n: int
    groups: list[Any] | None


class Series(NamedTuple):
    trackers: tuple[Tracker, ...]
    thresholds: tuple[float, ...]
    n_rows: int
    worth: float


@dataclass(frozen=True, eq=False)
class OnlineState:
    """Every series, by its label.

    The series that changed lately are kept apart, so that a step copies only those.
    """

    task: Task[Any]
    rule: Rule
    alpha: float
    n_rows: int = 0
    older: Mapping[Any, Series] = field(default_factory=dict)
    newer: Mapping[Any, Series] = field(default_factory=dict)

    @cached_property
    def series(self) -> dict[Any, Series]:
        return {**self.older, **self.newer}

    @cached_property
    def table(self) -> ThresholdTable:
        has_groups = "groups" in self.task.schema.per_row
        return self._table(Labels.of(self.series) if has_groups else None)

    def table_for(self, batch: Batch, *, admit_new: bool = False) -> ThresholdTable:
        """Return the thresholds of just the batch's series. A new one's are infinite."""
        labels = batch.per_row.groups and batch.per_row.groups.labels
        if labels and (admit_new or all(map(self._find, labels.items))):
            return self._table(labels)
        return self.table

    def thresholds_of(self, label: Any) -> tuple[float, ...]:
        known = self._find(label)
        return known.thresholds if known else (np.inf,) * self.task.n_components

    def misses_allowed_since(self, start: "OnlineState") -> int:
        """Return how many misses beyond alpha the rules' bounds allow, since an earlier state."""
        allowed = 0.0
        for label, series in self.series.items():
            before = start.series.get(label)
            if series is not before:
                allowed += sum(map(self.rule.most_excess, series.trackers))
                allowed -= sum(map(self.rule.excess, before.trackers)) if before else 0
        return max(math.ceil(allowed), 0)

    def advanced(
        self,
        task: Task[Any],
        data: CalibrationData,
        misses: Array | None,
        rows_then: Array | None = None,
    ) -> Self:
        """Return the state after some rows.

        Their issued results had these `misses`, and came when their series had `rows_then` rows.
        """
        rule, newer, scores = self.rule, dict(self.newer), as_columns(data.scores)
        for label, rows in rows_by_series(data):
            known = self._find(label)
            trackers = list(known.trackers if known else [rule.start()] * task.n_components)
            n_rows = known.n_rows if known else 0
            lag = 0.0 if rows_then is None else max(0.0, n_rows - float(rows_then[rows].mean()))
            for column, tracker in enumerate(trackers):
                own = scores[rows, column].tolist()
                if misses is not None:
                    missed = misses[rows, column].tolist()
                    tracker = rule.judge(rule.note_lag(tracker, lag), missed, own)
                trackers[column] = rule.remember(tracker, own)
            newer[label] = _series(rule, trackers, n_rows + len(rows))
        older = self.older
        if len(newer) ** 2 > len(older):
            older, newer = {**older, **newer}, {}
        return type(self)(task, rule, self.alpha, self.n_rows + data.n_rows, older, newer)

    def dump(self) -> Saved:
        trackers = [tracker for series in self.series.values() for tracker in series.trackers]
        groups = list(self.series) if "groups" in self.task.schema.per_row else None
        arrays = {
            "counts": np.array([[len(t.scores), t.judged, t.missed] for t in trackers], np.int64),
            "estimates": np.array([tracker.estimate for tracker in trackers]),
            "lags": np.array([tracker.lag for tracker in trackers]),
            "experts": np.array([pair for t in trackers for pair in t.experts]).reshape(-1, 2),
            "rows": np.array([series.n_rows for series in self.series.values()], np.int64),
            "scores": np.array([score for tracker in trackers for score in tracker.scores], float),
        }
        return Saved(dict(_OnlineRecord(n=self.n_rows, groups=groups)), arrays)

    @classmethod
    def restore(cls, saved: Saved, task: Task[Any], rule: Rule, alpha: float) -> Self:
        record, width = _OnlineRecord(**saved.record), task.n_components
        labels = record.groups or _ALONE.items
        counts = saved.positions("counts", (len(labels) * width, 3), record.n + 1)
        start = rule.start()
        experts = saved.floats("experts", (len(counts) * len(start.experts), 2))
        trackers = [
            Tracker(start.scores.extended(scores.tolist()), judged, missed, estimate, lag, own)
            for scores, (_, judged, missed), estimate, lag, own in zip(
                np.split(saved.floats("scores", (counts[:, 0].sum(),)), np.cumsum(counts[:-1, 0])),
                counts.tolist(),
                saved.floats("estimates", (len(counts),)).tolist(),
                saved.floats("lags", (len(counts),)).tolist(),
                (tuple(map(tuple, part.tolist())) for part in np.split(experts, len(counts))),
                strict=True,
            )
        ]
        rows = saved.positions("rows", (len(labels),), record.n + 1).tolist()
        series = {
            label: _series(rule, trackers[at * width : (at + 1) * width], rows[at])
            for at, label in enumerate(labels)
        }
        return cls(task, rule, alpha, record.n, series)

    def _find(self, label: Any) -> Series | None:
        return self.newer.get(label) or self.older.get(label)

    def _table(self, groups: Labels | None) -> ThresholdTable:
        unseen = Series((), (np.inf,) * self.task.n_components, 0, 0)
        found = [self._find(label) or unseen for label in (groups or _ALONE).items]
        values = np.array([series.thresholds for series in found])
        sizes = np.array([[series.worth] for series in found])
        rows = np.array([series.n_rows for series in found])
        receipt = {"series": groups and groups.items, "thresholds": values, "rows": rows}
        return ThresholdTable(
            values, groups, Basis(self.alpha, self.n_rows, sizes, receipt=receipt)
        )


def check_receipt(state: OnlineState, batch: Batch, issued: Result) -> Array | None:
    """Refuse a result that was issued for other rows. Return how many rows each series had then.

    A result that this class did not issue has no receipt, and is taken on trust.
    """
    theirs = issued.__conformal_measures__()
    basis, receipt = theirs.basis, theirs.basis.receipt
    if receipt is None:
        return None if basis.n_calibration is None else _share_of(state, batch, basis.n_calibration)
    groups, series = batch.per_row.groups, receipt["series"]
    if (basis.alpha, series is None) != (state.alpha, groups is None):
        raise ValueError(f"issued comes from another calibrator. {_OWN_ROWS}")
    codes = np.zeros(batch.n_rows, int) if theirs.groups is None else to_numpy(theirs.groups)
    present, places = np.unique(codes, return_inverse=True)  # it may be a slice of a large result
    labels = series and Labels.of(series[code] for code in present)
    table = ThresholdTable(receipt["thresholds"][present], labels, Basis())
    if groups and table.groups and (other := groups.among(table.groups).codes != places).any():
        raise ValueError(f"issued belongs to another series in {describe_rows(other)}. {_OWN_ROWS}")
    if (other := state.task.differs(state.task.predict(batch, table), issued)).any():
        raise ValueError(f"issued was not made from y_pred in {describe_rows(other)}. {_OWN_ROWS}")
    return receipt["rows"][codes]


def warn_if_lag_is_hidden(state: OnlineState, batch: Batch, issued: Result) -> None:
    """A rebuilt result that is unlike today's may be old, and does not say how old."""
    now = state.task.predict(batch, state.table_for(batch, admit_new=True))
    if state.task.differs(now, issued).any():
        warn(
            "issued is not what predict gives now, and does not say when it was made. If labels "
            "come late, the threshold will swing. Store each result's n_calibration, and rebuild "
            "it with that, as in Intervals(lower, upper, n_calibration=n)."
        )


def _share_of(state: OnlineState, batch: Batch, n_then: int) -> Array:
    """Estimate the rows of each row's series, when all series together had `n_then`."""
    table = state.table_for(batch, admit_new=True)
    groups = table.admit(batch).per_row.groups
    codes = np.zeros(batch.n_rows, int) if groups is None else groups.codes
    now = (table.basis.receipt or {})["rows"][codes]
    return now - now / state.n_rows * (state.n_rows - int(np.ravel(n_then)[0]))


def rows_by_series(data: CalibrationData) -> Iterator[tuple[Any, Array]]:
    groups = data.per_row.groups or Coded(_ALONE, np.zeros(data.n_rows, np.intp))
    order = np.argsort(groups.codes, kind="stable")
    present, starts = np.unique(groups.codes[order], return_index=True)
    labels = (groups.distinct.items[code] for code in present)
    return zip(labels, np.split(order, starts)[1:], strict=True)


def _series(rule: Rule, trackers: list[Tracker], n_rows: int) -> Series:
    thresholds = tuple(map(rule.threshold, trackers))
    return Series(tuple(trackers), thresholds, n_rows, min(map(rule.worth, trackers)))
