import gc
import os
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import user_calibrators  # noqa: F401
import user_scores  # noqa: F401  (registers scores, so that every suite covers a user's too)
from conformal.calibrators import _registry as calibrators
from conformal.scores import _registry as registry

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

EVERYTHING = bool(os.getenv("CONFORMAL_TEST_ALL"))
# Compilers and long simulations. `make test` runs only the cases whose ids match.
SAMPLED = {
    "test_every_calibrator_keeps_the_contract": "^(?!also)",
    "test_the_module_compiles_exports_and_runs_in_onnxruntime": "raps|cqr",
    "test_the_real_compiler_with_groups_ids_and_a_bad_row": "$^",
    "test_a_class_axis_is_exported_with_all_its_sizes_dynamic": "True",
    "test_the_size_loss_is_jax_s": "raps",
    "test_partial_fit_and_merge_equal_one_fit": "^(?!.*user_(box|band|squared))",
    "test_rows_are_independent": "^(?!.*user_(box|band|squared))",
    "test_nothing_is_damaged": "^(?!.*user_(box|band|squared))",
    "test_size_loss_is_the_set_size_in_the_limit_and_descends": "lac|raps",
    "test_a_snapshot_predicts_under_jit_and_vmap": "lac|raps|cqr|scaled",
    "test_ties_fitted_in_numpy_survive_float32_xla": "lac|raps|cqr|scaled",
    "test_a_bad_row_is_visible": "lac|raps|cqr|scaled",
    "test_mean_coverage_is_k_over_n_plus_one": "^(?!.*user_(box|band|squared|log_ratio))",
    "test_every_registered_score_keeps_the_contract": "^(?!user_(band|squared))",
    "test_a_stream_is_covered_while_its_errors_swell": "4",
    "test_a_users_score_on_every_back_end": "loky|threading",
    "test_late_labels_need_the_result_that_was_issued": "pid",
    "test_coverage_holds_through_a_shift_that_breaks_split_calibration": "dtaci",
    "test_false_alarms_are_as_rare_as_stated": "groups|weights",
    "test_the_five_methods_agree_with_prosemble": "^GLVQ",
    "test_examples_run_and_are_listed": "^(?!.*(reject|training|online|own_calibrator))",
}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30 if EVERYTHING else 7,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        wanted = SAMPLED.get(getattr(item, "originalname", ""), "")
        return not EVERYTHING and not re.search(
            wanted, item.callspec.id if hasattr(item, "callspec") else " "
        )

    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = [item for item in items if not is_left_out(item)]


def pytest_collection_finish():
    # The libraries that are imported by now hold very many objects, and none is garbage.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _restore_registry():
    before = [(names, dict(names)) for names in (registry._users, calibrators._classes)]
    yield
    for names, contents in before:
        names.clear()
        names.update(contents)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
