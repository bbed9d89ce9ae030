"""Sets for a population in which the classes have other shares than in calibration."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self, final

import numpy as np

from conformal import kit
from conformal._results.sets import PredictionSets
from conformal._typing import Array, ArrayLike, FloatArray, LabelArray
from conformal.calibrators._base import BaseCalibrator
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._split.calibrator import Calibrator
from conformal.report import Report

# Fewer rows than these leave a weight to chance.
_UNLABELLED_A_CLASS, _FEWEST_UNLABELLED, _FEWEST_OF_A_CLASS = 5, 50, 10
_MOST_STEPS, _CONVERGED = 1000, 1e-7


class ShiftState(NamedTuple):
    reader: Calibrator[Any]  # remembers the columns and the classes of y_pred
    floor: float  # stands in for a probability of zero
    inverse_temperature: float
    biases: Array  # with the logs of the classes' weights added
    shares: Array
    calibrator: Calibrator[Any]


@built_in_calibrator
@final
class LabelShiftCalibrator(BaseCalibrator[ShiftState]):
    """Gives sets for a new population whose class shares differ, from its unlabelled rows.

    It estimates the new shares by EM (Saerens et al., 2002; Alexandari et al., 2020), corrects the
    probabilities, and calibrates with `class_weights`. Each class must look the same in both
    populations.

    Args:
        score: A classification score that takes probabilities, in any form that `Calibrator` does.
        alpha: The share of new rows that may be missed.
        train_share: The share of rows on which a temperature and a bias for each class are fitted.
        classes: As for `Calibrator`.
        logits: Likewise.
        seed: For that split, and the score's noise.

    Attributes:
        shares_: The estimated share of each class in the new population.
        classes_: The label of each column.
    """

    score: kit.ScoreName = "lac"
    alpha: kit.Level = 0.1
    _: KW_ONLY
    train_share: kit.Level = 0.3
    classes: kit.ClassLabels = None
    logits: bool = False
    seed: int = 0

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        if Calibrator(self.score).score.input != "probabilities":
            raise ValueError(f'{self.score!r} takes no probabilities. Use a score such as "lac".')

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        return (
            f"Approximate: about {kit.percent(1 - self.alpha)} of rows like the unlabelled ones "
            "are covered, if only the classes' shares have changed since calibration, and their "
            "estimates are right."
        )

    @property
    def shares_(self) -> FloatArray:
        """The estimated share of each class in the new population, in the order of `classes_`."""
        return np.array(self.state_.shares)

    @property
    def classes_(self) -> LabelArray:
        """The label of each column."""
        return np.array(self.state_.reader.classes_)

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike, *, unlabelled: ArrayLike) -> Self:
        """Calibrate on held-out rows of the old population, forgetting any earlier ones.

        Args:
            y_pred: The model's outputs.
            y_true: The true labels.
            unlabelled: The model's outputs on rows from the new population.

        Returns:
            This calibrator.
        """
        reader = Calibrator("lac", 0.5, classes=self.classes, logits=self.logits).fit(
            y_pred, y_true
        )
        probs, labels = kit.read_probabilities(y_pred, "y_pred", like=reader, y_true=y_true)
        new, _ = kit.read_probabilities(unlabelled, "unlabelled", like=reader)
        if not len(new):
            raise ValueError("unlabelled has no rows. Pass outputs from the new population.")
        train, rest = kit.split_rows(len(probs), self.train_share, self.seed)
        fits = {
            floor: _temperature_and_biases(_logs(probs[train], floor), labels[train])
            for floor in _stand_ins_for_zero(probs[train])
        }
        floor = min(fits, key=lambda floor: fits[floor][0])
        _, factor, biases = fits[floor]
        logs, new_logs = _logs(probs, floor), _logs(new, floor)
        old_shares = np.maximum(_softmax(factor * logs + biases).mean(axis=0), 0.5 / len(logs))
        shares = _new_shares(_softmax(factor * new_logs + biases), old_shares)
        weights = shares / old_shares
        biases += np.log(weights)
        calibrator = Calibrator(
            self.score, self.alpha, classes=reader.classes_, class_weights=weights, seed=self.seed
        )
        calibrator.fit(_softmax(factor * logs[rest] + biases), reader.classes_[labels[rest]])
        self._warn_of_doubts(shares, labels[rest], len(new), reader.classes_)
        self.state_ = ShiftState(reader, floor, factor, biases, shares, calibrator)
        return self

    def predict(self, y_pred: ArrayLike) -> PredictionSets:
        """Predict for rows of the new population.

        Args:
            y_pred: The model's outputs, in the same form as at `fit`.

        Returns:
            The sets.
        """
        state = self.state_
        probs, _ = kit.read_probabilities(y_pred, "y_pred", like=state.reader)
        logits = state.inverse_temperature * _logs(probs, state.floor) + state.biases
        sets: PredictionSets = state.calibrator.predict(_softmax(logits))
        return sets

    def evaluate(
        self, y_pred: ArrayLike, y_true: ArrayLike, *, unlabelled: ArrayLike | None = None
    ) -> Report:
        """Measure the coverage on labelled rows of the new population.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.
            unlabelled: Not used.

        Returns:
            The report. The calibrator is not changed.
        """
        _, labels = kit.read_probabilities(y_pred, "y_pred", like=self.state_.reader, y_true=y_true)
        return kit.coverage_report(self, self.predict(y_pred), self.classes_[labels])

    def _warn_of_doubts(self, shares: Array, labels: Array, n_new: int, classes: Array) -> None:
        if n_new < (needed := max(_UNLABELLED_A_CLASS * len(shares), _FEWEST_UNLABELLED)):
            kit.warn(
                f"unlabelled has {n_new} rows, but the shares of {len(shares)} classes need "
                f"{needed} or more, so coverage may be off. Add rows from the new population."
            )
        counts = np.bincount(labels, minlength=len(shares))
        # In a long tail most classes are rare. Only those that have grown stand on too few rows.
        grown = np.where(counts < _FEWEST_OF_A_CLASS, shares - 3 * (counts + 1) / len(labels), 0)
        if grown.clip(0).sum() > self.alpha / 4:
            first = grown.argmax()
            kit.warn(
                f"The class {classes.tolist()[first]!r} seems to be {shares[first]:.1%} of the new "
                f"rows, but only {counts[first]} of its rows set the threshold, so its weight "
                "cannot be trusted. Label more rows of the classes that have grown."
            )


def _stand_ins_for_zero(probs: Array) -> list[float]:
    """No vote of a forest's may mean a chance just below one vote's, or far below it."""
    least = max(float(probs[probs > 0].min()), 1e-27)
    return [least / by for by in ((2, 8, 32, 128) if (probs == 0).any() else (2,))]


def _logs(probs: Array, floor: float) -> Array:
    # In float32, votes of 0.3 tie whichever precision they came in.
    return np.log(np.maximum(probs.astype(np.float32), floor), dtype=float)


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _temperature_and_biases(logs: Array, labels: Array) -> tuple[float, float, Array]:
    """Return the least loss, and what reaches it. A normal prior keeps absent classes in play."""
    from scipy.optimize import minimize

    rows = np.arange(len(labels))

    def loss_and_slope(theta: Array) -> tuple[float, Array]:
        factor = np.exp(theta[0])
        gaps = _softmax(factor * logs + theta[1:])
        loss = theta @ theta / 2 - np.log(gaps[rows, labels] + 1e-300).sum()
        gaps[rows, labels] -= 1
        return loss, theta + np.r_[factor * (gaps * logs).sum(), gaps.sum(axis=0)]

    bounds = [(-5, 2)] + [(None, None)] * logs.shape[1]
    best = minimize(loss_and_slope, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return float(best.fun), float(np.exp(best.x[0])), best.x[1:]


def _new_shares(probs: Array, old_shares: Array) -> Array:
    """Run EM, with half a row of each class as a prior."""
    likelihoods, shares = probs / old_shares, old_shares
    for _ in range(_MOST_STEPS):
        counts = shares * (likelihoods.T @ (1 / (likelihoods @ shares))) + 0.5
        shares, before = counts / counts.sum(), shares
        if np.abs(shares - before).max() < _CONVERGED:
            break
    return shares
