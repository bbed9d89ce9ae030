"""Compares scores over random splits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from conformal import metrics
from conformal._arrays import squeeze_column
from conformal._errors import needs_extra
from conformal._inputs.containers import as_array, as_numbers
from conformal._inputs.features import as_finite_numbers
from conformal._inputs.labels import factorize, read_labels
from conformal._inputs.per_row import PerRow, read_groups
from conformal._options import changed_options
from conformal._results.base import measure
from conformal._results.coverage import tabulate
from conformal._tables import TextTable
from conformal._typing import Array, ArrayLike
from conformal.calibrators._split.calibrator import Calibrator
from conformal.scores._base import Score
from conformal.scores._names import ScoreLike
from conformal.scores._registry import list_scores, name_of, takes
from conformal.tuning._rows import LabelledRows, Splitting, rates_by_size

if TYPE_CHECKING:
    import pandas as pd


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
        notes = TextTable(["skipped", "why"], list(self.skipped.items()))
        return self._table().html() + (notes.html() if self.skipped else "")

    def _table(self) -> TextTable:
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
        return TextTable(header[:width] + [f"worst {name}" for name in more], rows)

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
        features: A table with a row for each, to report the worst slab.
        n_splits: How many splits to average over.
        seed: For the splits and the scores' noise.
        **options: For each `Calibrator`, such as `classes` or `logits`.

    Returns:
        A summary of each score, to print.
    """
    Splitting(seed=seed, n_splits=n_splits)
    if options.get("class_weights") is not None:
        raise ValueError(
            "compare counts all rows alike, and class_weights does not. Fit a calibrator for each "
            "score, and compare their reports from evaluate."
        )
    if isinstance(scores, str | Score | Mapping) or callable(scores):
        scores = [scores]
    n_rows = len(as_array(y_true, "y_true"))
    per_row = PerRow(
        groups=None if groups is None else read_groups(groups, n_rows),
        features=None if features is None else as_finite_numbers(features, n_rows),
    )
    are_chosen = scores is not None
    if scores is None:
        scores = _default_scores(y_pred, y_true, options)
    rows, skipped = [], {}
    for score in scores:
        try:
            data = LabelledRows.read(Calibrator(score, alpha, seed=seed, **options), y_pred, y_true)
            calibrator = Calibrator(score, alpha, seed=seed, **options | data.options)
            rows.append(_summarise(calibrator, data._replace(per_row=per_row), n_splits, seed))
        except Exception as error:  # a user's score may fail in any way
            if are_chosen:
                raise
            skipped[str(score)] = error
    if not rows:
        raise next(iter(skipped.values()), ValueError("scores is empty. Pass some, or None."))
    summaries, by_group, by_slab = zip(*rows, strict=True)
    reasons = {name: f"{type(error).__name__}: {error}" for name, error in skipped.items()}
    return Comparison(
        summaries, reasons, () if groups is None else by_group, () if features is None else by_slab
    )


def _summarise(
    calibrator: Calibrator, data: LabelledRows, n_splits: int, seed: int
) -> tuple[ScoreSummary, float, float]:
    """Return the summary, and the coverage of the worst group and of the worst slab."""
    figures, rng = [], np.random.default_rng(seed)
    counts: dict[str, dict[Any, Array]] = {"class": {}, "group": {}}
    for _ in range(n_splits):
        old, new = data.split(0.5, rng)
        result, y_true, features = old.result(calibrator, new), new.y_true, new.per_row.features
        measures, covered = measure(result), measure(result).covered(y_true)
        slab = np.nan if features is None else metrics.worst_slab(result, y_true, features)
        figures.append(
            [covered.mean(), measures.mean_size(y_true), rates_by_size(result, y_true).min(), slab]
        )
        for kind, labels in ("class", measures.true_classes(y_true)), ("group", new.per_row.groups):
            for label, part in tabulate(covered, labels).items():
                counts[kind][label] = np.add(counts[kind].get(label, 0), part)
    coverage, size, worst, slab = np.mean(figures, axis=0).tolist()
    worst_class, worst_group = (
        min((float(hits / n) for hits, n in own.values()), default=np.nan)
        for own in counts.values()
    )
    spread, name = float(np.std([row[0] for row in figures])), _describe(calibrator.score)
    return ScoreSummary(name, coverage, spread, size, worst, worst_class), worst_group, slab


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
    if options.get("logits"):
        kinds.append("logits")
    # Whether the classes have an order cannot be told from the data.
    return [name for name in list_scores() if takes(name) in kinds and name != "ordinal"]
