"""A score joined to the form of its data: all that a calibrator needs to know about either."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from conformal._arrays import to_numpy
from conformal._backends import under_any_settings
from conformal._inputs.batch import Batch, Block
from conformal._inputs.checks import INVERTED_BOX
from conformal._inputs.layout import PLAIN
from conformal._inputs.per_row import names_by_argument, without_none
from conformal._inputs.schema import Schema
from conformal._inputs.suspects import SoftRules, warn_if_flattened, warn_if_probabilities
from conformal._results.base import Result
from conformal._tasks import precision
from conformal._tasks.data import CalibrationData
from conformal._tasks.reading import Reader, S
from conformal._tasks.thresholds import Thresholds
from conformal._typing import Array, ArrayLike, Widener

# Maps a block, its scores, the threshold column of each score and a widener to p-values.
PValues: TypeAlias = Callable[[Block, Array, Array, Widener | None], Array]


class Task(Reader[S]):
    """Turns labelled rows into scores, and thresholds into results. Immutable and hashable."""

    @property
    def n_components(self) -> int:
        """How many scores a labelled row has."""
        return 1

    @property
    def shares(self) -> int:
        """How many components must hold at once, and so share alpha."""
        return 1

    def scores_shape(self, n_rows: int) -> tuple[int, ...]:
        return (n_rows,) if self.n_components == 1 else (n_rows, self.n_components)

    @abstractmethod
    def score_truth(self, batch: Batch) -> Array:
        """Return the scores of the true labels: (n,), or (n, components). Padding has NaN."""

    @abstractmethod
    def predict(self, batch: Batch, thresholds: Thresholds) -> Result:
        """Return the labels at or below the thresholds."""

    @abstractmethod
    def predict_levels(self, batch: Batch, levels: Sequence[Thresholds]) -> Sequence[Result]:
        """Return nested results for thresholds from the largest alpha down, in one pass."""

    @abstractmethod
    def p_values(self, batch: Batch, p_of: PValues) -> Array:
        """Return the p-value of each true label, or of every class if there is none."""

    @abstractmethod
    def misses(self, issued: Result, y_true: ArrayLike, n_rows: int) -> Array:
        """Return (n, components) flags of where a result missed."""

    @abstractmethod
    def differs(self, first: Any, second: Any) -> Array:
        """Flag the rows in which results at one threshold differ by more than rounding or noise."""

    @abstractmethod
    def _sizes(self, block: Block, threshold: Array) -> Array:
        """Return how large a block's results are."""

    @abstractmethod
    def _probe(self, batch: Batch, scores: Array) -> str | None:
        """Refuse a score whose results would not keep the promise, and return its jitter."""

    @under_any_settings
    def answer(self, y_pred: ArrayLike, thresholds: Thresholds, **arguments: Any) -> Result:
        """Read new rows, and predict for them."""
        batch = self.read(y_pred, **arguments)
        if self.soft_rules.rules:
            self.warn_of_suspects(batch)
        return self.predict(batch, thresholds)

    @under_any_settings
    def answer_levels(
        self, y_pred: ArrayLike, levels: dict[float, Thresholds], **arguments: Any
    ) -> dict[float, Any]:
        """Read new rows once, and predict for them at each alpha."""
        batch, alphas = self.read(y_pred, **arguments), sorted(levels, reverse=True)
        self.warn_of_suspects(batch)
        admitted = [levels[alpha].admit(batch) for alpha in alphas]
        self.warn_if_inflated(admitted[0], levels[alphas[0]])
        results = self.predict_levels(admitted[0], [levels[alpha] for alpha in alphas])
        return {alpha: results[alphas.index(alpha)] for alpha in levels}

    def calibrate(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        probe: bool | None = None,
        are_typical: bool = True,
        with_labels: bool = True,
        **per_row: Any,
    ) -> tuple[Self, CalibrationData]:
        """Score calibration rows. Return them, with a task that remembers what they were like.

        `probe` tries the score on some of them; by default, unless it is verified. Rows
        that were chosen by their labels are not typical, and say nothing of the model's outputs.
        Padding is left out.
        """
        probe = not self.score.score_tags.verified if probe is None else probe
        if y_true is None:
            raise TypeError("y_true is None. Pass the true label or value of each row.")
        batch = self._read(y_pred, y_true, per_row, None, self.schema.per_row)
        if batch.traced:
            raise TypeError(
                "fit cannot be traced. Inside jit, use a score object and conformal_quantile."
            )
        if are_typical and batch.softmax and batch.softmax.logits:
            warn_if_probabilities(batch.values)
        if batch.positions is not None and batch.per_row.units is None:
            warn_if_flattened(batch.positions)
        scores, jitter = np.asarray(to_numpy(self.score_truth(batch)), float), None
        labels = None if self.schema.classes is None else batch.y_true
        data = CalibrationData(scores, labels, batch.per_row, self.soft_rules.flag(batch))
        if probe and batch.n_rows:
            jitter = self._probe(batch.on_host("fit"), scores)
        data = self._kept(data, batch, with_labels)
        seen = replace(
            self._observe(batch),
            names=self.schema.names or _in_fitted_order(batch, self.schema),
            other_names=tuple(
                (names_by_argument(without_none(per_row)) | dict(self.schema.other_names)).items()
            ),
            precisions=frozenset([batch.precision] if batch.n_rows else []),
            backend_precision=batch.origin.precision,
            jitter=jitter,
            repeats=self.score.randomized
            and batch.per_row.ids is None
            and _has_repeats(data.scores),
        )
        return replace(self, schema=self.schema.merge(seen)), data

    def merge(self, other: "Task[Any]") -> Self:
        schema = self.schema.merge(other.schema)
        if self.options.logits or self.options.temperature != 1:
            are_mixed = self.schema.portable_softmax != other.schema.portable_softmax
            schema = replace(schema, jitter=schema.jitter or ("float64" if are_mixed else None))
        return replace(self, schema=schema)

    @cached_property
    def soft_rules(self) -> SoftRules:
        rules = [rule for rule in self.score.input_rules() if rule.effect != "refuse"]
        if self.score.input == "box":
            # Read as corners, (x, y, width, height) is inverted unless the box is large.
            box_rules = INVERTED_BOX._replace(effect="refuse_many", share=0.25), INVERTED_BOX
            rules += [
                each for rule in box_rules for each in (rule, rule._replace(argument="y_true"))
            ]
        return SoftRules(rules)

    def warn_of_suspects(self, batch: Batch) -> None:
        if any(rule.effect == "warn" for rule in self.soft_rules.rules):
            self.soft_rules.warn_of_rows(self.soft_rules.flag(batch))

    def look_for_slips(self, data: CalibrationData) -> None:
        """Judge all the rows of a fit together."""
        self.soft_rules.refuse_many(data.suspects)
        self.soft_rules.warn_of_rows(data.suspects)
        precision.warn_if_too_coarse(self.schema)

    def warn_if_inflated(self, batch: Batch, thresholds: Thresholds) -> None:
        precision.warn_if_inflated(self.schema, batch, thresholds, self._sizes)

    def _kept(self, data: CalibrationData, batch: Batch, with_labels: bool) -> CalibrationData:
        """Leave the padding out, and bring any labels that are wanted to the host."""
        labels = to_numpy(data.labels) if with_labels and data.labels is not None else None
        rows: Any = slice(None)
        if self.layout.ignore_label is not None:
            rows = np.flatnonzero(~np.isnan(data.scores))
        data = data._replace(
            scores=data.scores[rows], labels=None if labels is None else labels[rows]
        )
        if batch.positions is None:
            return data if self.layout is PLAIN else data._replace(per_row=data.per_row.take(rows))
        size = math.prod(batch.positions[1:])
        by_item = data.per_row.take(np.arange(0, batch.n_rows, size or 1))
        return data._replace(per_row=by_item).in_runs(np.arange(batch.n_rows)[rows] // (size or 1))

    def _observe(self, batch: Batch) -> Schema:
        """Return the schema of this batch alone."""
        return self.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.score, self.options, self.schema)  # without the caches


def _in_fitted_order(batch: Batch, schema: Schema) -> tuple[Any, ...] | None:
    """Names that first come with later rows hold from then on."""
    if batch.names is None or batch.values.shape[1:] != schema.row_shape:
        return None
    return tuple(batch.names[at] for at in batch.order) if batch.order else batch.names


def _has_repeats(scores: Array) -> bool:
    sample = np.sort(scores[:: len(scores) // 500 + 1], axis=0)
    return bool(np.count_nonzero(sample[1:] == sample[:-1]) > len(sample) / 50)
