import pickle

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import mean_pinball_loss

from conformal import (
    Boxes,
    Calibrator,
    ConditionalCalibrator,
    Intervals,
    OnlineCalibrator,
    PredictionSets,
    Rejector,
    evaluate,
    metrics,
)
from problems import ALL, problem


def test_the_figures_for_sets():
    mask = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [1, 1, 1], [0, 1, 0]], bool)
    sets = PredictionSets(mask, list("abc"), alpha=0.1)
    report = evaluate(sets, list("abbca"), groups=[1, 1, 2, 2, 2])
    assert (report.coverage, report.mean_size) == (0.6, 1.4)
    assert (report.empty_share, report.singleton_share, report.infinite_share) == (0.2, 0.4, 0.2)
    assert report.by_class == {"a": (1, 2), "b": (1, 2), "c": (1, 1)}
    assert report.by_size == {(0, 1): (1, 3), (2, 3): (2, 2)}
    assert report.worst["group"] == (2, (1, 3))
    assert report.coverage_interval == pytest.approx(tuple(stats.binomtest(3, 5).proportion_ci()))
    assert report.p_value == pytest.approx(stats.binom.cdf(3, 5, 0.9))
    assert report.to_frame().groupby("by").n.sum().tolist() == [5] * 4


def test_the_figures_for_intervals_and_boxes():
    report = evaluate(Intervals([0, 0, 2, -np.inf], [1, 2, 1, 3]), [0.5, 3, 1, 0], alpha=0.5)
    assert (report.coverage, report.empty_share, report.infinite_share) == (0.5, 0.25, 0.25)
    assert report.mean_size == report.interval_score == np.inf
    assert metrics.interval_score(Intervals([0, 0], [1, 2]), [-1, 1], 0.5) == (5 + 2) / 2
    assert metrics.mean_size(Boxes([[0, 0, 2, 3], [1, 0, 0, np.inf]], np.zeros((2, 4)))) == 3
    with pytest.raises(ValueError, match="Pass alpha"):
        evaluate(Intervals([0], [1]), [0])
    with pytest.raises(ValueError, match="promises no coverage"):
        evaluate(Rejector("lac", cost_reject=0.3).fit([0.9], [1]).predict([0.9]), [1])
    with pytest.raises(ValueError, match="no rows"):
        evaluate(Intervals([], [], alpha=0.1), [])


@pytest.mark.parametrize("name", ALL)
def test_every_result_can_be_reported(name, rng):
    y_pred, y = problem(name, rng, 199)
    result = Calibrator(name).fit(y_pred, y).predict(y_pred)
    report = evaluate(result, y)
    assert report.coverage == result.contains(y).mean()
    assert sum(part.n for part in report.by_size.values()) == 199
    assert "consistent with the target of at least 90.0%" in repr(report).replace("\n", " ")


def test_labels_stay_text():
    labels = ["<script>alert(1)</script>", "line\nbreak\x1b[31m"]
    report = evaluate(
        PredictionSets(np.eye(2, dtype=bool), labels, alpha=0.1), labels, groups=labels
    )
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    assert "line break [31m" in repr(report)


@pytest.mark.parametrize("way", ["plain", "groups", "weights", "each output"])
def test_false_alarms_are_as_rare_as_stated(way, rng):
    """Few calibration rows and many test rows, where a binomial test would cry wolf."""
    alarms, runs = [], 400
    for _ in range(runs):
        y = rng.normal(size=(1099, 3) if way == "each output" else 1099)
        more = {"groups": np.arange(1099) % 2, "weights": rng.choice([0.02, 1], 1099, p=[0.6, 0.4])}
        old, new = (
            {way: more[way][rows]} if way in more else {} for rows in (slice(99), slice(99, None))
        )
        calibrator = Calibrator("absolute_difference", joint=False).fit(0 * y[:99], y[:99], **old)
        report = evaluate(calibrator.predict(0 * y[99:], **new), y[99:])
        alarms.append([not report.consistent, report.coverage_interval[1] < 0.9])
    ours, binomial = np.mean(alarms, axis=0)
    assert ours <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / runs)
    assert binomial > 0.1


def test_a_shift_raises_the_alarm(rng):
    y = rng.normal(size=2000)
    intervals = (
        Calibrator("absolute_difference").fit(np.zeros(1000), y[:1000]).predict(np.zeros(1000))
    )
    report = evaluate(intervals, y[1000:] + 0.8)
    assert not report.consistent
    assert "too low" in report.verdict
    assert "clearly above" in evaluate(intervals, y[1000:] / 2).verdict


@pytest.mark.parametrize("way", ["groups", "classes", "weighted groups"])
def test_a_small_cell_is_judged_by_its_own_rows(way, rng):
    alarms, runs, small = [], 300, np.arange(2000) < 40
    for _ in range(runs):
        old, new = rng.random(2000), rng.random(500)
        if way == "classes":
            calibrator = Calibrator("lac", class_conditional=True).fit(old, small)
            result, y = calibrator.predict(new), np.ones(500, bool)
        else:
            more = {"weights": np.ones(2000)} if way == "weighted groups" else {}
            calibrator = Calibrator("absolute_difference").fit(0 * old, old, groups=small, **more)
            result, y = calibrator.predict(0 * old, groups=np.arange(2000) < 500, **more)[:500], new
        alarms.append(not evaluate(result, y).consistent)
    # The rank is rounded up, so the true rate lies a little below 5%.
    assert 0.005 < np.mean(alarms) <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / runs)


def test_a_small_group_does_not_hide_a_fault_in_a_large_one(rng):
    y, small = rng.normal(size=4000), np.arange(4000) < 10
    intervals = (
        Calibrator("absolute_difference").fit(0 * y, y, groups=small).predict(0 * y, groups=small)
    )
    assert not evaluate(intervals, 1.12 * y).consistent


@pytest.mark.parametrize("way", ["weights", "groups"])
def test_a_pytree_keeps_what_the_verdict_needs(way, rng):
    y, more = rng.normal(size=300), {way: rng.choice([1, 30], 300, p=[0.9, 0.1])}
    calibrator = Calibrator("absolute_difference").fit(0 * y, y, **more)
    result = calibrator.predict(np.zeros(300), **{way: np.full(300, 30)})
    twins = [jax.jit(lambda same: same)(result), pickle.loads(pickle.dumps(result))]
    if way == "groups":
        twins.append(jax.vmap(calibrator.to_jax().predict)(np.zeros(300), groups=np.full(300, 30)))
    expected = evaluate(result, 1.3 * y).p_value
    assert [evaluate(twin, 1.3 * y).p_value for twin in twins] == pytest.approx(
        [expected] * len(twins), 1e-4
    )
    assert (
        expected
        > 2
        * evaluate(Intervals(*np.asarray(result).T, alpha=0.1, n_calibration=300), 1.3 * y).p_value
    )


def test_the_verdict_opens_with_a_class_that_is_never_covered(rng):
    labels, p = np.where(np.arange(4000) % 30, "ok", "fraud"), rng.uniform(0, 0.1, 4000)
    for by_class in False, True:
        sets = (
            Calibrator("lac", classes=["ok", "fraud"], class_conditional=by_class)
            .fit(p, labels)
            .predict(p)
        )
        opening = (
            "Coverage is" if by_class else "The class 'fraud' is covered in only 0 of its 134 rows"
        )
        assert evaluate(sets, labels).verdict.startswith(opening)


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_one_sided_bounds_get_finite_figures(side):
    bounds, y, open_end = np.array([3.0, 4, 5, 6]), np.array([1.0, 3, 5, 8]), np.full(4, np.inf)
    if side == "upper":
        report = evaluate(Intervals(-open_end, bounds, alpha=0.25), y)
    else:
        report = evaluate(Intervals(-bounds, open_end, alpha=0.25), -y)
    assert (report.side, report.coverage, report.infinite_share) == (side, 0.75, 0)
    assert report.mean_size == (2 + 1 + 0 + 2) / 4
    assert report.interval_score == pytest.approx(mean_pinball_loss(y, bounds, alpha=0.75) / 0.25)
    assert "inf " not in str(report)


def test_valid_small_groups_are_not_accused(rng):
    old, new, accused = np.arange(400) % 20, np.arange(6000) % 20, []
    for _ in range(60):
        calibrator = Calibrator("absolute_difference").fit(
            np.zeros(400), rng.random(400), groups=old
        )
        report = evaluate(
            calibrator.predict(np.zeros(6000), groups=new), rng.random(6000), groups=new
        )
        accused.append(report.verdict.startswith("The group"))
    assert np.mean(accused) <= 0.05


def test_a_group_is_judged_by_its_own_worst_output(rng):
    y, groups = rng.normal(size=(3000, 2)), np.arange(3000) < 30
    intervals = Calibrator("absolute_difference", joint=False).fit(0 * y, y).predict(0 * y)
    report = evaluate(intervals, y * [1.2, 1] + np.outer(groups, [0, 50]), groups=groups)
    assert report.by_group[True] == (0, 30)
    assert report.verdict.startswith("The group True")


def test_a_small_group_among_features_is_judged_by_its_own_rows(rng):
    features, too_low = np.arange(220) < 20, 0
    for _ in range(200):
        calibrator = ConditionalCalibrator("absolute_difference")
        calibrator.fit(np.zeros(220), rng.normal(size=220), features=features)
        result = calibrator.predict(np.zeros(500), features=np.ones(500))
        too_low += not evaluate(result, rng.normal(size=500)).consistent
    assert stats.binom.ppf(0.001, 200, 0.03) <= too_low <= stats.binom.ppf(0.999, 200, 0.05)


def test_a_one_sided_bound_stays_one_sided_within_a_known_range(rng):
    y = rng.exponential(size=200)
    plain, bounded = (
        evaluate(
            Calibrator("difference", side="upper", bounds=bounds).fit(y * 0, y).predict(y * 0), y
        )
        for bounds in (None, (0, None))
    )
    assert (bounded.side, bounded.interval_score) == ("upper", plain.interval_score)


@pytest.mark.parametrize(("window", "n_updates"), [(99, 0), (None, 4)])
def test_a_moving_threshold_is_given_its_due_doubt(rng, window, n_updates):
    too_low = 0
    for _ in range(200):
        calibrator = OnlineCalibrator("absolute_difference", window=window)
        calibrator.fit(np.zeros(1000), rng.normal(size=1000))
        for y in rng.normal(size=(n_updates, 50)):
            calibrator.update(0 * y, y)
        too_low += not evaluate(
            calibrator.predict(np.zeros(5000)), rng.normal(size=5000)
        ).consistent
    assert stats.binom.ppf(0.001, 200, 0.04) <= too_low <= stats.binom.ppf(0.999, 200, 0.05)
