"""PyTorch. Tensors are read through NumPy, and get NumPy results."""

from typing import Any

import ml_dtypes
import torch
from array_api_compat import torch as torch_namespace

from conformal._backends.base import Backend
from conformal._typing import Array


class Torch(Backend):
    xp = torch_namespace

    def to_numpy(self, values: Any) -> Array:
        values = values.detach().cpu()
        if values.dtype == torch.bfloat16:
            return values.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return values.numpy()

    def dtype_name(self, values: Array) -> str:
        return str(values.dtype).removeprefix("torch.")

    def is_integer(self, values: Any) -> bool:
        return bool(self.xp.isdtype(values.dtype, "integral"))

    def float_bits(self, values: Any) -> Array:
        return self.words(values.view(torch.int32))

    def words(self, integers: Any) -> Array:
        return self.asarray(integers, torch.int64) & 0xFFFFFFFF  # uint32 has few operations

    def running_max(self, matrix: Any) -> Array:
        return matrix.cummax(1).values


TORCH = Torch()


def backend_for(values: Array) -> Backend:
    return TORCH
