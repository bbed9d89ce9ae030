"""Users' scores get what the built-in ones get, and `check_score` finds their faults."""

import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

import conformal
import oracle
from conformal import Calibrator, ClassificationScore, Rejector, get_score, register_score
from conformal.scores import (
    Band,
    BandScore,
    InputRule,
    RankedScore,
    ScoreTags,
    _registry,
    check_score,
)
from conformal.sklearn import ConformalClassifier
from problems import ALL, assert_same, draw_labels, problem, softmax


def own(y_pred, y_true):
    return y_pred[np.arange(len(y_true)), y_true]


@pytest.mark.parametrize("name", ALL)
def test_every_registered_score_keeps_the_contract(name):
    check_score(name)


def test_the_contract_on_a_users_own_data(rng):
    distances, labels = rng.random((80, 4)), rng.choice(["a", "b"], 80)
    score = get_score("lvq_margin", prototype_labels=["b", "a", "a", "b"])
    check_score(score, y_pred=distances, y_true=labels)
    check_score(score)
    with pytest.raises(ValueError, match="both"):
        check_score("lac", y_pred=distances)


class Lac(ClassificationScore):
    input = "probabilities"

    def score(self, y_pred, y_true, u):
        return 1 - own(y_pred, y_true).astype(float)


class Centred(Lac):
    def score(self, y_pred, y_true, u):
        return y_pred[:, 0].mean() - own(y_pred, y_true)


class Drawing(Lac):
    def score(self, y_pred, y_true, u):
        return np.random.random(len(y_true)) - own(y_pred, y_true)  # noqa: NPY002


class Strict(Lac):
    def select_labels(self, y_pred, threshold, u):
        return 1 - y_pred.astype(float) < threshold


class StrictAndSure(Strict):
    score_tags = ScoreTags(verified=True)


class NoAllowance(Lac):
    def threshold_widener(self, rounding, y_pred, u):
        return lambda threshold: threshold - 1e-9


class FallsWithP(RankedScore):
    def score_standing(self, standing, u):
        return 1 - standing.p


class WorstFirst(Lac):
    def best_column(self, y_pred, u):
        return y_pred.argmin(axis=1)


class NoMargin(Lac):
    score_tags = ScoreTags(is_margin=True)


class NanIfMasked(ClassificationScore):
    input = "logits"

    def score(self, y_pred, y_true, u):
        return y_pred.sum(axis=1) * 0 - own(y_pred, y_true)


class Short(BandScore):
    def predicted_band(self, y_pred):
        return Band(y_pred, y_pred)

    def tail_end(self, y_pred, threshold, u, sign):
        return y_pred + 0.999 * sign * threshold


@pytest.mark.parametrize(
    ("score", "invariant"),
    [
        (Centred, "rows are independent"),
        (Drawing, "no silent damage"),
        (Strict, "one definition"),
        (StrictAndSure, "one definition"),
        (FallsWithP, "rows are independent|one definition"),
        (Short, "one definition"),
        (WorstFirst, "the hooks agree"),
        (NoMargin, "the hooks agree"),
        (NanIfMasked, "is NaN"),
        (NoAllowance, "precision is kept"),
    ],
)
def test_a_fault_is_named(score, invariant):
    with pytest.raises(AssertionError, match=invariant):
        check_score(score)


def test_an_option_that_no_file_can_hold_is_named():
    register_score("trial", task="classification")(lambda p, y, how=print: -own(p, y))
    with pytest.raises(AssertionError, match="it can be stored"):
        check_score("trial")


@pytest.mark.parametrize("score", [Strict, FallsWithP])
def test_fit_refuses_a_shortcut_that_would_lose_coverage(score, rng):
    with pytest.raises(ValueError, match="select_labels"):
        Calibrator(score).fit(*problem("lac", rng, 200, classes=100))


def test_no_built_in_score_has_a_private_hook():
    for cls in _registry._built_in.values():
        bases = [base for base in cls.__mro__ if base.__module__.startswith("conformal.scores._")]
        methods = {name for base in bases for name, it in vars(base).items() if callable(it)}
        assert not {name for name in methods if name[0] == "_" and name[-1] != "_"}


def test_a_users_aps_is_the_built_in_one(rng):
    class Aps(RankedScore):
        randomized = property(lambda self: True)

        def score_standing(self, standing, u):
            return standing.mass + u * standing.p

    probs, y = problem("aps", rng, 400, classes=200)
    ours, theirs = (Calibrator(score).fit(probs, y) for score in ("aps", Aps))
    assert_same(theirs.predict(probs), ours.predict(probs))
    traced = jax.jit(theirs.to_jax().predict)(probs)
    assert (traced.mask >= ours.predict(probs).mask).all()
    assert traced.sizes.mean() < 1.01 * ours.predict(probs).sizes.mean()


def test_tags_and_rules_reach_the_library(rng):
    class Tagged(Lac):
        score_tags = ScoreTags(ranks_confidence=False, grid={"power": (1, 2)})
        power: float = 3

        def input_rules(self):
            return [InputRule(lambda block: block == 1, "a certainty", "Smooth it.")]

    probs, y = problem("lac", rng, 200)
    assert conformal.tune(probs, y, Tagged).score.power == 1
    with pytest.raises(ValueError, match="Rejector needs"):
        Rejector(Tagged, threshold=0.5)
    with pytest.raises(ValueError, match=r"a certainty in 1 of 1 rows.*Smooth it"):
        Calibrator(Tagged).fit(probs, y).predict(np.eye(5)[:1])


def test_fields_may_have_the_names_that_a_user_would_choose():
    def score(p, y, tags=1, sets=1, band=1, confidence=1, two_tailed=1, grid=1, rules=1, task=1):
        return -own(p, y)

    register_score("trial", task="classification")(score)
    assert get_score("trial", tags=2, confidence=3)([[0.25, 0.75]], [1]) == -0.75


@pytest.fixture
def raw_logit():
    register_score("logit", task="classification", input="logits")(lambda z, y: -own(z, y))
    return "logit"


@pytest.mark.parametrize("options", [{}, {"logits": True}, {"logits": True, "temperature": 4}])
def test_a_score_for_logits_gets_them_untouched(raw_logit, options, rng):
    logits, y = 5 * rng.normal(size=(99, 4)), rng.integers(4, size=99)
    calibrator = Calibrator(raw_logit, **options).fit(logits, y)
    scaled = logits / options.get("temperature", 1)
    np.testing.assert_array_equal(calibrator.scores_, -own(scaled, y))
    expected = -scaled <= oracle.quantile(-own(scaled, y), 0.1)
    np.testing.assert_array_equal(calibrator.predict(logits).mask, expected)
    check_score(raw_logit)


def test_compare_and_the_wrapper_hand_logits_over(raw_logit, rng):
    probs, y = problem("lac", rng, 300)
    logits = np.log(probs) + rng.normal(size=(300, 1))
    sizes = conformal.compare(logits, y, logits=True, n_splits=2).to_frame().mean_size
    assert sizes["logit"] > sizes["lac"]  # a softmax would have removed each row's offset
    sizes = (
        conformal.compare(log_softmax(logits, 1), y, logits=True, n_splits=2).to_frame().mean_size
    )
    assert sizes["logit"] == sizes["lac"]
    assert "logit" not in conformal.compare(probs, y, n_splits=1).to_frame().index

    model = LogisticRegression().fit(logits, y)
    wrapper = ConformalClassifier(model, nonconformity="logit", cv="prefit").fit(logits, y)
    expected = -own(model.decision_function(logits), y)
    np.testing.assert_array_equal(wrapper.calibrator_.scores_, expected)


@pytest.fixture
def later_built_in(monkeypatch):
    """A built-in score under a name that release 0.1 left to users."""
    monkeypatch.setitem(_registry._built_in, "user_squared", type(get_score("absolute_difference")))
    return _registry._users.pop("user_squared")


def test_a_later_built_in_yields_to_a_users_name(later_built_in):
    assert get_score("user_squared")([0], [3]) == 3
    register_score("user_squared", task="regression")(lambda y_pred, y: (y - y_pred) ** 2)
    assert get_score("user_squared")([0], [3]) == 9


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_file_with_a_users_score_never_gets_a_built_in(later_built_in, version):
    with pytest.raises(ValueError, match="not registered"):
        conformal.load(Path(__file__).parents[1] / f"fixtures/{version}/objects/own_function.npz")


def test_a_file_with_a_built_in_never_gets_a_users_score(rng, tmp_path):
    probs, y = problem("lac", rng, 30)
    calibrator = Calibrator("lac").fit(probs, y)
    register_score("lac", task="classification", replace=True)(own)
    calibrator.save(tmp_path / "saved")
    for twin in conformal.load(tmp_path / "saved"), pickle.loads(pickle.dumps(calibrator)):
        assert_same(twin.predict(probs), calibrator.predict(probs))


def test_a_pickle_of_release_0_1_brings_its_function_to_a_fresh_process():
    path = Path(__file__).parents[1] / "fixtures/v1/objects/own_function.pkl"
    code = f"import pickle; print(pickle.load(open({str(path)!r}, 'rb')).score([0], [3]))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=path.parents[3])
    assert output.strip() == b"[9.]"


@pytest.mark.parametrize(("offset", "dtype"), [(0, np.float16), (80, np.float32)])
def test_a_score_that_ignores_a_shift_keeps_its_ties(offset, dtype, rng):
    register_score("gap", task="classification", input="logits")(lambda z, y: z.max(1) - own(z, y))
    logits = offset + np.array([[22.1, 21.3, 20.2], [20.3, 21.9, 21.1]] * 500)
    y = draw_labels(rng, softmax(logits))
    calibrator = Calibrator("gap", 0.2).fit(logits, y)
    assert_same(calibrator.predict(logits.astype(dtype)), calibrator.predict(logits))
    check_score("gap")


class Doubled(type(get_score("raps"))):
    def score_standing(self, standing, u):
        return 2 * super().score_standing(standing, u)


def test_a_subclass_of_a_built_in_pickles_as_itself():
    register_score("raps", replace=True)(Doubled)
    assert pickle.loads(pickle.dumps(Doubled(lambd=0.5))) == Doubled(lambd=0.5)


@pytest.mark.parametrize("side", ["both", "lower", "upper"])
@pytest.mark.parametrize("power", [0.5, 1])
def test_a_band_without_a_positive_scale_is_refused(side, power):
    class Scaled(BandScore):
        def predicted_band(self, y_pred):
            return Band(y_pred, y_pred, y_pred**power)

    calibrator = Calibrator(Scaled, side=side).fit(np.arange(1, 21), np.arange(20))
    with pytest.raises(ValueError, match=r"NaN in 1 of 2 rows \(first: 1\)"):
        calibrator.predict([1, -1])
