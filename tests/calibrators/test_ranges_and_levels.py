"""Known ranges, counts, several levels, levels by class, and the fallback."""

import jax
import numpy as np
import pytest
from scipy import stats

import conformal
import oracle
from conformal import (
    Calibrator,
    ConformalWarning,
    CQRCalibrator,
    CrossCalibrator,
    OnlineCalibrator,
    get_score,
    register_score,
)
from conformal.scores import check_score
from problems import ALL, REGRESSION, arrays, assert_same, problem


@pytest.mark.parametrize("name", [name for name in REGRESSION if "box" not in name])
@pytest.mark.parametrize("side", ["both", "upper"])
def test_only_impossible_values_are_left_out(name, side, rng):
    y_pred, y = problem(name, rng, 80)
    y, grid = y.round().clip(5, 9), np.arange(5, 10)
    known = Calibrator(name, 0.2, side=side, bounds=(4.5, 9), integer=True).fit(y_pred, y)
    found = known.predict(y_pred)
    assert set(arrays(found)[~found.is_empty].ravel()) <= set(grid)
    if side == "both" or not name.startswith("user_"):  # a user's tails meet at a whole number
        plain = Calibrator(name, 0.2, side=side).fit(y_pred, y).predict(y_pred)
        for value in grid:
            np.testing.assert_array_equal(*(r.contains(np.full(80, value)) for r in (found, plain)))
    np.testing.assert_array_equal(found.contains(y), known.p_values(y_pred, y) > 0.2)


@pytest.mark.parametrize("bounds", [None, (0, None), (0, 60)])
def test_a_poisson_log_probability(bounds, rng):
    @register_score("poisson", task="regression", input="points")
    def poisson(y_pred, y_true):
        assert (y_true == np.round(y_true)).all()
        assert bounds is None or y_true.min() >= 0
        return -stats.poisson.logpmf(y_true, y_pred)

    rate, grid = rng.uniform(0.1, 25, 200), np.arange(80)
    calibrator = Calibrator("poisson", bounds=bounds, integer=True).fit(rate, rng.poisson(rate))
    found = calibrator.predict(new := np.r_[rate[:40], 55])
    inside = (found.lower[:, None] <= grid) & (grid <= found.upper[:, None])
    expected = -stats.poisson.logpmf(grid, new[:, None]) <= calibrator.threshold_
    np.testing.assert_array_equal(inside, expected & (grid <= ((bounds or (0, 0))[1] or 99)))


def test_a_score_that_is_undefined_beyond_its_bounds(rng):
    @register_score("angle", task="regression", input="points")
    def angle(y_pred, y_true):
        assert (abs(y_true) <= 1).all()
        return abs(np.arcsin(y_true) - np.arcsin(y_pred))

    y_pred = rng.uniform(-1, 1, 99)
    calibrator = Calibrator("angle", bounds=(-1, 1)).fit(
        y_pred, (y_pred + rng.normal(0, 0.2, 99)).clip(-1, 1)
    )
    angles = np.arcsin(y_pred)[:, None] + calibrator.threshold_ * np.array([-1, 1])
    expected = np.sin(angles.clip(-np.pi / 2, np.pi / 2))
    np.testing.assert_allclose(arrays(calibrator.predict(y_pred)), expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*needs at least")
def test_every_calibrator_keeps_to_the_range(tmp_path):
    known, y = {"bounds": (0, 10), "integer": True}, np.arange(9) % 3
    for n, expected in (9, [[0, 2], [8, 10]]), (3, [[0, 10], [0, 10]]):
        fitted = [
            kind("absolute_difference", **known).fit(0 * y[:n], y[:n])
            for kind in (Calibrator, OnlineCalibrator)
        ]
        fitted[0].save(tmp_path / "saved")
        results = [
            each.predict([0.5, 9.5]) for each in (*fitted, conformal.load(tmp_path / "saved"))
        ]
        results.append(jax.jit(fitted[0].to_jax().predict)(np.array([0.5, 9.5])))
        results.append(
            CQRCalibrator(**known).fit(np.zeros((n, 2)), y[:n]).predict([[0.5, 0.5], [9.5, 9.5]])
        )
        crossed = CrossCalibrator("absolute_difference", **known).fit(0 * y[:n], y[:n], folds=y[:n])
        for result in *results, crossed.predict([[0.5, 9.5]] * 3):
            assert arrays(result).tolist() == expected


def test_values_and_options_that_contradict_the_range():
    for options, message in [
        ({"bounds": (0, 1)}, r"outside the bounds \[0, 1\] in 1 of 3 rows \(first: 2\)"),
        ({"integer": True}, r"not whole in 1 of 3 rows \(first: 1\)"),
        ({"bounds": (2, 1)}, "no possible value"),
        ({"bounds": (0.2, 0.8), "integer": True}, "no possible value"),
        ({"bounds": 0}, r"must be \(low, high\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            Calibrator("absolute_difference", 0.5, **options).fit([0, 0, 0], [0, 0.5, 2])
    with pytest.raises(ValueError, match="does not apply"):
        Calibrator("lac", integer=True)
    on_the_bound = Calibrator("absolute_difference", 0.5, bounds=(-np.inf, 0.1)).fit(
        [0], np.float32([0.1])
    )
    assert on_the_bound.predict([0]).contains(np.float32([0.1]))


@pytest.mark.parametrize("name", ALL)
def test_several_levels_are_each_level_alone(name, rng):
    (y_pred, y), more = (
        problem(name, rng, 200),
        {"groups": np.arange(200) % 2, "weights": rng.uniform(1, 2, 200)},
    )
    calibrator = Calibrator(name).fit(y_pred, y, **more)
    by_level = calibrator.predict(y_pred, alpha=[0.2, 0.5, 1 - 0.9], **more)
    assert list(by_level) == [0.2, 0.5, 1 - 0.9]
    for alpha, result in by_level.items():
        assert result.alpha == pytest.approx(alpha)
        assert_same(result, calibrator.predict(y_pred, alpha=alpha, **more))


def test_several_levels_score_the_rows_once(rng):
    calls = []
    register_score("counted", task="classification")(
        lambda p, y: calls.append(1) or -p[range(len(y)), y]
    )
    probs, y = problem("lac", rng, 99)
    calibrator, crossed = (
        Calibrator("counted").fit(probs, y),
        CrossCalibrator("lac").fit(probs, y, folds=0 * y),
    )
    calls.clear()
    by_level = calibrator.predict(probs, alpha=np.array([0.5, 0.2, 0.05]))
    assert len(calls) == 5  # one for each class
    assert_same(crossed.predict([probs], alpha=(0.5, 0.2))[0.2], by_level[0.2])
    with pytest.raises(ValueError, match="alpha is empty"):
        calibrator.predict(probs, alpha=[])


def test_levels_stay_nested_where_a_group_begins_to_fall_back():
    y, groups = np.r_[np.full(5, 50), np.ones(200)], ["hard"] * 5 + ["easy"] * 200
    with pytest.warns(ConformalWarning, match="too few to pool"):
        calibrator = Calibrator("absolute_difference", fallback="marginal")
        calibrator.fit(0 * y, y, groups=groups)
        by_level = calibrator.predict([0], alpha=[0.05, 0.5], groups=["hard"])
    assert [result.upper[0] for result in by_level.values()] == pytest.approx([50, 50])


def test_each_class_is_covered_at_its_own_level(rng):
    probs, y = problem("lac", rng, 6000, classes=3)
    labels, calibrator = (
        np.take(["ok", "odd", "fraud"], y),
        Calibrator(
            "lac", 0.2, classes=["ok", "odd", "fraud"], class_alpha={"fraud": 0.02, "odd": 0.5}
        ),
    )
    sets = calibrator.fit(probs[:3000], labels[:3000]).predict(probs[3000:])
    report = conformal.evaluate(sets, labels[3000:])
    for label, alpha in {"ok": 0.2, "odd": 0.5, "fraud": 0.02}.items():
        assert report.by_class[label].rate == pytest.approx(
            1 - alpha, abs=4 * np.sqrt(alpha * (1 - alpha) / 450)
        )
    assert report.alpha == pytest.approx(np.take([0.2, 0.5, 0.02], y[3000:]).mean())
    assert report.verdict.startswith("Coverage is")
    with pytest.warns(ConformalWarning, match="alpha=0.02 needs at least 49.*class 'fraud' has"):
        calibrator.fit(probs[:60], labels[:60])
    with pytest.raises(ValueError, match="'frau', which is not among the classes"):
        Calibrator("lac", class_alpha={"frau": 0.1}).fit(probs, y)


def test_small_and_unseen_groups_take_each_tail_of_all_rows(rng):
    y, groups = rng.normal(size=100), ["small"] * 5 + ["big"] * 95
    calibrator = Calibrator("difference", fallback="marginal").fit(0 * y, y, groups=groups)
    assert (calibrator.fallback_, list(calibrator.threshold_)) == (["small"], ["big", "small"])
    expected = [
        [-oracle.quantile(-rows, 0.05), oracle.quantile(rows, 0.05)] for rows in (y[5:], y, y)
    ]
    np.testing.assert_allclose(
        arrays(calibrator.predict([0, 0, 0], groups=["big", "small", "new"])), expected
    )
    with pytest.warns(ConformalWarning, match="at least 19 calibration rows, but there are 8"):
        calibrator.fit(0 * y[:8], y[:8], groups=groups[:8])


@pytest.mark.parametrize("n_classes", [3, 30_000])
def test_the_pairs_that_fell_back(n_classes, rng):
    y, groups = np.arange(40) % 2, ["a"] * 36 + ["b"] * 4
    probs = problem("lac", rng, 40, classes=n_classes)[0]
    calibrator = Calibrator("lac", class_conditional=True, fallback="marginal").fit(
        probs, y, groups=groups
    )
    assert calibrator.fallback_[0] == ("a", 2)
    assert len(calibrator.fallback_) == 2 * n_classes - 2
    found = calibrator.predict(probs, groups=["c"] * 40)
    assert_same(found, Calibrator("lac").fit(probs, y).predict(probs))


def test_ordinal_sets_have_no_gaps(rng):
    probs, y = problem("ordinal", rng, 300, classes=8, tied=True)
    for sets in Calibrator("ordinal").fit(probs, y).predict(probs, alpha=[0.1, 0.3, 0.6]).values():
        assert (
            np.abs(np.diff(np.pad(sets.mask, ((0, 0), (1, 1))).astype(int))).sum(axis=1) == 2
        ).all()


def test_the_log_score_with_an_offset():
    check_score(get_score("log_difference", offset=1))
    calibrator = Calibrator(get_score("log_difference", offset=1), 0.5).fit([1, 1, 1], [0, 1, 7])
    np.testing.assert_allclose(arrays(calibrator.predict([9])), [[4, 39]])
    assert calibrator.predict([1]).contains([0])
    for data, message in (
        (([-1], [1]), "y_pred has values of -1 or less"),
        (([1], [-2]), "y_true has values below -1"),
    ):
        with pytest.raises(ValueError, match=message):
            calibrator.fit(*data)


def test_levels_stay_nested_where_an_empty_set_is_filled(rng):
    p = np.r_[np.linspace(0.01, 0.1, 19), np.linspace(0.25, 0.95, 19)]
    calibrator = Calibrator("lac", class_conditional=True, allow_empty=False)
    by_level = calibrator.fit(np.c_[1 - p, p], np.repeat([0, 1], 19)).predict(
        [[0.6, 0.4]], alpha=[0.1, 0.5]
    )
    assert [sets.to_list() for sets in by_level.values()] == [[[0, 1]], [[0]]]
    cross = conformal.CrossCalibrator("lac", allow_empty=False)
    cross.fit([[0.5, 0.25, 0.25]] * 90, [0] * 90, folds=np.arange(90) % 3)
    outputs = [[[0.45, 0.55, 0]], [[0.45, 0.55, 0]], [[0.45, 0, 0.55]]]
    assert cross.predict(outputs, alpha=0.5).to_list() == [[1]]
    by_level = cross.predict(outputs, alpha=[0.5, 0.9])
    assert [sets.to_list() for sets in by_level.values()] == [[[0, 1]], [[0]]]
