"""Checks that a calibrator says what it promises, and keeps that in a simulation."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from conformal._checks.trial import N_ROWS, Trial
from conformal._errors import preview
from conformal._reports.promises import KINDS, ON_AVERAGE
from conformal._reports.report import FALSE_ALARMS, Report

# How often a valid calibrator may fail one test by chance.
_BAD_LUCK = 0.001
# Runs come in rounds, and end early once the promise is clearly kept.
_ROUND, _MOST_ROUNDS = 20, 3
# A rank that is off by one shows only on few calibration rows, and in many runs.
_FEW_ROWS, _MOST_ROUNDS_OF_FEW = 40, 15
# For a promise so strict that it needs more rows to answer at all.
_MANY_ROWS = 10_000


def states_its_promise(trial: Trial) -> None:
    calibrator = trial.fitted()
    if not calibrator.promise.startswith(KINDS):
        raise AssertionError(f"promise must start with its kind: one of {preview(KINDS)}.")
    report = trial.report(calibrator, trial.new)
    if not isinstance(report, Report) or report.promise != calibrator.promise:
        raise AssertionError("evaluate must return a report from conformal.kit, about self.")
    if report.target is None and calibrator.promise.startswith(("Exact", "Long-run")):
        raise AssertionError("its report has no target to judge the promise by.")


def keeps_its_promise(trial: Trial) -> None:
    from scipy.stats import binom

    for n_rows in N_ROWS, _MANY_ROWS:
        reports = _simulate(trial, n_rows, _MOST_ROUNDS, lambda so_far: not _n_failed(so_far))
        if not all(report.infinite_share == 1 or report.share_kept == 0 for report in reports):
            break
    else:
        raise AssertionError(f"it is kept by answering nothing, even on {_MANY_ROWS:,} rows.")
    n_failed, n_runs = _n_failed(reports), len(reports)
    if binom.sf(n_failed - 1, n_runs, FALSE_ALARMS) < _BAD_LUCK:
        raise AssertionError(
            f"evaluate rejects it in {n_failed} of {n_runs} runs. {_mean(reports)}"
        )
    # A report of one outcome, such as an alarm, can only be judged among many.
    if not reports[0].promise.startswith(ON_AVERAGE) and reports[0].overall.n != 1:
        return
    if _chance(reports) >= _BAD_LUCK:
        with suppress(ValueError):  # it may refuse so few rows
            reports = _simulate(
                trial, _FEW_ROWS, _MOST_ROUNDS_OF_FEW, lambda so_far: _chance(so_far) > 0.9
            )
    if _chance(reports) < _BAD_LUCK:
        raise AssertionError(f"it fails on average over {len(reports)} runs. {_mean(reports)}")


def _simulate(
    trial: Trial, n_rows: int, n_rounds: int, is_clear: Callable[[list[Any]], bool]
) -> list[Any]:
    reports = []
    for _ in range(n_rounds):
        samples = (trial.sample(n_rows, max(n_rows // 2, 100)) for _ in range(_ROUND))
        reports += [trial.report(trial.fitted(old), new) for old, new in samples]
        if is_clear(reports):
            break
    return reports


def _n_failed(reports: list[Any]) -> int:
    return sum(not report.consistent for report in reports)


def _measured(report: Report) -> float:
    return (report.figures or {}).get("mean_over_outputs", report.measured)


def _chance(reports: list[Any]) -> float:
    """How likely a mean this poor is, if the promise holds on average."""
    from scipy.special import stdtr

    spare = np.array([_measured(report) - report.target for report in reports])
    spare = spare[~np.isnan(spare)] * (-1 if reports[0].at_most else 1)
    if len(spare) < 2:
        return 1.0
    error = max(spare.std(ddof=1) / math.sqrt(len(spare)), 1e-9)
    return float(stdtr(len(spare) - 1, spare.mean() / error))


def _mean(reports: list[Any]) -> str:
    first, mean = reports[0], np.nanmean(list(map(_measured, reports)))
    return (
        f"With {first.n_calibration} calibration rows, the mean {first.measure} is {mean:.1%}, "
        f"for a target of {first.target:.1%}."
    )
