"""JAX. This file is imported only once JAX arrays have appeared."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from conformal._backends.base import Backend
from conformal._typing import Array

_HOST_PLATFORM = "cpu"


class Jax(Backend):
    xp = jnp

    @property
    def precision(self) -> str:
        return jnp.result_type(float).name

    def is_traced(self, values: Array) -> bool:
        return isinstance(values, jax.core.Tracer)

    def is_mapped(self, values: Array) -> bool:
        return type(values).__name__ == "BatchTracer"  # JAX does not export the class

    def is_resident(self, values: Any) -> bool:
        return self.is_traced(values) or any(d.platform != _HOST_PLATFORM for d in values.devices())

    def gets_results(self, values: Array) -> bool:
        return True

    def holds(self, labels: Array) -> bool:
        if not super().holds(labels):
            return False
        with np.errstate(over="ignore"):  # JAX is 32-bit by default
            narrow = labels.astype(jax.dtypes.canonicalize_dtype(labels.dtype))
        return np.array_equal(narrow, labels)

    def arange(self, stop: int) -> Array:
        return jnp.arange(stop)

    def pick(self, matrix: Array, columns: Array) -> Array:
        return matrix[jnp.arange(matrix.shape[0]), columns]

    def row_sums(self, *arrays: Array) -> tuple[Array, ...]:
        # XLA fuses no reduction of a single array, so that one goes in twice.
        return tuple(_fused_row_sums(*arrays * (2 if len(arrays) == 1 else 1))[: len(arrays)])

    def running_max(self, matrix: Array) -> Array:
        return jax.lax.cummax(jnp.asarray(matrix), axis=1)

    def unsort(self, ordered: Array, order: Array) -> Array:
        return jnp.zeros_like(ordered).at[jnp.arange(order.shape[0])[:, None], order].set(ordered)

    def min_by_code(self, matrix: Array, codes: Array) -> Array:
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

        def row_set(p: Array, limit: Array, noise: Array) -> Array:
            # Integer sums are exact, and rounding down can only enlarge the set.
            bits, units = jnp.abs(p).view(integer), (p * 2.0**n_bits).astype(integer)
            top = p.max()

            def score_at(cut: Array, u: Array) -> Array:
                above = bits > cut
                mass, count = self.row_sums(jnp.where(above, units, 0), above.astype(integer))
                return formula(mass * 2.0**-n_bits, 1 + count, cut.view(p.dtype), top, u)

            def refine(step: Array, cut: Array) -> Array:
                trial = cut | (integer(1) << (n_bits - 1 - step).astype(integer))
                return jnp.where(score_at(trial - 1, 0.0) > limit, trial, cut)

            cut = jax.lax.fori_loop(0, n_bits, refine, integer(0))
            return (bits > cut) | ((bits == cut) & (score_at(cut, noise) <= limit))

        n_rows, n_classes = y_pred.shape
        columns = (jnp.broadcast_to(value, (n_rows, 1))[:, 0] for value in (threshold, u))
        # On a CPU, a few rows at a time stay in cache through all the steps.
        at_once = 2**20 // n_classes + 1 if jax.default_backend() == "cpu" else n_rows
        return jax.lax.map(lambda row: row_set(*row), (y_pred, *columns), batch_size=at_once)


JAX = Jax()


def backend_for(values: Array) -> Backend:
    return JAX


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
