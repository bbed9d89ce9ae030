import math

import numpy as np
import pandas as pd
import pytest
from sksurv.datasets import load_whas500
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import CensoringDistributionEstimator
from sksurv.util import Surv

from conformal import ConformalWarning, SurvivalCalibrator
from conformal.calibrators import _survival


def patients(rng, n, *, in_weeks=False, drop_out=lambda event: 0.25):
    """Return the arguments of fit, the true times, and the true chances of being followed."""
    mean = rng.uniform(1, 9, n)
    event = mean * rng.weibull(2, n)
    rates = np.broadcast_to(drop_out(event), n)
    end = rng.exponential(1 / rates)
    if in_weeks:
        event, end = np.ceil(7 * event) / 7, np.ceil(7 * end) / 7
    time = np.minimum(event, end)
    return {"y_pred": mean, "time": time, "observed": event <= end}, event, np.exp(-rates * time)


def mean_coverage(rng, n, *, knows_chances=False, **world):
    (new, truth, _), shares = patients(rng, 20_000, **world), []
    for _ in range(100):
        old, _, chances = patients(rng, n, **world)
        given = chances if knows_chances else None
        fitted = SurvivalCalibrator(horizon=4).fit(**old, uncensored_probability=given)
        shares.append(fitted.predict(new["y_pred"]).contains(truth).mean())
    return np.mean(shares)


@pytest.mark.parametrize("in_weeks", [False, True])
@pytest.mark.parametrize(("n", "most"), [(100, 0.925), (1000, 0.91)])
def test_coverage_under_censoring_at_random(rng, n, most, in_weeks):
    assert 0.89 < mean_coverage(rng, n, in_weeks=in_weeks) < most


def test_the_check_fails_without_the_weights(rng, monkeypatch):
    monkeypatch.setattr(_survival, "_still_followed", lambda times, seen, at: np.ones(len(at)))
    assert mean_coverage(rng, 1000) < 0.88


def test_censoring_that_follows_the_risk_needs_its_own_chances(rng):
    world = {"drop_out": lambda event: np.where(event < 2, 0.7, 0.05)}
    assert mean_coverage(rng, 1000, **world) < 0.88
    assert 0.89 < mean_coverage(rng, 1000, knows_chances=True, **world) < 0.91


@pytest.mark.parametrize("in_weeks", [False, True])
def test_the_factor_is_the_largest_that_the_rule_allows(rng, in_weeks):
    rows = patients(rng, 300, in_weeks=in_weeks)[0]
    y_pred, time, observed = rows.values()
    peer = CensoringDistributionEstimator().fit(Surv.from_arrays(observed, time))
    weights = observed * (time < 4) / peer.predict_proba(np.minimum(time, 4) - 1e-9)
    ratios = np.where(weights > 0, time / y_pred, np.inf)
    own = weights[np.argsort(ratios, kind="stable")[: math.ceil(0.1 * 300)]].mean()
    allowed = [c for c in ratios if weights[ratios < c].sum() + own <= 0.1 * 301]
    fitted = SurvivalCalibrator(horizon=4).fit(**rows)
    assert fitted.factor_ == pytest.approx(max(allowed), 1e-9)
    bounds = fitted.predict([1, 100, np.inf])
    np.testing.assert_allclose(bounds.lower, [max(allowed), 4, 4 * max(allowed)])
    assert np.isposinf(bounds.upper).all()


def test_evaluate_weighs_by_censoring_and_seldom_blames_a_valid_fit(rng):
    gaps, n_blamed = [], 0
    for _ in range(150):
        fitted = SurvivalCalibrator(horizon=4).fit(**patients(rng, 400)[0])
        new, truth, _ = patients(rng, 1000)
        report = fitted.evaluate(**new)
        gaps.append(report.measured - fitted.predict(new["y_pred"]).contains(truth).mean())
        n_blamed += not report.consistent
    assert abs(np.mean(gaps)) < 0.003
    assert n_blamed <= 15
    assert not fitted.evaluate(**new | {"y_pred": 2 * new["y_pred"]}).consistent


def test_scikit_survivals_curves_and_targets_are_read_as_they_come():
    X, y = load_whas500()
    X = X[["age", "bmi", "hr"]]
    model = CoxPHSurvivalAnalysis().fit(X[:200], y[:200])
    curves, table = (
        model.predict_survival_function(X[200:], as_array) for as_array in (False, True)
    )
    times = np.where(table <= 0.9, model.unique_times_, np.inf).min(axis=1)
    found = SurvivalCalibrator(horizon=700).fit(curves, y[200:])
    expected = SurvivalCalibrator(horizon=700)
    expected.fit(pd.Series(times), y["lenfol"][200:], observed=y["fstat"][200:] * 1)
    np.testing.assert_array_equal(found.predict(curves).lower, expected.predict(times).lower)
    assert found.predict(times[0]).lower == expected.predict(times[:1]).lower
    assert found.evaluate(curves, y[200:]).measured == pytest.approx(0.91, abs=0.02)
    with pytest.warns(ConformalWarning, match="not risk scores"):
        found.fit(np.exp(model.predict(X[200:])), y[200:])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda r: {"time": r["time"] * (np.arange(200) != 7)},
            r"time has values at or below zero.*first: 7",
        ),
        (lambda r: {"y_pred": r["y_pred"] - 5}, "y_pred has values at or below zero.*risk scores"),
        (lambda r: {"observed": r["observed"] + 1}, "coded 1 and 2.*observed == 2"),
        (lambda r: {"observed": np.zeros(200)}, "No event is observed"),
        (lambda r: {"observed": None}, "Pass observed"),
        (
            lambda r: {"time": np.minimum(r["time"], 3), "observed": r["time"] < 3},
            "earlier horizon",
        ),
        (lambda r: {"uncensored_probability": np.full(200, 0.01)}, "falls to 0.01"),
        (lambda r: {"uncensored_probability": r["observed"]}, "only booleans"),
        (lambda r: {"uncensored_probability": np.full(200, 80)}, r"outside \[0, 1\]"),
    ],
)
def test_bad_rows_are_named(rng, spoil, message):
    rows = patients(rng, 200)[0]
    with pytest.raises((ValueError, TypeError), match=message):
        SurvivalCalibrator(horizon=4).fit(**rows | spoil(rows))


def test_few_rows_give_zero_and_few_events_the_horizon():
    with pytest.warns(ConformalWarning, match="at least 9 calibration rows"):
        fitted = SurvivalCalibrator(horizon=9).fit([1] * 5, [1, 2, 3, 4, 5], observed=[1] * 5)
    assert fitted.predict([3]).lower == 0
    fitted.fit([1] * 50, [1] + [10] * 49, observed=[1] + [0] * 49)
    assert fitted.predict([3]).lower == 9


def test_curves_in_any_container_and_fields_in_any_order():
    X, y = load_whas500()
    model = CoxPHSurvivalAnalysis().fit(X := X[["age", "hr"]], y)
    curves = model.predict_survival_function(X)
    expected = SurvivalCalibrator(horizon=1000).fit(curves, y).factor_
    swapped = np.rec.fromarrays([y["lenfol"], y["fstat"]], names="time,event")
    for form in tuple(curves), pd.Series(curves):
        assert SurvivalCalibrator(horizon=1000).fit(form, swapped).factor_ == expected
    with pytest.raises(ValueError, match="not hazards"):
        SurvivalCalibrator(horizon=1000).fit(model.predict_cumulative_hazard_function(X), y)
    with pytest.raises(ValueError, match="one time a row"):
        SurvivalCalibrator(horizon=1000).fit(
            model.predict_survival_function(X, return_array=True), y
        )


@pytest.mark.parametrize("at_fit", [np.float32, np.float64])
@pytest.mark.parametrize("at_predict", [np.float32, np.float64])
def test_a_tie_is_covered_in_any_precision(at_fit, at_predict):
    for predicted in np.arange(1, 30) / 10:
        y_pred, time = np.full(40, predicted), np.full(40, 0.7)
        fitted = SurvivalCalibrator(horizon=1).fit(y_pred.astype(at_fit), time, observed=time > 0)
        assert fitted.predict(y_pred.astype(at_predict)).contains(time).all()
