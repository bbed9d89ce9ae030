"""The latest numbers of a stream, immutable, and cheap both to extend and to rank."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import TypeAlias

# A new window shares all its chunks with the old one, but for the few that change.
Chunks: TypeAlias = tuple[tuple[float, ...], ...]

_CHUNK = 1024
_last = itemgetter(-1)


@dataclass(frozen=True, slots=True)
class Window:
    """At most `capacity` numbers, both by age and by size. Iterating gives the oldest first."""

    capacity: int | None
    by_age: Chunks = ()
    by_size: Chunks = ()
    size: int = 0

    def extended(self, values: Sequence[float]) -> "Window":
        if len(values) > self.size // 32:
            kept = [*self, *values][-(self.capacity or 0) :]
            return Window(self.capacity, _chunked(kept), _chunked(sorted(kept)), len(kept))
        by_age, by_size, size = self.by_age, self.by_size, self.size
        for value in values:
            by_age = _spliced(by_age, len(by_age) - 1, (*by_age[-1], value))
            by_size = _inserted(by_size, value)
            if size == self.capacity:
                by_size = _removed(by_size, by_age[0][0])
                by_age = _spliced(by_age, 0, by_age[0][1:])
            else:
                size += 1
        return Window(self.capacity, by_age, by_size, size)

    def of_rank(self, rank: int) -> float:
        """Return the rank-th smallest. The search starts at the top, where thresholds lie."""
        from_top = self.size - rank
        for chunk in reversed(self.by_size):
            if from_top < len(chunk):
                return chunk[-1 - from_top]
            from_top -= len(chunk)
        raise IndexError(rank)

    def n_at_least(self, value: float) -> int:
        return sum(len(chunk) - bisect_left(chunk, value) for chunk in self.by_size)

    def finite_range(self) -> tuple[float, float] | None:
        """Return the least and the greatest finite number, if there is one."""
        finite = [chunk for chunk in self.by_size if chunk[0] < math.inf and chunk[-1] > -math.inf]
        if not finite:
            return None
        low = finite[0][bisect_right(finite[0], -math.inf)]
        return None if math.isinf(low) else (low, finite[-1][bisect_left(finite[-1], math.inf) - 1])

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[float]:
        return chain.from_iterable(self.by_age)


def _chunked(values: Sequence[float]) -> Chunks:
    return tuple(tuple(values[start : start + _CHUNK]) for start in range(0, len(values), _CHUNK))


def _spliced(chunks: Chunks, at: int, chunk: tuple[float, ...]) -> Chunks:
    """Replace one chunk, dropping it if it is empty and halving it if it has grown long."""
    pieces = (chunk,) if 0 < len(chunk) < 2 * _CHUNK else _chunked(chunk)
    return chunks[:at] + pieces + chunks[at + 1 :]


def _inserted(chunks: Chunks, value: float) -> Chunks:
    at = min(bisect_left(chunks, value, key=_last), len(chunks) - 1)
    place = bisect_right(chunks[at], value)
    return _spliced(chunks, at, (*chunks[at][:place], value, *chunks[at][place:]))


def _removed(chunks: Chunks, value: float) -> Chunks:
    at = bisect_left(chunks, value, key=_last)
    place = bisect_left(chunks[at], value)
    return _spliced(chunks, at, chunks[at][:place] + chunks[at][place + 1 :])
