"""Rows that no threshold covers. One check warns of them, and the reports name them."""

import contextlib

import numpy as np
import pytest
from scipy import stats

import draws
from conformal import Calibrator, ConformalWarning, DetectionCalibrator, control_risk, evaluate


def candidates(n_absent, n, **options):
    truth = np.where(np.arange(n) < n_absent, -1, 0)
    logits = np.c_[np.linspace(1, 2, n), np.zeros(n)]
    return Calibrator("lac", logits=True, absent_label=-1, **options), logits, truth


def images(n_absent, n):
    rows = draws.images(np.random.default_rng(0), n)
    rows["detections"][:n_absent] = [{"boxes": [], "labels": [], "scores": []}] * n_absent
    return rows


def fit_candidates(n_absent, n, options=None, **per_row):
    calibrator, logits, truth = candidates(n_absent, n, **options or {})
    return calibrator.fit(logits, truth, **per_row)


FITS = {
    "candidates": fit_candidates,
    "weights": lambda k, n: fit_candidates(k, n, weights=np.full(n, 3)),
    "shares of units": lambda k, n: fit_candidates(2 * k, 2 * n, units=np.arange(2 * n) // 2),
    "whole units": lambda k, n: fit_candidates(
        2 * k, 2 * n, {"per_unit": "all"}, units=np.arange(2 * n) // 2
    ),
    "one of two groups": lambda k, n: fit_candidates(k, 9 * n, groups=np.arange(9 * n) < n),
    "detection": lambda k, n: DetectionCalibrator(0.3, missed=0.1).fit(**images(k, n)),
    "crc": lambda k, n: control_risk(np.arange(n)[:, None] < [n, k]),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize(("n_absent", "n"), [(1, 45), (1, 46), (4, 88), (4, 89)])
def test_it_warns_unless_the_floor_is_clearly_within_what_is_allowed(fit, n_absent, n):
    is_in_doubt = stats.binom.cdf(n_absent, n, 0.1) > 0.05
    assert is_in_doubt == (n in (45, 88))
    with (
        pytest.warns(ConformalWarning, match="may fall short")
        if is_in_doubt
        else contextlib.nullcontext()
    ):
        fit(n_absent, n)


def test_few_clean_rows_warn_unless_no_floor_was_declared_or_seen():
    with pytest.warns(ConformalWarning, match="absent in 0.0% of 28"):
        fit_candidates(0, 28)
    fit_candidates(0, 29)
    assert control_risk([[1, 0.05]] * 28).index == 1


def test_the_reports_name_the_cause():
    calibrator, (_, logits, truth) = fit_candidates(0, 200), candidates(50, 200)
    for report in calibrator.evaluate(logits, truth), evaluate(calibrator.predict(logits), truth):
        assert report.figures["floor_of_misses"] == 0.25
        assert report.verdict.startswith("The truth is absent from the candidates in 25.0%")
    report = DetectionCalibrator(0.3).fit(**images(0, 100)).evaluate(**images(40, 100))
    assert report.figures["floor_of_misses"] == 0.4
    assert report.verdict.startswith("The detector never finds 40.0%")
