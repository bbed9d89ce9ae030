"""JAX's maps, strict settings, meshes and export."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conformal import Calibrator, ConformalWarning, Rejector, conformal_quantile, get_score
from conformal.training import size_loss
from problems import arrays, problem

SOME = ["raps", "lac", "lvq_margin", "scaled_ad", "scaled_bbox_difference"]
MAPS = {
    "vmap of jit": lambda f: jax.vmap(jax.jit(f)),
    "lax.map": lambda f: lambda rows: jax.lax.map(f, rows),
    "lax.map of jit": lambda f: lambda rows: jax.lax.map(jax.jit(f), rows),
    "vmap of checkpoint": lambda f: jax.vmap(jax.checkpoint(f)),
}


@pytest.mark.parametrize("mapped", MAPS.values(), ids=MAPS)
def test_two_class_rows_under_a_map(mapped, rng):
    probs, y = problem("lac", rng, 60, classes=2)
    calibrator = Calibrator("lac").fit(probs, y)
    found = mapped(lambda row: calibrator.to_jax().predict(row).mask)(jnp.asarray(probs))
    np.testing.assert_array_equal(found, calibrator.predict(probs).mask)


def test_a_vector_that_might_be_either_warns(rng):
    probs, y = problem("lac", rng, 60, classes=2)
    for predict in (
        Calibrator("lac").fit(probs[:, 1], y).to_jax().predict,
        Rejector("lac", threshold=0.6).predict,
    ):
        with pytest.warns(ConformalWarning, match="one column"):
            jax.vmap(predict)(probs)


@pytest.mark.parametrize("name", SOME)
def test_strict_settings_and_a_symbolic_batch(name, rng):
    (y_pred, y), groups = problem(name, rng, 100), np.arange(100) % 2
    calibrator = Calibrator(name, 0.2).fit(y_pred, y, groups=groups)
    expected = calibrator.predict(y_pred, groups=groups)
    snapshot, data = calibrator.to_jax(), jax.device_put((y_pred, y, groups))

    def work(y_pred, y, groups):
        result = snapshot.predict(y_pred, groups=groups)
        return result, result.contains(y), get_score(name)(y_pred, y)

    with (
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.transfer_guard("disallow"),
    ):
        results = [jax.jit(work)(*data)[0], snapshot.predict(data[0], groups=data[2])]
    for result in results:
        np.testing.assert_allclose(arrays(result), arrays(expected), atol=1e-4)

    (rows,) = jax.export.symbolic_shape("rows")
    shapes = [jax.ShapeDtypeStruct((rows, *each.shape[1:]), each.dtype) for each in data]
    exported = jax.export.export(jax.jit(lambda *data: work(*data)[1:]))(*shapes)
    for n in 1, 37:
        covered, scores = exported.call(*(each[:n] for each in data))
        np.testing.assert_array_equal(covered, expected.contains(y)[:n])
        np.testing.assert_allclose(scores, get_score(name)(y_pred, y)[:n], atol=1e-4)


def test_training_under_strict_promotion(rng):
    probs, y = problem("lac", rng, 60)

    def work(logits):
        return size_loss(logits, y, "aps", logits=True) + conformal_quantile(logits[:, 0], 0.1)

    expected = jax.jit(jax.grad(work))(np.log(probs))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        np.testing.assert_allclose(jax.jit(jax.grad(work))(np.log(probs)), expected)


def test_many_rows_go_through_in_batches(rng):
    probs, y = problem("raps", rng, 300, classes=5000)
    calibrator = Calibrator("raps").fit(np.float32(probs), y)
    extra = (
        jax.jit(calibrator.to_jax().predict)(np.float32(probs)).sizes
        - calibrator.predict(np.float32(probs)).sizes
    )
    assert 0 <= extra.min() <= extra.max() <= 1


def test_meshes():
    script = Path(__file__).with_name("on_two_devices.py")
    environment = os.environ | {"PYTHONPATH": str(script.parents[1])}
    output = subprocess.check_output([sys.executable, script], env=environment)
    assert output.split() == [b"raps", b"aps", b"cqr"]
