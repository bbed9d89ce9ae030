import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conformal import Calibrator, ConformalWarning, conformal_quantile, get_score, register_score
from conformal._kernels import noise
from conformal.scores import lvq_margin
from conformal.training import size_loss, soft_quantile
from problems import BUILT_IN, CLASSIFICATION, arrays, assert_same, problem, softmax

predict = jax.jit(lambda snapshot, y_pred, **more: snapshot.predict(y_pred, **more))
built_in = pytest.mark.parametrize("name", BUILT_IN)


def assert_close(found, expected):
    np.testing.assert_allclose(arrays(found), arrays(expected), rtol=1e-5, atol=1e-5)


@built_in
def test_scores_trace(name, rng):
    y_pred, y = problem(name, rng, 30, tied=True)
    score = get_score(name)
    for traced in jax.jit(score), jax.jit(jax.vmap(score)):
        np.testing.assert_allclose(traced(y_pred, y), score(y_pred, y), atol=2e-5)
    assert "callback" not in str(jax.make_jaxpr(score)(y_pred, y))


@built_in
def test_a_snapshot_predicts_under_jit_and_vmap(name, rng):
    calibrator = Calibrator(name).fit(*problem(name, rng, 200))
    snapshot, y_pred = calibrator.to_jax(), problem(name, rng, 24)[0]
    expected = calibrator.predict(y_pred)
    assert_close(predict(snapshot, y_pred), expected)
    assert_close(snapshot.predict(y_pred), expected)
    assert_close(jax.jit(jax.vmap(snapshot.predict))(y_pred), expected)
    stacked = jax.jit(jax.vmap(snapshot.predict))(y_pred.reshape(3, 8, *y_pred.shape[1:]))
    assert_close(jax.tree.map(lambda leaf: leaf[1], stacked), expected[8:16])
    assert "callback" not in str(jax.make_jaxpr(snapshot.predict)(y_pred))


@built_in
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_fitted_in_numpy_survive_float32_xla(name, dtype, rng):
    y_pred, y = problem(name, rng, 400, classes=12, tied=True)
    calibrator = Calibrator(name).fit(y_pred.astype(dtype), y)
    for alpha in (0.05, 0.1, 0.2, 0.3, 0.5, 0.7):
        snapshot = calibrator.to_jax(alpha=alpha)
        # Only the leaves change, so that one compilation serves every level.
        snapshot = jax.tree.unflatten(
            jax.tree.structure(calibrator.to_jax()), jax.tree.leaves(snapshot)
        )
        kept = calibrator.predict(y_pred.astype(dtype), alpha=alpha).contains(y)
        assert np.asarray(predict(snapshot, y_pred).contains(y))[kept].all()


@pytest.mark.parametrize("name", ["aps", "lac"])
@pytest.mark.parametrize("logits", [False, True])
def test_each_row_is_kept_at_its_own_score_among_many_classes(name, logits, rng):
    values = rng.normal(size=(19, 20_000)) + 30 * logits
    y_pred, y = np.float32(values if logits else softmax(values)), rng.integers(20_000, size=19)
    calibrator = Calibrator(name, logits=logits).fit(y_pred, y)
    structure = jax.tree.structure(calibrator.to_jax())
    for row, score in enumerate(calibrator.scores_):
        snapshot = jax.tree.unflatten(structure, [jnp.array([[score]]), 19])
        assert predict(snapshot, y_pred[[row]]).mask[0, y[row]]


def test_options_under_jit(rng):
    logits, y = rng.normal(size=(600, 3)).round(1), rng.integers(3, size=600)
    more = {"groups": 5 * rng.integers(2, size=600), "ids": np.arange(-300, 300)}
    options = {"logits": True, "temperature": 2, "allow_empty": False, "class_conditional": True}
    calibrator = Calibrator("raps", 0.6, **options).fit(logits, y, **more)
    expected = calibrator.predict(logits, **more)
    assert_same(predict(calibrator.to_jax(), logits, **more), expected)
    assert_same(jax.jit(jax.vmap(calibrator.to_jax().predict))(logits, **more), expected)
    unseen = more | {"groups": np.r_[7, more["groups"][1:]]}
    assert predict(calibrator.to_jax(), logits, **unseen).is_valid.sum() == 599


def test_prototypes_and_users_scores_trace(rng):
    distances, labels, y = rng.random((30, 4)), [7, 3, 7, 5], rng.choice([3, 5, 7], 30)
    traced = jax.jit(lambda d, y: lvq_margin(d, y, labels))(distances, y)
    np.testing.assert_allclose(traced, lvq_margin(distances, y, labels), atol=1e-6)

    @register_score("root", task="classification")
    def root(y_pred, y_true):
        return -(y_pred[np.arange(len(y_true)), y_true] ** 0.5)

    for name, like in ("root", "lac"), ("user_squared", "user_squared"):
        calibrator = Calibrator(name).fit(*problem(like, rng, 50))
        y_pred = problem(like, rng, 20)[0]
        assert_close(predict(calibrator.to_jax(), y_pred), calibrator.predict(y_pred))
    with pytest.raises(TypeError, match="interval="):
        predict(Calibrator("user_band").fit(*problem("cqr", rng, 20)).to_jax(), np.ones((3, 2)))


def test_noise_has_the_same_bits(rng):
    rows = np.float32(rng.normal(size=(50, 9)) * 10.0 ** rng.integers(-44, 30, (50, 9)))
    ids = rng.integers(-(2**31), 2**31, 50)

    def draws(rows, ids):
        return noise.uniform(noise.hash_rows(rows), 3), noise.uniform(noise.hash_ids(ids), 3)

    np.testing.assert_array_equal(jax.jit(draws)(rows, ids), draws(rows, ids))


def test_a_refit_does_not_recompile(rng):
    traces = []
    counted = jax.jit(lambda snapshot, rows: traces.append(1) or snapshot.predict(rows))
    for name in "raps", "cqr":
        rows = problem(name, rng, 4)[0]
        for n in (50, 80):
            snapshot = pickle.loads(
                pickle.dumps(Calibrator(name).fit(*problem(name, rng, n)).to_jax())
            )
            assert counted(snapshot, rows).n_calibration == n
    assert len(traces) == 2


@pytest.mark.parametrize("imports", ["jax, conformal", "conformal, jax"])
def test_pytrees_in_either_order_of_import(imports):
    code = f"""import {imports}
calibrator = conformal.Calibrator("lac", 0.5, classes=["a", "b"]).fit([0.8], ["b"])
print(jax.jit(lambda sets: sets)(calibrator.predict([0.9])).to_list())
print(len(jax.tree.leaves(calibrator.to_jax())))"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"[['b']]", b"2"]


@built_in
def test_a_bad_row_is_visible(name, rng):
    y_pred, y = problem(name, rng, 50)
    snapshot = Calibrator(name).fit(y_pred, y).to_jax()
    y_pred[1] = -0.2 if name in CLASSIFICATION else np.inf
    result = predict(snapshot, y_pred)
    assert not result.contains(y)[1]
    assert np.isnan(jax.jit(get_score(name))(y_pred, y)[1]).all()
    if name in CLASSIFICATION:
        assert np.flatnonzero(result.sizes == -1).tolist() == [1]
        with pytest.raises(ValueError, match="first: 1"):
            result.to_list()
    else:
        assert np.isnan(arrays(result)).all(axis=1).nonzero()[0].tolist() == [1]
    with pytest.raises(ValueError, match="first: 1"):
        snapshot.predict(jnp.asarray(y_pred))


def test_a_bad_label_is_visible():
    assert np.isnan(jax.jit(get_score("lac"))(jnp.eye(2), jnp.array([-1, 2]))).all()


def test_the_quantile_traces(rng):
    scores = np.float32(rng.random((3, 149)))
    traced = jax.jit(jax.vmap(lambda row: conformal_quantile(row, 0.18)))
    assert traced(scores).tolist() == np.sort(scores)[:, 122].tolist()
    scores[0, 5] = np.nan
    assert np.isnan(traced(scores)).tolist() == [True, False, False]
    with pytest.raises(TypeError, match="static"):
        jax.jit(conformal_quantile)(scores[1], 0.1)


@pytest.mark.filterwarnings("ignore:y_pred is float")
def test_large_targets_warn_and_stay_covered(rng):
    y_pred = 1e9 + 1000 * rng.random(99)
    y = y_pred + rng.normal(size=99)
    calibrator = Calibrator("absolute_difference").fit(y_pred, y)
    with pytest.warns(ConformalWarning, match="too large"):
        snapshot = calibrator.to_jax()
    with pytest.warns(ConformalWarning, match="too large"):
        calibrator.predict(jnp.asarray(y_pred))
    assert predict(snapshot, y_pred).contains(y).sum() >= 90
    with jax.enable_x64():
        assert predict(calibrator.to_jax(), y_pred).contains(y).sum() == 90


def test_64_bit_sets(rng):
    probs, y = problem("raps", rng, 99, tied=True)
    calibrator = Calibrator("raps").fit(probs, y)
    with jax.enable_x64():
        assert_same(predict(calibrator.to_jax(), probs), calibrator.predict(probs))


@pytest.mark.parametrize("name", ["raps", "lvq_margin", "scaled_ad"])
def test_the_path_that_accelerators_take(name, rng, monkeypatch):
    y_pred, y = problem(name, rng, 60)
    expected = Calibrator(name).fit(y_pred, y).predict(y_pred)
    monkeypatch.setattr("conformal._backends.jax._HOST_PLATFORM", "none")
    calibrator = Calibrator(name).fit(jnp.asarray(y_pred), jnp.asarray(y))
    assert_close(calibrator.predict(jnp.asarray(y_pred)), expected)
    with pytest.raises(ValueError, match="first: 2"):
        calibrator.predict(jnp.asarray(y_pred).at[2].set(jnp.nan))


def test_soft_quantile_has_the_right_limit_and_gradient(rng):
    scores = jnp.asarray(rng.permutation(29) / 10)
    assert soft_quantile(scores, 0.1, smoothness=1e-3) == pytest.approx(2.6, abs=1e-4)
    with jax.enable_x64():
        smooth = jax.jit(lambda s: soft_quantile(s, 0.1, smoothness=0.2))
        values, step = np.float64(scores), 1e-6 * np.eye(29)
        numeric = [(smooth(values + h) - smooth(values - h)) / 2e-6 for h in step]
        np.testing.assert_allclose(jax.grad(smooth)(values), numeric, atol=1e-7)


@pytest.mark.parametrize("name", ["lac", "aps", "raps", "saps", "margin", "lvq_margin"])
def test_size_loss_is_the_set_size_in_the_limit_and_descends(name, rng):
    y_pred, y = problem(name, rng, 80)
    sizes = Calibrator(name).fit(y_pred[:40], y[:40]).predict(y_pred[40:]).sizes
    hard = jax.jit(lambda rows: size_loss(rows, y, name, smoothness=1e-6))(y_pred)
    assert hard == pytest.approx(np.maximum(sizes - 1, 0).mean(), abs=1e-3)

    score = name if name in ("lac", "margin", "lvq_margin") else get_score(name, rand=False)
    to_input = jnp.exp if name == "lvq_margin" else jax.nn.softmax
    loss = jax.jit(jax.value_and_grad(lambda z: size_loss(to_input(z), y, score)))
    before, gradient = loss(jnp.log(y_pred))
    assert loss(jnp.log(y_pred) - 0.1 * gradient)[0] < before


def test_size_loss_refuses_what_it_cannot_train(rng):
    probs, y = problem("lac", rng, 40)
    for arguments, message in [
        ((probs, y, "top_k"), "no gradient"),
        ((probs, y, "cqr"), "classification"),
        ((probs[:10], y[:10]), "larger batches"),
    ]:
        with pytest.raises(ValueError, match=message):
            size_loss(*arguments)
    gradient = jax.jit(jax.grad(lambda z: size_loss(z, y, "aps", logits=True)))(np.log(probs))
    assert np.isfinite(gradient).all()
    assert gradient.any()


def test_two_rows_of_one_column_are_not_one_row_of_two():
    snapshot = Calibrator("lac").fit([[0.2, 0.8]] * 9, [1] * 9).to_jax()
    with pytest.warns(ConformalWarning, match=r"pass shape \(2, 1\)"):
        assert predict(snapshot, jnp.array([0.02, 0.97])).to_list() == [[0], [1]]
    assert jax.vmap(snapshot.predict)(jnp.array([[0.02, 0.98]])).to_list() == [[1]]


def test_labels_that_32_bits_cannot_hold():
    groups = np.tile([0, 2**32], 9)
    calibrator = Calibrator("lac", classes=[2**40, 3]).fit([0.1] * 18, [2**40] * 18, groups=groups)
    with pytest.raises(TypeError, match="cannot tell"):
        predict(calibrator.to_jax(), np.zeros(18), groups=groups)
    assert calibrator.predict(jnp.zeros(1), groups=[0]).decide() == 2**40
