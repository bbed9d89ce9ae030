"""The five invariants, for every registered score."""

import copy
import pickle
import random

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import conformal
import oracle
from conformal import Calibrator, get_score
from problems import ALL, BUILT_IN, CLASSIFICATION, REGRESSION, arrays, assert_same, problem

seeds = st.integers(0, 2**32).map(np.random.default_rng)
alphas = st.sampled_from([0.1, 0.18, 0.3, 0.7, 0.9])
pytestmark = pytest.mark.filterwarnings(
    "ignore:alpha=0.9 is the share", "ignore:.*float16 rounds small"
)
every_score = pytest.mark.parametrize("name", ALL)


def passes(calibrator, name, y_pred, y_true):
    """Whether each row's score is at or below the threshold, in the components that it claims."""
    scores = Calibrator(name, alpha=0.9).partial_fit(y_pred, y_true).scores_
    below = (scores <= calibrator.threshold_).reshape(len(y_true), -1)
    return below[:, [0, 1, 6, 7] if below.shape[1] == 8 else slice(None)].all(axis=1)


@pytest.mark.parametrize("name", BUILT_IN)
@given(rng=seeds, tied=st.booleans())
def test_scores_match_their_formulas(name, rng, tied):
    y_pred, y_true = problem(name, rng, 12, classes=9, tied=tied)
    formula = oracle.class_score if name in CLASSIFICATION else oracle.value_score
    expected = [formula(name, row, y) for row, y in zip(y_pred, y_true, strict=True)]
    np.testing.assert_allclose(get_score(name)(y_pred, y_true), expected, rtol=1e-14, atol=1e-14)


@every_score
@given(rng=seeds, n=st.integers(40, 120), alpha=alphas, tied=st.booleans())
def test_threshold_has_the_exact_rank(name, rng, n, alpha, tied):
    calibrator = Calibrator(name, alpha).fit(*problem(name, rng, n, tied=tied))
    columns = calibrator.scores_.reshape(n, -1).T
    share = oracle.Fraction(str(alpha)) / min(len(columns), 4)
    assert np.ravel(calibrator.threshold_).tolist() == [oracle.quantile(c, share) for c in columns]


@pytest.mark.parametrize("name", CLASSIFICATION)
@given(
    rng=seeds,
    alpha=alphas,
    tied=st.booleans(),
    classes=st.sampled_from([2, 7, 70, 200]),
    dtype=st.sampled_from(["float16", "float32", "float64"]),
)
def test_a_set_is_exactly_the_labels_at_or_below(name, rng, alpha, tied, classes, dtype):
    y_pred, y_true = problem(name, rng, 60, classes=classes, tied=tied)
    y_pred = y_pred.astype(dtype)
    calibrator = Calibrator(name, alpha).fit(y_pred, y_true)
    every_label = np.tile(np.arange(classes), 60)
    scores = get_score(name)(y_pred.repeat(classes, axis=0), every_label).reshape(60, classes)
    np.testing.assert_array_equal(calibrator.predict(y_pred).mask, scores <= calibrator.threshold_)


@pytest.mark.parametrize("name", REGRESSION)
@given(rng=seeds, alpha=alphas, tied=st.booleans(), scale=st.sampled_from([1e-30, 1, 1e30]))
def test_an_interval_is_the_values_at_or_below(name, rng, alpha, tied, scale):
    y_pred, y_true = (scale * values for values in problem(name, rng, 80, tied=tied))
    calibrator = Calibrator(name, alpha).fit(y_pred, y_true)
    inside = calibrator.predict(y_pred).contains(y_true)
    expected = passes(calibrator, name, y_pred, y_true)
    assert inside[expected].all()
    assert tied or not inside[~expected].any()


@every_score
@pytest.mark.parametrize("low", [np.float32, np.float16, jnp.asarray], ids=["f32", "f16", "jax"])
@pytest.mark.parametrize("low_at", ["fit", "predict"])
@pytest.mark.filterwarnings("ignore:The targets are too large", "ignore:y_pred is float")
def test_ties_survive_a_change_of_precision(name, low, low_at, rng):
    y_pred, y_true = problem(name, rng, 300, tied=True)
    at_fit, at_predict = (low(y_pred), y_pred) if low_at == "fit" else (y_pred, low(y_pred))
    for alpha in (0.1, 0.25, 0.4, 0.6):
        # With ids, the noise is the same although the bits are not.
        calibrator = Calibrator(name, alpha).fit(at_fit, y_true, ids=range(300))
        same, other = (
            np.asarray(calibrator.predict(rows, ids=range(300)).contains(y_true))
            for rows in (at_fit, at_predict)
        )
        kept = (calibrator.scores_ <= calibrator.threshold_).reshape(300, -1).all(axis=1)
        assert other[kept].all()
        assert other.mean() <= same.mean() + 0.15


@every_score
@given(rng=seeds, tied=st.booleans(), classes=st.sampled_from([3, 150]))
def test_rows_are_independent(name, rng, tied, classes, tmp_path_factory):
    calibrator = Calibrator(name, 0.2).fit(*problem(name, rng, 50, classes=classes, tied=tied))
    y_pred, _ = problem(name, rng, 40, classes=classes, tied=tied)
    whole, order = calibrator.predict(y_pred), rng.permutation(40)
    assert_same(calibrator.predict(y_pred[order]), whole[order])
    for row in order[:2]:
        assert_same(calibrator.predict(y_pred[[row]]), whole[row])
    path = tmp_path_factory.getbasetemp() / "independent.npz"
    calibrator.save(path)
    for twin in (
        conformal.load(path),
        copy.deepcopy(calibrator),
        pickle.loads(pickle.dumps(calibrator)),
    ):
        assert_same(twin.predict(y_pred), whole)


@pytest.mark.parametrize("name", [name for name in CLASSIFICATION if name != "ordinal"])
@given(rng=seeds, tied=st.booleans())
def test_column_order_does_not_matter(name, rng, tied):
    y_pred, y_true = problem(name, rng, 60, classes=9, tied=tied)
    order = rng.permutation(9)
    plain = Calibrator(name, 0.2).fit(y_pred, y_true)
    moved = Calibrator(name, 0.2, classes=order).fit(y_pred[:, order], y_true)
    np.testing.assert_array_equal(moved.scores_, plain.scores_)
    np.testing.assert_array_equal(
        moved.predict(y_pred[:, order]).mask, plain.predict(y_pred).mask[:, order]
    )


@every_score
@given(rng=seeds, bad_row=st.integers(0, 49))
def test_nothing_is_damaged(name, rng, bad_row):
    y_pred, y_true = problem(name, rng, 50)
    y_pred.flags.writeable = y_true.flags.writeable = False
    random.seed(1)
    generators = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    calibrator = Calibrator(name, 0.2).fit(y_pred, y_true)
    before = calibrator.predict(y_pred)
    spoilt = y_pred.copy()
    spoilt[bad_row] = np.nan
    for call in calibrator.fit, calibrator.partial_fit:
        with pytest.raises(ValueError, match=f"first: {bad_row}"):
            call(spoilt, y_true)
    assert calibrator.n_ == len(before) == 50
    assert_same(calibrator.predict(y_pred), before)
    assert generators == pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


@every_score
@given(rng=seeds)
def test_precision_and_back_end_are_kept(name, rng):
    y_pred, y_true = problem(name, rng, 50)
    calibrator = Calibrator(name, 0.2).fit(y_pred.tolist(), y_true.tolist())
    field = "mask" if name in CLASSIFICATION else "outer" if y_true.ndim == 2 else "lower"
    plain = getattr(calibrator.predict(y_pred), field)
    assert type(plain) is np.ndarray
    assert plain.dtype == (bool if field == "mask" else np.float64)
    assert calibrator.scores_.dtype == get_score(name)(y_pred, y_true).dtype == np.float64
    assert isinstance(getattr(calibrator.predict(jnp.asarray(y_pred)), field), jnp.ndarray)
    assert isinstance(get_score(name)(jnp.asarray(y_pred), y_true), jnp.ndarray)


@every_score
@given(rng=seeds, cut=st.integers(1, 59))
def test_partial_fit_and_merge_equal_one_fit(name, rng, cut):
    y_pred, y_true = problem(name, rng, 60, tied=True)
    whole = Calibrator(name, 0.2).fit(y_pred, y_true)
    first = Calibrator(name, 0.2).partial_fit(y_pred[:cut], y_true[:cut])
    second = Calibrator(name, 0.2).partial_fit(y_pred[cut:], y_true[cut:])
    merged = first.merge(second)
    assert first.n_ == cut
    for built in merged, first.partial_fit(y_pred[cut:], y_true[cut:]):
        np.testing.assert_array_equal(built.scores_, whole.scores_)
        np.testing.assert_array_equal(arrays(built.predict(y_pred)), arrays(whole.predict(y_pred)))
