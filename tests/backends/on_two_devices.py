"""Predicts on a mesh in each of JAX's ways. It needs a process of its own, to have two devices."""

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from conformal import Calibrator, conformal_quantile, get_score
from conformal.training import size_loss
from problems import problem

jax.config.update("jax_num_cpu_devices", 2)
rng = np.random.default_rng(0)
groups = np.arange(400) % 2

for name, options in [
    ("raps", {"allow_empty": False}),
    ("aps", {"class_conditional": True}),
    ("cqr", {}),
]:
    y_pred, y = problem(name, rng, 400)
    calibrator = Calibrator(name, **options).fit(y_pred, y, groups=groups)
    snapshot, data = calibrator.to_jax(), (y_pred, y, groups)

    def work(y_pred, y, groups, snapshot=snapshot, name=name):
        return snapshot.predict(y_pred, groups=groups).contains(y), get_score(name)(y_pred, y)

    found = []
    for kind in AxisType.Auto, AxisType.Explicit:
        mesh = jax.make_mesh((2,), ("rows",), axis_types=(kind,))
        sharded = jax.device_put(data, NamedSharding(mesh, P("rows")))
        with jax.set_mesh(mesh):
            found.append(jax.jit(work)(*sharded))
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Auto,))
    found.append(
        jax.jit(jax.shard_map(work, mesh=mesh, in_specs=P("rows"), out_specs=P("rows")))(*data)
    )
    for covered, scores in found:
        np.testing.assert_array_equal(
            covered, calibrator.predict(y_pred, groups=groups).contains(y)
        )
        np.testing.assert_allclose(scores, calibrator.scores_, atol=1e-5)
    print(name)


def across_rows(probs, y):
    return conformal_quantile(probs[:, 0], 0.1), size_loss(probs, y)


data = problem("lac", rng, 400)
mesh = jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Explicit,))
sharded = jax.device_put(data, NamedSharding(mesh, P("rows")))
expected = jax.jit(across_rows)(*data)
with jax.set_mesh(mesh):
    np.testing.assert_allclose(jax.jit(across_rows)(*sharded), expected, rtol=1e-5)
