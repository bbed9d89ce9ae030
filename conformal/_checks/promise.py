"""Checks that a calibrator says what it promises, and keeps that in a simulation."""

from contextlib import suppress
from typing import Any

import numpy as np

from conformal._checks.trial import N_ROWS, Trial
from conformal._errors import preview
from conformal._reports.report import FALSE_ALARMS, Report
from conformal.calibrators._promises import KINDS, ON_AVERAGE

# How often a valid calibrator may fail one test by chance.
_BAD_LUCK = 0.001
_RUNS = 40
# A rank that is off by one shows only on few calibration rows, and in many runs.
_FEW_ROWS, _MANY_RUNS = 40, 300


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

    reports = _simulate(trial, N_ROWS, _RUNS)
    if all(report.infinite_share == 1 or report.share_kept == 0 for report in reports):
        raise AssertionError(
            f"it is kept by answering nothing, even with {N_ROWS} calibration rows."
        )
    n_failed = sum(not report.consistent for report in reports)
    if binom.sf(n_failed - 1, _RUNS, FALSE_ALARMS) < _BAD_LUCK:
        raise AssertionError(
            f"in {n_failed} of {_RUNS} runs, evaluate finds it broken. {_mean(reports)}"
        )
    # A report of one outcome, such as an alarm, can only be judged among many.
    if reports[0].promise.startswith(ON_AVERAGE) or reports[0].overall.n == 1:
        _require_mean(reports)
        with suppress(ValueError):  # it may refuse so few rows
            _require_mean(_simulate(trial, _FEW_ROWS, _MANY_RUNS))


def _simulate(trial: Trial, n_rows: int, n_runs: int) -> list[Any]:
    samples = (trial.sample(n_rows, N_ROWS // 2) for _ in range(n_runs))
    return [trial.report(trial.fitted(old), new) for old, new in samples]


def _require_mean(reports: list[Any]) -> None:
    from scipy.stats import sem, t

    gaps = np.array([report.measured - report.target for report in reports])
    gaps = gaps[~np.isnan(gaps)] * (1 if reports[0].at_most else -1)
    if len(gaps) > 1 and gaps.mean() > t.isf(_BAD_LUCK, len(gaps) - 1) * sem(gaps):
        raise AssertionError(f"it fails on average over {len(gaps)} runs. {_mean(reports)}")


def _mean(reports: list[Any]) -> str:
    first, mean = reports[0], np.nanmean([report.measured for report in reports])
    return (
        f"With {first.n_calibration} calibration rows, the mean {first.measure} is {mean:.1%}, "
        f"for a target of {first.target:.1%}."
    )
