import functools
import inspect
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import user_scores
from conformal import Calibrator, ClassificationScore, get_score, register_score, scores
from problems import arrays, assert_same, problem


def regression(function, **options):
    register_score("trial", task="regression", replace=True, **options)(function)
    return Calibrator("trial")


def test_every_way_to_name_a_score():
    plain_aps = get_score("raps", lambd=0, k_reg=1)
    for given, expected in [
        ("raps", get_score("raps", lambd=0.01, k_reg=5)),
        ({"name": "raps", "lambd": 0, "k_reg": 1}, plain_aps),
        (scores.raps_score, plain_aps),
        (scores.raps_score_builder(), plain_aps),
        (functools.partial(scores.scaled_ad, eps=1), get_score("scaled_ad", eps=1)),
        (scores.cqr_score, get_score("cqr")),
        (user_scores.log_loss, get_score("user_log_loss")),
    ]:
        assert Calibrator(given).score == expected
    assert plain_aps != get_score("raps")


def test_plain_functions_keep_their_signatures():
    def signature(name):
        parameters = inspect.signature(getattr(scores, name)).parameters.values()
        return ", ".join(str(p.replace(annotation=p.empty)) for p in parameters)

    assert signature("raps_score") == "Y_pred, y_true, lambd=0, k_reg=1, rand=True"
    assert signature("raps_score_builder") == "lambd=0, k_reg=1, rand=True"
    assert signature("scaled_ad") == "Y_pred, y_true, eps=1e-12"
    assert signature("scaled_bbox_difference") == "Y_pred, Y_true"


@pytest.mark.parametrize("value", ["12", {1: 2}, {1, 2}, None, iter([1, 2]), ["a", "b"]], ids=type)
def test_unsupported_types(value):
    for arguments in (value, [1, 2]), ([1, 2], value):
        with pytest.raises(TypeError):
            scores.absolute_difference(*arguments)


def test_mistakes_in_registering():
    with pytest.raises(ValueError, match="Did you mean 'raps'"):
        get_score("rasp")
    with pytest.raises(ValueError, match="replace=True"):
        register_score("lac", task="classification")(user_scores.log_loss)
    with pytest.raises(ValueError, match="task must be"):
        register_score("new")(user_scores.log_loss)
    with pytest.raises(ValueError, match="input must be"):
        register_score("new", task="classification", input="box")(user_scores.log_loss)
    with pytest.raises(TypeError, match="Swap them"):
        regression(lambda y_true, y_pred: y_true - y_pred)
    with pytest.raises(TypeError, match="needs a name"):
        register_score(user_scores.log_loss)
    with pytest.raises(TypeError, match="must define score"):
        register_score("new")(type("Empty", (ClassificationScore,), {"__module__": __name__}))
    with pytest.raises(TypeError, match="register_score"):
        Calibrator(lambda y_pred, y_true: y_pred)


def test_options_are_validated_and_frozen():
    with pytest.raises(ValueError, match="floor='tiny' is not valid"):
        get_score("user_log_loss", floor="tiny")
    with pytest.raises(ValueError, match="frozen"):
        get_score("user_log_loss").floor = 1
    assert get_score("user_log_loss", floor=1)([[1, 0]], [1]) == 0


def test_options_reach_the_interval_formula(rng):
    def scaled(y_pred, y_true, *, unit=1.0):
        return abs(y_true - y_pred) / unit

    regression(scaled, interval=lambda y_pred, q, unit: (y_pred - q * unit, y_pred + q * unit))
    y_pred, y = problem("absolute_difference", rng, 30)
    found = Calibrator(get_score("trial", unit=3)).fit(y_pred, y).predict(y_pred)
    expected = Calibrator("absolute_difference").fit(y_pred, y).predict(y_pred)
    np.testing.assert_allclose(arrays(found), arrays(expected), rtol=1e-13)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_searched_ends_match_the_closed_form(scale, rng):
    y_pred, y = (scale * values for values in problem("user_log_ratio", rng, 30))
    calibrator = Calibrator("user_log_ratio").fit(y_pred, y)
    expected = np.outer(y_pred, np.exp([-calibrator.threshold_, calibrator.threshold_]))
    np.testing.assert_allclose(arrays(calibrator.predict(y_pred)), expected, rtol=1e-13)


def test_the_lowest_score_need_not_be_at_a_column(rng):
    log_pred = rng.uniform(-3, 12, 99)
    y = np.exp(log_pred + 0.1 * rng.normal(size=99))
    calibrator = regression(lambda y_pred, y_true: abs(np.log(y_true) - y_pred)).fit(log_pred, y)
    expected = np.exp(log_pred[:, None] + calibrator.threshold_ * np.array([-1, 1]))
    np.testing.assert_allclose(arrays(calibrator.predict(log_pred)), expected, rtol=1e-12)


@pytest.mark.filterwarnings("ignore:alpha=.* is the share")
def test_a_users_band_is_cqr_with_a_negative_correction(rng):
    pair, y = problem("cqr", rng, 99)
    ours, theirs = (
        Calibrator(name, 0.8).fit(pair, y).predict(pair) for name in ("cqr", "user_band")
    )
    assert 0 < ours.is_empty.sum() < 99
    np.testing.assert_array_equal(theirs.is_empty, ours.is_empty)
    np.testing.assert_allclose(theirs.width, ours.width, atol=1e-12)


def test_a_formulas_ends_are_pushed_past_a_plateau():
    calibrator = regression(
        lambda y_pred, y_true: abs(y_true - y_pred) + 1e6,
        interval=lambda y_pred, q: (y_pred - (q - 1e6), y_pred + (q - 1e6)),
    )
    assert calibrator.fit([0.2] * 9, [0.3] * 9).predict([0.2]).contains([0.3 + 2e-11])


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda p, y: abs(abs(y - p) - 1), {}, "not an interval"),
        (lambda p, y: np.sin(5 * y), {}, "not an interval"),
        (lambda p, y: abs(y - p), {"interval": lambda p, q: (p - q / 2, p + q)}, "disagrees"),
        (lambda p, y: abs(y - p), {"interval": lambda p, q: (p - q, p + 1.01 * q)}, "disagrees"),
        (lambda p, y: abs(y - p) / np.max(p), {}, "alone than in a batch"),
        (lambda p, y: np.mean(abs(y - p)), {}, "one value for each label"),
        (lambda p, y: np.sqrt(y - p), {}, "is NaN in"),
        (lambda p, y: np.subtract(p, y, out=p), {}, "read-only"),
    ],
)
def test_scores_that_would_lose_coverage_are_refused(function, options, message, rng):
    with pytest.raises(ValueError, match=message):
        regression(function, **options).fit(*problem("absolute_difference", rng, 60))


def test_nan_for_a_candidate_label_is_an_error():
    @register_score("trial", task="classification")
    def entropy_term(y_pred, y_true):
        p = y_pred[np.arange(len(y_true)), y_true]
        return p * np.log(p)

    with pytest.raises(ValueError, match=r"NaN in 1 of 2 rows \(first: 1\)"):
        Calibrator("trial").fit([[0.5, 0.5]] * 9, [0] * 9).predict([[0.5, 0.5], [1, 0]])


def test_a_prediction_that_is_nan_for_every_value_is_an_error():
    calibrator = regression(lambda p, y: abs(y - p) / np.sqrt(p)).fit([4] * 9, [5] * 9)
    with pytest.raises(ValueError, match=r"NaN in 1 of 2 rows \(first: 1\)"):
        calibrator.predict([1, -1])


def test_score_all_must_agree_with_score(rng):
    class Drifted(ClassificationScore):
        def score(self, y_pred, y_true, u):
            return -y_pred[np.arange(len(y_true)), y_true]

        def score_all(self, y_pred, u):
            return 1 - y_pred

    with pytest.raises(ValueError, match="disagrees with its score"):
        Calibrator(Drifted()).fit(*problem("lac", rng, 20))


def test_calibrators_travel_to_a_fresh_worker(rng):
    y_pred, y = problem("user_squared", rng, 30)
    calibrators = [Calibrator("user_squared"), regression(lambda p, y: abs(y - p) ** 0.5)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for calibrator in calibrators:
            returned = pool.submit(calibrator.fit, y_pred, y).result()
            assert returned.score == calibrator.score
            assert_same(returned.predict(y_pred), calibrator.fit(y_pred, y).predict(y_pred))


def test_pickling_needs_no_cloudpickle(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)([1.0], [3.0]))"
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        input=pickle.dumps(get_score("user_squared")),
        cwd=os.path.dirname(user_scores.__file__),
    )
    assert output.strip() == b"[4.]"


PLUGIN = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "tiny-plugin"
version = "1"
[project.entry-points."conformal.scores"]
broken = "tiny_plugin.absent"
cubed = "tiny_plugin:cubed"
"""
PLUGIN_MODULE = """
from conformal import register_score
@register_score("cubed", task="regression")
def cubed(y_pred, y_true):
    return abs(y_true - y_pred) ** 3
"""
PLUGIN_USER = """
import sys, pytest, conformal
conformal.get_score("lac")
assert "tiny_plugin" not in sys.modules
print(conformal.Calibrator("cubed", 0.5).fit([0], [2]).threshold_)
with pytest.warns(conformal.ConformalWarning, match="'broken' failed to load"):
    assert {"cubed", "lac"} <= set(conformal.list_scores())
with pytest.raises(ValueError, match="'broken' failed to load"):
    conformal.get_score("broken")
"""


def test_an_installed_plugin(tmp_path):
    package, site = tmp_path / "source" / "tiny_plugin", tmp_path / "site"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(PLUGIN_MODULE)
    (package.parent / "pyproject.toml").write_text(PLUGIN)
    install = ["install", "-q", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, package.parent], check=True)
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "-c", PLUGIN_USER], env=environment)
    assert output.strip() == b"8.0"


def test_a_few_rows_beyond_a_pole_are_found(rng):
    y_pred = rng.uniform(5, 9, 2000)
    y = y_pred + rng.normal(size=2000)
    y[7::200] *= -1
    with pytest.raises(ValueError, match="not an interval"):
        regression(lambda p, y: abs(y - p) / abs(y)).fit(y_pred, y)
