"""Chooses a score's options on some rows, and calibrates on the others."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from conformal._results.base import measure
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.ranks import Target
from conformal._typing import ArrayLike
from conformal.calibrators._split.calibrator import Calibrator
from conformal.scores._base import Score
from conformal.scores._names import IntervalScoreLike, ScoreLike, SetScoreLike
from conformal.tuning._rows import LabelledRows, Objective, Splitting, rates_by_size

_TEMPERATURES = (1.0, 0.5, 0.75, 1.5, 2.0)
# Beyond an edge of those, the search halves or doubles until two steps in a row bring nothing.
_PATIENCE, _MOST_STEPS = 2, 12


@overload
def tune(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: SetScoreLike = ...,
    alpha: float = ...,
    objective: Objective = ...,
    **options: Any,
) -> Calibrator[PredictionSets]: ...
@overload
def tune(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: IntervalScoreLike,
    alpha: float = ...,
    objective: Objective = ...,
    **options: Any,
) -> Calibrator[Intervals]: ...
@overload
def tune(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: ScoreLike,
    alpha: float = ...,
    objective: Objective = ...,
    **options: Any,
) -> Calibrator: ...
def tune(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: ScoreLike = "raps",
    alpha: float = 0.1,
    objective: Objective = "size",
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    temperatures: Sequence[float] | None = None,
    share: float = 0.3,
    seed: int = 0,
    **options: Any,
) -> Calibrator:
    """Choose options on a random share of the rows, and return a calibrator fitted on the rest.

    The choice never sees the rows that set the threshold, so the guarantee stands. It is in the
    calibrator's `score` and `temperature`.

    Args:
        y_pred: The model's outputs on held-out rows.
        y_true: Their labels or values.
        score: The score whose options to choose.
        alpha: The miscoverage level.
        objective: The least mean "size", or "adaptivity": the most even coverage across sizes.
        grid: Values to try for each option. "raps" and "saps" bring their own.
        temperatures: Those to try. By default 0.5 to 2 for probabilities, and further if the best
            is at an edge; for other outputs, none.
        share: The share of rows to choose on.
        seed: For the split and the score's noise.
        **options: For the `Calibrator`, such as `classes` or `logits`.

    Returns:
        The fitted calibrator.
    """
    Splitting(seed=seed, share=share, objective=objective)
    start = Calibrator(score, alpha, seed=seed, **options)
    data = LabelledRows.read(start, y_pred, y_true)
    if temperatures is None:
        softens = start.score.input in ("probabilities", "logits") or options.get("logits")
        temperatures = _TEMPERATURES if softens and "temperature" not in options else None
    scores = _variants(start.score, start.score.score_tags.grid if grid is None else grid)
    candidates = list(
        itertools.product(scores, [start.temperature] if temperatures is None else temperatures)
    )
    if len(candidates) < (2 if grid is None and temperatures is None else 1):
        raise ValueError(
            f"There is nothing to tune for {start.score!r}. Pass grid={{option: [values]}}."
        )
    choosing, calibrating = data.split(share, np.random.default_rng(seed))
    n = len(choosing.y_pred.values)
    target = Target(start.alpha, shares=data.shares, counted="rows")
    if n < target.rows_needed:
        raise ValueError(target.too_few(f"share={share:g} gives {n}", "Nothing can be chosen."))
    # The final threshold will be off by chance, and sizes can leap just beyond the one seen here.
    chance = 1.5 * np.sqrt(start.alpha * (1 - start.alpha) / n)
    nearby_levels = [
        level
        for level in (start.alpha - chance, start.alpha + chance)
        if data.shares / n < level < 1
    ]

    def build(candidate: tuple[Score, float], **changes: Any) -> Calibrator:
        chosen: dict[str, Any] = options | data.options | changes | {"temperature": candidate[1]}
        return Calibrator(candidate[0], alpha, seed=seed, **chosen)

    def loss(candidate: tuple[Score, float]) -> tuple[float, float]:
        # Too few rows to choose on for a threshold by class, or one with delta.
        trial = build(candidate, class_conditional=False, delta=None)
        result = choosing.result(trial, choosing)
        if objective == "size":
            nearby = [trial.predict(choosing.y_pred, alpha=level) for level in nearby_levels]
            return sum(measure(each).mean_size(choosing.y_true) for each in [result, *nearby]), 0.0
        gaps = np.abs(rates_by_size(result, choosing.y_true) - (1 - start.alpha))
        return float(gaps.max()), measure(result).mean_size(choosing.y_true)

    losses = list(map(loss, candidates))
    least, best = min(losses), candidates[losses.index(min(losses))]
    if temperatures is _TEMPERATURES and best[1] in (min(_TEMPERATURES), max(_TEMPERATURES)):
        edge, factor, n_in_vain = best[1], 0.5 if best[1] < 1 else 2.0, 0
        for step in range(1, _MOST_STEPS + 1):
            n_in_vain += 1
            for candidate in itertools.product(scores, [edge * factor**step]):
                if (found := loss(candidate)) < least:
                    least, best, n_in_vain = found, candidate, 0
            if n_in_vain == _PATIENCE:
                break
    return build(best).fit(calibrating.y_pred, calibrating.y_true)


def _variants(score: Score, grid: Mapping[str, Sequence[Any]]) -> list[Score]:
    for option, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"grid[{option!r}] must be a list of values, not {values!r}.")
    settings = (
        dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())
    )
    return [type(score)(**dict(score) | setting) for setting in settings]
