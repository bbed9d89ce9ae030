"""The fitted state of a stream: a tracker for each component of each series."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from conformal._arrays import as_columns
from conformal._format.header import Record, Saved
from conformal._inputs.batch import Batch
from conformal._inputs.labels import Coded, Labels
from conformal._results.base import Basis
from conformal._tasks.data import CalibrationData
from conformal._tasks.task import Task
from conformal._tasks.thresholds import Table
from conformal._typing import Array
from conformal.calibrators._trackers import Rule, Tracker

# The label of the only series, where there are no groups.
_ALONE = Labels.of([None])


class _OnlineRecord(Record):
    n: int
    groups: list[Any] | None


class Series(NamedTuple):
    trackers: tuple[Tracker, ...]
    thresholds: tuple[float, ...]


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
    def table(self) -> Table:
        has_groups = "groups" in self.task.schema.per_row
        return self._table(Labels.of(self.series) if has_groups else None)

    def table_for(self, batch: Batch, *, admit_new: bool = False) -> Table:
        """Return the thresholds of just the batch's series. A new one's are infinite."""
        labels = batch.per_row.groups and batch.per_row.groups.labels
        if labels and (admit_new or all(map(self._find, labels.items))):
            return self._table(labels)
        return self.table

    def advanced(self, task: Task[Any], data: CalibrationData, misses: Array | None) -> Self:
        """Return the state after some rows, whose issued results had these misses."""
        rule, newer, scores = self.rule, dict(self.newer), as_columns(data.scores)
        for label, rows in rows_by_series(data):
            known = self._find(label)
            trackers = list(known.trackers if known else [rule.start()] * task.n_components)
            for column, tracker in enumerate(trackers):
                if misses is not None:
                    tracker = rule.judge(tracker, misses[rows, column].tolist())
                trackers[column] = rule.remember(tracker, scores[rows, column].tolist())
            newer[label] = _series(rule, trackers)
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
            "scores": np.array([score for tracker in trackers for score in tracker.scores], float),
        }
        return Saved(dict(_OnlineRecord(n=self.n_rows, groups=groups)), arrays)

    @classmethod
    def restore(cls, saved: Saved, task: Task[Any], rule: Rule, alpha: float) -> Self:
        record, width = _OnlineRecord(**saved.record), task.n_components
        labels = record.groups or _ALONE.items
        counts = saved.positions("counts", (len(labels) * width, 3), record.n + 1)
        trackers = [
            Tracker(rule.start().scores.extended(scores.tolist()), judged, missed, estimate)
            for scores, (_, judged, missed), estimate in zip(
                np.split(saved.floats("scores", (counts[:, 0].sum(),)), np.cumsum(counts[:-1, 0])),
                counts.tolist(),
                saved.floats("estimates", (len(counts),)).tolist(),
                strict=True,
            )
        ]
        series = {
            label: _series(rule, trackers[at * width : (at + 1) * width])
            for at, label in enumerate(labels)
        }
        return cls(task, rule, alpha, record.n, series)

    def _find(self, label: Any) -> Series | None:
        return self.newer.get(label) or self.older.get(label)

    def _table(self, groups: Labels | None) -> Table:
        unseen = (np.inf,) * self.task.n_components
        found = map(self._find, (groups or _ALONE).items)
        values = np.array([series.thresholds if series else unseen for series in found])
        return Table(values, groups, Basis(self.alpha, self.n_rows))


def rows_by_series(data: CalibrationData) -> Iterator[tuple[Any, Array]]:
    groups = data.per_row.groups or Coded(_ALONE, np.zeros(data.n_rows, np.intp))
    order = np.argsort(groups.codes, kind="stable")
    present, starts = np.unique(groups.codes[order], return_index=True)
    labels = (groups.distinct.items[code] for code in present)
    return zip(labels, np.split(order, starts)[1:], strict=True)


def _series(rule: Rule, trackers: list[Tracker]) -> Series:
    return Series(tuple(trackers), tuple(map(rule.threshold, trackers)))
