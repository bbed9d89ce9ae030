"""Whatever runs over the scores runs once more without the compiled kernel, if that takes part."""

import pytest

from conformal import get_score
from conformal._kernels import compiled
from problems import CLASSIFICATION

COMPILED = [name for name in CLASSIFICATION if get_score(name).__conformal_formula__() is not None]


@pytest.fixture(autouse=True)
def kernel(request, monkeypatch):
    if getattr(request, "param", None) == "numpy":
        monkeypatch.setattr(compiled, "level", None)


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames and compiled.level is not None:
        metafunc.parametrize("kernel", ["compiled", "numpy"], indirect=True)


def pytest_collection_modifyitems(items):
    def is_repeat(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        return given.get("kernel") == "numpy" and given["name"] not in COMPILED

    items[:] = [item for item in items if not is_repeat(item)]
