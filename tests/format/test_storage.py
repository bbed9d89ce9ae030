import datetime
import enum
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import conformal
from conformal import Calibrator, ClassificationScore, ConformalWarning, CQRCalibrator
from problems import BUILT_IN, arrays, assert_same, problem

# Written once, and never again: later releases must read these very bytes.
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "v1"
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())


@pytest.fixture
def path(tmp_path, rng):
    Calibrator("raps").fit(*problem("raps", rng, 30)).save(tmp_path / "saved.npz")
    return tmp_path / "saved.npz"


def rewrite(path, arrays=None, **changes):
    with np.load(path) as file:
        members = dict(file)
    header = json.loads(members["header"].tobytes())
    header |= changes | {"scoring": header["scoring"] | changes.get("scoring", {})}
    members["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(path, **members | (arrays or {}))


@pytest.mark.parametrize("name", EXPECTED)
def test_version_1_files_open_and_predict_as_they_did(name):
    result = conformal.load(VERSION_1 / f"{name}.npz").predict(**EXPECTED[name]["arguments"])
    np.testing.assert_allclose(np.asarray(result), EXPECTED[name]["result"], rtol=1e-14)


def test_another_process_gives_the_same_bits(tmp_path, rng):
    expected = {}
    for name in BUILT_IN:
        y_pred, y = problem(name, rng, 50)
        calibrator = Calibrator(name, seed=3).fit(y_pred.astype(np.float32), y)
        calibrator.save(tmp_path / name)
        np.save(tmp_path / f"{name}.npy", y_pred)
        expected[name] = np.asarray(calibrator.predict(y_pred)).tobytes().hex()
    code = (
        "import sys, numpy as np, conformal\nfor name in sys.argv[1:]:\n"
        " print(np.asarray(conformal.load(name).predict(np.load(name + '.npy'))).tobytes().hex())"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *expected], cwd=tmp_path)
    assert output.decode().split() == list(expected.values())


def test_infinite_thresholds_and_the_class_come_back(path, rng):
    pair, y = problem("cqr", rng, 12)
    with pytest.warns(ConformalWarning):
        CQRCalibrator(symmetric=False).fit(pair, y).save(path)
    loaded = conformal.load(path)
    assert type(loaded) is CQRCalibrator
    assert np.isinf(arrays(loaded.predict(pair))).all()
    assert loaded.partial_fit(pair, y).threshold_.max() < np.inf


@pytest.mark.parametrize(
    "classes",
    [
        [True, False],
        [1.0, 0.0],
        ["1", 1],
        [2**70, -1],
        ["Zürich", "東京"],
        [b"\xff", b"a"],
        [("a", 1), ("a", 2)],
        [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12)],
    ],
    ids=str,
)
def test_classes_keep_their_types(classes, path):
    probs, y = [[0.25, 0.75]] * 10, classes * 5
    calibrator = Calibrator("aps", classes=classes).fit(probs, y)
    calibrator.save(path)
    loaded = conformal.load(path)
    assert repr(loaded.classes_.tolist()) == repr(classes)
    assert_same(loaded.predict(probs), calibrator.predict(probs))


def test_a_failed_save_leaves_the_old_file(path, rng, monkeypatch):
    class Unregistered(ClassificationScore):
        def score(self, y_pred, y_true, u):
            return -y_pred[np.arange(len(y_true)), y_true]

    def disk_full(descriptor):
        raise OSError("disk full")

    before, data, Pet = path.read_bytes(), problem("lac", rng, 20), enum.Enum("Pet", "DOG CAT")
    with pytest.raises(ValueError, match="not registered"):
        Calibrator(Unregistered()).fit(*data).save(path)
    with pytest.raises(TypeError, match="of type Pet"):
        Calibrator("lac", 0.5, classes=list(Pet)).fit([[1, 0]], [Pet.DOG]).save(path)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="disk full"):
        Calibrator("lac").fit(*data).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_file_cut_anywhere_or_with_a_flipped_score(path):
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(conformal.load(path).scores_.tobytes())] ^= 1
    for content in [whole[:size] for size in range(0, len(whole), 97)] + [flipped]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short or damaged"):
            conformal.load(path)


def test_foreign_files(path):
    for write in (lambda: np.savez(path, x=[1]), lambda: path.write_text("a,b\n1,2\n")):
        write()
        with pytest.raises(ValueError, match="foreign"):
            conformal.load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "newer format version 4"),
        ({"version": 0}, "unknown format version"),
        ({"surprise": 1}, "damaged"),
        ({"arrays": {"weights": np.ones(30)}}, "should hold the arrays"),
        ({"format": "other"}, "foreign"),
        ({"calibrator": "Future"}, "Upgrade"),
        (
            {"scoring": {"score": {"name": "os.system", "options": {}, "built_in": False}}},
            "not reg",
        ),
        ({"scoring": {"data": {}}}, "damaged"),
        ({"arrays": {"scores": np.array([print], object)}}, "not numbers"),
        ({"arrays": {"scores": np.array([np.nan])}}, "does not match"),
        ({"arrays": {"scores": np.zeros((30, 2))}}, "does not match"),
    ],
)
def test_files_that_cannot_be_used(changes, message, path):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=message):
        conformal.load(path)


def test_sizes_are_not_taken_on_trust(path):
    claim = io.BytesIO()
    shape = {"descr": "<f8", "fortran_order": False, "shape": (2**40,)}
    np.lib.format.write_array_header_1_0(claim, shape)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("weights.npy", claim.getvalue())
    with pytest.raises(ValueError, match="does not back"):
        conformal.load(path)
    np.savez_compressed(path, header=np.zeros(65 * 2**20, np.uint8))
    with pytest.raises(ValueError, match="over 64 MB"):
        conformal.load(path)
    np.savez_compressed(path, header=np.zeros(9, np.uint8), scores=np.zeros(10**6))
    with pytest.raises(ValueError, match="more data than it holds"):
        conformal.load(path)
