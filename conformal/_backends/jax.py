"""JAX. This file is imported only once JAX arrays have appeared."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from conformal._backends.base import Backend
from conformal._typing import Array

_HOST_PLATFORM = "cpu"


class Jax(Backend):
    xp = jnp
    has_maps = True

    @property
    def precision(self) -> str:
        return jnp.result_type(float).name

    def is_traced(self, values: Array) -> bool:
        return isinstance(values, jax.core.Tracer)

    def is_mapped(self, values: Array) -> bool:
        # JAX has no public way to ask this. If it changes, callers warn that they cannot tell.
        trace = getattr(values, "_trace", None)
        while trace is not None:
            about = getattr(getattr(trace, "frame", None), "debug_info", None)
            if type(trace).__name__ == "BatchTrace" or getattr(about, "traced_for", "") == "scan":
                return True
            trace = getattr(trace, "parent_trace", None)
        return False

    def is_resident(self, values: Any) -> bool:
        return self.is_traced(values) or any(d.platform != _HOST_PLATFORM for d in values.devices())

    def gets_results(self, values: Array) -> bool:
        return True

    def is_strict(self) -> bool:
        config: Any = jax.config
        return not (
            config.jax_numpy_dtype_promotion == "standard"
            and config.jax_numpy_rank_promotion == "allow"
            and config.jax_transfer_guard_host_to_device in (None, "allow")
        )

    @contextmanager
    def relaxed(self) -> Iterator[None]:
        with (
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.transfer_guard_host_to_device("allow"),
        ):
            yield

    def holds(self, labels: Array) -> bool:
        if not super().holds(labels):
            return False
        with np.errstate(over="ignore"):  # JAX is 32-bit by default
            narrow = labels.astype(jax.dtypes.canonicalize_dtype(labels.dtype))
        return np.array_equal(narrow, labels)

    def arange(self, stop: int) -> Array:
        return jnp.arange(stop)

    def pick(self, matrix: Array, columns: Array) -> Array:
        # A sum, unlike a gather, is laid out on any mesh as its rows are.
        is_chosen = jnp.arange(matrix.shape[1]) == jnp.asarray(columns)[:, None]
        return jnp.where(is_chosen, matrix, False).sum(axis=1).astype(matrix.dtype)

    def take_rows(self, table: Array, rows: Array) -> Array:
        if not _rows_are_sharded(rows):
            return jnp.asarray(table)[rows]
        return (
            _replicated(jnp.asarray(table))
            .at[rows]
            .get(out_sharding=jax.typeof(rows).sharding.spec)
        )

    def gathered(self, values: Array) -> Array:
        return _replicated(values) if _rows_are_sharded(values) else values

    def row_sums(self, *arrays: Array) -> tuple[Array, ...]:
        # XLA fuses no reduction of a single array, so that one goes in twice.
        return tuple(_fused_row_sums(*arrays * (2 if len(arrays) == 1 else 1))[: len(arrays)])

    def without_gradient(self, values: Array) -> Array:
        return jax.lax.stop_gradient(values)

    def iterate(self, step: Callable[[Any], Any], start: Any, n_steps: int) -> Any:
        return jax.lax.fori_loop(0, n_steps, lambda _, state: step(state), start)

    def running_max(self, matrix: Array) -> Array:
        return jax.lax.cummax(jnp.asarray(matrix), axis=1)

    def unsort(self, ordered: Array, order: Array) -> Array:
        if _rows_are_sharded(order) or _rows_are_sharded(ordered):
            return super().unsort(ordered, order)
        return jnp.zeros_like(ordered).at[jnp.arange(order.shape[0])[:, None], order].set(ordered)

    def min_by_code(self, matrix: Array, codes: Array) -> Array:
        if _rows_are_sharded(matrix):
            return super().min_by_code(matrix, codes)
        return jnp.full((matrix.shape[0], codes.max() + 1), jnp.inf).at[:, codes].min(matrix)

    def map_labels(self, score: Callable[[Array], Array], y_pred: Array) -> Array:
        if not self.is_traced(y_pred):
            return super().map_labels(score, y_pred)  # the score may be written in NumPy
        labels = jnp.broadcast_to(jnp.arange(y_pred.shape[1])[:, None], y_pred.shape[::-1])
        return jax.vmap(score, out_axes=1)(labels)

    def ranked_sets(
        self, formula: Callable[..., Array], y_pred: Array, threshold: Array, u: Array
    ) -> Array:
        """Find each row's last candidate bit by bit, since sorting is slow in XLA."""
        y_pred = jax.lax.stop_gradient(jnp.asarray(y_pred, float))
        integer = jnp.int32 if y_pred.dtype == jnp.float32 else jnp.int64
        n_bits = 8 * y_pred.dtype.itemsize - 2

        def sets(p: Array, limit: Array, noise: Array) -> Array:
            # Integer sums are exact, and rounding down can only enlarge the set.
            bits, units = jnp.abs(p).view(integer), (p * 2.0**n_bits).astype(integer)
            top = p.max(axis=-1, keepdims=True)

            def score_at(cut: Array, u: Array) -> Array:
                above = bits > cut
                mass, count = self.row_sums(jnp.where(above, units, 0), above.astype(integer))
                mass, rank = mass[..., None] * 2.0**-n_bits, 1 + count[..., None]
                return formula(mass, rank, cut.view(p.dtype), top, u)

            def refine(step: Array, cut: Array) -> Array:
                trial = cut | (integer(1) << (n_bits - 1 - step).astype(integer))
                return jnp.where(score_at(trial - 1, 0.0) > limit, trial, cut)

            # The start is made from the rows, so that it is sharded as they are.
            cut = jax.lax.fori_loop(0, n_bits, refine, top.view(integer) & 0)
            return (bits > cut) | ((bits == cut) & (score_at(cut, noise) <= limit))

        n_rows, n_classes = y_pred.shape
        at_once = 2**20 // n_classes + 1
        is_plain = isinstance(n_rows, int) and jax.device_count() == 1
        if not (is_plain and jax.default_backend() == "cpu" and n_rows > at_once):
            return sets(y_pred, threshold, u)
        # On one CPU, a few rows at a time stay in cache through all the steps.
        columns = (jnp.broadcast_to(value, (n_rows, 1)) for value in (threshold, u))
        return jax.lax.map(lambda row: sets(*row), (y_pred, *columns), batch_size=at_once)


JAX = Jax()


def backend_for(values: Array) -> Backend:
    return JAX


def _rows_are_sharded(values: Array) -> bool:
    """Whether a mesh is part of the type. A gather or scatter must then say where its rows go."""
    return any(jax.typeof(values).sharding.spec)


def _replicated(values: Array) -> Any:
    return jax.sharding.reshard(values, PartitionSpec())  # type: ignore[no-untyped-call]


@jax.custom_jvp
def _fused_row_sums(*arrays: Any) -> tuple[Any, ...]:
    """Sum arrays along their last axis in one reduction.

    XLA fuses such a reduction with what feeds it, which is ten times faster on a CPU than
    separate sums.
    """
    zeros = tuple(array.dtype.type(0) for array in arrays)
    axes = [arrays[0].ndim - 1]
    return tuple(jax.lax.reduce(arrays, zeros, lambda a, b: tuple(map(operator.add, a, b)), axes))


@_fused_row_sums.defjvp
def _differentiate(arrays: Any, tangents: Any) -> tuple[Any, Any]:
    # JAX's own rule fails where one of the arrays has no tangent, as a count has none.
    return _fused_row_sums(*arrays), tuple(
        np.zeros(t.shape[:-1], t.dtype) if t.dtype == jax.dtypes.float0 else t.sum(axis=-1)
        for t in tangents
    )
