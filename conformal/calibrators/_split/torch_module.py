"""A fitted calibrator as a PyTorch module."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self
from zlib import crc32

import numpy as np

from conformal._backends import backend_of
from conformal._errors import needs_extra
from conformal._format.header import from_items, to_items
from conformal._inputs.labels import Labels
from conformal._options import changed_options
from conformal._results.basis import Basis
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import Array, ArrayLike
from conformal.calibrators._scoring import dump_task, restore_task
from conformal.scores._registry import name_of

with needs_extra("torch"):
    import torch

    from conformal._backends.torch import widest_on

# The shared options that change a row's score.
_RESCORING = ("temperature", "allow_empty", "side", "joint", "bounds", "integer")


class Predictor(torch.nn.Module):
    """What `Calibrator.to_torch` returns. A later refit does not change it.

    Attributes:
        thresholds: A buffer, with a row for each group and a column for each class or component.
            It follows the module to another device, but keeps its precision.
        meaning: A buffer with the bytes of a text that says what the thresholds are for, so that
            `load_state_dict` can refuse those of another score.
    """

    thresholds: torch.Tensor
    meaning: torch.Tensor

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
            columns = [_as_tensor(column).reshape(-1) for column in y_pred]
            remote = [column.device for column in columns if column.device.type != "cpu"]
            y_pred = torch.stack([c.to(remote[0]) for c in columns] if remote else columns, 1)
        y_pred = _as_tensor(y_pred)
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
        self.meaning = self.meaning.to(device)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *more: Any) -> None:
        """Release 0.2 saved the thresholds alone, so those are taken on trust."""
        own = _meaning(self._task, self._groups, self.thresholds)
        saved = state_dict.get(f"{prefix}meaning")
        theirs = own if saved is None else bytes(saved.byte().tolist()).decode()
        # The last part, on the columns, counts only if both sides have names for them.
        if any(a != b for a, b in zip(own.split("; "), theirs.split("; "), strict=False)):
            raise RuntimeError(
                f"The checkpoint's thresholds are for {theirs}, but this module is for {own}. "
                "Call to_torch() on a calibrator with the checkpoint's score, options, groups and "
                "columns."
            )
        if getattr(state_dict.get(f"{prefix}thresholds"), "itemsize", 4) < 4:
            raise RuntimeError(
                "The checkpoint's thresholds were rounded to half precision, which loses coverage. "
                "Save the module's state_dict() as it is."
            )
        state_dict = state_dict | {f"{prefix}meaning": _as_bytes(own).to(self.thresholds.device)}
        super()._load_from_state_dict(state_dict, prefix, *more)

    _task: Task[Any]
    _groups: Labels | None
    _answer: Callable[..., tuple[torch.Tensor, ...]]


def module_of(task: Task[Any], table: ThresholdTable) -> Predictor:
    module = Predictor()
    module.register_buffer("thresholds", torch.tensor(table.values.__array__(), device="cpu"))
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

    meaning = _as_bytes(_meaning(task, known, module.thresholds))
    module.register_buffer("meaning", meaning.to(module.thresholds.device))
    vars(module).update(_task=task, _groups=known, _answer=answer)


def _meaning(task: Task[Any], groups: Labels | None, thresholds: torch.Tensor) -> str:
    """Name all that decides what a threshold stands for. Checkpoints hold this text: keep to it."""
    changed = changed_options(task.score) | {
        name: value for name, value in changed_options(task.options).items() if name in _RESCORING
    }
    parts = [name_of(task.score) or type(task.score).__name__]
    for name, value in sorted(changed.items()):
        if not callable(value):  # whose text would hold an address
            parts.append(f"{name}={np.asarray(value, object).tolist()}")
    if groups is not None:
        parts.append(f"{len(groups)} groups with checksum {_checksum(groups.items)}")
    schema, text = task.schema, ", ".join(parts)
    columns = next(filter(None, schema.output_names()[:2]), None)
    if schema.classes and not schema.classes.are_positions:
        columns = schema.classes.items
    is_by_column = columns and thresholds.shape[1] > 1
    return f"{text}; columns with checksum {_checksum(columns)}" if is_by_column else text


def _checksum(labels: object) -> str:
    return f"{crc32(repr(labels).encode()):08x}"


def _as_bytes(text: str) -> torch.Tensor:
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def _as_tensor(values: Any) -> torch.Tensor:
    """A list becomes float32 on the host, whatever the default dtype and device."""
    if isinstance(values, torch.Tensor):
        return values
    dtype = torch.float32 if isinstance(values, list) else None
    return torch.tensor(np.array(values), dtype=dtype, device="cpu")
