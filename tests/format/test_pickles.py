"""A pickle holds public classes and a versioned state."""

import inspect
import io
import pickle
import re
import subprocess
import sys

import cloudpickle
import pytest

import user_scores
from conformal import Calibrator
from problems import assert_same, problem
from public_api import public_objects
from saved_objects import CASES

PUBLIC = dict(public_objects())


class Watchful(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("conformal") or f"{module}:{name}" in PUBLIC
        return super().find_class(module, name)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:The threshold at alpha=0.1 is infinite")
def test_no_private_path(name):
    data = pickle.dumps(CASES[name][0]())
    Watchful(io.BytesIO(data)).load()
    assert b"conformal._" not in data  # nor within the bytes that hold a user's function


class Labelled(Calibrator):
    note = "none"


def test_a_subclass_keeps_its_class_and_attributes(rng):
    probs, y = problem("lac", rng, 30)
    calibrator = Labelled("lac").fit(probs, y)
    calibrator.note = "March"
    twin = pickle.loads(pickle.dumps(calibrator))
    assert (type(twin), twin.note) == (Labelled, "March")
    assert_same(twin.predict(probs), calibrator.predict(probs))


def test_a_newer_pickle_asks_for_an_upgrade(rng):
    calibrator = Calibrator(user_scores.log_loss).fit(*problem("lac", rng, 30))
    state = calibrator.__getstate__()
    state["header"]["version"] = 99
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        calibrator.__setstate__(state)


def test_only_the_old_paths_are_answered_for():
    code = "import conformal\ntry: import conformal.core.other\nexcept ImportError: print('absent')"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"absent"


CLASSES = {path: value for path, value in PUBLIC.items() if inspect.isclass(value)}


@pytest.mark.parametrize("path", [path for path in CLASSES if "." not in path.split(":")[1]])
def test_a_class_shows_its_source_and_pickles_by_a_public_path(path):
    cls = CLASSES[path]
    assert re.search(rf"^class {cls.__name__}\b", inspect.getsource(cls), re.MULTILINE)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert Watchful(io.BytesIO(pickle.dumps(cls, protocol))).load() is cls
    assert Watchful(io.BytesIO(cloudpickle.dumps(cls))).load() is cls
