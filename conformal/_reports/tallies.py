"""Counts what was covered in the way that a promise counts it: by rows, units or weight."""

import math
from typing import Any, NamedTuple

import numpy as np

from conformal._arrays import to_numpy
from conformal._errors import warn
from conformal._inputs.labels import ABSENT, Coded, Labels, factorize
from conformal._inputs.per_row import read_weights
from conformal._reports.chance import count_distribution, whole_hits
from conformal._results.coverage import Coverage, tabulate
from conformal._results.measures import Labelled
from conformal._typing import Array, ArrayLike


class Terms(NamedTuple):
    """What a calibrator knows of its promise, and its result does not.

    Attributes:
        delta: The chance, over the calibration rows, of falling short.
        in_each: "class" and "group", if each of them has a promise of its own.
        only: For each of those, the labels that have one, if some may have none.
        more_groups: Other ways to divide the rows, by name, in which each part has one too.
        weights: What each row counts for in the population that the promise is about.
        class_shares: Or else the (groups, classes) shares of that population, up to a factor.
        spare_misses: How many misses beyond alpha a long-run promise allows.
        n_windows: How many independent windows the rows of a forecast amount to.
    """

    delta: float | None = None
    in_each: tuple[str, ...] = ()
    only: dict[str, set[Any]] = {}  # noqa: RUF012
    more_groups: dict[str, Coded | None] = {}  # noqa: RUF012
    weights: Array | None = None
    spare_misses: int = 0
    n_windows: int | None = None
    class_shares: Array | None = None


class Tallies:
    """The labelled rows of a result. Of several outputs, every count is that of the worst."""

    def __init__(
        self, rows: Labelled, terms: Terms, alpha: float | None, units: ArrayLike | None
    ) -> None:
        basis, self._rows, self.terms = rows.measures.basis, rows, terms
        self._units, self.covered = rows.units(units), rows.covered()
        self.per_unit = None if self._units is None else basis.per_unit or "share"
        if basis.per_unit and not self.per_unit:
            warn("The calibrator had units, but these rows are judged as independent. Pass units.")
        self.pieces = None
        if basis.per_unit and self._units is not None:
            self.pieces = _pieces(self._units, rows.measures.cells(rows.y_true))
        self._weights = terms.weights
        if terms.weights is not None:
            self._weights = rows.per_row(read_weights, terms.weights)
            if not self._weights.any():
                raise ValueError("weights are all zero. Give some rows a positive weight.")
        if terms.class_shares is not None and (classes := rows.classes()):
            self._weights = _to_shares(terms.class_shares, rows.measures.groups, classes.codes)
        self.class_levels, self._levels = basis.class_levels, None
        if alpha is None and self.class_levels and (classes := rows.classes()):
            self._levels = np.take(self.class_levels, classes.codes)
            alpha = float(np.average(self._levels, weights=self._weights))
        self.alpha = rows.measures.level(alpha)
        self._all = Coded(Labels.of([None]), np.zeros(len(self.covered), int))
        self.overall = self.count(self._all)[None]

    @property
    def counted(self) -> str:
        if self.terms.n_windows is not None:
            return "windows"
        return "units" if self.per_unit else "rows" if self._weights is None else "effective rows"

    @property
    def mean_rate(self) -> float:
        """The mean over the outputs, which unlike their worst is not low by chance."""
        return float(
            np.mean(
                [
                    table[None].rate
                    for table in self._by_output(self._all, self._units, self.covered)
                ]
            )
        )

    @property
    def absent_share(self) -> float:
        """The share of misses, as they are counted, if only absent truths were missed."""
        classes = self._rows.classes()
        if classes is None or not (classes.codes == ABSENT).any():
            return 0.0
        (table,) = self._by_output(self._all, self._units, (classes.codes != ABSENT)[:, None])
        return 1 - table[None].rate

    def count(self, labels: Coded | None) -> dict[Any, Coverage]:
        worst = self._count(labels, self._units)
        if self.terms.n_windows is not None:
            each = self.terms.n_windows / max(sum(part.n for part in worst.values()), 1)
            return {
                key: _as_if(part.rate, max(round(each * part.n), 1)) for key, part in worst.items()
            }
        if self.pieces is None:
            return worst
        # A unit's pieces depend on each other, so their rate is worth only as much as the units.
        finer = self._count(labels, self.pieces)
        return {key: _as_if(finer[key].rate, part.n) for key, part in worst.items()}

    def law(self, part: Coverage, rows: Any = slice(None), alpha: float | None = None) -> Any:
        """Return the law of a part's count of hits, if the promise holds."""
        alpha = alpha or self.alpha
        behind = self._rows.measures.calibration_size(self._rows.y_true, alpha, rows)
        if behind is not None and self._weights is not None:
            # Where the heavy rows are the missed ones, calibration rows were worth as much less.
            weights = self._weights[rows] / self._weights.max()
            behind *= min(1, (part.n + 1) * (weights**2).sum() / weights.sum() ** 2)
        return count_distribution(part.n, alpha, behind, self.terms.delta)

    def least_likely(self, labels: Coded, kind: str) -> tuple[float, Any, Coverage, float]:
        """Return the least p-value times the number of parts; and that part's key, count, alpha."""
        from scipy.special import bdtr

        parts, found = self.count(labels), [(math.inf, None, self.overall, self.alpha)]
        parts = {key: parts[key] for key in parts if key in self.terms.only.get(kind, parts)}
        for key, part in parts.items():
            rows, alpha = labels.codes == labels.distinct.positions[key], self.alpha
            if self._levels is not None:
                weights = None if self._weights is None else self._weights[rows]
                alpha = float(np.average(self._levels[rows], weights=weights))
            # Far from any alarm, the calibration rows' chance would only raise it further.
            chance = len(parts) * float(bdtr(whole_hits(part), part.n, 1 - alpha))
            if chance < 0.5 or self.terms.delta is not None:
                chance = len(parts) * float(self.law(part, rows, alpha).cdf(whole_hits(part)))
            found.append((chance, key, part, alpha))
        return min(found, key=lambda each: each[0])

    def _count(self, labels: Coded | None, units: Array | None) -> dict[Any, Coverage]:
        tables = self._by_output(labels, units, self.covered)
        return {key: min((t[key] for t in tables), key=lambda p: p.rate) for key in tables[0]}

    def _by_output(
        self, labels: Coded | None, units: Array | None, covered: Array
    ) -> list[dict[Any, Coverage]]:
        if labels is not None and self._weights is not None:
            return [_weighted(column, labels, self._weights) for column in covered.T]
        return [tabulate(c[:, None], labels, units, self.per_unit) for c in covered.T]


def _pieces(units: Array, cells: Array) -> Array | None:
    """Number the parts of units that go by different thresholds, since each has its own promise."""
    distinct, codes = factorize(units * (cells.max() + 1) + cells)
    return codes if len(distinct) > len(np.unique(units)) else None


def _to_shares(shares: Array, groups: Array | None, classes: Array) -> Array:
    """Weigh rows so that each group keeps its size, and its classes have these shares."""
    groups = np.zeros(len(classes), int) if groups is None else to_numpy(groups)
    counts = np.zeros(shares.shape)
    np.add.at(counts, (groups, classes), 1)
    totals = (shares * (counts > 0)).sum(axis=1, keepdims=True)
    if not totals.any():
        raise ValueError("These rows have only classes of weight zero. Pass rows of the others.")
    by_class = shares / np.maximum(totals, 1e-300) * counts.sum(axis=1, keepdims=True)
    return by_class[groups, classes] / counts[groups, classes]


def _as_if(rate: float, n: int) -> Coverage:
    return Coverage(rate * n, n)


def _weighted(covered: Array, labels: Coded, weights: Array) -> dict[Any, Coverage]:
    """Count each label's weighted rate as that of its effective sample size."""
    parts = {}
    for code in np.unique(labels.codes[(labels.codes >= 0) & (weights > 0)]):
        hits, own = covered[labels.codes == code], weights[labels.codes == code]
        own = own / own.max()
        own, rate = own / own.sum(), float(np.average(hits, weights=own))
        size, variance = 1 / (own**2).sum(), (own**2 * (hits - rate) ** 2).sum()
        if 0 < rate < 1:  # misses that fall on heavy rows make the rate less certain still
            size = min(size, rate * (1 - rate) / variance)
        parts[labels.distinct.items[code]] = _as_if(rate, max(int(size + 1e-6), 1))
    return parts
