"""Walks through model outputs in cache-sized blocks, checking each as it comes into cache."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from conformal._arrays import any_in_row, row_blocks
from conformal._backends import NUMPY, Backend
from conformal._inputs.checks import LOGITS, PROBABILITIES, Checks, InputRule, enforce
from conformal._inputs.per_row import NOTHING_PER_ROW, PerRow
from conformal._kernels import compiled, noise
from conformal._kernels.rounding import Rounding, computable, round_to
from conformal._kernels.softmax import Softmax, two_columns
from conformal._typing import Array


class Block(NamedTuple):
    """Some rows of a batch, checked and ready for a score.

    `masked` flags the classes whose logit is -inf, and is None if there can be none.
    """

    rows: slice
    y_pred: Array
    u: Array
    rounding: Rounding | None
    per_row: PerRow
    y_true: Array
    masked: Array | None

    def take(self, positions: Array) -> "Block":
        """Return some rows of a regression block, whose rounding is the same for all."""
        u = self.u[positions] if np.ndim(self.u) else self.u
        return self._replace(y_pred=self.y_pred[positions], u=u)


class Output(NamedTuple):
    """One of the arrays that `Batch.collect` returns."""

    row_shape: tuple[int, ...] = ()
    dtype: type = float


class Batch(NamedTuple):
    """Rows whose shapes are known to be right, and how to prepare them.

    Attributes:
        values: `y_pred`, as an array of `backend`.
        per_row: The arguments that go with the rows.
        y_true: The column of each true class, or each true value, or None.
        backend: Where the rows are scored.
        origin: The back end that results go to.
        traced: Whether the values are unknown, so that a bad row can only be marked.
        lone_row: Whether this is a row of `vmap`, which loses its batch axis again afterwards.
        precision: The float type that `y_pred` came in.
        true_precision: Likewise of a regression's `y_true`.
        names: Those of the columns of `y_pred`, as they came.
        order: The columns to take, for a frame whose columns have moved.
        checks: For this kind of input.
        rules: The score's own.
        softmax: None for regression.
        seed: None unless the score is randomised.
        positions: The shape that the rows came in, if `y_pred` had a class axis.
        round_to: The precision of `fit`, if it was coarser than these rows'.
        rounding: None if these rows are scored exactly as the calibration rows were.
        name: What errors call the argument.
    """

    values: Array
    per_row: PerRow
    y_true: Array
    backend: Backend
    origin: Backend
    traced: bool
    lone_row: bool
    precision: str
    true_precision: str
    names: tuple[Any, ...] | None
    order: list[int] | None
    checks: Checks
    rules: tuple[InputRule, ...]
    softmax: Softmax | None
    seed: int | None
    positions: tuple[int, ...] | None = None
    round_to: str | None = None
    rounding: Rounding | None = None
    name: str = "y_pred"

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]  # type: ignore[no-any-return]

    def collect(self, function: Callable[[Block], Any], *outputs: Output) -> list[Array]:
        """Apply a function to every block, and join each of the arrays that it returns."""
        n_rows = self.values.shape[0]
        if not self.backend.is_numpy and (self.traced or n_rows):
            return list(function(self.block(slice(None))))
        with np.errstate(all="ignore"):
            if n_rows == 1:
                return [np.array(part) for part in function(self.block(slice(None)))]
            joined: list[Array] = [np.empty((n_rows, *out.row_shape), out.dtype) for out in outputs]
            # Lasts as long as the errstate. A buffer longer than a row makes NumPy copy out each
            # row's cut-off for every entry, which doubles the cost of a comparison.
            np.setbufsize(256)
            row_bytes = math.prod(self.values.shape[1:]) * max(self.values.dtype.itemsize, 4)
            for rows in row_blocks(n_rows, row_bytes):
                for whole, part in zip(joined, function(self.block(rows)), strict=True):
                    whole[rows] = part
        return joined if self.backend.is_numpy else list(map(self.backend.asarray, joined))

    def block(self, rows: Any) -> Block:
        """Check some rows, draw their noise, and turn logits into probabilities."""
        y_pred = computable(self.ordered(self.values[rows]))
        per_row = self.per_row if self.per_row is NOTHING_PER_ROW else self.per_row.take(rows)
        if not self._clears(y_pred):
            enforce(self.checks.rules + self.rules, self.ordered(self.values), self.name)
        if self.round_to:
            # The calibration rows had these ties, and a tie can decide a rank.
            y_pred = computable(round_to(y_pred, self.round_to))
        if self.softmax and y_pred.ndim == 1:
            y_pred = two_columns(y_pred, self.softmax.logits)
        u: Array = 1.0
        if self.seed is not None:
            u = noise.uniform(self._hashes(y_pred, per_row), self.seed, self.backend)
        rounding, masked = self.rounding, None
        if self.softmax and self.softmax.masks and (self.traced or y_pred.min() == -np.inf):
            masked = y_pred == -np.inf
        if self.softmax and (self.softmax.logits or self.softmax.temperature != 1):
            y_pred, rounding = self.softmax.apply(y_pred, rounding)
        y_true = None if self.y_true is None else self.y_true[rows]
        return Block(rows, y_pred, u, rounding, per_row, y_true, masked)

    def unprepared(self) -> compiled.Rows | None:
        """Return the rows for the compiled kernel, if it can do all that `block` would."""
        softmax = self.softmax
        if not softmax or not compiled.takes(self.values):
            return None
        if self.order or self.rules or self.rounding or softmax.one_column or softmax.keeps_logits:
            return None
        if self.checks is LOGITS and softmax.masks and softmax.is_portable:
            temperature = softmax.temperature
        elif self.checks is PROBABILITIES and softmax.temperature == 1:
            temperature = 0
        else:
            return None
        if self.seed is None:
            return compiled.Rows(self.values, temperature=temperature)
        if self.per_row.ids is None:
            return compiled.Rows(self.values, key=noise.key_of(self.seed), temperature=temperature)
        u = noise.uniform(self._hashes(self.values, self.per_row), self.seed)
        return compiled.Rows(self.values, u, temperature=temperature)

    def on_host(self, feature: str) -> "Batch":
        """Return the batch for work that only NumPy can do."""
        if self.traced:
            raise TypeError(f"{feature} cannot be traced. Call it outside jit, vmap and grad.")
        if self.backend.is_numpy:
            return self
        y_true = None if self.y_true is None else self.backend.to_numpy(self.y_true)
        return self._replace(
            values=self.backend.to_numpy(self.values), y_true=y_true, backend=NUMPY
        )

    def deliver(self, values: Array) -> Array:
        """Return one array of results in the caller's back end."""
        return values if self.origin is NUMPY else self.origin.asarray(values)

    def valid_rows(self) -> Array:
        """Flag the rows that pass the checks. Only a trace lets a bad row get this far."""
        valid = self.backend.flags(self.n_rows, True)
        if self.traced:
            y_pred = computable(self.ordered(self.values))
            for rule in self.checks.rules + self.rules:
                valid &= ~any_in_row(rule.flags(y_pred))
            if self.per_row.groups is not None:
                valid &= self.per_row.groups.codes >= 0
        return valid

    def ordered(self, values: Array) -> Array:
        """Return rows with their columns in the order of `fit`."""
        return values if self.order is None else values[:, self.order]

    def _clears(self, y_pred: Array) -> bool:
        if not self.backend.is_numpy or not self.checks.clears(y_pred):
            return False
        return not self.rules or not any(rule.flags(y_pred).any() for rule in self.rules)

    def _hashes(self, y_pred: Array, per_row: PerRow) -> Array:
        if per_row.ids is not None:
            return self.backend.words(self.backend.asarray(per_row.ids))
        if self.softmax and self.softmax.one_column:
            # 1 - p depends on the precision that it is taken in, so it is always float32's.
            column = y_pred[:, 1] - y_pred[:, 0] if self.softmax.logits else y_pred[:, 1]
            y_pred = two_columns(self.backend.cast(column, "float32"), self.softmax.logits)
        return noise.hash_rows(y_pred)
