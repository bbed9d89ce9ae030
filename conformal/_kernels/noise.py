"""The noise of randomised scores: a pure hash of the seed and the row, or of the row's id.

Saved calibrators depend on every bit of this, so it cannot change. The page on the file
format specifies it.
"""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from conformal._arrays import as_columns
from conformal._backends import Backend, backend_of
from conformal._typing import Array

_WORD = 0xFFFFFFFF


def hash_rows(block: Array) -> Array:
    """Return a word for each row, from its float32 bits, whatever the order of its columns."""
    backend = backend_of(block)
    if backend.dtype_name(block) != "float32":
        with np.errstate(over="ignore"):
            block = backend.cast(block, "float32")
    bits = backend.float_bits(as_columns(block))
    mixed = bits >> 16
    mixed ^= bits
    # A plain sum of bits would be the same for many rows that each sum to one.
    mixed *= mixed
    return backend.words(backend.row_sums(backend.wrapped(mixed))[0])


def hash_ids(ids: Array) -> Array:
    """Return a word for each id. An integer hashes alike in every container and dtype."""
    backend = backend_of(ids)
    if not backend.is_integer(ids):
        if not backend.is_numpy:
            raise TypeError(f"Traced ids must be integers, not {ids.dtype}.")
        ids = np.array([_id_bits(item) for item in ids.tolist()], np.uint64)
    if ids.dtype.itemsize < 4:
        ids = backend.cast(ids, "int32")
    high = ids >> 16 >> 16  # two steps, so that 32-bit ids extend their sign too
    return backend.words(ids) ^ _avalanche(backend.words(high), backend.words)


def running_hashes(values: Array, first_position: int, before: int) -> Array:
    """Return a word for each value of a stream, from it and all before it, in their order.

    `before` is the last word of the earlier values, so that batches of any size give the same.
    """
    positions = hash_ids(first_position + np.arange(len(values)))
    words = _avalanche(_avalanche(hash_rows(values), np.uint32) + positions, np.uint32)
    return np.cumsum(words, dtype=np.uint32) + np.uint32(before)


def hash_lists(values: Array, places: Array, lengths: Array) -> Array:
    """Return a word for each of some lists, whose items are given one list after the other."""
    words = _avalanche(hash_items(hash_rows(values), places), np.uint32)
    totals, stops = np.r_[np.uint32(0), words.cumsum(dtype=np.uint32)], lengths.cumsum()
    return totals[stops] - totals[stops - lengths]


def hash_items(words: Array, places: Array) -> Array:
    return _avalanche(words, np.uint32) + places.astype(np.uint32)


def uniform(hashes: Array, seed: int, backend: Backend | None = None) -> Array:
    """Turn hashes into noise in [0, 1), on a grid that float32 holds exactly.

    It has the float type of `backend`, which is by default that of the hashes.
    """
    if isinstance(hashes, np.ndarray) and len(hashes) == 1:
        # For the one row of a request, Python's integers are ten times faster than an array.
        return np.array([(_avalanche(int(hashes[0]) ^ key_of(seed), int) >> 8) * 2.0**-24])
    backend = backend or backend_of(hashes)
    words = _avalanche(hashes ^ backend.words(key_of(seed)), backend.words)
    return backend.asarray(words >> 8, float) * 2.0**-24


@lru_cache(maxsize=16)
def key_of(seed: int) -> int:
    return _digest(str(seed).encode()) & _WORD


def _avalanche(word: Array, constant: Callable[[int], Array]) -> Array:
    """MurmurHash3's finaliser: each bit of the input flips about half of the output."""
    word = (word ^ (word >> 16)) * constant(0x85EBCA6B) & constant(_WORD)
    word = (word ^ (word >> 13)) * constant(0xC2B2AE35) & constant(_WORD)
    return word ^ (word >> 16)


def _id_bits(item: Any) -> int:
    if isinstance(item, str):
        return _digest(item.encode(errors="surrogatepass"))
    if isinstance(item, bytes):
        return _digest(item)
    if isinstance(item, int | np.integer) or (isinstance(item, float) and item.is_integer()):
        return int(item) % 2**64
    raise TypeError(f"ids must be integers or strings, but holds {item!r}. Convert them with str.")


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")
