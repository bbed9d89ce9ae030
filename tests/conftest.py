import gc

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import user_scores  # noqa: F401  (registers scores, so that every suite covers a user's too)
from conformal.scores import _registry as registry

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # The libraries that are imported by now hold very many objects, and none is garbage.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _restore_registry():
    before = dict(registry._users)
    yield
    registry._users.clear()
    registry._users.update(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
