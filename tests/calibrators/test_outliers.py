import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import conformal
from conformal import ConformalWarning, OutlierDetector

quiet = pytest.mark.filterwarnings("ignore:.*too few for fdr")


def high(*arguments, **options):
    return OutlierDetector(*arguments, outliers="high", **options)


@pytest.mark.parametrize("sign", [1, -1])
def test_p_values_count_the_stranger_rows_of_the_same_group(sign, rng):
    (old, new), (own, theirs) = rng.integers(20, size=(2, 200)), rng.choice(["a", "b"], (2, 200))
    detector = OutlierDetector(0.1, outliers="high" if sign > 0 else "low").fit(old, groups=own)
    is_peer = own == theirs[:, None]
    p = (1 + (is_peer & (sign * old >= sign * new[:, None])).sum(1)) / (1 + is_peer.sum(1))
    np.testing.assert_array_equal(detector.p_values(new, groups=theirs), p)
    np.testing.assert_array_equal(detector.predict(new, groups=theirs), p <= 0.1)


@pytest.mark.parametrize("n_values", [10**9, 30])
@pytest.mark.filterwarnings("ignore:.*tie at the strangest score")
def test_the_false_alarm_rate(n_values, rng):
    draws = rng.integers(n_values, size=(1500, 2, 39))
    rate = np.mean([high(0.1).fit(old).predict(new) for old, new in draws])
    # The fourth highest of 39 gives exactly 4/40, and ties cost at most one value's mass.
    assert 0.1 - 1 / n_values - 0.007 < rate < 0.1 + 0.007  # four standard errors


def test_delta_bounds_the_chance_of_a_bad_calibration_set(rng):
    grid, runs = np.linspace(0, 1, 2001)[1:], 600
    rates = [high(0.1, delta=0.1).fit(rng.random(200)).predict(grid).mean() for _ in range(runs)]
    exact = stats.binom.cdf(stats.binom.ppf(0.1, 200, 0.1) - 1, 200, 0.1)
    assert exact <= 0.1
    assert abs(np.mean(np.greater(rates, 0.1)) - exact) < 3 * np.sqrt(exact / runs)


@quiet
@pytest.mark.parametrize("step", [1e-9, 0.25])
def test_the_false_discovery_rate(step, rng):
    shares, is_outlier = [], np.arange(200) < 50
    for _ in range(400):
        old, new = rng.normal(size=599) // step, (rng.normal(size=200) + 4 * is_outlier) // step
        flags = (detector := high().fit(old)).predict(new, fdr=0.2)
        expected = multipletests(detector.p_values(new), 0.2 + 1e-12, "fdr_bh")[0]
        np.testing.assert_array_equal(flags, expected)
        shares.append(flags[~is_outlier].sum() / max(flags.sum(), 1))
    # Without ties it is 0.2 times the share of normal rows. Four standard errors are 0.012.
    assert (0.138 if step < 0.1 else 0.075) < np.mean(shares) < 0.162


def test_too_few_rows_are_named(rng):
    with pytest.warns(ConformalWarning, match="at least 19 .* there are 5"):
        assert not high().fit(range(5)).predict([99]).any()
    with pytest.warns(ConformalWarning, match="groups 'b' have fewer"):
        high().fit(range(30), groups=["a"] * 25 + ["b"] * 5)
    batch = np.r_[rng.normal(size=985), np.full(15, 9)]
    for n, needed in (49, 200), (249, 40):
        with pytest.warns(ConformalWarning, match=f"takes {needed} clear cases among 1000"):
            assert not high().fit(rng.normal(size=n)).predict(batch, fdr=0.1).any()
    detector = high().fit(rng.normal(size=5000))
    assert detector.predict(batch, fdr=0.1)[-15:].all()
    assert not detector.predict(batch[:50], fdr=0.1).any()
    assert not high().fit(range(150)).predict([75], fdr=0.1).any()
    assert detector.predict([], fdr=0.1).shape == (0,)


@pytest.mark.parametrize("value", [0.1, 0.7])  # one rounds up in float32, and one down
@pytest.mark.filterwarnings("ignore:.*tie at the strangest score")
def test_a_tie_survives_another_precision(value):
    tie = np.full(50, value)
    for old, new in (tie, np.float32(tie)), (np.float32(tie), tie):
        for outliers in "high", "low":
            assert (OutlierDetector(outliers=outliers).fit(old).p_values(new) == 1).all()


def test_group_columns_are_matched_by_name_also_after_saving(rng, tmp_path):
    groups = pd.DataFrame(rng.integers(2, size=(400, 2)), columns=["site", "shift"])
    scores = rng.normal(size=400) + 9 * groups.site
    (detector := high().fit(scores, groups=groups)).save(tmp_path / "saved")
    found = conformal.load(tmp_path / "saved").p_values(scores, groups=groups[["shift", "site"]])
    np.testing.assert_array_equal(found, detector.p_values(scores, groups=groups))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.predict([1, np.nan]), r"scores has NaN.* 1 of 2 rows"),
        (lambda d: d.predict([[1, 2]]), "one number a row"),
        (lambda d: d.predict(1.0), "batch of one"),
        (lambda d: d.predict([1], groups=["a"]), "not passed to fit"),
        (lambda d: d.predict([1], fdr=5), "fdr must be"),
        (lambda d: d.fit([]), "no calibration rows"),
        (lambda d: d.fit(range(20), groups=[0] * 20).predict([1], groups=[1]), "groups that fit"),
        (lambda d: high(delta=0.1).fit(range(99)).predict([1], fdr=0.1), "fdr does not support"),
        (lambda d: OutlierDetector(outliers="big"), "'high' or 'low'"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(high().fit(range(20)))


def test_a_tie_that_can_never_be_flagged_draws_a_warning(rng):
    values = rng.normal(size=1000)
    for scores, groups in (
        (values > 1, None),
        (np.minimum(values, np.repeat([1, 9], 500)), np.arange(1000) // 500),
    ):
        with pytest.warns(ConformalWarning, match="tie at the strangest score"):
            high(0.05).fit(scores, groups=groups)
    assert high(0.05).fit(np.minimum(values, 2)).predict([2]).all()


def test_one_row_above_a_cap_does_not_hide_it(rng):
    capped = np.r_[1.5, np.minimum(rng.normal(size=999), 1)]
    with pytest.warns(ConformalWarning, match="tie at the strangest score or near it"):
        OutlierDetector(outliers="high").fit(capped)
