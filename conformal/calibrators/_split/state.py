"""The fitted state of split calibration."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from conformal._format.header import Record, Saved
from conformal._inputs.batch import Batch
from conformal._inputs.containers import as_array
from conformal._inputs.labels import Coded, Labels
from conformal._inputs.per_row import PerRow
from conformal._options import read_level
from conformal._reports.tallies import Terms
from conformal._tasks.data import CalibrationData, piled
from conformal._tasks.signed import Signed
from conformal._tasks.task import Task
from conformal._tasks.thresholds import Thresholds
from conformal._typing import Array, ArrayLike
from conformal.calibrators._split.class_weights import ClassWeightedQuantiles
from conformal.calibrators._split.clustered import ClusteredQuantiles
from conformal.calibrators._split.guarantee import Guarantee
from conformal.calibrators._split.quantiles import Quantiles
from conformal.calibrators._split.units import UnitQuantiles
from conformal.calibrators._split.weighted import WeightedQuantiles

# Fewer rows than this say too little to judge what most rows are like.
_ROWS_FOR_A_JUDGEMENT = 30


class _SplitRecord(Record):
    """The distinct labels of each per-row argument that has labels. Its array holds positions."""

    labels: dict[str, list[Any]]
    warned: bool = True


@dataclass(frozen=True, eq=False)
class SplitState:
    """Calibration rows, of which the latest may not have been looked at yet.

    Attributes:
        task: What the rows were like.
        guarantee: What is promised.
        settled: The answers from the earlier rows, if any were asked for.
        recent: The rows since then.
        unjudged: The suspect flags of rows that came in batches too small to judge.
        warned: The levels whose infinite thresholds have had their warning; a cache.
    """

    task: Task[Any]
    guarantee: Guarantee
    settled: Quantiles | None = None
    recent: tuple[CalibrationData, ...] = ()
    unjudged: tuple[Array, ...] = ()
    warned: set[float] = field(default_factory=set)

    @classmethod
    def of_all(cls, task: Task[Any], guarantee: Guarantee, data: CalibrationData) -> Self:
        """Take on the rows of a whole fit, with all its checks and warnings."""
        task.look_for_slips(data)
        state = cls(task, guarantee, None, (data._replace(suspects=None),))
        state.at_level(guarantee.alpha)
        return state

    def with_more(self, task: Task[Any], data: CalibrationData) -> "SplitState":
        suspects = np.concatenate([*self.unjudged, data.suspects])
        if len(suspects) >= _ROWS_FOR_A_JUDGEMENT:
            task.soft_rules.refuse_many(suspects)
        task.soft_rules.warn_of_rows(data.suspects)
        settled, recent = self.settled, self.recent
        if whole := vars(self).get("_whole"):
            settled, recent = whole, ()
        if data.n_rows:
            recent = piled(recent, data._replace(suspects=None))
        unjudged = (suspects,) if len(suspects) < _ROWS_FOR_A_JUDGEMENT else ()
        return SplitState(task, self.guarantee, settled, recent, unjudged)

    def merged(self, other: "SplitState") -> "SplitState":
        task = self.task.merge(other.task)
        return SplitState(task, self.guarantee, None, self.parts + other.parts, self.unjudged)

    @property
    def parts(self) -> tuple[CalibrationData, ...]:
        return self.recent if self.settled is None else (*self.settled.parts, *self.recent)

    @property
    def n_rows(self) -> int:
        """The number of exchangeable things: rows, or units."""
        return self.quantiles.n_rows if self.has_units else sum(p.n_rows for p in self.parts)

    @property
    def has_units(self) -> bool:
        return "units" in self.task.schema.per_row or self.task.layout.class_axis is not None

    @cached_property
    def data(self) -> CalibrationData:
        return CalibrationData.join(self.parts)

    @cached_property
    def quantiles(self) -> Quantiles:
        if self.settled is None or not self.recent:
            return self.settled or self._whole
        if self.has_units:
            return self._whole
        return self.settled.with_recent(CalibrationData.join(self.recent)) or self._whole

    def at_level(self, alpha: float) -> Quantiles:
        """Return the quantiles, with a warning if any is infinite; at the own level, only once."""
        if alpha not in self.warned:
            self.quantiles.warn_of_shortfalls(alpha)
            if alpha == self.guarantee.alpha:
                self.warned.add(alpha)
        return self.quantiles

    def thresholds(self, alpha: Any) -> Thresholds:
        alpha = read_level(alpha)
        return self.at_level(alpha).at(alpha)

    @cached_property
    def own_thresholds(self) -> Thresholds:
        return self.thresholds(self.guarantee.alpha)

    def terms(self) -> Terms:
        """Say which groups and classes have a promise of their own, for a report."""
        guarantee, groups = self.guarantee, self.quantiles.groups
        promised = {"group": groups, "class": self.task.schema.classes}
        if guarantee.class_conditional is not True:
            del promised["class"]
        own = {kind: set(labels.items) for kind, labels in promised.items() if labels}
        for fallen in self.quantiles.fallen_back(guarantee.alpha):
            for keys, key in zip(own.values(), fallen if len(own) > 1 else [fallen], strict=False):
                keys.discard(key)
        shares = self.quantiles.class_shares
        return Terms(delta=guarantee.delta, in_each=tuple(own), only=own, class_shares=shares)

    def signed(self, batch: Batch) -> Signed:
        with np.errstate(all="ignore"):
            return Signed.of(self.task, self.data.scores, batch)

    def kept_rows(self, y_pred: ArrayLike, groups: ArrayLike, ids: ArrayLike) -> dict[str, Array]:
        """Check rows for distributions, and copy them with their columns in the order of `fit`."""
        batch = self.task.read(y_pred, groups=groups, ids=ids)
        self.task.warn_of_suspects(batch)
        batch = batch.on_host("predict_distribution")
        batch.collect(lambda block: ())
        self.signed(self.quantiles.admit(batch))
        rows = {"y_pred": np.array(batch.ordered(batch.values))}
        if batch.per_row.groups is not None:
            rows["groups"] = batch.per_row.groups.by_row()
        if ids is not None:
            rows["ids"] = np.array(as_array(ids, "ids"))
        return rows

    def dump(self) -> Saved:
        arrays, labels = {"scores": self.data.scores, "labels": self.data.labels}, {}
        arrays["runs"] = self.data.runs
        for name, column in self.data.per_row.given():
            arrays[name] = column.codes if isinstance(column, Coded) else column
            if isinstance(column, Coded):
                labels[name] = list(column.distinct.items)
        return Saved(dict(_SplitRecord(labels=labels, warned=bool(self.warned))), arrays)

    @classmethod
    def restore(cls, saved: Saved, task: Task[Any], guarantee: Guarantee) -> Self:
        record, runs = _SplitRecord(**saved.record), None
        n = n_scores = len(saved.arrays["scores"])
        if task.layout.class_axis is not None:
            n = len(saved.arrays["runs"])
            runs = saved.positions("runs", (n, 2), n_scores + 1)
            n_scores = runs[:, 0].sum()
        per_row: dict[str, Any] = {}
        for name in task.schema.per_row - {"ids"}:
            if name in record.labels:
                known = Labels.of(record.labels[name])
                per_row[name] = Coded(known, saved.positions(name, (n,), len(known)))
            else:
                per_row[name] = saved.floats(name, (n,))
        labels = None
        if guarantee.needs_labels:
            labels = saved.positions("labels", (n,), len(task.schema.classes or ()))
        scores = saved.floats("scores", task.scores_shape(n_scores))
        data = CalibrationData(scores, labels, PerRow(**per_row), runs=runs)
        warned = {guarantee.alpha} if record.warned else set()
        return cls(task, guarantee, recent=(data,), warned=warned)

    @cached_property
    def _whole(self) -> Quantiles:
        if not any(part.n_rows for part in self.parts):
            raise ValueError("Every label is ignore_label. Pass some rows that are no padding.")
        if self.has_units:
            return UnitQuantiles(self.task, self.guarantee, self.parts)
        kind = Quantiles if self.data.per_row.weights is None else WeightedQuantiles
        if self.guarantee.class_conditional == "clustered":
            kind = ClusteredQuantiles
        elif self.guarantee.class_weights is not None:
            kind = ClassWeightedQuantiles
        return kind(self.task, self.guarantee, self.data)
