import warnings
from decimal import Decimal
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

import oracle
from conformal import Calibrator, ConformalWarning, conformal_quantile
from conformal._stats.search import kth_smallest


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.1, 0.18, 0.2, 0.3, 0.7, 0.9])
def test_rank_is_exact_for_every_n(alpha, rng):
    for n in range(1, 301):
        scores, k = rng.permutation(n) + 1.0, oracle.rank(n, alpha)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            calibrator = Calibrator("absolute_difference", alpha).fit(np.zeros(n), scores)
            found = conformal_quantile(scores, alpha), calibrator.threshold_
        assert found == (k if k <= n else np.inf,) * 2
        assert len(caught) == 2 * (k > n) + (alpha >= 0.8)


def test_the_floating_point_formula_is_not_used():
    assert conformal_quantile(np.arange(1, 150), 0.18) == 123


@pytest.mark.parametrize(
    "alpha", [1 - 0.9, np.float32(0.1), jnp.float32(0.1), Fraction(1, 10), Decimal("0.1")]
)
def test_alpha_is_read_as_meant(alpha):
    assert conformal_quantile(np.arange(1, 10), alpha) == 9
    assert conformal_quantile(np.arange(1, 10), np.float32(0.7)) == 3


@pytest.mark.parametrize("alpha", [0, 1, 90, -0.1, np.nan, True, np.True_, "0.1", None, [0.1]])
def test_bad_alpha(alpha):
    for call in (lambda: Calibrator("lac", alpha), lambda: conformal_quantile([1], alpha)):
        with pytest.raises(ValueError, match="between 0 and 1"):
            call()


def test_too_few_rows_warn_once_at_the_callers_line():
    with pytest.warns(ConformalWarning, match="at least 9 calibration rows") as caught:
        intervals = Calibrator("absolute_difference").fit(np.zeros(5), np.ones(5)).predict([0])
    assert [warning.filename for warning in caught] == [__file__]
    assert (intervals.lower, intervals.upper) == (-np.inf, np.inf)


def test_a_small_tail_states_its_own_need():
    with pytest.warns(ConformalWarning, match="at least 19"):
        Calibrator("difference").fit(np.zeros(12), np.arange(12))


def test_columns_have_their_own_quantiles():
    assert conformal_quantile([[1, 30], [2, 20], [3, 10]], 0.5).tolist() == [2, 20]


@pytest.mark.parametrize(("scores", "message"), [([], "n > 0"), ([1, np.nan], "first: 1")])
def test_bad_scores(scores, message):
    with pytest.raises(ValueError, match=message):
        conformal_quantile(scores, 0.5)


@pytest.mark.parametrize("form", ["random", "sorted", "tied", "periodic", "infinite"])
def test_selection_in_long_arrays(form, rng):
    n = 200_000
    values = {
        "random": rng.normal(size=n),
        "sorted": np.arange(n, dtype=float),
        "tied": rng.integers(3, size=n).astype(float),
        "periodic": np.arange(n) % 29 + rng.random(n),  # in step with the sample
        "infinite": rng.choice([-np.inf, 0, np.inf], n),
    }[form]
    for k in (1, 2, n // 3, n // 2, n * 9 // 10, n):
        assert kth_smallest(values, k) == np.sort(values)[k - 1]
