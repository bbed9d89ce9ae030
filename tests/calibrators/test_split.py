import copy
import subprocess
import sys

import numpy as np
import pytest

import oracle
from conformal import Calibrator, ConformalWarning, CQRCalibrator, NotFittedError, get_score
from problems import CLASSIFICATION, REGRESSION, arrays, assert_same, problem, softmax

ONE_OUTPUT = [name for name in REGRESSION if get_score(name).input != "box"]


def test_import_loads_nothing_heavy():
    code = (
        "import sys, conformal; conformal.Calibrator('raps', 0.5).fit([[0.5, 0.5]], [0]);"
        "print({'jax', 'scipy', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_another_alpha_needs_no_refit(rng):
    probs, y = problem("raps", rng, 200)
    sets = Calibrator("raps").fit(probs, y).predict(probs, alpha=0.3)
    assert_same(sets, Calibrator("raps", 0.3).fit(probs, y).predict(probs))
    assert (sets.alpha, sets.n_calibration) == (0.3, 200)
    with pytest.warns(ConformalWarning, match="999"):
        assert Calibrator("raps").fit(probs, y).predict(probs, alpha=0.001).mask.all()


@pytest.mark.parametrize("name", ONE_OUTPUT)
@pytest.mark.parametrize("side", ["lower", "upper"])
def test_one_side_gets_the_full_alpha(name, side, rng):
    y_pred, y = problem(name, rng, 99)
    intervals = Calibrator(name, side=side).fit(y_pred, y).predict(y_pred)
    assert intervals.contains(y).sum() == 90
    assert np.isinf(intervals.lower if side == "upper" else intervals.upper).all()


@pytest.mark.parametrize("name", ["absolute_difference", "user_squared"])
def test_an_upper_bound_may_lie_below_the_prediction(name):
    calibrator = Calibrator(name, side="upper").fit(np.zeros(19), -np.arange(1.0, 20))
    assert calibrator.predict([0]).upper == pytest.approx(-2)


@pytest.mark.parametrize("name", ["absolute_difference", "difference", "user_log_ratio"])
@pytest.mark.parametrize("joint", [True, False])
def test_several_outputs(name, joint, rng):
    y_pred = rng.uniform(50, 60, (119, 3))
    y = y_pred + rng.normal(size=(119, 3)) * [1, 2, 5]
    intervals = Calibrator(name, joint=joint).fit(y_pred, y).predict(y_pred)
    for j in range(3):
        alone = Calibrator(name, 0.1 / 3 if joint else 0.1).fit(y_pred[:, j], y[:, j])
        expected = arrays(alone.predict(y_pred[:, j]))
        np.testing.assert_array_equal(np.c_[intervals.lower[:, j], intervals.upper[:, j]], expected)


@pytest.mark.parametrize("name", CLASSIFICATION)
def test_an_empty_set_can_get_its_best_label(name, rng):
    y_pred, y = problem(name, rng, 200)
    plain = Calibrator(name, 0.7).fit(y_pred, y).predict(y_pred)
    filled = Calibrator(name, 0.7, allow_empty=False).fit(y_pred, y).predict(y_pred)
    best = y_pred.argmin(axis=1) if name == "lvq_margin" else y_pred.argmax(axis=1)
    expected = np.where(plain.is_empty[:, None], np.eye(5, dtype=bool)[best], plain.mask)
    assert plain.is_empty.any() or name in ("top_k", "ordinal")  # which always hold the mode
    np.testing.assert_array_equal(filled.mask, expected)


def test_temperature_divides_logits_and_log_probabilities(rng):
    logits, y = 3 * rng.normal(size=(50, 4)), rng.integers(4, size=50)
    expected = Calibrator("lac").fit(softmax(logits / 2), y).scores_
    from_logits = Calibrator("lac", logits=True, temperature=2).fit(logits, y)
    from_probs = Calibrator("lac", temperature=2).fit(softmax(logits), y)
    np.testing.assert_allclose([from_logits.scores_, from_probs.scores_], [expected] * 2)


def test_cqr_corrects_each_tail(rng):
    pair, y = problem("cqr", rng, 99)
    calibrator = CQRCalibrator(symmetric=False).fit(pair, y)
    low, high = oracle.quantile(pair[:, 0] - y, 0.05), oracle.quantile(y - pair[:, 1], 0.05)
    assert calibrator.threshold_.tolist() == [low, high]
    np.testing.assert_allclose(arrays(calibrator.predict(pair)), pair + np.array([-low, high]))
    assert repr(calibrator) == "CQRCalibrator(alpha=0.1, symmetric=False)"


def test_a_negative_cqr_correction_can_empty_an_interval():
    calibrator = CQRCalibrator().fit([[-2, 2]] * 18 + [[1, -1]], np.zeros(19))
    intervals = calibrator.predict([[0, 10], [0, 1]])
    assert calibrator.threshold_ == -2
    assert intervals.is_empty.tolist() == [False, True]
    assert intervals.width == pytest.approx([6, 0])


def test_noise_is_uniform_and_follows_the_seed(rng):
    from scipy import stats

    p = rng.uniform(0.5, 1, 20_000).astype(np.float32)  # rows of equal sum and little variety
    u = [Calibrator("aps", seed=s).fit(p, np.ones(len(p))).scores_ / p for s in (0, 1)]
    assert stats.kstest(u[0], "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef([*u, p]) - np.eye(3)).max() < 4 / np.sqrt(len(p))


def test_ids_hash_alike_in_every_form(rng):
    probs, y = problem("aps", rng, 40)
    ids = np.arange(-20, 20)
    forms = [ids, ids.tolist(), ids.astype(np.int8), ids.astype(float), ids.astype(object)]
    scores = [Calibrator("aps").fit(probs, y, ids=form).scores_ for form in forms]
    np.testing.assert_array_equal(scores, [scores[0]] * len(forms))
    names = [f"row {i}" for i in ids]
    named = [Calibrator("aps").fit(probs, y, ids=form).scores_ for form in (names, np.array(names))]
    np.testing.assert_array_equal(*named)
    assert (named[0] != scores[0]).all()


def test_ids_go_to_every_call_or_none(rng):
    probs, y = problem("aps", rng, 40)
    with pytest.raises(ValueError, match="ids were passed to fit"):
        Calibrator("aps").fit(probs, y, ids=range(40)).predict(probs)
    with pytest.raises(ValueError, match="ids were not passed to fit"):
        Calibrator("aps").fit(probs, y).predict(probs, ids=range(40))


@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        ("lac", {"side": "upper"}, "side='upper' does not apply"),
        ("lac", {"joint": False}, "joint=False does not apply"),
        ("lac", {"temperature": 0}, "greater than 0"),
        ("lac", {"classes": ["a", "a"]}, "once"),
        ("cqr", {"logits": True}, "logits=True does not apply"),
        ("cqr", {"allow_empty": False}, "does not apply"),
        ("cqr", {"classes": [0, 1]}, "classification"),
        ("cqr", {"side": "left"}, "'both', 'lower' or 'upper'"),
        ("bbox_difference", {"side": "upper"}, "does not apply"),
        ("lvq_margin", {"logits": True}, "does not apply"),
        ({"name": "raps", "lambd": -1}, {}, "greater than or equal to 0"),
        ({"name": "raps", "lamda": 1}, {}, "Did you mean 'lambd'"),
        ({"lambd": 1}, {}, 'needs a "name"'),
    ],
)
def test_bad_options(score, options, message):
    with pytest.raises(ValueError, match=message):
        Calibrator(score, **options)


def test_misspelt_keywords():
    with pytest.raises(TypeError, match="Did you mean 'alpha'"):
        Calibrator("lac", alpah=0.1)
    with pytest.raises(TypeError, match="get_score"):
        Calibrator("raps", lambd=0.1)


def test_use_before_fit(tmp_path):
    calibrator = Calibrator("lac")
    for use in (lambda: calibrator.predict([[1, 0]]), lambda: calibrator.save(tmp_path / "c")):
        with pytest.raises(NotFittedError, match="Call fit"):
            use()
    assert not any(hasattr(calibrator, name) for name in ("threshold_", "scores_", "n_"))


def test_a_warning_raised_as_an_error_leaves_the_fit_alone():
    calibrator = Calibrator("absolute_difference").fit(np.zeros(9), np.ones(9))
    with pytest.raises(ConformalWarning):
        calibrator.fit([0], [5])
    assert (calibrator.n_, calibrator.threshold_) == (9, 1)


def test_merging_needs_like_calibrators(rng):
    fitted = Calibrator("lac").fit(*problem("lac", rng, 20))
    with pytest.raises(ValueError, match="same options"):
        fitted.merge(Calibrator("aps").fit(*problem("lac", rng, 20)))
    with pytest.raises(ValueError, match="differ in row_shape"):
        fitted.merge(Calibrator("lac").fit(*problem("lac", rng, 20, classes=3)))


def test_copies_and_reused_buffers_are_independent(rng):
    probs, y = problem("lac", rng, 20)
    calibrator = Calibrator("lac").partial_fit(probs[:0], y[:0]).partial_fit(probs, y)
    expected = 1 - probs[np.arange(20), y]
    copy.copy(calibrator).partial_fit(probs, y)
    probs[:], y[:] = 0.2, 0
    np.testing.assert_array_equal(calibrator.scores_, expected)


def test_blocks_do_not_show(rng, monkeypatch):
    probs, y = problem("raps", rng, 300, classes=100)
    whole = Calibrator("raps").fit(probs, y).predict(probs)
    monkeypatch.setattr("conformal._arrays.BLOCK_BYTES", 7 * 800)
    assert_same(Calibrator("raps").fit(probs, y).predict(probs), whole)
    probs[[250, 299], 0] = np.nan
    with pytest.raises(ValueError, match=r"2 of 300 rows \(first: 250, 299\)"):
        Calibrator("raps").fit(probs, y)
