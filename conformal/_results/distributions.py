"""Conformal predictive distributions (Vovk et al., 2019)."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from conformal._arrays import row_blocks, sample_rows, to_numpy
from conformal._errors import needs_extra
from conformal._format.header import VERSION, require_known_version
from conformal._inputs.batch import Batch, Block, Output
from conformal._inputs.checks import NOT_FINITE, InputRule, enforce
from conformal._inputs.containers import as_array, as_column, as_numbers
from conformal._options import as_fraction, read_level
from conformal._results.intervals import Intervals
from conformal._stats import crps
from conformal._stats.ranks import Target
from conformal._typing import Array, ArrayLike, FloatArray

if TYPE_CHECKING:
    import pandas as pd

    from conformal._tasks.signed import Signed
    from conformal.calibrators._split.state import SplitState

_NOT_A_SHARE = InputRule(
    lambda block: (block < 0) | (block > 1),
    "values outside [0, 1]",
    "Pass shares, not percentages.",
)


class Distributions:
    """What `Calibrator.predict_distribution` returns: a distribution of y for each row.

    A row's distribution has n points, C_1 <= ... <= C_n: the values at which its score equals a
    calibration score. They are computed when asked for, and never all held at once. Select rows by
    slice, mask or positions. The arrays returned are NumPy's.
    """

    def __init__(self, _calibrator: Any, _rows: dict[str, Array]) -> None:
        self._calibrator, self._rows = _calibrator, _rows

    @property
    def n_calibration(self) -> int:
        """The number of calibration rows."""
        return int(self._calibrator.n_)

    def cdf(self, y: ArrayLike, tau: ArrayLike = 0.5) -> FloatArray:
        """Give the chance of a value below y: (#{C < y} + tau (#{C = y} + 1)) / (n + 1).

        Args:
            y: A value for each row, or one for all.
            tau: The share of the ties that counts as below, likewise. With a uniform random one
                for each row, the true values' results are exactly uniform. With 1, this is the
                chance of y or less.

        Returns:
            A number between 0 and 1 for each row.
        """
        y, tau = self._per_row(y, "y"), self._per_row(tau, "tau", _NOT_A_SHARE)
        low, high = self._bounds
        (own,) = self._batch.collect(lambda b: [self._signed.score(b, y[b.rows])], Output())
        found = np.empty(len(self))
        for rows, scores in self._by_group():
            below, up_to = (np.searchsorted(scores, own[rows], side) for side in ("left", "right"))
            found[rows] = (below + tau[rows] * (up_to - below + 1)) / (len(scores) + 1)
        # Nothing lies beyond a bound. On one, any other tau goes by rank, to keep values uniform.
        found[(y < low) | ((y == low) & (tau == 0))] = 0
        found[(y > high) | ((y == high) & (tau == 1))] = 1
        return found

    def quantile(self, q: ArrayLike) -> FloatArray:
        """Give C_k, with k = floor(q (n + 1)) below one half, and ceil(q (n + 1)) from there on.

        With `delta`, k moves outward as it does for the ends of `interval`, except at one half.

        Args:
            q: A share between 0 and 1, or a list of some.

        Returns:
            Shape (rows,), or (rows, len(q)). It is infinite, or a bound, beyond C_1 and C_n.
        """
        given = as_numbers(q, "q").values
        enforce([NOT_FINITE, _NOT_A_SHARE], np.ravel(given), "q")
        shares = [as_fraction(float(str(share))) for share in np.ravel(given)]
        found = np.empty((len(self), len(shares)))
        for column, share in zip(found.T, shares, strict=True):
            column[:] = self._quantile(share)
        return found.reshape(len(self), *given.shape)

    def interval(self, alpha: float) -> Intervals:
        """Give the central intervals.

        Args:
            alpha: The share of rows that may be missed.

        Returns:
            What the calibrator's `predict` gives at that level.
        """
        return cast(Intervals, self._calibrator.predict(alpha=read_level(alpha), **self._rows))

    def crps(self, y: ArrayLike) -> FloatArray:
        """Judge the distributions by the continuous ranked probability score. Lower is better.

        Args:
            y: The true value of each row.

        Returns:
            For each row, that of the equal mixture of its points, in the units of y.
        """
        y, found = self._per_row(y, "y"), np.empty(len(self))
        with np.errstate(all="ignore"):
            for rows, scores in self._by_group():
                for part in row_blocks(len(rows), 8):
                    found[rows[part]] = self._crps(rows[part], scores, y[rows[part]])
        return found

    def sample(self, size: int, seed: int = 0) -> FloatArray:
        """Draw from the equal mixture of each row's points.

        Args:
            size: How many values to draw for each row.
            seed: For the draws.

        Returns:
            Shape (rows, size).
        """
        if not isinstance(size, int | np.integer) or size < 0:
            raise ValueError(f"size must be the number of draws for each row, not {size!r}.")
        rng, found = np.random.default_rng(seed), np.empty((len(self), size))
        with np.errstate(all="ignore"):
            for rows, scores in self._by_group():
                for part in row_blocks(len(rows), 8 * size):
                    drawn = rng.choice(scores, (len(rows[part]), size))
                    found[rows[part]] = self._clipped(self._values(rows[part], drawn))
        return found

    def to_frame(self, *, index: ArrayLike | None = None) -> "pd.DataFrame":
        """Lay some quantiles out as a table.

        Args:
            index: A label for each row, such as `X.index`. The rows are numbered by default.

        Returns:
            A pandas DataFrame of the quantiles at 0.05, 0.25, 0.5, 0.75 and 0.95.
        """
        with needs_extra("pandas"):
            import pandas as pd
        shares = [0.05, 0.25, 0.5, 0.75, 0.95]
        return pd.DataFrame(self.quantile(shares), index=index, columns=shares)

    def __len__(self) -> int:
        return len(self._rows["y_pred"])

    def __getitem__(self, rows: Any) -> Self:
        if not isinstance(rows, slice):
            rows = to_numpy(as_array(rows, "index")).reshape(-1)
            rows = rows if rows.size else rows.astype(int)
        return type(self)(self._calibrator, {name: each[rows] for name, each in self._rows.items()})

    def __repr__(self) -> str:
        lines = [f"Distributions({len(self)} rows, n_calibration={self.n_calibration})"]
        for row, (low, middle, high) in enumerate(self[:5].quantile([0.05, 0.5, 0.95])):
            lines.append(f"  {row}: median {middle:.6g}, 90% in [{low:.6g}, {high:.6g}]")
        return "\n".join([*lines, "  ..."] if len(self) > 5 else lines)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": VERSION, "calibrator": self._calibrator, "rows": self._rows}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_version(state["version"], "This pickle")
        self._calibrator, self._rows = state["calibrator"], state["rows"]

    @property
    def _state(self) -> "SplitState":
        return cast("SplitState", self._calibrator.state_)

    @property
    def _bounds(self) -> tuple[float, float]:
        domain = cast(Any, self._state.task).domain
        return domain.low, domain.high

    @cached_property
    def _batch(self) -> Batch:
        batch = self._state.quantiles.admit(self._state.task.read(**self._rows))
        return batch._replace(rounding=None)

    @cached_property
    def _signed(self) -> "Signed":
        return self._state.signed(self._batch)

    def _by_group(self) -> Iterator[tuple[Array, Array]]:
        """Yield the rows of each group, and its rising calibration scores in ascending order."""
        groups, quantiles = self._batch.per_row.groups, self._state.quantiles
        codes = np.zeros(len(self), int) if groups is None else groups.codes
        order = np.argsort(codes, kind="stable")
        present, starts = np.unique(codes[order], return_index=True)
        for code, rows in zip(present, np.split(order, starts)[1:], strict=True):
            scores = quantiles.sorted.of_cell(quantiles.cells.index[code, -1])
            yield rows, scores if self._signed.sign > 0 else -scores[::-1]

    def _quantile(self, share: Fraction) -> Array:
        scores = np.empty(len(self))
        for rows, own in self._by_group():
            rank = self._rank(share, len(own))
            scores[rows] = -np.inf if rank < 1 else np.inf if rank > len(own) else own[rank - 1]
        value, side = self._signed.outer_value, -1 if share < 0.5 else +1
        (values,) = self._batch.collect(lambda b: [value(b, scores[b.rows], side)], Output())
        return self._clipped(np.where(np.isinf(scores), scores, values))

    def _rank(self, share: Fraction, n: int) -> int:
        delta, tail = self._state.guarantee.delta, min(share, 1 - share)
        if delta is None or not 0 < tail < 0.5:
            return (math.floor if share < 0.5 else math.ceil)(share * (n + 1))
        outward = int(Target(float(tail), delta / self._state.task.shares).rank(n))
        return n + 1 - outward if share < 0.5 else outward

    def _values(self, rows: Array, scores: Array) -> Array:
        """Return the values at which some rows have their (rows, any number of) scores."""
        if not scores.size:
            return scores
        block: Block = self._batch.block(rows).take(np.arange(len(rows)).repeat(scores.shape[1]))
        return self._signed.value(block, scores.ravel()).reshape(scores.shape)

    def _crps(self, rows: Array, scores: Array, y: Array) -> Array:
        """Most scores only shift and stretch one shape from row to row, which saves the work."""
        # Among the distinct scores, since a tie would give the same point at every mark.
        distinct = np.flatnonzero(np.diff(scores, prepend=-np.inf) != 0)
        marks = distinct[np.r_[sample_rows(len(distinct), 4), -1]]
        at_marks = self._values(rows, np.tile(scores[marks], (len(rows), 1)))
        spans = at_marks[:, -1] - at_marks[:, 0]
        is_point, widest = spans == 0, np.argmax(np.where(np.isfinite(spans), spans, -1))
        shape = self._values(rows[[widest]], scores[None])[0]
        shape = shape - shape[len(shape) // 2]
        unit, middle = spans / (shape[-1] - shape[0]), len(marks) // 2
        origin = at_marks[:, middle] - unit * shape[marks[middle]]
        errors = np.abs(origin[:, None] + unit[:, None] * shape[marks] - at_marks)
        is_scaled = (unit > 0) & (errors.max(axis=1) <= 1e-10 * np.abs(at_marks).max(axis=1))
        found = np.abs(self._clipped(at_marks[:, 0]) - y)  # right for a row whose points all tie
        found[is_scaled] = crps.of_scaled_shape(
            shape, origin[is_scaled], unit[is_scaled], self._bounds, y[is_scaled]
        )
        others, counts = (
            np.flatnonzero(~is_scaled & ~is_point),
            np.diff(distinct, append=len(scores)),
        )
        for part in row_blocks(len(others), 8 * len(distinct)):
            own = others[part]
            points = self._values(rows[own], np.tile(scores[distinct], (len(own), 1)))
            found[own] = crps.of_points(self._clipped(points), y[own], counts)
        return found

    def _clipped(self, values: Array) -> Array:
        return np.clip(values, *self._bounds)

    def _per_row(self, value: ArrayLike, name: str, *rules: InputRule) -> Array:
        values = to_numpy(as_numbers(value, name).values).astype(float)
        values = as_column(values, name, len(self)) if values.ndim else np.full(len(self), values)
        enforce([NOT_FINITE, *rules], values, name)
        return values
