"""The thresholds and p-values of split calibration, for each group and each class or component."""

from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from conformal._arrays import as_columns
from conformal._errors import warn
from conformal._inputs.batch import Batch, Block
from conformal._results.basis import Basis
from conformal._stats.findings import warn_of_floor
from conformal._stats.ranks import Target
from conformal._stats.search import column_thresholds
from conformal._stats.sorted_scores import SortedScores, TwoRuns
from conformal._tasks.data import CalibrationData
from conformal._tasks.task import Task
from conformal._tasks.thresholds import Thresholds, ThresholdTable
from conformal._typing import Array, Widener
from conformal.calibrators._split.cells import Cells, SparseCells
from conformal.calibrators._split.fallback import Fallback
from conformal.calibrators._split.guarantee import Guarantee

_LEVELS_REMEMBERED = 16
# Below this many rows, starting afresh is quicker than searching two sorted runs.
_FEW_ROWS = 4096


class Quantiles:
    """Answers from a fixed set of rows, in which each threshold is the score of a certain rank."""

    _column_is, _counted = "class", "calibration rows"
    # Those of the population that the promise is about, if it is not that of the calibration rows.
    class_shares: Array | None = None

    def __init__(self, task: Task[Any], guarantee: Guarantee, data: CalibrationData) -> None:
        self.data, self.n_rows = data, data.n_rows
        self.parts: tuple[CalibrationData, ...] = (data,)
        self.groups = None if data.per_row.groups is None else data.per_row.groups.labels
        self._task, self._guarantee = task, guarantee
        self._levels: dict[float, tuple[Array, ThresholdTable]] = {}

    @property
    def effective_n(self) -> float:
        return float(self.n_rows)

    def at(self, alpha: float) -> Thresholds:
        return self.table(alpha)

    def table(self, alpha: float) -> ThresholdTable:
        return self._level(alpha)[1]

    def admit(self, batch: Batch) -> Batch:
        return self.table(self._guarantee.alpha).admit(batch)

    def p_values(self, block: Block, scores: Array, columns: Array, widen: Widener | None) -> Array:
        groups, weights = block.per_row.groups, block.per_row.weights
        cells = self.cells.of(
            0 if groups is None else groups.codes[:, None],
            columns if self.cells.index.shape[1] > 1 else 0,
        )
        own = 1.0 if weights is None else weights[:, None]
        p = self.sorted.p_values(scores, cells, own, self._task.shares, widen)
        if self._guarantee.fallback:
            components = np.broadcast_to(self._components[cells], scores.shape)
            fallback = self._fallback(self._guarantee.alpha)
            shared = fallback.scores.p_values(scores, components, own, self._task.shares, widen)
            return np.where(fallback.is_small[cells], shared, p)
        return p

    def fallen_back(self, alpha: float) -> list[Any]:
        """Name the groups, classes or pairs of them that fall back."""
        classes = None if self.data.labels is None else self._task.schema.classes
        if not self._guarantee.fallback or not (self.groups or classes):
            return []
        names = [
            (
                *([self.groups.items[group]] if self.groups else ()),
                *([classes.items[column]] if classes else ()),
            )
            for group, column in self.cells.flagged(self._are_small(alpha))
            if group < len(self.groups or [None]) and (classes or not column)
        ]
        return [name[0] if len(name) == 1 else name for name in names]

    @property
    def has_pool(self) -> bool:
        """Whether the small cells have rows enough for a threshold of their own."""
        return self._fallback(self._guarantee.alpha).is_pooled

    def with_recent(self, recent: CalibrationData) -> "Quantiles | None":
        """Answer for a few more rows without another pass over these, if that can be done."""
        if type(self) is not Quantiles or self.n_rows < max(_FEW_ROWS, recent.n_rows**2 / 16):
            return None
        if isinstance(self.cells, SparseCells) or self._guarantee.fallback == "pooled":
            return None
        if self.groups is not None and recent.per_row.groups is not None:
            groups = recent.per_row.groups.among(self.groups)
            if groups.codes.min() < 0:
                return None
            recent = recent._replace(per_row=recent.per_row._replace(groups=groups))
        return _WithRecentRows(self._task, self._guarantee, self, recent)

    def warn_of_shortfalls(self, alpha: float) -> None:
        """Warn of infinite thresholds, or else of what may keep finite ones from their promise."""
        by_cell = self._level(alpha)[0]
        if not (np.isfinite(by_cell).all() or np.isfinite(by_cell[self.cells.uses() > 0]).all()):
            self._warn_of_unbounded(alpha)
            return
        if self._task.layout.absent_label is not None and self._guarantee.delta is None:
            n_absent, sizes = self._n_infinite()
            has_own = ~self._are_small(alpha)
            remedy = "Add candidates or calibration rows, or raise alpha."
            warn_of_floor(n_absent[has_own], sizes[has_own], alpha, "The truth is absent", remedy)
        if self._guarantee.fallback:
            self._fallback(alpha).warn_if_unfit(by_cell)

    def _warn_of_unbounded(self, alpha: float) -> None:
        """Issue one warning for all the thresholds that are infinite for want of rows."""
        by_cell = self._level(alpha)[0]
        short, uses = self._is_short(by_cell, alpha), self.cells.uses()
        target = self.target(
            self._cell_levels(alpha)[short].min(initial=1) if short.any() else alpha
        )
        if self.data.labels is None:  # the components of a group count as one threshold
            short = short[self.cells.index].any(axis=1).repeat(self._task.n_components)
            uses[np.arange(len(uses)) % self._task.n_components > 0] = 0
        n_short, sizes = uses[short].sum(), self.sorted.sizes
        if not n_short and self._task.layout.absent_label is not None:
            warn(
                f"The truth is absent, or has an infinite score, too often for alpha={alpha:g}, so "
                "even sets of every candidate will cover too little. Add candidates or raise alpha."
            )
        elif not n_short:
            warn(
                f"The threshold at alpha={alpha:g} is infinite, because too many calibration rows "
                "have an infinite score. Give the score a floor, or raise alpha."
            )
        elif uses.sum() == 1 or self._guarantee.fallback:
            warn(target.too_few(f"there are {self.n_rows}"))
        else:
            first = islice(self.cells.flagged(short & (uses > 0)), 3)
            cases = [f"{self._name(*pair)} has {sizes[self.cells.of(*pair)]}" for pair in first]
            found = f"{n_short} of {uses.sum()} thresholds have too few ({', '.join(cases)})"
            if self.data.per_row.weights is not None:
                found += " for a row of mean weight"
            warn(target.too_few(found))

    def target(self, alpha: float) -> Target:
        return Target(alpha, self._guarantee.delta, self._task.shares, self._counted)

    @cached_property
    def cells(self) -> Cells:
        classes = None if self.data.labels is None else self._task.schema.classes
        n_groups = len(self.groups) + bool(self._guarantee.fallback) if self.groups else 1
        shape = n_groups, len(classes) if classes else self._task.n_components
        return Cells.for_pairs(*_groups_and_columns(self.data), shape)

    @cached_property
    def sorted(self) -> Any:
        return self._scores_in(by_cell(self.data, self.cells)[1], self.cells.count)

    def _level(self, alpha: float) -> tuple[Array, ThresholdTable]:
        level = self._levels.get(alpha)
        if level is None:
            by_cell, if_unseen = self._at_own_levels(alpha, self._thresholds), None
            if self._guarantee.fallback:
                fallback = self._fallback(alpha)
                shared = self._at_own_levels(
                    alpha, lambda at: fallback.scores.thresholds(at)[self._components]
                )
                by_cell, if_unseen = np.where(fallback.is_small, shared, by_cell), fallback.warning
            basis = Basis(
                alpha,
                self.n_rows,
                self._cell_sizes,
                class_levels=self._class_levels(alpha),
                per_unit=self._guarantee.per_unit if self.data.has_units else None,
            )
            if len(self._levels) >= _LEVELS_REMEMBERED:
                self._levels.clear()
            table = ThresholdTable(self.cells.spread(by_cell), self.groups, basis, if_unseen)
            self._levels[alpha] = level = by_cell, table
        return level

    def _class_levels(self, alpha: float) -> tuple[float, ...] | None:
        classes = self._task.schema.classes
        if self._guarantee.class_alpha is None or classes is None:
            return None
        return tuple(self._guarantee.class_levels(classes, alpha).tolist())

    def _cell_levels(self, alpha: float) -> Array:
        levels = self._class_levels(alpha)
        return (
            np.full(self.cells.count, alpha)
            if levels is None
            else np.take(levels, self.cells.columns())
        )

    def _at_own_levels(self, alpha: float, by_cell: Callable[[Target], Array]) -> Array:
        """Take each cell's value at the level of its own class."""
        if self._guarantee.class_alpha is None:
            return by_cell(self.target(alpha))
        levels, values = self._cell_levels(alpha), np.empty(self.cells.count)
        for level in np.unique(levels).tolist():
            values = np.where(levels == level, by_cell(self.target(level)), values)
        return values

    def _are_small(self, alpha: float) -> Array:
        """Flag the cells with too few rows for a finite threshold."""
        return self.sorted.sizes < self._at_own_levels(alpha, lambda target: target.rows_needed)

    def _fallback(self, alpha: float) -> Fallback:
        is_small, target = self._are_small(alpha), self.target(self._cell_levels(alpha).min())
        n_small = int(self.sorted.sizes[is_small].sum()) // self._task.n_components
        fallback = Fallback(is_small, n_small, self.marginal, target, self.sorted)
        if self._guarantee.fallback == "marginal":
            return fallback
        pool = self._pool(is_small)
        if pool.sizes[0] >= target.rows_needed:
            return fallback._replace(scores=pool, is_pooled=True)
        effect = "So they take the threshold of all rows, and may be covered far less."
        warning = target.too_few(
            f"the small groups or classes together have {pool.sizes[0]}", effect
        )
        return fallback._replace(warning=warning)

    def _pool(self, is_small: Array) -> Any:
        """The rows of the small cells, with a cell for each component; and then the other rows."""
        width, cells = self._task.n_components, by_cell(self.data, self.cells)[1]
        return self._scores_in(self._components[cells] + width * ~is_small[cells], 2 * width)

    def _scores_in(self, cells: Array, n_cells: int) -> Any:
        """`cells` has an entry for each component of each row."""
        return SortedScores(self.data.scores.ravel(), cells, n_cells)

    def _n_infinite(self) -> tuple[Array, Array]:
        """Return how many scores of each cell are infinite, and how many it has."""
        cells = np.arange(self.cells.count)
        return self.sorted.n_as_strange(np.full(len(cells), np.inf), cells, None), self.sorted.sizes

    @cached_property
    def _components(self) -> Array:
        return self.cells.columns() if self.data.labels is None else np.zeros(self.cells.count, int)

    @cached_property
    def marginal(self) -> Any:
        """All the rows, with a cell for each component."""
        width = self._task.n_components
        return self._scores_in(np.tile(np.arange(width), self.data.n_rows), width)

    @cached_property
    def _cell_sizes(self) -> Any:
        if self.groups is None and self.data.labels is None:
            return None
        return self._by_group_and_class(self.sorted.sizes)

    def _by_group_and_class(self, by_cell: Array) -> Any:
        matrix = self.cells.as_matrix(by_cell)
        return matrix[:, :1] if self.data.labels is None else matrix  # components share their rows

    def _thresholds(self, target: Target) -> Array:
        """Return one for each cell."""
        if self.groups is None and self.data.labels is None:
            return column_thresholds(self.data.scores, target.rank(self.n_rows))  # needs no sort
        return self.sorted.thresholds(target)

    def _is_short(self, thresholds: Array, alpha: float) -> Array:
        small = self._are_small(alpha)
        return (
            small & (self.n_rows < self.target(self._cell_levels(alpha).min()).rows_needed)
            if self._guarantee.fallback
            else small
        )

    def _name(self, group: int, column: int) -> str:
        parts = [] if self.groups is None else [f"group {self.groups.items[group]!r}"]
        if self.data.labels is not None and (classes := self._task.schema.classes):
            parts.insert(0, f"{self._column_is} {classes.items[column]!r}")
        return " in ".join(parts)


class _WithRecentRows(Quantiles):
    """Many rows that are sorted already, and a few that have come since. `data` is the many."""

    def __init__(
        self, task: Task[Any], guarantee: Guarantee, settled: Quantiles, recent: CalibrationData
    ) -> None:
        super().__init__(task, guarantee, settled.data)
        self.n_rows, self.cells = settled.n_rows + recent.n_rows, settled.cells
        newer = SortedScores(*by_cell(recent, self.cells), self.cells.count)
        self.sorted = TwoRuns(settled.sorted, newer)
        if guarantee.fallback:
            self.marginal = TwoRuns(settled.marginal, _by_component(recent))

    def _thresholds(self, target: Target) -> Array:
        return self.sorted.thresholds(target)


def _groups_and_columns(data: CalibrationData) -> tuple[Array, Array]:
    groups = 0 if data.per_row.groups is None else data.per_row.groups.codes[:, None]
    n_components = as_columns(data.scores).shape[1]
    return groups, np.arange(n_components) if data.labels is None else data.labels[:, None]


def by_cell(data: CalibrationData, cells: Cells) -> tuple[Array, Array]:
    """Return every score, and its cell."""
    scores = as_columns(data.scores)
    return scores.ravel(), np.broadcast_to(
        cells.of(*_groups_and_columns(data)), scores.shape
    ).ravel()


def _by_component(data: CalibrationData) -> SortedScores:
    n_rows, width = as_columns(data.scores).shape
    return SortedScores(data.scores.ravel(), np.tile(np.arange(width), n_rows), width)
