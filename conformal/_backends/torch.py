"""PyTorch. This file is imported only once tensors have appeared."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import torch
from array_api_compat import torch as torch_namespace
from torch._subclasses.fake_tensor import is_fake

from conformal._backends.base import Backend
from conformal._typing import Array

_HOST = "cpu"
# With fewer classes, a sort is as quick as a search, and compiles much sooner.
_FEW_CLASSES = 32


def _is_exporting() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]


def _argsort(matrix: Any, axis: int, stable: bool = False) -> Any:
    """Sort each row. ONNX has no stable sort, so there each entry counts those before it."""
    if not stable:
        return matrix.argsort(axis)
    if not _is_exporting():
        return matrix.argsort(dim=axis, stable=True)
    own, other = matrix[:, :, None], matrix[:, None]
    places = torch.arange(matrix.shape[1], device=matrix.device)
    is_before = (other < own) | ((other == own) & (places < places[:, None]))
    return is_before.sum(2).argsort(1)


# The usual forms of these look at the values, fix the batch size, or fail in ONNX.
_EXPORTABLE = {
    "argsort": _argsort,
    "sign": torch.sign,
    "take_along_axis": lambda values, at, axis: values.gather(axis, at),
    "clip": lambda values, *ends: values.clamp(*(e if e is None else float(e) for e in ends)),
}
_NAMESPACE = SimpleNamespace(**vars(torch_namespace) | _EXPORTABLE)


@dataclass(frozen=True)
class Torch(Backend):
    """Tensors on one device. Arithmetic is in float32, unless they came in float64."""

    device: torch.device
    float_type: torch.dtype

    xp = _NAMESPACE

    @property
    def precision(self) -> str:
        return str(self.float_type).removeprefix("torch.")

    @property
    def rounds_like(self) -> str:
        # The ONNX exporter rounds constants, such as a score's options, to float32.
        return "float32" if _is_exporting() else self.precision

    def is_traced(self, values: Any) -> bool:
        return values.is_meta or is_fake(values) or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]

    def is_resident(self, values: Array) -> bool:
        return self.is_traced(values)

    def is_remote(self, values: Any) -> bool:
        return bool(values.device.type != _HOST)

    def to_numpy(self, values: Any) -> Array:
        values = values.detach().cpu()
        if values.dtype == torch.bfloat16:
            return values.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return values.numpy()

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        dtype = {float: self.float_type, int: torch.int64}.get(dtype, dtype)
        if isinstance(values, torch.Tensor):
            return values.to(self.device, dtype)
        values = np.array(values)  # a copy, since PyTorch has no read-only tensors
        if dtype is None and values.dtype.kind in "fu":
            is_float = values.dtype.kind == "f"
            dtype = widest_on(self.device) if is_float else torch.int64
        return torch.tensor(values, dtype=dtype, device=self.device)

    def arange(self, stop: int) -> Array:
        return torch.arange(stop, device=self.device)

    def flags(self, n_rows: int, value: bool) -> Array:
        return torch.full((n_rows,), value, device=self.device)

    def dtype_name(self, values: Array) -> str:
        return str(values.dtype).removeprefix("torch.")

    def is_integer(self, values: Any) -> bool:
        return not values.is_floating_point() and values.dtype != torch.bool

    def row_sums(self, *arrays: Array) -> tuple[Array, ...]:
        return tuple(array.sum(-1) for array in arrays)

    def float_bits(self, values: Any) -> Array:
        if _is_exporting():
            return _bits_by_arithmetic(values.detach())
        return self.words(values.detach().view(torch.int32))

    def words(self, integers: Any) -> Array:
        if isinstance(integers, int):
            return integers
        return self.asarray(integers, int) & 0xFFFFFFFF  # uint32 has few operations

    def wrapped(self, words: Array) -> Array:
        return self.words(words)

    def without_gradient(self, values: Any) -> Array:
        return values.detach()

    def log_sigmoid(self, values: Any) -> Array:
        return torch.nn.functional.logsigmoid(values)

    def running_max(self, matrix: Any) -> Array:
        if not _is_exporting():
            return matrix.cummax(1).values
        for power in range((matrix.shape[1] - 1).bit_length()):  # ONNX has no such operation
            step = 1 << power
            matrix = torch.maximum(matrix, torch.cat([matrix[:, :step], matrix[:, :-step]], 1))
        return matrix

    def unsort(self, ordered: Any, order: Any) -> Array:
        return ordered.scatter(1, order, ordered)

    def ranked_sets(
        self, formula: Callable[..., Array], y_pred: Any, threshold: Array, u: Array
    ) -> Array:
        """A search is quicker than a sort, but only where a compiler fuses its many steps."""
        p = self.asarray(y_pred.detach(), float)
        is_compiled = is_fake(p) and not _is_exporting()
        if is_compiled and p.dtype == torch.float32 and p.shape[1] > _FEW_CLASSES:
            return _sets_by_search(formula, p, threshold, u)
        return _sets_by_sorting(formula, p, threshold, u)


def backend_for(values: Any) -> Backend:
    is_double = values.dtype == torch.float64
    return Torch(values.device, torch.float64 if is_double else torch.float32)


def widest_on(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def _sets_by_sorting(formula: Callable[..., Any], p: Any, threshold: Any, u: Any) -> Array:
    """The first of a tie has the score of them all, and its cut-off admits the rest."""
    ordered = p.sort(1, descending=True).values
    coarse = (ordered * 2.0**22).round() * 2.0**-22  # whose sums are exact, in any order
    mass = sum(part.cumsum(1) - part for part in (coarse, ordered - coarse))
    rank = torch.arange(1, p.shape[1] + 1, dtype=p.dtype, device=p.device)
    passes = formula(mass, rank, ordered, ordered[:, :1], u) <= threshold
    return p >= torch.where(passes, ordered, 2.0).amin(1, keepdim=True)


def _sets_by_search(formula: Callable[..., Any], p: Any, threshold: Any, u: Any) -> Array:
    """Find each row's last candidate bit by bit."""
    # Integer sums are exact, and rounding down can only enlarge the set.
    bits, units = p.abs().view(torch.int32), (p * 2.0**30).int()
    top = p.amax(1, keepdim=True)

    def score_at(cut: Any, noise: Any) -> Any:
        above = bits > cut
        mass, count = (
            part.sum(1, keepdim=True, dtype=torch.int32)
            for part in (torch.where(above, units, 0), above.int())
        )
        # An integer times a number would take the default dtype, which may be half precision.
        mass, rank = mass.float() * 2.0**-30, count.float() + 1
        return formula(mass, rank, cut.view(torch.float32), top, noise)

    cut = torch.zeros_like(bits[:, :1])
    for place in reversed(range(30)):
        trial = cut | 1 << place
        cut = torch.where(score_at(trial - 1, 0.0) > threshold, trial, cut)
    return (bits > cut) | ((bits == cut) & (score_at(cut, u) <= threshold))


def _bits_by_arithmetic(values: Any) -> Array:
    """ONNX cannot view a float as an integer. At a power of two, either exponent gives the bits."""
    values = values.double()
    size = values.abs()
    exponent = size.log2().floor().clamp(min=-126.0)
    bits = (exponent + 126) * 2**23 + (size * torch.exp2(23 - exponent)).round()
    bits = torch.where(size == torch.inf, 255.0 * 2**23, bits)
    is_negative = (values < 0) | (1 / values < 0)
    return bits.long() + is_negative.long() * 2**31
