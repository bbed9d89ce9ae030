"""Models, loaders, checkpoints and global settings, as PyTorch's users have them."""

import collections
import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from conformal import Calibrator, CQRCalibrator, OnlineCalibrator, Rejector, VennAbers
from conformal._backends import torch as backend
from conformal.torch import fit
from problems import problem


@pytest.fixture
def network():
    """Return a model, its inputs and labels, and a loader of them."""
    torch.manual_seed(0)
    model, X = torch.nn.Linear(8, 3), 5 * torch.randn(400, 8)
    y = torch.distributions.Categorical(logits=model(X)).sample()
    return model, X, y, list(zip(X.split(100), y.split(100), strict=True))


def lac(**options):
    return Calibrator("lac", logits=True, **options)


@pytest.mark.parametrize("as_numpy", [False, True])
@pytest.mark.parametrize(
    "calibrator",
    [VennAbers(), Rejector("lac", logits=True, max_reject=0.2), lac(class_conditional=True)],
)
def test_buffers_that_the_model_and_the_loader_reuse(calibrator, as_numpy, network):
    model, X, y, loader = network
    outputs, labels, logits = torch.empty(100, 3), torch.empty(100, dtype=int), model(X).detach()

    def reusing(x):
        outputs.copy_(model(x))
        return outputs.numpy() if as_numpy else outputs

    found = fit(copy.copy(calibrator), reusing, ((x, labels.copy_(own)) for x, own in loader))
    expected = copy.copy(calibrator).fit(logits, y)
    np.testing.assert_allclose(found.predict(logits), expected.predict(logits), atol=1e-6)


@pytest.mark.parametrize("container", [tuple, list])
@pytest.mark.parametrize("calibrator", [CQRCalibrator(), OnlineCalibrator("cqr")])
def test_a_pair_of_columns(calibrator, container, network):
    x, y = network[1][:, :2].T
    loader = zip(x.split(2), y.split(2), strict=True)
    found = fit(copy.copy(calibrator), lambda x: container([x - 1, x + 2]), loader)
    pair = x - 1, x + 2
    np.testing.assert_array_equal(found.predict(pair), calibrator.fit(pair, y).predict(pair))


def test_logits_among_other_outputs(network):
    model, _, _, loader = network
    expected, named = fit(lac(), model, loader).threshold_, collections.namedtuple("_", "a logits")
    for function, output in [
        (lambda x: (model(x), x), 0),
        (lambda x: [x, model(x)], -1),
        (lambda x: {"head": model(x)}, "head"),
        (lambda x: (model(x),), None),
        (lambda x: named(x, model(x)), None),
    ]:
        assert fit(lac(), function, loader, output=output).threshold_ == expected
    with pytest.raises(TypeError, match=r"\(100, 3\), \(100, 8\).*output=0"):
        fit(lac(), lambda x: (model(x), x), loader)
    with pytest.raises(TypeError, match="leave output out"):
        fit(lac(), model, loader, output=0)
    assert fit(lac(), lambda x: list(model(x)), loader).threshold_ == expected


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_deployed_forms(network):
    model, X, _, loader = network
    expected, program = fit(lac(), model, loader).threshold_, torch.export.export(model, (X[:100],))
    around = torch.nn.Sequential(program.module(), torch.nn.Dropout())
    frozen = torch.jit.freeze(torch.jit.script(model.eval()))
    for deployed in program, program.module(), around, frozen:
        assert fit(lac(), deployed, loader).threshold_ == pytest.approx(expected, abs=1e-6)
    assert around[1].training


def test_each_layer_gets_its_mode_back_through_train(network):
    class Merging(torch.nn.Identity):
        is_merged = False

        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

    model = torch.nn.Sequential(network[0], Merging(), Merging())
    model[2].eval()
    fit(lac(), model, network[3])
    assert [layer.is_merged for layer in model[1:]] == [False, True]
    assert [layer.training for layer in model.modules()] == [True, True, True, False]


def test_a_pair_that_is_split_between_a_device_and_the_host(monkeypatch, rng):
    monkeypatch.setattr(backend, "_HOST", "none")
    low, y = rng.normal(size=(2, 50))
    expected = CQRCalibrator().fit((low, low + 1), y).predict((low, low + 1))
    for pair in (torch.tensor(low), low + 1), (list(low), torch.tensor(low + 1)):
        calibrator = CQRCalibrator().fit(pair, y)
        np.testing.assert_allclose(calibrator.predict(pair).upper, expected.upper)
        np.testing.assert_allclose(calibrator.to_torch()(pair)[1], expected.upper, atol=1e-5)


def test_a_checkpoint_loads_only_into_a_module_of_its_meaning(network):
    model, X, y, _ = network

    def served(calibrator, groups=y % 2):
        return torch.nn.Sequential(calibrator.fit(model(X), y, groups=groups).to_torch())

    module, other_level = served(lac()), served(lac(alpha=0.3, seed=1)).state_dict()
    before = module[0].thresholds.clone()
    others = lac(temperature=0.3), Calibrator("margin", logits=True)
    for other in *map(served, others), served(lac(), y % 2 + 1):
        with pytest.raises(RuntimeError, match="but this module is for lac, 2 groups"):
            module.load_state_dict(other.state_dict())
    with pytest.raises(RuntimeError, match="half precision"):
        module.load_state_dict({key: value.half() for key, value in other_level.items()})
    assert torch.equal(module[0].thresholds, before)
    module.load_state_dict(other_level)
    assert torch.equal(module[0].thresholds, other_level["0.thresholds"])
    module.load_state_dict({"0.thresholds": before})  # as release 0.2 saved it
    assert torch.equal(module[0].thresholds, before)


def test_a_checkpoint_with_its_outputs_in_another_order_is_refused(rng):
    y = pd.DataFrame(rng.normal(size=(99, 2)) * [1, 100], columns=["a", "b"])
    named, moved, plain = (
        Calibrator("difference").fit(0 * each, each).to_torch()
        for each in (y, y[["b", "a"]], y.values)
    )
    plain.load_state_dict(named.state_dict())
    with pytest.raises(RuntimeError, match="columns with checksum"):
        named.load_state_dict(moved.state_dict())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", ["raps", "saps", "scaled_ad"])
def test_the_default_dtype_and_device_change_nothing(name, dtype, rng):
    y_pred, y = problem(name, rng, 200, classes=40)
    calibrator, rows = Calibrator(name).fit(np.float32(y_pred), y), torch.tensor(y_pred).float()
    expected = calibrator.to_torch()(rows)
    torch.set_default_dtype(dtype)
    try:
        with torch.device("meta"):
            module = calibrator.to_torch()
            found = [module(rows), module(rows.tolist())]
    finally:
        torch.set_default_dtype(torch.float32)
    assert module.thresholds.device.type == "cpu"
    for outputs in found:
        torch.testing.assert_close(outputs, expected)


def test_the_search_of_a_compiled_module_under_a_half_default_dtype(rng):
    def search():
        return backend._sets_by_search(lambda mass, rank, *_: mass + rank / 999, probs, 0.9, 1.0)

    probs = torch.tensor(rng.dirichlet(np.ones(100), 50)).float()
    expected = search()
    torch.set_default_dtype(torch.float16)
    try:
        found = search()
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(found, expected)
    assert 0.3 < expected.float().mean() < 0.7


def test_flushed_subnormal_numbers_neither_hang_nor_lower_a_score():
    program = """if True:
        import numpy as np, torch
        from conformal import Calibrator
        from conformal._kernels import compiled

        rng = np.random.default_rng(0)
        logits = rng.normal(size=(2000, 10))
        y = (2 * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        probs = torch.tensor(60 * logits).float().softmax(1)
        expected = Calibrator("raps", 0.05).fit(probs, y)
        mask, tiny = expected.predict(probs).mask, np.array([1e-40], np.float32)
        is_flushing = torch.set_flush_denormal(True)
        for compiled.level in None, *range((compiled.level or 0) + (compiled.level is not None)):
            found = Calibrator("raps", 0.05).fit(probs, y)
            assert np.array_equal(found.scores_, expected.scores_)
            sets = found.predict(probs).mask
            assert (sets >= mask if compiled.level is None else sets == mask).all()
        assert (tiny * 1 == 0) == is_flushing
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)
