import math
import pickle
from collections import deque

import numpy as np
import pytest
from scipy import stats

import conformal
from conformal import Calibrator, ConformalWarning, NotFittedError, OnlineCalibrator
from problems import ALL, assert_same, problem

every_method = pytest.mark.parametrize("method", ["aci", "dtaci", "pid"])


def shifting(rng, n=2000):
    return rng.normal(size=n) * np.where(np.arange(n) < n // 2, 1, 3) + 2 * (np.arange(n) > n // 2)


def started(y, **options):
    return OnlineCalibrator("absolute_difference", **options).fit(0 * y, y)


def run(calibrator, y, delay=0, issued=True, stored=lambda result: result):
    """Predict each row, and hand in its label `delay` rows later."""
    waiting, results = deque(), []
    for value in y:
        results.append(calibrator.predict([0]))
        waiting.append(([value], results[-1]))
        if len(waiting) > delay:
            label, result = waiting.popleft()
            calibrator.update([0], label, issued=stored(result) if issued else None)
    return np.array([result.upper[0] for result in results])


@every_method
def test_coverage_holds_through_a_shift_that_breaks_split_calibration(method, rng):
    past, y = rng.normal(size=200), shifting(rng)
    upper = run(started(past, method=method), y)
    assert (abs(y) <= upper).mean() == pytest.approx(0.9, abs=0.015)
    assert np.isinf(upper).mean() < 0.05
    assert (
        Calibrator("absolute_difference").fit(0 * past, past).predict(0 * y).contains(y).mean()
        < 0.7
    )


@pytest.mark.parametrize("method", ["aci", "dtaci"])
def test_a_jump_in_level_leaves_the_threshold_finite(method, rng):
    y = rng.normal(size=600) + 8 * (np.arange(600) > 100)
    upper = run(started(rng.normal(size=200), method=method), y)
    assert np.isfinite(upper).all()
    assert (abs(y) <= upper).mean() == pytest.approx(0.9, abs=0.02)


def test_aci_follows_its_recursion(rng):
    y = shifting(rng, 400)
    past, level, expected = list(abs(rng.normal(size=50))), 0.1, []
    found = run(started(np.array(past), window=60, step=0.0213), y, issued=False)
    for value in abs(y):
        k = math.ceil((len(past) + 1) * (1 - level))
        if k <= len(past) and level > 0.0213 * 0.9:
            expected.append(sorted(past)[k - 1])
        else:
            expected.append(max(past) + np.ptp(past) / 2 if level > 0 else np.inf)
        level += 0.0213 * (0.1 - (value > expected[-1]))
        past = [*past, value][-60:]
    np.testing.assert_allclose(found, expected)


def test_dtaci_follows_its_recursion(rng):
    y, past = shifting(rng, 600), list(abs(rng.normal(size=50)))
    found = run(started(np.array(past), method="dtaci", window=200), y)
    steps, levels, weights = 0.001 * 2.0 ** np.arange(8), np.full(8, 0.1), np.ones(8)
    rate, expected = math.sqrt(3 / 500) * math.sqrt((math.log(4000) + 2) / (0.01 * 0.81)), []
    for value in abs(y):
        k = math.ceil((len(past) + 1) * (1 - np.average(levels, weights=weights)))
        expected.append(sorted(past)[k - 1] if k <= len(past) else np.inf)
        beta = (1 + sum(score >= value for score in past)) / (len(past) + 1)
        weights *= np.exp(-rate * np.maximum(0.1 * (beta - levels), 0.9 * (levels - beta)))
        weights = 0.999 * weights + 0.001 * weights.mean()
        levels += steps * (0.1 - (beta <= levels))
        past = [*past, value][-200:]
    np.testing.assert_allclose(found, expected)


def test_dtaci_has_no_step_and_takes_many_rows_at_once(rng):
    with pytest.raises(ValueError, match="chooses its own step"):
        OnlineCalibrator("lac", method="dtaci", step=0.1)
    calibrator, thresholds = started(rng.normal(size=500), method="dtaci"), []
    for y in rng.normal(size=(20, 500)):
        thresholds.append(calibrator.update(0 * y, y).threshold_)
    assert stats.norm.ppf(0.92) < min(thresholds) < max(thresholds) < stats.norm.ppf(0.98)


def test_dtaci_keeps_its_bound_when_the_experts_are_misled(rng):
    calibrator = started(rng.normal(size=200), method="dtaci")
    always_missed = conformal.Intervals([5], [6])
    for t in range(1, 21):
        calibrator.update([0], [0], issued=always_missed)
        assert np.isinf(calibrator.threshold_) == (0.9 * t >= math.pi / 2 * math.sqrt(t + 100))


def test_pid_follows_its_recursion(rng):
    y, past = shifting(rng, 400), list(abs(rng.normal(size=99)))
    found = run(started(np.array(past), method="pid"), y)
    q, excess, expected = sorted(past)[89], 0, []
    for t, value in enumerate(abs(y), 100):
        expected.append(q + np.ptp(past) * math.tan(excess / math.sqrt(t)))
        surplus = (value > expected[-1]) - 0.1
        q, excess, past = q + 0.1 * np.ptp(past) * surplus, excess + surplus, [*past, value][-100:]
    np.testing.assert_allclose(found, expected)


def test_the_bounds_hold_against_an_adversary(rng):
    for method, bound in ("aci", 0.1 / 0.05), ("pid", math.pi / 2 * math.sqrt(700)):
        calibrator, missed = started(rng.normal(size=50), method=method, step=0.05), 0
        for _ in range(600):
            result = calibrator.predict([0])
            value = np.nan_to_num(abs(result.upper) * 1.01 + 1, posinf=0)
            missed += not result.contains(value)
            calibrator.update([0], value, issued=result)
        assert missed - 60 <= bound + 1


@every_method
def test_late_labels_need_the_result_that_was_issued(method, rng):
    y, past = np.exp(np.arange(1500) / 150) * rng.uniform(0.8, 1, 1500), rng.uniform(0.8, 1, 50)
    options = {"method": method, "window": 50, "step": 0.02 if method == "aci" else None}
    with_result, without = (
        (y <= run(started(past, **options), y, 20, issued)).mean() for issued in (True, False)
    )
    # The errors grow without end, so the misses run close to each method's proven bound.
    excess = 20 + (0.92 / 0.02 if method == "aci" else math.pi / 2 * (math.sqrt(1600) + 20))
    assert with_result == pytest.approx(0.9, abs=excess / 1500)
    assert without < 0.8


@every_method
@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_the_scale_of_y_does_not_matter(method, scale, rng):
    past, y = rng.normal(size=50), shifting(rng, 200)
    scaled = run(started(past * scale, method=method), y * scale)
    np.testing.assert_array_equal(scaled / scale, run(started(past, method=method), y))


@every_method
def test_each_series_has_its_own_state(method, rng):
    y = np.c_[shifting(rng, 160), 50 * rng.normal(size=160)]
    together = OnlineCalibrator("absolute_difference", method=method)
    together.fit(np.zeros(30), y[:30, 0], groups=["old"] * 30)
    with pytest.raises(ValueError, match="'new'"):
        together.predict([0], groups=["new"])
    together.update(np.zeros(3), y[:3, 1], groups=["new"] * 3)
    alone = [
        started(y[:30, 0], method=method),
        OnlineCalibrator("absolute_difference", method=method),
    ]
    with pytest.raises(NotFittedError):
        alone[1].predict([0])
    alone[1].update(np.zeros(3), y[:3, 1])
    for row in y[30:]:
        together.update([0, 0], row[::-1], groups=["new", "old"])
        for calibrator, value in zip(alone, row, strict=True):
            calibrator.update([0], [value])
    assert together.threshold_ == {"old": alone[0].threshold_, "new": alone[1].threshold_}


@every_method
@pytest.mark.parametrize("name", ALL)
def test_any_score_starts_as_split_and_resumes_identically(name, method, rng, tmp_path):
    y_pred, y = problem(name, rng, 200)
    calibrator = OnlineCalibrator(name, 0.2, method=method, window=80).fit(y_pred[:80], y[:80])
    assert_same(
        calibrator.predict(y_pred), Calibrator(name, 0.2).fit(y_pred[:80], y[:80]).predict(y_pred)
    )
    calibrator.update(y_pred[80:100], y[80:100]).save(tmp_path / "online")
    resumed = conformal.load(tmp_path / "online")
    for rows in np.arange(100, 200).reshape(-1, 20):
        issued = calibrator.predict(y_pred[rows])
        assert_same(resumed.predict(y_pred[rows]), issued)
        calibrator.update(y_pred[rows], y[rows], issued=issued)
        resumed.update(y_pred[rows], y[rows])
    with np.load(tmp_path / "online") as file:
        assert file["scores"].size == 80 * np.size(calibrator.threshold_)


def test_each_tail_is_tracked_by_itself(rng):
    y, past = shifting(rng, 1500), rng.normal(size=100)
    calibrator, sides = OnlineCalibrator("difference", 0.2, method="pid").fit(0 * past, past), []
    for value in y:
        result = calibrator.predict([0])
        sides.append([value < result.lower[0], value > result.upper[0]])
        calibrator.update([0], [value], issued=result)
    assert np.mean(sides, axis=0) == pytest.approx([0.1, 0.1], abs=0.015)


def test_a_failed_update_changes_nothing(rng):
    calibrator = started(rng.normal(size=30))
    before, issued = calibrator.threshold_, calibrator.predict([0, 0])
    with pytest.raises(ValueError, match="issued has 2 rows"):
        calibrator.update([0], [9], issued=issued)
    with pytest.raises(TypeError, match="must be the Intervals"):
        calibrator.update([0], [9], issued=(0, 1))
    with pytest.raises(ConformalWarning, match="Pass step="):
        calibrator.update(np.zeros(500), np.full(500, 9))
    assert (calibrator.update([], []).threshold_, calibrator.n_) == (before, 30)
    with pytest.raises(ValueError, match="at least 9"):
        started(np.ones(20), window=5)


def test_pid_is_as_steady_with_late_labels_as_without(rng, tmp_path):
    past, y = rng.normal(size=200), rng.normal(size=1500)
    calibrator = started(past, method="pid")
    upper = run(calibrator, y, 48)
    assert upper.mean() == pytest.approx(1.645, rel=0.1)
    assert (abs(y) <= upper).mean() == pytest.approx(0.9, abs=0.02)
    assert (
        upper.std() < 0.3 < 1 < run(started(past, method="pid", step=0.1), y, 48).clip(0, 25).std()
    )
    calibrator.save(tmp_path / "late")
    np.testing.assert_array_equal(
        run(conformal.load(tmp_path / "late"), y[:60], 5), run(calibrator, y[:60], 5)
    )


def test_other_series_rows_are_no_delay(rng):
    y, groups = rng.normal(size=(150, 30)), np.arange(30)
    one_by_one, together = (
        OnlineCalibrator("absolute_difference", method="pid").fit(
            np.zeros(600), y[:20].ravel(), groups=np.tile(groups, 20)
        )
        for _ in range(2)
    )
    for row in y[20:30]:
        issued = one_by_one.predict(0 * row, groups=groups)
        for series in groups:
            one_by_one.update([0], row[[series]], groups=[series], issued=issued[series])
        together.update(0 * row, row, groups=groups)
    assert one_by_one.threshold_ == together.threshold_


@pytest.mark.parametrize("name", ["raps", "difference", "cqr", "bbox_difference"])
def test_a_result_for_other_rows_is_refused(name, rng):
    (y_pred, y), groups = problem(name, rng, 200), np.arange(200) % 2
    calibrator = OnlineCalibrator(name, 0.2).fit(y_pred, y, groups=groups)
    issued = pickle.loads(pickle.dumps(calibrator.predict(y_pred, groups=groups)))
    calibrator.update(y_pred[50:90], y[50:90], groups=groups[50:90])
    foreign = (
        OnlineCalibrator(name, 0.3).fit(y_pred, y, groups=groups).predict(y_pred, groups=groups)
    )
    for result, message in (
        (issued[2:22], "not made from"),
        (issued[1:21], "another series"),
        (foreign[:20], "another calibrator"),
    ):
        with pytest.raises(ValueError, match=message):
            calibrator.update(y_pred[:20], y[:20], groups=groups[:20], issued=result)
    assert (
        calibrator.update(y_pred[:20].round(4), y[:20], groups=groups[:20], issued=issued[:20]).n_
        == 260
    )


def test_the_bound_for_two_tails_is_the_sum_of_theirs(rng):
    calibrator, missed = (
        OnlineCalibrator("difference", method="pid").fit(np.zeros(50), rng.normal(size=50)),
        0,
    )
    for _ in range(300):
        result = calibrator.predict([0])
        ends = [
            end
            for end in (2 * abs(result.upper[0]) + 1, -2 * abs(result.lower[0]) - 1)
            if math.isfinite(end)
        ]
        missed += not result.contains(ends[:1] or [0])
        calibrator.update([0], ends[:1] or [0], issued=result)
    one_tail = 1 + math.pi / 2 * math.sqrt(400)
    assert one_tail < missed - 30 <= 2 * one_tail


def test_one_straggler_does_not_slow_pid_down(rng):
    calm, wild = rng.normal(size=500), rng.normal(0, 5, 60)

    def coverage(is_late):
        online = OnlineCalibrator("absolute_difference", method="pid")
        early = online.fit(np.zeros(100), calm[:100]).predict([0.0])
        for y in calm[100:]:
            online.update([0.0], [y])
        online.update([0.0], [0.0], issued=early if is_late else None)
        covered = []
        for y in wild:
            issued = online.predict([0.0])
            covered.append(issued.contains([y])[0])
            online.update([0.0], [y], issued=issued)
        return np.mean(covered)

    assert coverage(is_late=True) == pytest.approx(coverage(is_late=False), abs=0.06)


@every_method
def test_labels_hundreds_of_rows_late(method, rng):
    y = rng.normal(size=1500)
    upper = run(started(rng.normal(size=200), method=method), y, 300)
    assert 1.3 < upper.min() <= upper.max() < 2.3


def test_pid_stays_finite_while_a_shift_s_labels_are_on_their_way(rng):
    upper = run(started(rng.normal(size=200), method="pid"), 3 * rng.normal(size=1500), 200)
    # It runs wide afterwards, to make up for the rows that it missed meanwhile.
    assert 3 * 1.645 < upper[-500:].min() <= upper.max() < 2 * 3 * 1.645


def test_a_result_rebuilt_from_its_bounds(rng):
    past, y = rng.normal(size=200), rng.normal(size=200)

    def with_count(result):
        return conformal.Intervals(result.lower, result.upper, n_calibration=result.n_calibration)

    def bare(result):
        return conformal.Intervals(result.lower, result.upper)

    def upper(delay, **how):
        return run(started(past, method="pid"), y, delay, **how)

    np.testing.assert_allclose(upper(48, stored=with_count), upper(48))
    np.testing.assert_array_equal(upper(0, stored=bare), upper(0))
    with pytest.warns(ConformalWarning, match="Store each result's n_calibration"):
        upper(48, stored=bare)
