"""A fitted calibrator as a PyTorch module."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from conformal._backends import backend_of
from conformal._errors import needs_extra
from conformal._format.header import from_items, to_items
from conformal._inputs.labels import Labels
from conformal._results.basis import Basis
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import Array, ArrayLike
from conformal.calibrators._scoring import dump_task, restore_task

with needs_extra("torch"):
    import torch

    from conformal._backends.torch import widest_on


class Predictor(torch.nn.Module):
    """What `Calibrator.to_torch` returns. A later refit does not change it.

    Attributes:
        thresholds: A buffer, with a row for each group and a column for each class or component.
            It follows the module to another device, but keeps its precision.
    """

    thresholds: torch.Tensor

    def forward(
        self, y_pred: Any, groups: ArrayLike | None = None, ids: ArrayLike | None = None
    ) -> torch.Tensor | tuple[torch.Tensor, ...]:
        """Predict for new rows.

        Args:
            y_pred: The model's outputs, in the same form as at `fit`.
            groups: One for each row, if `fit` had them. To compile or export, a tensor of integers.
            ids: Likewise.

        Returns:
            A mask, `(lower, upper)` or `(outer, inner)`, on the device of `y_pred`.
        """
        if isinstance(y_pred, tuple):
            y_pred = torch.stack([column.reshape(-1) for column in y_pred], 1)
        if not isinstance(y_pred, torch.Tensor):
            y_pred = torch.tensor(y_pred)
        arrays = self._answer(y_pred, self.thresholds, groups, ids)
        return arrays[0] if len(arrays) == 1 else arrays

    def extra_repr(self) -> str:
        return f"score={self._task.score!r}"

    def __getstate__(self) -> dict[str, Any]:
        own = ("_task", "_groups", "_answer")
        module = {k: v for k, v in super().__getstate__().items() if k not in own}  # type: ignore[no-untyped-call]
        return dump_task(self._task) | {"module": module, "groups": to_items(self._groups)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        task = restore_task(state)
        super().__setstate__(state["module"])  # type: ignore[no-untyped-call]
        _bind(self, task, from_items(state["groups"]))

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Self:
        """`model.half()` must not round the thresholds, which would lose coverage."""
        exact = self.thresholds
        device = fn(exact.new_empty(0, dtype=torch.float32)).device
        self.thresholds = exact.to(device, widest_on(device))
        return self

    _task: Task[Any]
    _groups: Labels | None
    _answer: Callable[..., tuple[torch.Tensor, ...]]


def module_of(task: Task[Any], table: ThresholdTable) -> Predictor:
    module = Predictor()
    module.register_buffer("thresholds", torch.tensor(table.values.__array__()))
    _bind(module, task, table.groups)
    return module


def _bind(module: Predictor, task: Task[Any], known: Labels | None) -> None:
    spec = ScoreSpec(task.score, task.options)

    # The compiler then records the operations on tensors, and does not read the Python around them.
    @torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
    def answer(y_pred: Any, thresholds: Array, groups: Any, ids: Any) -> tuple[Array, ...]:
        backend = backend_of(y_pred)
        numbers = spec.read(spec.in_place(y_pred))
        if backend_of(numbers.values).is_numpy:  # its kernels are the quickest on a CPU
            thresholds = backend.to_numpy(thresholds)
        table = ThresholdTable(thresholds, known, Basis())
        result = task.answer(replace(numbers, origin=backend), table, groups=groups, ids=ids)
        arrays = (getattr(result, name) for name in result.__match_args__)
        return tuple(a if a.dtype == torch.bool else backend.asarray(a, float) for a in arrays)

    vars(module).update(_task=task, _groups=known, _answer=answer)
