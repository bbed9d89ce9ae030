"""Flags rows that are stranger than normal ones, with few false alarms."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self, final

import numpy as np

from conformal._backends import under_any_settings
from conformal._errors import names_misspelt_keywords, preview, warn
from conformal._format.header import Precision, Record, Saved, from_items, to_items
from conformal._inputs.finite import Finite, rounded
from conformal._inputs.labels import Labels
from conformal._inputs.per_row import (
    PerRow,
    known_groups,
    names_by_argument,
    require_as_at_fit,
    without_none,
)
from conformal._options import Level, Options, read_level
from conformal._stats.multiple_tests import discoveries
from conformal._stats.ranks import Target
from conformal._stats.sorted_scores import SortedScores
from conformal._typing import Array, ArrayLike, BoolArray, FloatArray
from conformal.calibrators._base import BaseCalibrator


class Flagging(Options):
    """`OutlierDetector` describes these."""

    alpha: Level = 0.05
    outliers: Literal["high", "low"]
    delta: Level | None = None

    @property
    def sign(self) -> int:
        return 1 if self.outliers == "high" else -1


class _OutlierRecord(Record):
    precision: Precision
    groups: list[Any] | None
    names: dict[str, tuple[Any, ...]]


@dataclass(frozen=True, eq=False)
class OutlierState:
    """The normal rows' scores, turned so that higher is stranger, and the group of each."""

    scores: Array
    codes: Array
    record: _OutlierRecord
    _sorted: dict[str, SortedScores] = field(default_factory=dict)

    @cached_property
    def groups(self) -> Labels | None:
        return from_items(self.record.groups)

    def sorted_in(self, precision: str) -> SortedScores:
        if precision not in self._sorted:
            scores, n_groups = rounded(self.scores, precision), len(self.groups or [None])
            self._sorted[precision] = SortedScores(scores, self.codes, n_groups)
        return self._sorted[precision]

    def codes_of(self, groups: ArrayLike | None, n_rows: int) -> Array:
        given = without_none({"groups": groups})
        require_as_at_fit(given.keys(), without_none({"groups": self.groups}).keys())
        own = PerRow.read(given, n_rows, self.record.names).groups
        return (
            known_groups(own, self.groups).codes if own and self.groups else np.zeros(n_rows, int)
        )

    def dump(self) -> Saved:
        return Saved(dict(self.record), {"scores": self.scores, "groups": self.codes})


@final
class OutlierDetector(BaseCalibrator[Flagging, OutlierState]):
    """Turns anomaly scores into p-values and flags (Bates et al., 2023).

    Args:
        alpha: The share of normal rows that may be flagged.
        outliers: Whether "high" or "low" scores are strange. scikit-learn's `score_samples` and
            `decision_function` give low ones.
        delta: Keep to alpha with probability 1 - delta over the calibration rows.

    Attributes:
        n_: The number of calibration rows.

    >>> detector = OutlierDetector(0.25, outliers="high").fit([1, 2, 3])
    >>> detector.p_values([3, 4]), detector.predict([3, 4])
    (array([0.5 , 0.25]), array([False,  True]))
    """

    _options_type = Flagging

    @names_misspelt_keywords
    def __init__(
        self, alpha: float = 0.05, *, outliers: Literal["high", "low"], delta: float | None = None
    ) -> None:
        self._configure(Flagging(alpha=alpha, outliers=outliers, delta=delta))

    @property
    def alpha(self) -> float:
        """The share of normal rows that may be flagged."""
        return self._options.alpha

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return len(self._fitted().scores)

    def fit(self, scores: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Calibrate on normal rows that the model was not trained on, forgetting any earlier ones.

        Args:
            scores: The anomaly score of each row.
            groups: A label for each row. A new row is then compared with its own group alone.

        Returns:
            This detector.
        """
        read = Finite.column(scores, "scores").require_rows()
        given = without_none({"groups": groups})
        own = PerRow.read(given, len(read.values), {}).groups
        labels, codes = (own.labels, own.codes) if own else (None, np.zeros(len(read.values), int))
        record = _OutlierRecord.model_validate(
            {
                "precision": read.precision,
                "groups": to_items(labels),
                "names": names_by_argument(given),
            }
        )
        if (np.abs(read.values) == 1).all() and np.ptp(read.values):
            warn("scores holds only -1 and 1, as predict gives. Pass the model's score_samples.")
        self._warn_if_too_few(np.bincount(codes), labels)
        self._core.replace(OutlierState(self._options.sign * read.values, codes, record))
        return self

    @under_any_settings
    def p_values(self, scores: ArrayLike, *, groups: ArrayLike | None = None) -> FloatArray:
        """Say how usual rows are: (1 + calibration rows at least as strange) / (n + 1).

        With `delta`, each is the upper confidence bound on the share of such normal rows.

        Args:
            scores: The anomaly score of each new row.
            groups: One for each row, if `fit` had them.

        Returns:
            A p-value for each row.
        """
        read = Finite.column(scores, "scores")
        p_values: FloatArray = read.origin.asarray(self._p_values(read, groups)[0])
        return p_values

    @under_any_settings
    def predict(
        self, scores: ArrayLike, *, fdr: float | None = None, groups: ArrayLike | None = None
    ) -> BoolArray:
        """Flag the rows whose p-value is at most alpha.

        Args:
            scores: The anomaly score of each new row.
            fdr: In place of alpha, bound the expected share of normal rows among those flagged.
                A row's flag then depends on the other rows of its batch.
            groups: One for each row, if `fit` had them.

        Returns:
            True for each outlier.
        """
        if fdr is not None and self._options.delta is not None:
            raise ValueError("fdr does not support delta: no guarantee holds for both. Drop one.")
        read = Finite.column(scores, "scores")
        p_values, sizes = self._p_values(read, groups)
        if fdr is None:
            flags = p_values <= self.alpha
        else:
            flags = discoveries(p_values, read_level(fdr, "fdr"), int(sizes.max(initial=0)))
        delivered: BoolArray = read.origin.asarray(flags)
        return delivered

    def _p_values(self, read: Finite, groups: ArrayLike | None) -> tuple[Array, Array]:
        """Return each row's p-value, and the number of calibration rows behind it."""
        state, options = self._fitted(), self._options
        values, precision = read.beside(state.record.precision)
        normal, codes = state.sorted_in(precision), state.codes_of(groups, len(values))
        as_strange, n = normal.n_as_strange(options.sign * values, codes, None), normal.sizes[codes]
        if options.delta is None:
            return (1 + as_strange) / (1 + n), n
        from scipy.special import betainccinv

        bound = betainccinv(1 + as_strange, n - as_strange, options.delta)
        return np.where(as_strange < n, bound, 1.0), n

    def _warn_if_too_few(self, sizes: Array, groups: Labels | None) -> None:
        needed = Target(self.alpha, self._options.delta).rows_needed
        if sizes.min() < needed:
            found = f"there are {sizes[0]}"
            if groups:
                found = f"the groups {preview(groups.array[sizes < needed].tolist())} have fewer"
            warn(
                f"alpha={self.alpha:g} needs at least {needed} calibration rows to flag anything, "
                f"but {found}. Add rows or raise alpha."
            )

    def _restore(self, saved: Saved, task: Any) -> OutlierState:
        record, shape = _OutlierRecord(**saved.record), (len(saved.arrays["scores"]),)
        codes = saved.positions("groups", shape, len(record.groups or [None]))
        return OutlierState(saved.floats("scores", shape), codes, record)
