"""The contract that every score must keep, as a check that anyone can run."""

import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from conformal._arrays import as_columns, pick, to_numpy
from conformal._errors import ConformalWarning
from conformal._format import values
from conformal._inputs.containers import as_numbers
from conformal._results.base import Result
from conformal._results.basis import Basis
from conformal._stats.ranks import Target
from conformal._stats.search import column_thresholds
from conformal._tasks.intervals import IntervalTask
from conformal._tasks.sets import SetTask
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import Array, ArrayLike
from conformal.scores._base import Score
from conformal.scores._names import ScoreLike
from conformal.scores._registry import from_record, name_of, resolve_score, to_record
from conformal.scores._samples import samples

_LEVELS = (0.02, 0.1, 0.3, 0.6, 0.9)
_ROWS_ALONE = 12


def check_score(
    score: ScoreLike, *, y_pred: ArrayLike | None = None, y_true: ArrayLike | None = None
) -> None:
    """Put a score through the contract that the built-in ones keep. Call it in your tests.

    It checks that results hold exactly the labels that score at or below the threshold, that rows
    are independent, that nothing is changed, that ties survive a change of precision, and that a
    registered score can be saved. It goes by examples, so it cannot prove a score right.

    Args:
        score: In any form that `Calibrator` takes.
        y_pred: Outputs like your model's. By default some are made up for the score's `input`,
            with and without ties. Pass your own if the score needs a certain shape or range.
        y_true: Their values, or their labels as `Calibrator` reads them without `classes`.

    Raises:
        AssertionError: Names the invariant that is broken, and how.

    >>> check_score("raps")
    """
    if (y_pred is None) != (y_true is None):
        raise ValueError("Pass both y_pred and y_true, or neither.")
    resolved = resolve_score(score)
    for data in samples(resolved) if y_pred is None else [(y_pred, y_true)]:
        for side in _sides(resolved):
            trial = _Trial(ScoreSpec.of(resolved, side=side), *data)
            for invariant, check in _INVARIANTS.items():
                try:
                    with warnings.catch_warnings(action="ignore", category=ConformalWarning):
                        check(trial)
                except Exception as error:
                    advice = ""
                    if y_pred is None and not isinstance(error, AssertionError):
                        advice = " If it needs other data, pass y_pred and y_true."
                    where = "" if side == "both" else f" with side={side!r}"
                    raise AssertionError(
                        f"{resolved!r} breaks the invariant {invariant!r}{where}: {error}{advice}"
                    ) from error


class _Trial:
    """One score on one set of rows. Each row has an id, so that its noise never moves."""

    def __init__(self, spec: ScoreSpec, y_pred: ArrayLike, y_true: ArrayLike) -> None:
        self.spec, self.numbers, self.y_true = spec, spec.read(y_pred), y_true
        spec.refuse_unusable(self.numbers, y_true)
        self.ids = np.arange(len(self.numbers.values))
        self.blank = spec.learn(self.numbers, y_true, ids=self.ids)
        # Faults of the data are no faults of the score, so they are raised here.
        self.batch = self.blank.read(self.numbers, y_true, ids=self.ids)
        self.batch.collect(lambda block: ())

    def fit(self, y_pred: ArrayLike = None, *, probe: bool = False) -> tuple[Task[Any], Array]:
        y_pred = self.numbers if y_pred is None else y_pred
        task, data = self.blank.calibrate(y_pred, self.y_true, probe=probe, ids=self.ids)
        return task, as_columns(data.scores)

    def predict(self, task: Task[Any], threshold: Array, rows: Any = slice(None)) -> Any:
        batch = task.read(self.rows(rows), ids=self.ids[rows])
        return task.predict(batch, ThresholdTable(threshold, None, Basis()))

    def rows(self, rows: Any) -> ArrayLike:
        return replace(self.numbers, values=self.numbers.values[rows])


def _thresholds(scores: Array) -> list[Array]:
    """Return conformal thresholds, each of which is some row's own score."""
    ranks = (min(Target(level).rank(len(scores)), len(scores)) for level in _LEVELS)
    return [column_thresholds(scores, rank)[None] for rank in ranks]


def _require(holds: Any, fault: str) -> None:
    if not np.all(holds):
        raise AssertionError(fault)


def _arrays(result: Result) -> Array:
    return np.hstack([as_columns(to_numpy(getattr(result, n))) for n in result.__match_args__])


def _takes_infinite_thresholds(trial: _Trial) -> None:
    task, scores = trial.fit()
    for limit in np.inf, -np.inf:
        result = trial.predict(task, np.full((1, scores.shape[1]), limit))
        missed = task.misses(result, trial.y_true, len(scores))
        _require(missed == (scores > limit), f"a threshold of {limit} is not handled.")


def _changes_nothing(trial: _Trial) -> None:
    generator = pickle.dumps(np.random.get_state())  # noqa: NPY002
    _require(np.array_equal(trial.fit()[1], trial.fit()[1]), "two calls give other scores.")
    after = pickle.dumps(np.random.get_state())  # noqa: NPY002
    _require(generator == after, "it draws from NumPy's global generator. Use its noise u.")


def _rows_are_independent(trial: _Trial) -> None:
    task, scores = trial.fit()
    threshold, order = _thresholds(scores)[1], np.random.default_rng(0).permutation(len(scores))
    whole = _arrays(trial.predict(task, threshold)).astype(float)
    labels = trial.batch.y_true
    for rows in order, order[::3], *order[:_ROWS_ALONE, None]:
        batch = task.read(trial.rows(rows), ids=trial.ids[rows])._replace(y_true=labels[rows])
        # A matrix product may round a row differently, and `fit` allows for that.
        same = np.allclose(as_columns(task.score_truth(batch)), scores[rows], 1e-5, 1e-9)
        _require(same, "a row scores otherwise in another batch.")
        differs = ~np.isclose(_arrays(trial.predict(task, threshold, rows)), whole[rows], 1e-5, 0)
        _require(differs.sum() <= int(len(rows) > 1), "a row's result depends on its batch.")


def _has_one_definition(trial: _Trial) -> None:
    task, scores = trial.fit(probe=True)
    for threshold in _thresholds(scores):
        result = trial.predict(task, threshold)
        missed = task.misses(result, trial.y_true, len(scores))
        _require(~missed[scores <= threshold], "a label at or below the threshold is left out.")
        if not isinstance(task, IntervalTask) and not task.schema.jitter:
            batch = task.read(trial.numbers, ids=trial.ids)
            for column, found in enumerate(to_numpy(result.mask).T[:50]):
                own = task.score_truth(batch._replace(y_true=np.full(len(scores), column)))
                _require(found == (own <= threshold[0]), "a set is not the labels at or below it.")


def _keeps_precision(trial: _Trial) -> None:
    if trial.numbers.precision != "float64" or trial.spec.options.side != "both":
        return
    advice = " Override threshold_widener." if trial.spec.makes_sets else ""
    narrow = as_numbers(to_numpy(trial.numbers.values).astype(np.float32), "y_pred")
    narrow = replace(narrow, names=trial.numbers.names)
    for at_fit, at_predict in (narrow, trial.numbers), (trial.numbers, narrow):
        task, scores = trial.fit(at_fit, probe=True)
        for threshold in _thresholds(scores):
            batch = task.read(at_predict, ids=trial.ids)
            result = task.predict(batch, ThresholdTable(threshold, None, Basis()))
            kept = ~task.misses(result, trial.y_true, len(scores))[scores == threshold]
            _require(kept, f"a tie is lost between float32 and float64.{advice}")


def _hooks_agree(trial: _Trial) -> None:
    task = trial.blank
    if not isinstance(task, SetTask):
        return
    with np.errstate(all="ignore"):
        block = trial.batch.on_host("check_score").block(slice(None))
        scores, best = task.score_all(block), task.kernel.best_column(block.y_pred, block.u)
        confidence = task.block_confidence(block)[0]
    _require(~np.isnan(scores), "some labels' scores are NaN.")
    lowest, runner_up = np.sort(scores, axis=1)[:, :2].T
    is_unmasked = block.masked is None or ~pick(block.masked, best)
    _require(
        ~np.asarray(is_unmasked) | (pick(scores, best) == lowest), "best_column is not the best."
    )
    offsets = (confidence + lowest)[np.isfinite(lowest)]
    _require(np.isclose(offsets, offsets[:1]), "winner_confidence is not minus the lowest score.")
    if task.score.score_tags.is_margin:
        _require(
            np.isclose(runner_up, -lowest) | np.isinf(runner_up),
            "it is tagged is_margin, and is none.",
        )


def _can_be_stored(trial: _Trial) -> None:
    score, copies = trial.spec.score, []
    with suppress(pickle.PicklingError, AttributeError):  # a class made inside a test function
        copies.append(pickle.loads(pickle.dumps(score)))
    if name_of(score) is not None:
        record = to_record(score)
        options = values.decode(values.encode(record.options))
        copies.append(from_record(record.model_copy(update={"options": options})))
    _require([copy == score for copy in copies], "it comes back with other options.")


def _sides(score: Score) -> tuple[str, ...]:
    is_one_sided = not ScoreSpec.of(score).makes_sets and score.input != "box"
    return ("both", "lower", "upper") if is_one_sided else ("both",)


_INVARIANTS: dict[str, Callable[[_Trial], None]] = {
    "no silent damage": _changes_nothing,
    "rows are independent": _rows_are_independent,
    "one definition": _has_one_definition,
    "the hooks agree": _hooks_agree,
    "infinite thresholds": _takes_infinite_thresholds,
    "precision is kept": _keeps_precision,
    "it can be stored": _can_be_stored,
}
