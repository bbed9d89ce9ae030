"""Each calibrator's own report: its figure against a plain count, and its verdict by simulation."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, precision_score, recall_score

import conformal
import draws
from conformal import (
    Calibrator,
    ConditionalCalibrator,
    CrossCalibrator,
    DetectionCalibrator,
    ForecastCalibrator,
    OnlineCalibrator,
    OutlierDetector,
    Rejector,
    RiskCalibrator,
    Selector,
    VennAbers,
    metrics,
)
from conformal.calibrators._online import trackers
from conformal.sklearn import ConformalClassifier, ConformalRegressor, LearnedCalibrator


@pytest.mark.parametrize(
    ("calibrator", "words"),
    [
        (Calibrator("lac", 0.05), "^Exact on average.*at least 95% of new rows"),
        (Calibrator("lac", delta=0.01), "^Exact with probability 99%.*at least 90%"),
        (Calibrator("lac", class_alpha={"fraud": 0.001}), r"in each class \(99.9% in 'fraud'\)"),
        (Calibrator("lac", fallback="marginal"), "falls back, and has no promise"),
        (Calibrator("difference", per_unit="all"), "of new units are covered in all their rows"),
        (CrossCalibrator("lac"), "^Approximate: about 90%.*at least 80%"),
        (OnlineCalibrator("lac"), "^Long-run: 90%"),
        (ForecastCalibrator([0.2, 0.05]), "^Approximate: about 80% and 95%"),
        (RiskCalibrator(method="rcps"), "^Exact with probability 90%.*at most 10%"),
        (Selector(precision=0.95), "^Exact with probability 90%.*95% of the selected.*independent"),
        (Rejector("lac", cost_reject=0.2), "^None"),
        (conformal.DriftMonitor(false_alarm=0.05), "^Exact with probability 95%"),
    ],
    ids=repr,
)
def test_a_promise_has_its_kind_and_numbers(calibrator, words):
    assert pd.Series([calibrator.promise]).str.contains(words).item()


def test_the_plain_report_is_that_of_the_result(rng):
    calibrator, new = Calibrator("raps").fit(**draws.classes(rng, 1200)), draws.classes(rng, 300)
    report = calibrator.evaluate(**new)
    plain = conformal.evaluate(calibrator.predict(new["y_pred"]), new["y_true"])
    assert (report.measured, report.p_value) == (plain.coverage, plain.p_value)
    assert (report.measure, report.target, report.n_calibration) == ("coverage", 0.9, 1200)
    assert "1,200 calibration rows" in report.promise
    assert report.to_dict()["options"]["score"]["name"] == "raps"


def test_several_outputs_share_the_level_of_the_verdict():
    calibrator = Calibrator("absolute_difference", joint=False)
    calibrator.fit(np.zeros((99, 4)), np.arange(1, 100)[:, None].repeat(4, axis=1))
    y = np.zeros((100, 4))
    y[:20, 2] = 1000
    alone = stats.betabinom(100, 90, 10).cdf(80)
    for report in calibrator.evaluate(0 * y, y), conformal.evaluate(calibrator.predict(0 * y), y):
        assert report.p_value == pytest.approx(4 * alone)
        assert alone < 0.05 and report.consistent


def test_a_failing_group_or_class_cannot_hide_in_the_average(rng):
    groups, y = np.arange(4000) % 10, rng.normal(size=(2, 4000))
    y[1] *= np.where(groups == 3, 1.4, 0.9)
    flags = (groups == 3) * 1.0
    for calibrator, more, name in [
        (Calibrator("absolute_difference"), {"groups": groups}, "the group 3"),
        (ConditionalCalibrator("absolute_difference"), {"features": flags}, "feature 0 is 1"),
    ]:
        report = calibrator.fit(0 * y[0], y[0], **more).evaluate(0 * y[1], y[1], **more)
        assert report.measured > 0.9 and not report.consistent and name in report.verdict
    detector = OutlierDetector(0.1, outliers="high").fit(abs(y[0]), groups=groups)
    report = detector.evaluate(abs(y[1]), groups=groups)
    assert report.measured < 0.1 and not report.consistent and "group, 3," in report.verdict
    calibrator = Calibrator("lac", class_conditional=True).fit(**draws.classes(rng, 5000))
    new = draws.classes(rng, 5000)
    new["y_true"][np.flatnonzero(new["y_pred"][:, 0] < 0.01)[:100]] = 0
    assert "in the class 0" in calibrator.evaluate(**new).verdict


def test_weighted_coverage(rng):
    old, new, weights = draws.points(rng, 500), draws.points(rng, 500), rng.uniform(1, 3, 500)
    calibrator = Calibrator("difference").fit(**old, weights=weights)
    covered = calibrator.predict(new["y_pred"], weights=weights).contains(new["y_true"])
    report = calibrator.evaluate(**new, weights=weights)
    assert report.measured == pytest.approx(np.average(covered, weights=weights))
    assert 400 < report.overall.n <= weights.sum() ** 2 / (weights**2).sum()


def test_rates_equal_plain_counts(rng):
    old, new = draws.binary(rng, 500), draws.binary(rng, 400)
    for options, oracle in [
        ({"recall": 0.9}, recall_score),
        ({"precision": 0.8}, precision_score),
        ({"fdr": 0.2}, lambda *pair: 1 - precision_score(*pair)),
    ]:
        selector = Selector(**options).fit(**old)
        report, selected = selector.evaluate(**new), selector.predict(new["y_pred"])
        assert report.measured == pytest.approx(oracle(new["y_true"], selected))
        assert (report.share_kept, report.n_calibration) == (selected.mean(), 500)
        assert [report.target] == list(options.values())
    old, new = draws.classes(rng, 500), draws.classes(rng, 400)
    for options in {"max_error": 0.25}, {"threshold": 0.7}, {"max_reject": 0.2}:
        rejector = Rejector("lac", **options).fit(**old)
        decisions = rejector.predict(new["y_pred"]).decide()
        wrong = (
            decisions < 0
            if "max_reject" in options
            else (decisions != new["y_true"])[decisions >= 0]
        )
        report = rejector.evaluate(**new)
        assert report.measured == pytest.approx(wrong.mean())
        assert report.target == (None if "threshold" in options else next(iter(options.values())))
    old, new = draws.labels(rng, 300), draws.labels(rng, 200)
    masks = (calibrator := RiskCalibrator().fit(**old)).predict(new["y_pred"])
    lost = metrics.false_negative_rate(masks, new["y_true"])
    assert calibrator.evaluate(**new).measured == pytest.approx(lost)
    report = OutlierDetector(0.25, outliers="low").fit([1, 2, 3]).evaluate([0, 0.5, 1, 9, 9])
    assert (report.measured, report.share_kept) == (0.4, 0.6)


def test_a_rule_that_keeps_nothing_says_so(rng):
    report = Rejector("lac", threshold=2).evaluate(**draws.classes(rng, 20))
    assert (report.to_dict()["measured"], report.share_kept) == (None, 0)
    assert "no accepted rows" in repr(report)


def test_the_share_of_objects_is_a_mean_over_images(rng):
    calibrator = DetectionCalibrator(0.3).fit(**draws.images(rng, 100))
    found = {"boxes": [draws.BOX], "labels": [0], "scores": [1]}
    truths = [{"boxes": [draws.BOX] * len(own), "labels": own} for own in ([0], [0, 1, 1, 1], [])]
    report = calibrator.evaluate([found] * 3, truths)
    assert (report.measured, report.overall.n, report.target) == ((1 + 1 / 4) / 2, 2, 0.7)


@pytest.mark.parametrize("draw", [draws.binary, draws.classes])
def test_probabilities_are_scored_as_scikit_learn_does(draw, rng):
    fitted, new = VennAbers().fit(**draw(rng, 3000)), draw(rng, 3000)
    report, chances = fitted.evaluate(**new), fitted.predict(new["y_pred"]).probability
    assert report.figures["log_loss"] == pytest.approx(log_loss(new["y_true"], chances))
    if chances.ndim == 1:
        assert report.figures["brier_score"] == pytest.approx(
            brier_score_loss(new["y_true"], chances)
        )
    assert report.target is None and report.consistent and report.measured < 0.04
    never = fitted.evaluate(new["y_pred"], rng.permutation(new["y_true"]))
    assert never.interval[0] > 0.1


@pytest.mark.parametrize("method", ["aci", "pid"])
def test_a_stream_is_replayed_on_a_copy(method, rng):
    groups, y = np.arange(400) % 2, rng.normal(size=400) * np.repeat([1, 9], 200)
    calibrator = OnlineCalibrator("difference", method=method)
    calibrator.fit(0 * y[:200], y[:200], groups=groups[:200])
    twin, covered = copy.copy(calibrator), []
    for row in np.arange(200, 400)[:, None]:
        covered += [*twin.predict([0.0], groups=groups[row]).contains(y[row])]
        twin.update([0.0], y[row], groups=groups[row])
    report = calibrator.evaluate(0 * y[200:], pd.Series(y[200:]), groups=groups[200:])
    assert (report.measured, report.consistent, calibrator.n_) == (np.mean(covered), True, 200)


def test_a_stream_that_does_not_adapt_is_found_out(rng, monkeypatch):
    monkeypatch.setattr(trackers.Adaptive, "_level", lambda self, tracker: self.alpha)
    calibrator = OnlineCalibrator("absolute_difference").fit(np.zeros(999), rng.normal(size=999))
    assert not calibrator.evaluate(np.zeros(100), rng.normal(0, 9, 100)).consistent


def test_forecasts_are_replayed_on_a_copy(rng):
    rows = draws.backtest(rng, 1200)["backtest"]
    calibrator = ForecastCalibrator([0.1, 0.5]).fit(rows[rows.cutoff < 6])
    twin = copy.copy(calibrator)
    for origin in 6, 9:
        twin.issue(rows[rows.cutoff == origin])
        twin.update(rows[rows.cutoff == origin])
    report, later = calibrator.evaluate(rows[rows.cutoff >= 6]), twin.report().by_level
    assert [report.measured, report.figures["coverage_at_50"]] == pytest.approx([*later.coverage])
    assert report.interval_score == pytest.approx(later.winkler[0])
    assert (report.n_calibration, calibrator.report().outstanding) == (600, 0)
    assert not calibrator.evaluate(rows[rows.cutoff >= 6].assign(y=-9.0)).consistent


def shifted(rng, n):
    x = rng.normal(size=n)
    return {"y_pred": 0 * x, "y_true": np.exp(x) * rng.normal(size=n), "weights": np.exp(x)}


def no_positives(rng, n):
    return {"y_pred": rng.random(n), "y_true": np.zeros(n)}


def flat_precision(rng, n):
    """Every threshold has a precision of 0.6, so whatever is selected for 0.7 falls short."""
    return {"y_pred": rng.random(n), "y_true": rng.random(n) < 0.6}


@pytest.mark.filterwarnings("ignore::conformal.ConformalWarning")
@pytest.mark.parametrize(
    ("calibrator", "draw"),
    [
        (Calibrator("absolute_difference", delta=0.3), draws.points),
        (Calibrator("absolute_difference"), shifted),
        (Selector(recall=0.8), draws.binary),
        (Selector(precision=0.7, delta=0.5), flat_precision),
        (Selector(fdr=0.3), no_positives),
        (OutlierDetector(0.1, outliers="high", delta=0.3), draws.normal_scores),
    ],
    ids=["delta", "weights", "recall", "precision", "fdr", "outliers"],
)
def test_a_valid_calibrator_is_seldom_blamed_even_on_many_new_rows(calibrator, draw, rng):
    reports = [calibrator.fit(**draw(rng, 100)).evaluate(**draw(rng, 3000)) for _ in range(200)]
    assert sum(not report.consistent for report in reports) <= stats.binom(200, 0.05).isf(0.001)


def test_a_broken_promise_is_blamed(rng):
    old, new = draws.binary(rng, 1000), draws.binary(rng, 1000)
    new["y_true"] = rng.permutation(new["y_true"])
    for options in {"recall": 0.9}, {"precision": 0.8}, {"fdr": 0.2}:
        assert not Selector(**options).fit(**old).evaluate(**new).consistent
    rejector, new = Rejector("lac", max_error=0.2), draws.classes(rng, 1000)
    assert (
        not rejector.fit(**draws.classes(rng, 1000))
        .evaluate(new["y_pred"], new["y_true"][::-1])
        .consistent
    )
    calibrator, new = RiskCalibrator().fit(**draws.labels(rng, 500)), draws.labels(rng, 500)
    assert "too high" in calibrator.evaluate(new["y_pred"] ** 2, new["y_true"]).verdict


def test_mixed_frames_and_the_wrappers(rng):
    kind, age = rng.choice(["flat", "farm", None], 1000), rng.uniform(0, 9, 1000)
    frame = pd.DataFrame({"kind": kind, "age": np.where(age < 1, np.nan, age)})
    frame["built"] = pd.Timestamp("2020") + pd.to_timedelta(age, "D")
    y = rng.normal(size=1000) * np.where(kind == "farm", 9, 1)
    learned = LearnedCalibrator(random_state=0, train_share=0.05)
    assert learned.promise.startswith("Exact on average")
    learned.fit(0 * y[:400], y[:400], features=frame[:400])
    report = learned.evaluate(0 * y[400:], y[400:], features=frame[400:])
    intervals = learned.predict(0 * y[400:], features=frame[400:])
    assert report.measured == intervals.contains(y[400:]).mean()
    assert report.worst_slab < 0.8  # it had too few rows to learn of the farms
    assert report.to_dict()["options"]["train_share"] == 0.05
    X = age[:, None]
    for wrapper, target, method in [
        (ConformalRegressor(LinearRegression(), cv=3), y, "predict_interval"),
        (
            ConformalRegressor(LinearRegression(), nonconformity="learned", cv=0.1),
            y,
            "predict_interval",
        ),
        (ConformalClassifier(LogisticRegression()), np.where(y > 0, "up", "down"), "predict_set"),
    ]:
        kind_of_promise = wrapper.promise.split()[0]
        report = (
            wrapper.set_params(random_state=0)
            .fit(X[:400], target[:400])
            .evaluate(X[400:], target[400:])
        )
        assert report.measured == getattr(wrapper, method)(X[400:]).contains(target[400:]).mean()
        assert report.promise == wrapper.promise and report.promise.startswith(kind_of_promise)
        assert wrapper.evaluate(X[400:], target[400:], groups=np.arange(600) // 3).overall.n == 200


def test_promises_in_parts_say_so(rng):
    y, units = rng.normal(size=(600, 2)), np.arange(600) // 3
    calibrator = Calibrator("absolute_difference", joint=False, per_unit="all", delta=0.1)
    promise = calibrator.fit(0 * y, y, units=units).promise
    assert "in each output by itself" in promise and "not for all of them at once" in promise
    detector = OutlierDetector(outliers="high", delta=0.1).fit(y[:, 0], groups=units % 2)
    assert "not for all of them at once" in detector.promise


def test_groups_are_judged_with_a_fallback_and_through_a_wrapper(rng):
    groups, y = np.r_[np.arange(5000) % 50, 99], rng.normal(size=5001)
    X, new = np.zeros((5001, 1)), np.where(groups == 0, 9, 0.9 * y)
    options = {"cv": "prefit", "calibrator_params": {"fallback": "marginal"}}
    model = ConformalRegressor(LinearRegression().fit(X, y), **options)
    model.fit(X, y, coverage_groups=groups)
    for units in None, np.arange(5001):
        report = model.evaluate(X, new, coverage_groups=groups, groups=units)
        assert not report.consistent and "in the group 0" in report.verdict
    groups[:20] = 99  # which fell back, and so has no promise of its own
    assert model.evaluate(X, np.where(groups == 99, 9, 0.9 * y), coverage_groups=groups).consistent
