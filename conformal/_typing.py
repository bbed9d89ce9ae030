"""Names for the types of arrays."""

import os
from collections.abc import Callable
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# A NumPy array, or one of another back end: they share an interface, but no static type.
Array: TypeAlias = NDArray[Any] | Any
# Whatever NumPy, pandas, polars, PyTorch or JAX calls an array, or nested lists.
ArrayLike: TypeAlias = Any

# What users get back. JAX input gives JAX arrays, which a type checker takes for these.
FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
LabelArray: TypeAlias = NDArray[Any]

# Raises thresholds by the most that rounding can move the scores of a block's rows.
Widener: TypeAlias = Callable[[Array], Array]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
