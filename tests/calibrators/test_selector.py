import numpy as np
import pytest
from mapie.risk_control import BinaryClassificationController
from scipy import stats
from statsmodels.stats.multitest import multipletests

import oracle
from conformal import ConformalWarning, Rejector, Selector

uncertified = pytest.mark.filterwarnings("ignore:No threshold can be certified")
GRID = (np.arange(20_000) + 0.5) / 20_000


def draw(rng, n, chance=lambda x: x):
    x = rng.choice(GRID, n)
    return x, rng.random(n) < chance(x)


@pytest.mark.parametrize("n_values", [10**9, 25])
def test_recall_on_average(n_values, rng):
    y = np.arange(40) < 19
    draws = rng.integers(n_values, size=(1500, 2, 40))
    recall = np.mean([Selector(recall=0.8).fit(old, y).predict(new) for old, new in draws])
    assert 0.8 - 0.011 < recall < 0.8 + 1 / n_values + 0.011  # four standard errors


def test_recall_with_delta(rng):
    selector, runs = Selector(recall=0.9, delta=0.1), 800
    short = [selector.fit(rng.random(200), np.ones(200)).threshold_ > 0.1 for _ in range(runs)]
    exact = stats.binom.cdf(stats.binom.ppf(0.1, 200, 0.1) - 1, 200, 0.1)
    assert abs(np.mean(short) - exact) < 3 * np.sqrt(exact / runs)


@uncertified
@pytest.mark.parametrize("n_values", [10**9, 12])
@pytest.mark.parametrize(
    ("chance", "least"),
    [
        (lambda x: np.where(x > 0.7, 1, 0.6), 0.005),
        (lambda x: np.full_like(x, 0.799), 0.02),  # any selection is a fault
        (lambda x: np.where(x * 12 % 1 < 0.21, 0, 1), 0.02),  # the precision is a sawtooth
    ],
)
def test_precision_falls_short_rarely_but_not_never(chance, least, n_values, rng):
    short, selector, runs = [], Selector(precision=0.8, delta=0.2), 700
    for _ in range(runs):
        x, y = draw(rng, 400, chance)
        picked = GRID[selector.fit(x * n_values // 1, y).predict(GRID * n_values // 1)]
        short.append(len(picked) and chance(picked).mean() < 0.8)
    assert least < np.mean(short) < 0.2


def test_precision_is_the_chains_of_tests_and_the_rejector_s(rng):
    for n in 150, 500, 2000:
        x = rng.uniform(0.5, 1, n)
        y = rng.random(n) < x**0.5
        selected = Selector(precision=0.85).fit(x, y).predict(x)
        assert selected.any()
        np.testing.assert_array_equal(selected, x > oracle.certified_bound(x, ~y, 0.15, 0.1))
        sets = Rejector("lac", max_error=0.15).fit(x, y.astype(int)).predict(x)
        np.testing.assert_array_equal(sets.sizes, selected)


def test_a_large_tie_at_the_top_is_selected_whole():
    x, y = np.repeat(np.float32([0.9, 0.7]), [950, 50]), np.arange(1000) < 950
    selector = Selector(precision=0.97).fit(x, y)
    for values in x, np.repeat([0.9, 0.7], [950, 50]):
        np.testing.assert_array_equal(selector.predict(values), y)
    np.testing.assert_array_equal(x >= selector.threshold_, y)


@pytest.mark.parametrize(
    ("x", "least", "precision"),
    [
        (np.arange(500), 20, 0.99),
        (np.arange(320), 10, 0.99),
        (np.repeat([3, 2, 1], [3, 1300, 697]), 2, 0.9),
    ],
)
def test_a_perfect_score_selects_every_positive(x, least, precision):
    selector = Selector(precision=precision).fit(x, x >= least)
    assert selector.predict(x)[x >= least].all()
    np.testing.assert_array_equal(np.float32(x) >= selector.threshold_, selector.predict(x))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n", [500, 2000])
def test_it_selects_more_than_mapie(n, rng):
    ours, theirs = [], []
    for _ in range(8):
        x, y = draw(rng, n, lambda x: x**0.5)
        peer = BinaryClassificationController(lambda x: np.c_[1 - x, x], "precision", 0.9)
        theirs.append(1 - (peer.calibrate(x, y).best_predict_param or 1))
        ours.append(Selector(precision=0.9).fit(x, y).predict(GRID).mean())
    assert np.mean(ours) > np.mean(theirs) + 0.01


@pytest.mark.filterwarnings("ignore:.*too few for fdr")
@pytest.mark.parametrize("n_values", [10**9, 20])
def test_the_false_discovery_rate(n_values, rng):
    shares = []
    for _ in range(400):
        (old, y), (new, truth) = draw(rng, 500), draw(rng, 200)
        old, new = old * n_values // 1, new * n_values // 1
        picked = Selector(fdr=0.2).fit(old, y).predict(new)
        p = (1 + (old[~y] >= new[:, None]).sum(axis=1)) / 501
        np.testing.assert_array_equal(picked, multipletests(p, 0.2 + 1e-12, "fdr_bh")[0])
        shares.append((picked & ~truth).sum() / max(picked.sum(), 1))
    # One step of 20 values is worth 0.025, and four standard errors are 0.012.
    assert 0.2 - 0.025 - 0.012 < np.mean(shares) < 0.2 + 0.012


def test_recall_keeps_its_tie_in_another_precision():
    tie = np.full(30, 0.7)
    for old, new in (tie, np.float32(tie)), (np.float32(tie / 7), tie / 7):
        assert Selector(recall=0.9).fit(old, np.ones(30)).predict(new).all()


def test_warnings_and_errors():
    with pytest.warns(ConformalWarning, match="at least 9 positive"):
        assert Selector(recall=0.9).fit([1, 2], [0, 0]).predict([-9]).all()
    with pytest.warns(ConformalWarning, match="precision=0.9 .* needs 22 rows"):
        assert not Selector(precision=0.9).fit([1, 2], [1, 1]).predict([9]).any()
    with pytest.warns(ConformalWarning, match="pass fdr=0.1"):
        assert not hasattr(Selector(fdr=0.9).fit([1, 2], [0, 1]), "threshold_")
    for call, message in [
        (lambda: Selector(), "exactly one of recall, precision, fdr; got none"),
        (lambda: Selector(fdr=0.1, delta=0.1), "fdr does not support delta"),
        (lambda: Selector(fdr=0.1).fit([1, 2], [-1, 1]), "Pass booleans"),
        (lambda: Selector(fdr=0.1).fit([1, 2], ["no", "yes"]), "Pass booleans"),
        (lambda: Selector(fdr=0.1).fit([1, 2], [True]), r"must have shape \(2,\)"),
        (lambda: Selector(fdr=0.1).fit([[0.2, 0.8]], [1]), "one column of predict_proba"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("digits", [1, 9])
def test_with_rare_positives_it_is_level_with_mapie_or_ahead(digits, rng):
    def rare(n):
        y = rng.random(n) < 0.07
        chance = 1 / (1 + np.exp(10.6 - 4 * (rng.normal(size=n) + 4 * y)))
        return chance.round(digits), y ^ (rng.random(n) < 0.01)

    (new, truth), recalls = rare(20_000), []
    for _ in range(8):
        x, y = rare(4000)
        peer = BinaryClassificationController(lambda x: np.c_[1 - x, x], "precision", 0.9)
        theirs = new >= peer.calibrate(x, y).best_predict_param
        recalls.append(
            [Selector(precision=0.9).fit(x, y).predict(new)[truth].mean(), theirs[truth].mean()]
        )
    ours, theirs = np.mean(recalls, axis=0)
    assert ours >= theirs > 0.7


def test_ties_do_not_hide_separable_positives():
    for x, y in [
        (np.arange(5000) // 10, np.arange(5000) >= 4500),
        (np.repeat([3, 2, 1], [3, 1897, 100]), np.arange(2000) < 1900),
    ]:
        assert Selector(precision=0.97).fit(x, y).predict(x)[y].all()


def test_scores_that_fall_with_the_label_draw_a_warning(rng):
    x, y = draw(rng, 300)
    with pytest.warns(ConformalWarning, match="lower for the positives"):
        Selector(recall=0.9).fit(1 - x, y)


def test_all_is_selected_if_all_is_precise_enough_whatever_the_scores(rng):
    fits = (Selector(precision=0.9).fit(rng.random(1000), np.arange(1000) >= 70) for _ in range(20))
    assert all(selector.predict([0.001]).all() for selector in fits)
