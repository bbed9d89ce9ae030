"""A fitted calibrator as a JAX pytree."""

from dataclasses import dataclass, replace
from typing import Any, Generic, Self, cast

from conformal._backends import Backend, backend_named, register_pytree
from conformal._format import release_0_1
from conformal._format.header import from_items, to_items
from conformal._inputs.labels import Labels
from conformal._kernels.rounding import coarsest
from conformal._results.base import dense
from conformal._results.basis import Basis
from conformal._tasks.precision import warn_if_too_coarse
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.calibrators._scoring import ResultType, dump_task, restore_task

__all__ = ["Snapshot"]


@dataclass(frozen=True, eq=False)
class Snapshot(Generic[ResultType]):
    """What `Calibrator.to_jax` returns. A refit changes only its leaves, so nothing recompiles.

    Attributes:
        thresholds: One row for each group, and one column for each class or component.
        n_calibration: The number of calibration rows.
        alpha: The miscoverage level, which is static.
    """

    thresholds: FloatArray
    n_calibration: int
    alpha: float
    _task: Task[Any]
    _groups: Labels | None
    _cell_sizes: Array | None
    _per_unit: str | None

    def predict(
        self, y_pred: ArrayLike, *, groups: ArrayLike | None = None, ids: ArrayLike | None = None
    ) -> ResultType:
        """Predict for new rows. Works under `jit` and `vmap`.

        Args:
            y_pred: The model's outputs, in the same form as at `fit`.
            groups: One for each row, if `fit` had them.
            ids: Likewise.

        Returns:
            `PredictionSets`, `Intervals` or `Boxes`, as the score decides.
        """
        basis = Basis(self.alpha, self.n_calibration, self._cell_sizes, per_unit=self._per_unit)
        table = ThresholdTable(self.thresholds, self._groups, basis)
        result = self._task.answer(y_pred, table, beside=self.thresholds, groups=groups, ids=ids)
        return cast(ResultType, result)

    def __repr__(self) -> str:
        return f"Snapshot(score={self._task.score!r}, alpha={self.alpha})"

    def __getstate__(self) -> dict[str, Any]:
        return dump_task(self._task) | {
            "thresholds": self.thresholds,
            "n_calibration": self.n_calibration,
            "alpha": self.alpha,
            "groups": to_items(self._groups),
            "cell_sizes": self._cell_sizes,
            "per_unit": self._per_unit,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state if "version" in state else release_0_1.snapshot_state(state)
        vars(self).update(
            {name: state[name] for name in ("thresholds", "n_calibration", "alpha")},
            _task=restore_task(state),
            _cell_sizes=state["cell_sizes"],
            _per_unit=state.get("per_unit"),
            _groups=from_items(state["groups"]),
        )
        _load_jax()

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        leaves = self.thresholds, self.n_calibration, self._cell_sizes
        return leaves, (self.alpha, self._task, self._groups, self._per_unit)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], leaves: tuple[Any, ...]) -> Self:
        (thresholds, n_calibration, cell_sizes), (alpha, task, groups, per_unit) = leaves, static
        return cls(thresholds, n_calibration, alpha, task, groups, cell_sizes, per_unit)


def take_snapshot(task: Task[Any], table: ThresholdTable) -> Snapshot[Any]:
    jax, schema = _load_jax(), task.schema
    if schema.backend_precision is None:
        warn_if_too_coarse(schema, jax.precision)
    # The thresholds are now rounded, so every prediction must allow for that.
    precision = coarsest(jax.precision or "float64", schema.backend_precision or "float64")
    task = replace(task, schema=replace(schema, backend_precision=precision))
    basis: Any = table.basis
    sizes = None if basis.cell_sizes is None else jax.asarray(dense(basis.cell_sizes), float)
    values = jax.asarray(table.values)
    return Snapshot(
        values, basis.n_calibration, basis.alpha, task, table.groups, sizes, basis.per_unit
    )


def _load_jax() -> Backend:
    jax = backend_named("jax")
    register_pytree(Snapshot)
    return jax
