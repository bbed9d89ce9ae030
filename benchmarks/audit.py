"""Runs every calibrator, with its default seed, through `evaluate` in awkward worlds.

A cell passes if the promise holds within its standard error, and the answer is not far worse than
a textbook baseline's. A fit that warns or refuses has broken no promise in silence, so only the
quiet ones are judged.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import baselines
import conformal
from common import print_table
from conformal import Calibrator, ConformalWarning
from conformal._checks.trial import trial_of
from worlds import WORLDS, World

# How many times the baseline's price is far worse, and a difference that is too small to matter.
FAR_WORSE, NEGLIGIBLE = 1.5, 0.05
# How far an approximate promise may be off, and how often a kept one fails a cell by chance.
APPROXIMATELY, BAD_LUCK = 0.02, 0.001
NEW_ROWS = 240
NEARLY_ALL = 0.8


class Subject(NamedTuple):
    calibrator: conformal.BaseCalibrator
    draw: Callable
    price: Callable
    fewest_rows: int
    worlds: tuple[str, ...]  # besides those that every subject meets


class Cell(NamedTuple):
    """Means over the quiet fits. `measured` is None if there were too few."""

    told: float
    measured: float | None = None
    price: float = 0
    baseline: float = 0
    faults: tuple[str, ...] = ()


def with_rows(draw, **makers):
    return lambda world, rng, n: draw(world, rng, n) | {k: f(rng, n) for k, f in makers.items()}


def normal_rows(world, rng, n):
    return {"scores": world.values(rng, n)["y_pred"]}


def with_unlabelled(world, rng, n):
    return world.classes(rng, n) | {"unlabelled": world.classes(rng, 500)["y_pred"]}


def with_small_groups(world, rng, n):
    """A fifth of the rows are in tiny groups, whose errors are twice as large."""
    rows, is_small = world.points(rng, n), rng.random(n) < 0.2
    rows["y_true"] += (rows["y_true"] - rows["y_pred"]) * is_small
    return rows | {"groups": is_small * rng.integers(1, 200, n)}


ALWAYS = ("kind", "ties", "fewest rows")
CLASSES = ("rare class", "many classes", "heavy tails")
POINTS = ("discrete", "mostly empty", "heavy tails")
MASKS = ("rare positives", "many classes", "mostly empty")
RARE = ("rare positives",)

by_features = with_rows(World.points, features=lambda rng, n: rng.random(n) < 0.5)
by_folds = with_rows(World.points, folds=lambda rng, n: np.arange(n) % 3)
ABSOLUTE = "absolute_difference"

SUBJECTS = {
    "Calibrator, sets": Subject(Calibrator("lac"), World.classes, baselines.set_size, 9, CLASSES),
    "Calibrator, clustered": Subject(
        Calibrator("lac", class_conditional="clustered", fallback="marginal"),
        World.classes,
        baselines.set_size,
        12,
        CLASSES,
    ),
    "Calibrator, candidates": Subject(
        Calibrator("lac", absent_label=-1),
        World.candidates,
        baselines.set_size,
        29,
        ("near a floor",),
    ),
    "Calibrator, intervals": Subject(
        Calibrator(ABSOLUTE), World.points, baselines.winkler, 9, POINTS
    ),
    "Calibrator, pooled": Subject(
        Calibrator(ABSOLUTE, fallback="pooled"), with_small_groups, baselines.winkler, 60, POINTS
    ),
    "Calibrator, balanced": Subject(
        Calibrator("lac", class_weights="balanced"),
        World.classes,
        baselines.balanced_size,
        100,
        CLASSES,
    ),
    "LabelShiftCalibrator": Subject(
        conformal.LabelShiftCalibrator(), with_unlabelled, baselines.set_size, 60, CLASSES
    ),
    "JointCalibrator": Subject(
        conformal.JointCalibrator(shape="ellipsoid"), World.outputs, baselines.volume, 41, POINTS
    ),
    "SurvivalCalibrator": Subject(
        conformal.SurvivalCalibrator(horizon=4),
        World.censored,
        baselines.time_lost,
        30,
        ("discrete", "heavy tails"),
    ),
    "CQRCalibrator": Subject(
        conformal.CQRCalibrator(), World.quantiles, baselines.winkler, 9, POINTS
    ),
    "ConditionalCalibrator": Subject(
        conformal.ConditionalCalibrator(ABSOLUTE), by_features, baselines.winkler, 30, POINTS
    ),
    "CrossCalibrator": Subject(
        conformal.CrossCalibrator(ABSOLUTE), by_folds, baselines.winkler, 9, POINTS
    ),
    "OnlineCalibrator": Subject(
        conformal.OnlineCalibrator(ABSOLUTE), World.points, baselines.winkler, 9, POINTS
    ),
    "ForecastCalibrator": Subject(
        conformal.ForecastCalibrator(), World.backtest, baselines.forecast_winkler, 12, POINTS
    ),
    "RiskCalibrator": Subject(
        conformal.RiskCalibrator(), World.masks, baselines.entries_kept, 9, MASKS
    ),
    "RiskCalibrator, betting": Subject(
        conformal.RiskCalibrator(method="rcps", bound="betting", skip_empty=True),
        World.masks,
        baselines.entries_kept,
        25,
        MASKS,
    ),
    "DetectionCalibrator": Subject(
        conformal.DetectionCalibrator(),
        World.images,
        baselines.box_area,
        59,
        ("mostly empty", "heavy tails", "near a floor"),
    ),
    "Rejector": Subject(
        conformal.Rejector("lac", max_error=0.1),
        World.classes,
        baselines.rows_rejected,
        22,
        CLASSES,
    ),
    "Selector, precision": Subject(
        conformal.Selector(precision=0.9), World.binary, baselines.positives_lost, 50, RARE
    ),
    "Selector, recall": Subject(
        conformal.Selector(recall=0.9), World.binary, baselines.rows_selected, 20, RARE
    ),
    "Selector, fdr": Subject(
        conformal.Selector(fdr=0.1), World.binary, baselines.positives_lost, 20, RARE
    ),
    "OutlierDetector": Subject(
        conformal.OutlierDetector(outliers="high"),
        normal_rows,
        baselines.outliers_missed,
        19,
        POINTS,
    ),
    "ListFilter, claims": Subject(
        conformal.ListFilter(max_false=0),
        World.claims,
        baselines.claims_dropped,
        9,
        (*RARE, "mostly empty"),
    ),
    "ListFilter, passages": Subject(
        conformal.ListFilter(min_true=1),
        World.lists,
        baselines.passages_kept,
        29,
        ("near a floor",),
    ),
    "VennAbers": Subject(conformal.VennAbers(), World.classes, baselines.log_loss, 50, CLASSES),
    "DriftMonitor": Subject(
        conformal.DriftMonitor(false_alarm=0.05), World.values, baselines.delay, 20, POINTS
    ),
}
CELLS = [(name, world) for name, each in SUBJECTS.items() for world in ALWAYS + each.worlds]


def audit(subject, world, n_runs):
    n_rows = world.n_rows or subject.fewest_rows
    trial = trial_of(subject.calibrator, lambda rng, n: subject.draw(world, rng, n), seed=0)
    reports, prices = [], []
    for _ in range(n_runs):
        old, new = trial.sample(n_rows, NEW_ROWS)
        try:
            with warnings.catch_warnings(action="error", category=ConformalWarning):
                fitted = trial.fitted(old)
        except (ConformalWarning, ValueError):
            continue
        with warnings.catch_warnings(action="ignore"):
            reports.append(trial.report(fitted, new))
            prices.append(subject.price(fitted, trial.answer(fitted, new), old, new))
    told = 1 - len(reports) / n_runs
    if len(reports) < 5:
        return Cell(told)
    price, baseline = np.median(prices, axis=0)
    # The few fits that escape a warning are the lucky ones, so no promise is about their mean.
    faults = ["promise"] if told <= NEARLY_ALL and _is_broken(reports) else []
    if price > FAR_WORSE * baseline + NEGLIGIBLE:
        faults.append("price")
    return Cell(told, np.nanmean([r.measured for r in reports]), price, baseline, tuple(faults))


def _is_broken(reports):
    first, n_blamed = reports[0], sum(not report.consistent for report in reports)
    if first.target is None:  # a calibration error, of which chance explains some
        return np.mean([report.interval[0] for report in reports]) > APPROXIMATELY
    if stats.binom.sf(n_blamed - 1, len(reports), 0.05) < BAD_LUCK:
        return True
    if first.promise.startswith("Exact with") and first.overall.n > 1:
        return False  # it is not about the mean
    spare = np.array([report.measured - report.target for report in reports])
    spare = spare[~np.isnan(spare)] * (-1 if first.at_most else 1)
    if not first.promise.startswith("Exact") or "about" in first.promise:
        spare += APPROXIMATELY
    return spare.mean() < -stats.t.isf(BAD_LUCK, len(spare) - 1) * stats.sem(spare)


def describe(cell):
    if cell.measured is None:
        return "warns"
    if cell.told > NEARLY_ALL:
        return f"warns; else {100 * cell.measured:.1f}"
    ratio = (cell.price + NEGLIGIBLE) / (cell.baseline + NEGLIGIBLE)
    text = f"{100 * cell.measured:.1f} ({ratio:.1f})" + ("†" if cell.told > 0.25 else "")
    return f"**{text} fails: {', '.join(cell.faults)}**" if cell.faults else text


def rows(names, n_runs):
    for name in names:
        met = [world for own, world in CELLS if own == name]
        cells = {world: describe(audit(SUBJECTS[name], WORLDS[world], n_runs)) for world in met}
        yield name, *(cells.get(world, "") for world in WORLDS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUBJECTS))
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    print_table(["", *WORLDS], rows(arguments.names, arguments.runs))
