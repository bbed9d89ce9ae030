"""Compares scores, and tunes one without spending the guarantee."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from conformal import metrics
from conformal._arrays import squeeze_column
from conformal._errors import needs_extra
from conformal._inputs.containers import Numbers, as_array, as_numbers
from conformal._inputs.labels import ABSENT, factorize, read_labels
from conformal._inputs.per_row import NOTHING_PER_ROW, PerRow, without_none
from conformal._options import Level, Options, changed_options
from conformal._results.base import Result, measure
from conformal._results.coverage import tabulate
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.ranks import Target
from conformal._tables import Table
from conformal._tasks.spec import converted_once
from conformal._typing import Array, ArrayLike
from conformal.calibrators import Calibrator
from conformal.scores import Score
from conformal.scores._names import IntervalScoreLike, ScoreLike, SetScoreLike
from conformal.scores._registry import list_scores, name_of, takes

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Comparison", "ScoreSummary", "compare", "tune"]

_Objective: TypeAlias = Literal["size", "adaptivity"]

_TEMPERATURES = (1.0, 0.5, 0.75, 1.5, 2.0)
# The coverage of a smaller bin of sizes is mostly noise.
_ROWS_A_BIN = 30


class _Splitting(Options):
    seed: NonNegativeInt
    n_splits: PositiveInt = 1
    share: Level = 0.5
    objective: _Objective = "size"


class ScoreSummary(NamedTuple):
    """One row of a `Comparison`: means over the splits.

    Attributes:
        score: The score's name and options.
        coverage: On the test half.
        coverage_sd: Its standard deviation between splits.
        mean_size: Labels, width or area; for one-sided bounds, their distance from the truth.
        worst_size_coverage: Of the least covered bin of sizes that has 30 rows or more.
        worst_class_coverage: Of the least covered class, over all splits; NaN in regression.
    """

    score: str
    coverage: float
    coverage_sd: float
    mean_size: float
    worst_size_coverage: float
    worst_class_coverage: float


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Print it, or call `to_frame`.

    Attributes:
        rows: A summary of each score.
        skipped: Why any of the default scores could not take the data.
        worst_group: With `groups`, each score's coverage of its least covered one, over all splits.
        worst_slab: With `features`, each score's mean `metrics.worst_slab`.
    """

    rows: tuple[ScoreSummary, ...]
    skipped: dict[str, str]
    worst_group: tuple[float, ...] = ()
    worst_slab: tuple[float, ...] = ()

    def to_frame(self) -> "pd.DataFrame":
        """Lay the summaries out as a table.

        Returns:
            A pandas DataFrame, indexed by score.
        """
        with needs_extra("pandas"):
            import pandas as pd
        more = {f"worst_{name}_coverage": values for name, values in self._more().items()}
        return pd.DataFrame(self.rows).assign(**more).set_index("score")

    def __repr__(self) -> str:
        notes = [f"Skipped {name}: {why}" for name, why in self.skipped.items()]
        return "\n".join([self._table().text(), *notes])

    def _repr_html_(self) -> str:
        notes = Table(["skipped", "why"], list(self.skipped.items())).html() * bool(self.skipped)
        return self._table().html() + notes

    def _table(self) -> Table:
        header = ["score", "coverage", "sd", "mean size", "worst by size", "worst class"]
        width = len(header) - all(np.isnan(row.worst_class_coverage) for row in self.rows)
        more = self._more()
        figures = [
            [*row[1:width], *(each[at] for each in more.values())]
            for at, row in enumerate(self.rows)
        ]
        rows = [
            [row.score, *(f"{value:#.3g}".rstrip(".") for value in own)]
            for row, own in zip(self.rows, figures, strict=True)
        ]
        return Table(header[:width] + [f"worst {name}" for name in more], rows)

    def _more(self) -> dict[str, tuple[float, ...]]:
        more = {"group": self.worst_group, "slab": self.worst_slab}
        return {name: values for name, values in more.items() if values}


def compare(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    scores: Iterable[ScoreLike] | None = None,
    alpha: float = 0.1,
    *,
    groups: ArrayLike | None = None,
    features: ArrayLike | None = None,
    n_splits: int = 20,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Calibrate on half of the rows and test on the rest, over random splits that all scores share.

    Choosing the winner and calibrating it on these same rows biases its coverage a little;
    `tune` does not.

    Args:
        y_pred: The model's outputs on held-out rows.
        y_true: Their labels or values.
        scores: By default, every registered score for probabilities, and with `logits=True` for
            logits too; or else those for points. "ordinal" must be asked for.
        alpha: The miscoverage level.
        groups: A label for each row, to report the least covered group. They do not calibrate.
        features: (n, d) numbers, to report the worst slab.
        n_splits: How many splits to average over.
        seed: For the splits and the scores' noise.
        **options: For each `Calibrator`, such as `classes` or `logits`.

    Returns:
        A summary of each score, to print.
    """
    _Splitting(seed=seed, n_splits=n_splits)
    if isinstance(scores, str | Score | Mapping) or callable(scores):
        scores = [scores]
    per_row = PerRow.read(
        without_none({"groups": groups, "features": features}), len(as_array(y_true, "y_true")), {}
    )
    rows, skipped = [], {}
    for score in _default_scores(y_pred, y_true, options) if scores is None else scores:
        try:
            data = _Data.read(Calibrator(score, alpha, seed=seed, **options), y_pred, y_true)
            calibrator = Calibrator(score, alpha, seed=seed, **options | data.options)
            rows.append(
                _summarise(
                    calibrator,
                    data._replace(per_row=per_row),
                    n_splits,
                    np.random.default_rng(seed),
                )
            )
        except ValueError as error:
            if scores is not None:
                raise
            skipped[str(score)] = str(error)
    if not rows:
        raise ValueError(next(iter(skipped.values()), "scores is empty. Pass some, or None."))
    summaries, by_group, by_slab = zip(*rows, strict=True)
    return Comparison(
        summaries, skipped, by_group * (groups is not None), by_slab * (features is not None)
    )


@overload
def tune(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: SetScoreLike = ...,
    alpha: float = ...,
    objective: _Objective = ...,
    **options: Any,
) -> Calibrator[PredictionSets]: ...
@overload
def tune(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: IntervalScoreLike,
    alpha: float = ...,
    objective: _Objective = ...,
    **options: Any,
) -> Calibrator[Intervals]: ...
@overload
def tune(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: ScoreLike,
    alpha: float = ...,
    objective: _Objective = ...,
    **options: Any,
) -> Calibrator: ...
def tune(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: ScoreLike = "raps",
    alpha: float = 0.1,
    objective: _Objective = "size",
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
        temperatures: Those to try. By default 0.5 to 2 for probabilities, and otherwise none.
        share: The share of rows to choose on.
        seed: For the split and the score's noise.
        **options: For the `Calibrator`, such as `classes` or `logits`.

    Returns:
        The fitted calibrator.
    """
    _Splitting(seed=seed, share=share, objective=objective)
    start = Calibrator(score, alpha, seed=seed, **options)
    data = _Data.read(start, y_pred, y_true)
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
    n, needed = len(choosing.y_pred.values), Target(start.alpha, shares=data.shares).rows_needed
    if n < needed:
        raise ValueError(
            f"Choosing at alpha={start.alpha:g} needs at least {needed} rows, but share={share:g} "
            f"gives {n}. Add rows or raise share."
        )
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
        gaps = np.abs(_rates_by_size(result, choosing.y_true) - (1 - start.alpha))
        return float(gaps.max()), measure(result).mean_size(choosing.y_true)

    return build(min(candidates, key=loss)).fit(calibrating.y_pred, calibrating.y_true)


class _Data(NamedTuple):
    """Checked rows, in a form whose subsets all read alike."""

    y_pred: Numbers
    y_true: Any
    options: dict[str, Any]
    shares: int
    per_row: PerRow = NOTHING_PER_ROW

    @classmethod
    def read(cls, calibrator: Calibrator, y_pred: ArrayLike, y_true: ArrayLike) -> "_Data":
        spec = calibrator.__conformal_core__().spec
        for name in "class_axis", "ignore_label":
            if getattr(spec.options, name) is not None:
                raise ValueError(
                    f"compare and tune split independent rows, so they do not support {name}. Fit "
                    "each candidate on some units, and evaluate it on others."
                )
        numbers, y_true = spec.read(y_pred), converted_once(y_true)
        # On all the rows first, so that an error names them as the user numbers them.
        task, data = spec.calibrate(numbers, y_true)
        classes = task.schema.classes
        if classes is None:
            return cls(numbers, as_numbers(y_true, "y_true"), {}, task.shares)
        labels = classes.array[np.maximum(data.labels, 0)]
        if spec.options.absent_label is not None:
            labels = np.where(
                data.labels == ABSENT, spec.options.absent_label, labels.astype(object)
            )
        return cls(numbers, labels, {"classes": classes.array}, 1)

    def split(self, share: float, rng: np.random.Generator) -> list["_Data"]:
        order = rng.permutation(len(self.y_pred.values))
        return [
            self._replace(
                y_pred=_take(self.y_pred, rows),
                y_true=_take(self.y_true, rows),
                per_row=self.per_row.take(rows),
            )
            for rows in np.split(order, [round(share * len(order))])
        ]

    def result(self, calibrator: Calibrator, new: "_Data") -> Any:
        return calibrator.fit(self.y_pred, self.y_true).predict(new.y_pred)


def _take(values: Any, rows: Array) -> Any:
    return (
        replace(values, values=values.values[rows]) if isinstance(values, Numbers) else values[rows]
    )


def _summarise(
    calibrator: Calibrator, data: _Data, n_splits: int, rng: np.random.Generator
) -> tuple[ScoreSummary, float, float]:
    """Return the summary, and the coverage of the worst group and of the worst slab."""
    figures = []
    counts: dict[str, dict[Any, Array]] = {"class": {}, "group": {}}
    for _ in range(n_splits):
        old, new = data.split(0.5, rng)
        result, y_true, features = old.result(calibrator, new), new.y_true, new.per_row.features
        measures, covered = measure(result), measure(result).covered(y_true)
        slab = np.nan if features is None else metrics.worst_slab(result, y_true, features)
        figures.append(
            [covered.mean(), measures.mean_size(y_true), _rates_by_size(result, y_true).min(), slab]
        )
        for kind, labels in ("class", measures.true_classes(y_true)), ("group", new.per_row.groups):
            for label, part in tabulate(covered, labels).items() if labels else ():
                counts[kind][label] = np.add(counts[kind].get(label, 0), part)
    coverage, size, worst, slab = np.mean(figures, axis=0).tolist()
    worst_class, worst_group = (
        min((float(hits / n) for hits, n in own.values()), default=np.nan)
        for own in counts.values()
    )
    spread, name = float(np.std([row[0] for row in figures])), _describe(calibrator.score)
    return ScoreSummary(name, coverage, spread, size, worst, worst_class), worst_group, slab


def _rates_by_size(result: Result, y_true: ArrayLike) -> Array:
    parts = metrics.coverage_by_size(result, y_true).values()
    enough = min(_ROWS_A_BIN, max(part.n for part in parts))
    return np.array([part.rate for part in parts if part.n >= enough])


def _variants(score: Score, grid: Mapping[str, Sequence[Any]]) -> list[Score]:
    for option, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"grid[{option!r}] must be a list of values, not {values!r}.")
    settings = (
        dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())
    )
    return [type(score)(**dict(score) | setting) for setting in settings]


def _describe(score: Score) -> str:
    changed = [f"{name}={value!r}" for name, value in changed_options(score).items()]
    return (name_of(score) or type(score).__name__) + (f"({', '.join(changed)})" if changed else "")


def _default_scores(y_pred: ArrayLike, y_true: ArrayLike, options: dict[str, Any]) -> list[str]:
    """Tell probabilities from points. Other outputs cannot be told apart, so they need `scores`."""
    outputs, truth = squeeze_column(as_numbers(y_pred, "y_pred").values), as_array(y_true, "y_true")
    truth = squeeze_column(truth)
    declared = options.get("logits") or options.get("classes") is not None
    sums = outputs.sum(axis=1) if outputs.ndim == 2 else None
    if sums is None:
        is_binary = truth.ndim == 1 and len(factorize(read_labels(truth, "y_true"))[0]) <= 2
        is_classes = is_binary and not ((outputs < 0) | (outputs > 1)).any()
    else:
        is_classes = not (outputs < 0).any() and not (abs(sums - 1) > 0.25).any()
    if not (declared or is_classes) and outputs.shape != truth.shape:
        raise ValueError(
            f"y_pred has shape {outputs.shape}, and is neither probabilities nor points. Pass "
            'logits=True, or say what it holds, as in scores=["cqr"] or scores=["scaled_ad"].'
        )
    kinds = ["probabilities" if declared or is_classes else "points"]
    kinds += ["logits"] * bool(options.get("logits"))
    # Whether the classes have an order cannot be told from the data.
    return [name for name in list_scores() if takes(name) in kinds and name != "ordinal"]
