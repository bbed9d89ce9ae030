"""The scaled errors of all series together, and the corrections that misses have led to."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast import histograms
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.scales import BLANK, N_KINDS, NEW, OWN, QUIET
from conformal.calibrators._forecast.sums import recency, window

# How far the misses of one origin of all series move the log of the widths, and within what.
_STEP, _LEAST_CORRECTION, _MOST_CORRECTION = 0.4, -0.3, 4.0
# Neighbouring horizons are joined until this many scores are expected to be missed.
_MISSES_WANTED = 20
# A pool forgets more slowly if it would otherwise expect fewer misses than this in a half-life.
_MISSES_REMEMBERED = 30
# A small pool takes this many times what it lacks, since the bare minimum gives the largest score.
_TOP_UP = 4
# The kinds of scale whose scores fill a small pool, in turn.
_TOPPED_UP_FROM = {OWN: [OWN], NEW: [NEW], QUIET: [QUIET, NEW, OWN], BLANK: [BLANK, NEW, OWN]}


class Scored(NamedTuple):
    """Errors for the pools. The arrays broadcast to (n, steps); a path's weight is (n, 1).

    Attributes:
        errors: Of steps or totals. Zero where there is none.
        scales: Those that were in use.
        scales_if_new: Zero where they have nothing to teach.
        kinds: Those of the scales.
        groups: Their numbers.
        columns: Those of the horizons; zero for a path.
        weights: Negative, to take a score back.
    """

    errors: Array
    scales: Array
    scales_if_new: Array
    kinds: Array
    groups: Array
    columns: Array
    weights: Array


class Pools(NamedTuple):
    """A pool for each level, group, kind of scale and horizon. Paths have one for all horizons.

    Attributes:
        counts: (levels, groups, kinds, H or 1, bins) histograms of the scores.
        corrections: (levels, groups, kinds, H or 1) logs of factors on the widths.
        paces: (groups,) how fast each forgets, up to 1.
        shapes: For paths, (levels, kinds, 2, H) reaches that one factor multiplies. Else None.
        clock: The mean steps that the series have moved since the backtest.
    """

    counts: Array
    corrections: Array
    paces: Array
    shapes: Array | None = None
    clock: float = 0.0

    @classmethod
    def empty(cls, n_levels: int, paces: Array, n_horizons: int, shapes: Array = None) -> "Pools":
        shape = n_levels, len(paces), N_KINDS, n_horizons if shapes is None else 1
        return cls(np.zeros((*shape, histograms.N_BINS)), np.zeros(shape), paces, shapes)

    def recency(self, age: Array | float, groups: Array | slice) -> Array:
        """Weigh a score by its age. The shape of the errors changes more slowly than their size."""
        n_horizons = self.counts.shape[3] if self.shapes is None else self.shapes.shape[3]
        return recency(age * self.paces[groups] / 2, n_horizons)

    def aged(self, steps: float) -> "Pools":
        factors = self.recency(steps, slice(None))[:, None, None, None]
        return self._replace(counts=self.counts * factors, clock=self.clock + steps)

    def add(self, level: int, scored: Scored, side: str) -> None:
        """Count scores in place: by the scale that each had, and as if each series were new."""
        has_size = scored.scales_if_new > 0
        teaches = has_size if self.shapes is None else has_size.any(axis=1, keepdims=True)
        for kinds, scales, counts in (
            (scored.kinds, scored.scales, scored.kinds != NEW),
            (np.array([[NEW]]), np.where(has_size, scored.scales_if_new, np.inf), teaches),
        ):
            scores = scored.errors / scales
            if self.shapes is not None:
                scores = _largest(scores, self.shapes[level][kinds[:, 0]], side)
            which = self.numbers(scored.groups, kinds, scored.columns)
            histograms.add(self.counts[level], which, scores, scored.weights * counts)

    def corrected(self, scored: Scored, surplus: Array) -> "Pools":
        """Move the widths by the misses beyond alpha: (levels, n) shares of an origin's."""
        which = self.numbers(scored.groups, scored.kinds, scored.columns).ravel()
        moves = [np.bincount(which, one, self.corrections[0].size) for one in surplus]
        corrections = self.corrections + _STEP * np.reshape(moves, self.corrections.shape)
        return self._replace(corrections=corrections.clip(_LEAST_CORRECTION, _MOST_CORRECTION))

    def numbers(self, groups: Array, kinds: Array, columns: Array) -> Array:
        return (groups * N_KINDS + kinds) * self.counts.shape[3] + columns

    def has_own_scores(self, alpha: float) -> bool:
        """Whether the series' own scales have been tried often enough to be used."""
        own, as_new = (self.counts[0, :, kind].sum() for kind in (OWN, NEW))
        return bool(own > 0 and own >= min(1 / alpha, as_new / 2))

    def reaches(self, group: int, kind: int, options: ForecastOptions) -> Array:
        """Return (2, H, levels): how many scales the ends lie below and above the forecast."""
        by_level = []
        for level, alpha in enumerate(options.alphas):
            is_two_tailed = options.side == "both" and self.shapes is None
            tail = alpha / 2 if is_two_tailed else alpha
            pool = self.filled(level, group, kind, alpha, tail)
            reach = histograms.reaches(pool, tail, mirrored=is_two_tailed)
            if self.shapes is not None:
                reach = reach[1] * self.shapes[level, kind]
            if options.side == "both":
                reach = np.maximum(reach, 0)
            by_level.append(reach + np.abs(reach) * np.expm1(self.corrections[level, group, kind]))
        reach, widening = np.stack(by_level, axis=-1), np.argsort(options.alphas)[::-1]
        reach[..., widening] = np.maximum.accumulate(reach[..., widening], axis=-1)
        return reach

    def filled(self, level: int, group: int, kind: int, alpha: float, tail: float) -> Array:
        """Return a pool. One that is too small for its rank is topped up from all the groups."""
        counts, wanted = self.counts[level], _MISSES_WANTED / alpha
        pool = histograms.joined(counts[group, kind], wanted)
        for other in _TOPPED_UP_FROM[kind]:
            lacking = np.maximum(1 / tail - pool.sum(axis=1), 0)
            if lacking.any():
                rest = counts[:, other].sum(axis=0) - (other == kind) * counts[group, kind]
                rest = histograms.joined(rest, wanted)
                shares = np.minimum(_TOP_UP * lacking / (rest.sum(axis=1) + 1e-9), 1)
                pool = pool + shares[:, None] * rest
        return pool


def find_paces(scores_a_step: Array, n_horizons: int, alpha: float) -> Array:
    in_a_half_life = scores_a_step * 4 * window(n_horizons)
    return np.minimum(alpha * in_a_half_life / _MISSES_REMEMBERED, 1)


def _largest(scores: Array, shapes: Array, side: str) -> Array:
    """Return the least factor on its shape at which all of a path is inside."""
    below, above = -scores / shapes[:, 0], scores / shapes[:, 1]
    by_step = np.maximum(below, above) if side == "both" else above if side == "upper" else below
    return by_step.max(axis=1, keepdims=True)
