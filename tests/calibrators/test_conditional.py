"""Groups, classes, weights, delta and p-values."""

import math
from fractions import Fraction

import crepes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import conformal
import oracle
from conformal import Calibrator, ConformalWarning, difficulty_groups, metrics, rows_needed
from problems import ALL, CLASSIFICATION, arrays, assert_same, draw_labels, problem, softmax

seeds = st.integers(0, 2**32).map(np.random.default_rng)
small_cells = pytest.mark.filterwarnings("ignore::conformal.ConformalWarning")


def residuals(scores, alpha=0.1, delta=None, **more):
    return Calibrator("absolute_difference", alpha, delta=delta).fit(0 * scores, scores, **more)


@pytest.mark.parametrize("name", ALL)
def test_groups_are_calibrated_each_by_itself(name, rng):
    y_pred, y = problem(name, rng, 240, tied=True)
    groups = rng.choice(np.array(["a", 1, 2.5], object), 240)
    calibrator = Calibrator(name, 0.2).fit(y_pred, y, groups=groups)
    result = calibrator.predict(y_pred, groups=groups)
    for group in "a", 1, 2.5:
        rows = groups == group
        alone = Calibrator(name, 0.2).fit(y_pred[rows], y[rows])
        np.testing.assert_array_equal(calibrator.threshold_[group], alone.threshold_)
        assert_same(result[rows], alone.predict(y_pred[rows]))


@pytest.mark.parametrize("name", CLASSIFICATION)
@given(rng=seeds)
@small_cells
def test_classes_within_groups_match_brute_force(name, rng):
    y_pred, y = problem(name, rng, 60, classes=3, tied=True)
    groups = rng.integers(2, size=60)
    calibrator = Calibrator(name, 0.2, class_conditional=True).fit(y_pred, y, groups=groups)
    mask = calibrator.predict(y_pred, groups=groups).mask
    for group, label in np.ndindex(2, 3):
        q = oracle.quantile(calibrator.scores_[(groups == group) & (y == label)], 0.2)
        scores = calibrator.score(y_pred, np.full(60, label))
        np.testing.assert_array_equal(mask[groups == group, label], scores[groups == group] <= q)


def test_groups_are_covered_where_the_average_hides_a_failure(rng):
    hard = rng.random(40_000) < 0.2
    y = rng.normal(size=40_000) * np.where(hard, 5, 1)
    fit, new, zeros = slice(20_000), slice(20_000, None), np.zeros(20_000)
    plain = residuals(y[fit]).predict(zeros).contains(y[new])
    mondrian = residuals(y[fit], groups=hard[fit]).predict(zeros, groups=hard[new]).contains(y[new])
    assert plain[hard[new]].mean() < 0.6
    for rows in hard[new], ~hard[new]:
        assert mondrian[rows].mean() == pytest.approx(0.9, abs=4 * np.sqrt(0.18 / rows.sum()))


def many_classes(rng, n, n_classes):
    """The model is sure of the even classes and unsure of the odd ones."""
    y = rng.integers(n_classes, size=n)
    logits = rng.normal(size=(n, n_classes))
    logits[np.arange(n), y] += np.where(y % 2, 2.5, 7)
    return softmax(logits), y


@pytest.mark.parametrize(("mode", "n"), [(True, 6000), ("clustered", 1500)])
@small_cells
def test_hard_classes_are_covered(mode, n, rng):
    found = {mode: [], False: []}
    for _ in range(12):
        data, (probs, y) = many_classes(rng, n, 40), many_classes(rng, 3000, 40)
        for way, coverage in found.items():
            covered = Calibrator("lac", class_conditional=way).fit(*data).predict(probs).contains(y)
            coverage.append([covered[y % 2 == 0].mean(), covered[y % 2 == 1].mean()])
    assert np.mean(found[False], axis=0)[1] < 0.82
    error = 4 * np.std(found[mode], axis=0) / np.sqrt(12)
    assert (np.mean(found[mode], axis=0) >= 0.9 - error).all()
    assert (np.mean(found[mode], axis=0) <= 0.95).all()


def test_clusters_get_the_exact_rank_on_rows_that_clustering_never_saw(rng):
    probs, y = many_classes(rng, 1500, 60)
    calibrator = Calibrator("lac", class_conditional="clustered").fit(probs, y)
    clusters, unseen = oracle.clusters(calibrator.scores_, y, 60, 0.1)
    assert 1 < len(set(clusters)) < 10
    for label in range(60):
        pool = calibrator.scores_[unseen & (clusters[y] == clusters[label])]
        assert calibrator.threshold_[label] == oracle.quantile(pool, 0.1)
    probs[unseen] = probs[unseen][::-1]
    thresholds = calibrator.fit(probs, y).threshold_
    assert len(set(zip(clusters, thresholds, strict=True))) == len(set(clusters))


def test_agreement_with_crepes(rng):
    probs, y = problem("lac", rng, 900, classes=3)
    theirs = crepes.ConformalClassifier().fit(1 - probs[np.arange(600), y[:600]], bins=y[:600])
    p = [
        theirs.predict_p(1 - probs[600:], bins=np.full(300, k), smoothing=False)[:, k]
        for k in range(3)
    ]
    ours = Calibrator("lac", class_conditional=True).fit(probs[:600], y[:600])
    np.testing.assert_allclose(ours.p_values(probs[600:]), np.transpose(p), atol=1e-15)
    np.testing.assert_array_equal(ours.predict(probs[600:]).mask, np.transpose(p) > 0.1)

    y_pred, y = problem("absolute_difference", rng, 405)
    groups = np.arange(405) % 3
    theirs = crepes.ConformalRegressor().fit(y - y_pred, bins=groups)
    ours = Calibrator("absolute_difference").fit(y_pred, y, groups=groups)
    expected = theirs.predict_int(y_pred, bins=groups, confidence=0.9)
    np.testing.assert_allclose(arrays(ours.predict(y_pred, groups=groups)), expected, atol=1e-12)


def test_small_cells_give_one_warning(rng):
    groups = ["big"] * 20 + ["small"] * 3
    with pytest.warns(ConformalWarning, match="at least 9.*group 'small' has 3") as caught:
        calibrator = residuals(rng.random(23), groups=groups)
    assert len(caught) == 1
    assert np.isinf(calibrator.predict([0, 0], groups=["big", "small"]).width).tolist() == [0, 1]
    with pytest.raises(ValueError, match="'new' in 1 of 1 rows"):
        calibrator.predict([0], groups=["new"])
    with pytest.raises(ValueError, match="groups were passed to fit"):
        calibrator.predict([0])
    with pytest.warns(ConformalWarning, match="class 'z' has 0"):
        Calibrator("lac", classes=["y", "z"], class_conditional=True).fit([0.1] * 9, ["y"] * 9)


def test_groups_of_dates_and_of_several_columns(rng, tmp_path):
    days = pd.Series(pd.to_datetime(["2020-01-01", "2020-01-02"] * 20))
    for groups, same in [
        (days, days.tolist()),
        *((kind, kind.tolist()) for kind in (days - days[0], days.dt.to_period("D"))),
        (pd.cut([0.5, 1.5] * 20, [0, 1, 2]), [pd.Interval(0, 1), pd.Interval(1, 2)] * 20),
        (days.dt.tz_localize("UTC"), days.dt.tz_localize("UTC").tolist()),
        (pd.DataFrame({"shop": ["a", "b"] * 20, "size": 1}), [("a", 1), ("b", 1)] * 20),
    ]:
        calibrator = residuals(np.tile([1.0, 2.0], 20), groups=groups)
        calibrator.save(tmp_path / "groups")
        upper = conformal.load(tmp_path / "groups").predict(np.zeros(40), groups=same).upper
        assert upper[:2] == pytest.approx([1, 2])


def test_difficulty_groups(rng):
    values = rng.random(1000)
    assert np.bincount(difficulty_groups(values, values, 4)).tolist() == [250] * 4
    tied = rng.choice([0.1, 0.2, 0.3], 1000, p=[0.7, 0.2, 0.1])
    groups = difficulty_groups(tied, tied)
    assert len(set(zip(tied, groups, strict=True))) == 3
    np.testing.assert_array_equal(difficulty_groups(np.float32(tied), tied), groups)
    assert set(difficulty_groups([-9, 9], tied)) <= set(groups)


@given(rng=seeds, alpha=st.sampled_from([0.1, 0.25, 0.5]))
@small_cells
def test_weights_match_brute_force(rng, alpha):
    scores, weights = rng.integers(1, 9, 30).astype(float), rng.integers(4, size=30)
    own = np.arange(12)
    found = residuals(scores, alpha, weights=weights).predict(0 * own, weights=own).upper
    for weight, upper in zip(own, found, strict=True):
        need = (1 - Fraction(str(alpha))) * (weights.sum() + weight)
        expected = min([s for s in scores if weights[scores <= s].sum() >= need], default=np.inf)
        assert upper == pytest.approx(expected)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("weight", [0.1, 1e-200, 7e300])
def test_equal_weights_are_no_weights(name, weight, rng):
    y_pred, y = problem(name, rng, 79)
    weights = np.full(79, weight)
    weighted, plain = (
        Calibrator(name).fit(y_pred, y, weights=weights),
        Calibrator(name).fit(y_pred, y),
    )
    assert_same(weighted.predict(y_pred, weights=weights), plain.predict(y_pred))
    np.testing.assert_array_equal(weighted.threshold_, plain.threshold_)
    assert (weighted.p_values(y_pred, y, weights=weights) == plain.p_values(y_pred, y)).all()
    assert weighted.effective_n_ == plain.effective_n_ == 79


@small_cells
def test_weights_undo_a_covariate_shift(rng):
    found = []
    for _ in range(200):
        x, x_new = rng.normal(0, 1, 300), rng.normal(1, 1, 200)
        y, y_new = (rng.normal(size=len(v)) * np.exp(v) for v in (x, x_new))
        weighted = residuals(y, weights=np.exp(x)).predict(0 * x_new, weights=np.exp(x_new))
        found.append(
            [r.contains(y_new).mean() for r in (residuals(y).predict(0 * x_new), weighted)]
        )
    plain, weighted = np.mean(found, axis=0)
    assert plain < 0.75
    assert 0.9 - 4 * np.std(found, axis=0)[1] / np.sqrt(200) <= weighted <= 0.94


def test_weights_that_are_refused_or_too_heavy():
    scores = np.arange(20.0)
    for weights, message in (-scores, "negative"), (0 * scores, "all zero"), ([1], "shape"):
        with pytest.raises(ValueError, match=message):
            residuals(scores, weights=weights)
    calibrator = residuals(scores, weights=np.tile([1, 3], 10))
    assert calibrator.effective_n_ == pytest.approx(16)
    with pytest.warns(ConformalWarning, match=r"1 of 2 rows.*effective size 16"):
        assert np.isinf(calibrator.predict([0, 0], weights=[1, 50]).upper).tolist() == [0, 1]
    with pytest.raises(ValueError, match="weights were passed to fit"):
        calibrator.predict([0])


@pytest.mark.parametrize(("alpha", "delta"), [(0.1, 0.1), (0.5, 0.5), (0.2, 0.01), (0.25, 0.75)])
@small_cells
def test_delta_takes_the_smallest_rank_that_is_enough(alpha, delta):
    a, d = Fraction(str(alpha)), Fraction(str(delta))
    for n in range(1, 70):
        short = [
            sum(math.comb(n, j) * (1 - a) ** j * a ** (n - j) for j in range(k, n + 1))
            for k in range(1, n + 1)
        ]
        expected = next((k for k, chance in enumerate(short, 1) if chance <= d), np.inf)
        assert residuals(np.arange(1.0, n + 1), alpha, delta).threshold_ == expected
        assert (expected < np.inf) == (n >= rows_needed(alpha, delta=delta))


def test_delta_makes_short_coverage_rare(rng):
    draws = rng.random((600, 200))  # uniform scores: the threshold is the coverage
    plain, safe = (
        np.mean([residuals(s, delta=d).threshold_ < 0.9 for s in draws]) for d in (None, 0.1)
    )
    expected = stats.beta.cdf(0.9, 186, 15)
    assert plain > 0.35
    assert expected < 0.1
    assert safe == pytest.approx(expected, abs=4 * np.sqrt(0.09 / 600))


def test_components_share_delta_and_groups_do_not(rng):
    y = rng.normal(size=400)
    tails = Calibrator("difference", 0.2, delta=0.2).fit(0 * y, y).threshold_
    assert (
        tails[1] == Calibrator("difference", 0.1, delta=0.1, side="upper").fit(0 * y, y).threshold_
    )
    by_group = residuals(y, delta=0.1, groups=np.arange(400) // 200).threshold_
    assert by_group[0] == residuals(y[:200], delta=0.1).threshold_


def test_rows_needed_for_a_tolerance():
    def chance(n):
        k = oracle.rank(n, 0.1)
        return np.diff(stats.beta.cdf([0.85, 0.95], k, n + 1 - k))[0]

    assert rows_needed(0.1, tolerance=0.05) == next(n for n in range(9, 999) if chance(n) >= 0.9)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("more", [(), ("groups",), ("weights",), ("groups", "weights")], ids=str)
@small_cells
def test_p_values_above_alpha_are_the_result(name, more, rng):
    (y_pred, y), is_sets = (
        problem(name, rng, 158, tied=name in CLASSIFICATION),
        name in CLASSIFICATION,
    )
    extras = {"groups": np.arange(158) % 2, "weights": rng.integers(1, 4, 158)}
    extras = {key: extras[key] for key in more}
    calibrator = Calibrator(name, class_conditional=is_sets and len(more) == 2).fit(
        y_pred, y, **extras
    )
    own = calibrator.p_values(y_pred, y, **extras)
    for alpha in (0.05, 0.1, 0.25, 0.5):
        result = calibrator.predict(y_pred, alpha=alpha, **extras)
        np.testing.assert_array_equal(own > alpha, result.contains(y))
        for rows in [y_pred, np.float32(y_pred)] * is_sets:
            mask = calibrator.predict(rows, alpha=alpha, **extras).mask
            np.testing.assert_array_equal(calibrator.p_values(rows, **extras) > alpha, mask)


def test_p_values_follow_their_formula_and_are_uniform(rng):
    probs = softmax(rng.normal(size=(3000, 4)))
    y = draw_labels(rng, probs)
    calibrator = Calibrator("lac").fit(probs[:1500], y[:1500])
    p = calibrator.p_values(probs[1500:])
    expected = (1 + (calibrator.scores_ >= 1 - probs[1500:, :, None]).sum(axis=2)) / 1501
    np.testing.assert_array_equal(p, expected)
    own = calibrator.p_values(probs[1500:], y[1500:])
    assert stats.ks_2samp(own, np.arange(1, 1501) / 1501).pvalue > 1e-3
    np.testing.assert_array_equal(metrics.credibility(p), np.sort(p)[:, -1])
    np.testing.assert_array_equal(metrics.confidence(p), 1 - np.sort(p)[:, -2])
    with pytest.raises(ValueError, match="Pass y_true"):
        residuals(np.ones(9)).p_values([0])
