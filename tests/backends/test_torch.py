"""PyTorch as a back end. Where there is no GPU, the CPU is made to count as an accelerator."""

import copy
import io
import subprocess
import sys

import jax
import numpy as np
import onnxruntime
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import conformal.torch
from conformal import Calibrator, ConformalWarning, Rejector, RiskCalibrator, evaluate, get_score
from conformal._backends import torch as backend
from conformal._kernels import noise
from conformal.training import size_loss, soft_quantile
from problems import BUILT_IN, CLASSIFICATION, arrays, assert_same, problem

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = {0: torch.export.Dim("batch")}
every_score = pytest.mark.parametrize("name", BUILT_IN)


@pytest.fixture
def remote(monkeypatch):
    """Return what puts an array on the accelerator."""
    if DEVICE == "cpu":
        monkeypatch.setattr(backend, "_HOST", "none")
    return lambda values: torch.tensor(values, device=DEVICE)


def joined(outputs):
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    return np.column_stack([torch.as_tensor(each).cpu() for each in outputs])


def fitted(name, rng, classes=5, **options):
    """Return a calibrator, and float32 rows for it."""
    y_pred, y = problem(name, rng, 200, classes=classes)
    y_pred = np.float32(y_pred)
    return Calibrator(name, 0.2, **options).fit(y_pred[:100], y[:100]), y_pred[100:]


def assert_as_in_numpy(outputs, result):
    np.testing.assert_allclose(joined(outputs), arrays(result), rtol=1e-5)


@every_score
def test_scores_and_results_are_numpy_s(name, rng, remote):
    y_pred, y = problem(name, rng, 120)
    per_row = {"groups": np.arange(120) % 2}
    options = {"temperature": 2} if name in CLASSIFICATION and name != "lvq_margin" else {}
    expected = Calibrator(name, 0.2, **options).fit(y_pred, y, **per_row)
    found = Calibrator(name, 0.2, **options).fit(remote(y_pred), remote(y), **per_row)
    np.testing.assert_allclose(found.scores_, expected.scores_, atol=1e-12)
    result, plain = found.predict(remote(y_pred), **per_row), expected.predict(y_pred, **per_row)
    assert getattr(result, result.__match_args__[0]).device.type == DEVICE
    np.testing.assert_allclose(np.asarray(result), np.asarray(plain), atol=1e-9)
    assert evaluate(result, remote(y)).overall == evaluate(plain, y).overall
    assert repr(result) == repr(plain)
    assert result[[3, 1]].to_frame().shape == plain[[3, 1]].to_frame().shape


@every_score
def test_the_contract_holds(name, rng, remote):
    """Ties survive between the back ends and precisions, and a row is answered as if alone."""
    y_pred, y = problem(name, rng, 150, tied=True)
    ids, forms = np.arange(150), [y_pred, remote(y_pred), remote(np.float32(y_pred))]
    for at_fit in forms:
        calibrator = Calibrator(name, 0.25).fit(at_fit, y, ids=ids)
        kept = (calibrator.scores_ <= calibrator.threshold_).reshape(150, -1).all(axis=1)
        for at_predict in forms:
            result = calibrator.predict(at_predict, ids=ids)
            inside = joined(result.contains(y))[:, 0]
            assert inside[kept].all()
            assert inside.mean() < 0.98
            alone = calibrator.predict(at_predict[7:8], ids=ids[7:8])
            np.testing.assert_array_equal(np.asarray(alone), np.asarray(result[7]))
    spoilt = y_pred.copy()
    spoilt[9] = np.nan
    with pytest.raises(ValueError, match=r"in 1 of 150 rows \(first: 9\)"):
        calibrator.predict(remote(spoilt), ids=ids)


@pytest.mark.parametrize("name", ["raps", "lac", "ordinal", "cqr", "scaled_bbox_difference"])
def test_only_the_scores_leave_the_device(name, rng, remote, monkeypatch):
    y_pred, y = problem(name, rng, 300)
    y_pred, y, moved = remote(np.float32(y_pred)), remote(y), []

    def watched(method):
        original = getattr(torch.Tensor, method)
        return lambda tensor, *a, **k: moved.append(tensor.numel()) or original(tensor, *a, **k)

    for method in "cpu", "tolist", "__array__":
        monkeypatch.setattr(torch.Tensor, method, watched(method))
    calibrator = Calibrator(name).fit(y_pred, y)
    assert moved == [calibrator.scores_.size]
    calibrator.predict(y_pred, alpha=[0.1, 0.2])
    calibrator.to_torch().to(DEVICE)(y_pred)
    assert moved == [calibrator.scores_.size]


def test_a_score_for_numpy_and_other_calibrators_read_tensors_on_the_host(rng, remote):
    probs, y = problem("lac", rng, 100)
    for calibrator in Calibrator("user_jittered"), Rejector("lac", max_reject=0.2):
        found = calibrator.fit(remote(probs), remote(y)).predict(remote(probs))
        assert_same(found, calibrator.fit(probs, y).predict(probs))


def test_tensors_on_the_cpu_give_numpy_results(rng):
    calibrator, y_pred = fitted("raps", rng)
    assert type(calibrator.predict(torch.tensor(y_pred)).mask) is np.ndarray


@every_score
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_the_module_compiles_exports_and_runs_in_onnxruntime(name, rng):
    calibrator, y_pred = fitted(name, rng, classes=40)
    module, tensor, expected = (
        calibrator.to_torch(),
        torch.tensor(y_pred),
        calibrator.predict(y_pred),
    )
    assert_as_in_numpy(module(tensor), expected)
    torch.compiler.reset()
    assert_as_in_numpy(torch.compile(module, fullgraph=True, backend="aot_eager")(tensor), expected)
    program = torch.export.export(module, (tensor[:9],), dynamic_shapes=[BATCH])
    assert_as_in_numpy(program.module()(tensor), expected)
    model = torch.onnx.export(program, verbose=False).model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(model)
    assert_as_in_numpy(session.run(None, {"y_pred": y_pred}), expected)
    assert_as_in_numpy(session.run(None, {"y_pred": y_pred[:1]}), expected[:1])


def test_the_real_compiler_with_groups_ids_and_a_bad_row(rng):
    logits, y = np.float32(3 * rng.normal(size=(300, 6))), rng.integers(6, size=300)
    per_row = {"groups": 5 + 2 * (np.arange(300) % 2), "ids": np.arange(300) - 2**40}
    calibrator = Calibrator("raps", logits=True, allow_empty=False).fit(logits, y, **per_row)
    expected = calibrator.predict(logits, **per_row).mask.copy()
    logits[0, 0], per_row["groups"][1], expected[:2] = np.nan, 6, True
    torch.compiler.reset()
    compiled = torch.compile(calibrator.to_torch().to(DEVICE), fullgraph=True)
    tensors = (torch.tensor(values, device=DEVICE) for values in (logits, *per_row.values()))
    np.testing.assert_array_equal(compiled(*tensors).cpu(), expected)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("by_class", [False, True])
def test_a_class_axis_is_exported_with_all_its_sizes_dynamic(rng, by_class):
    logits, y = np.float32(rng.normal(size=(30, 4, 5, 6))), rng.integers(4, size=(30, 5, 6))
    calibrator = Calibrator(
        "aps", 0.6, logits=True, class_axis=1, class_conditional=by_class, allow_empty=not by_class
    ).fit(logits, y)
    sizes = {at: torch.export.Dim(f"axis{at}") for at in (0, 2, 3)}
    program = torch.onnx.export(
        calibrator.to_torch().eval(), (torch.tensor(logits),), dynamic_shapes=[sizes], verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    new = np.float32(rng.normal(size=(2, 4, 7, 3)))
    new[:, 1, :4] = -np.inf
    np.testing.assert_array_equal(
        session.run(None, {"y_pred": new})[0], calibrator.predict(new).mask
    )


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_ties_survive_onnx_in_float64(rng):
    probs, y = problem("raps", rng, 300, tied=True)
    calibrator = Calibrator(get_score("raps", lambd=0.3, k_reg=0, rand=False)).fit(probs, y)
    program = torch.onnx.export(calibrator.to_torch().eval(), (torch.tensor(probs),), verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    excess = calibrator.score.score_all(probs, 1.0) - calibrator.threshold_
    np.testing.assert_array_equal(session.run(None, {"y_pred": probs})[0], excess < 1e-6)
    assert (excess == 0).sum() > 10


def test_exported_noise_has_numpy_s_bits(rng, monkeypatch):
    values = rng.integers(2**32, size=4000, dtype=np.uint32).view(np.float32)
    odd = [0, -0.0, np.inf, -np.inf, 1e-45, *2.0 ** np.arange(-149, 128)]
    rows = np.r_[np.float32(odd), np.nextafter(np.float32(odd), 0), values[values == values]][
        :, None
    ]
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    np.testing.assert_array_equal(noise.hash_rows(torch.tensor(rows)), noise.hash_rows(rows))


def test_the_module_is_frozen_and_keeps_its_thresholds(rng):
    calibrator, y_pred = fitted("aps", rng)
    module, expected = calibrator.to_torch(alpha=0.3), calibrator.predict(y_pred, alpha=0.3)
    other = calibrator.fit(*problem("aps", rng, 50)).to_torch()
    other.load_state_dict(module.state_dict())
    torch.save(module, file := io.BytesIO())
    assert b"conformal._" not in file.getvalue()
    assert b"conformal.calibrators" not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in module, other, loaded, torch.nn.Sequential(copy.deepcopy(module)).bfloat16()[0]:
        assert twin.thresholds.dtype == torch.float64
        assert_as_in_numpy(twin(torch.tensor(y_pred)), expected)
    assert module.to("meta")(torch.empty(3, 5, device="meta")).shape == (3, 5)


@pytest.mark.parametrize("name", ["lac", "aps", "raps", "margin"])
def test_the_size_loss_is_jax_s(name, rng):
    logits, y = np.float32(2 * rng.normal(size=(60, 5))), rng.integers(5, size=60)
    value, gradient = jax.value_and_grad(lambda z: size_loss(z, y, name, logits=True))(logits)
    tensor = torch.tensor(logits, device=DEVICE, requires_grad=True)
    loss = size_loss(tensor, torch.tensor(y, device=DEVICE), name, logits=True)
    loss.backward()
    assert loss.item() == pytest.approx(float(value), rel=1e-5)
    assert np.abs(gradient).max() > 1e-3
    np.testing.assert_allclose(tensor.grad.cpu(), gradient, atol=1e-5)
    assert soft_quantile(tensor[:, 0], 0.2).item() == pytest.approx(
        soft_quantile(logits[:, 0], 0.2)
    )


@pytest.fixture
def network():
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 3), torch.nn.Dropout(0.5), torch.nn.Softmax(-1)
    model, X = torch.nn.Sequential(*layers).to(DEVICE), torch.randn(100, 4)
    probs = copy.deepcopy(model).eval()(X.to(DEVICE)).detach().cpu()
    return model, X, probs, torch.multinomial(probs, 1)[:, 0]


def test_a_loader_gives_the_scores_of_one_fit(network):
    model, X, probs, y = network
    names, model[0].training = {"0": "crane", "2": "crane", "1": "owl"}, False
    calibrator = Calibrator("lac", classes=names).fit(probs[:20], y[:20])
    assert conformal.torch.fit(calibrator, model, DataLoader(TensorDataset(X, y), 32)) is calibrator
    np.testing.assert_allclose(calibrator.scores_, 1 - probs[range(100), y], atol=1e-6)
    assert calibrator.classes_.tolist() == ["crane (0)", "owl", "crane (2)"]
    assert [layer.training for layer in model] == [False, True, True]


def test_a_loader_of_dicts_and_other_calibrators(network):
    model, X, probs, y = network
    rows = [{"x": X[i], "labels": y[i], "units": f"u{i // 4}"} for i in range(100)]
    calibrator = conformal.torch.fit(
        Calibrator("lac"), lambda x: {"logits": model.eval()(x.to(DEVICE))}, DataLoader(rows, 30)
    )
    assert calibrator.n_ == 25
    for kind, truth in (lambda: Rejector("lac", max_reject=0.2), y), (RiskCalibrator, X[:, :3] > 0):
        found = conformal.torch.fit(kind(), model, DataLoader(TensorDataset(X, truth), 32))
        assert found.threshold_ == pytest.approx(kind().fit(probs, truth).threshold_)


def test_a_bad_loader_changes_nothing(network):
    model, X, probs, y = network
    calibrator = Calibrator("lac").fit(probs[:20], y[:20])
    for loader, message in (
        ([], "no rows"),
        ([X], "collate_fn"),
        ([(X, y), (X, y + 1)], "y_true has 3"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            conformal.torch.fit(calibrator, model, loader)
    assert (calibrator.n_, model.training) == (20, True)
    batch = {"input_ids": y.reshape(25, 4), "labels": y.reshape(25, 4)}
    with pytest.warns(ConformalWarning, match="shift the labels"):
        conformal.torch.fit(
            Calibrator("lac", class_axis=-1), lambda input_ids: probs.reshape(25, 4, 3), [batch]
        )
    batch = {"attention_mask": torch.tensor([[1, 1, 1, 0]] * 25), "labels": y.reshape(25, 4)}
    batch["labels"][:, 3] = 0
    with pytest.warns(ConformalWarning, match="padding counts as real"):
        conformal.torch.fit(
            Calibrator("lac", class_axis=-1), lambda **_: probs.reshape(25, 4, 3), [batch]
        )


def test_importing_conformal_loads_no_torch():
    code = "import sys, conformal, conformal.training; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
