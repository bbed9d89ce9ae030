import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conformal
from conformal import Calibrator, ConformalWarning, NotFittedError, Rejector, metrics
from conformal.lvq import PrototypeClassifier
from problems import assert_same, problem

seeds = st.integers(0, 2**32).map(np.random.default_rng)


def population(rng, n, error):
    """Binary rows whose confidence is uniform on [0.5, 1], and whose error rate depends on it."""
    p = rng.uniform(0.5, 1, n)
    return p, (rng.random(n) >= error(p)).astype(int)


@pytest.mark.parametrize("name", ["lvq_margin", "margin"])
@pytest.mark.parametrize("sign", [-1, 0, 1])
@given(rng=seeds, form=st.sampled_from([np.asarray, np.float32, jnp.asarray]))
@settings(max_examples=25)
@pytest.mark.filterwarnings("ignore:alpha=.* is the share")
@pytest.mark.filterwarnings("ignore:y_pred is float")
def test_the_bridge(name, sign, rng, form):
    y_pred, y = problem(name, rng, 199, classes=3, tied=True)
    y_pred[:20] = [0.4, 0.4, 0.2] if name == "margin" else [1, 1, 2]
    scores = np.sort(Calibrator(name).fit(y_pred, y).scores_)
    k = rng.choice(np.flatnonzero(np.sign(scores) == sign)) + 1
    calibrator = Calibrator(name, 1 - k / 200).fit(y_pred, y)
    assert np.sign(calibrator.threshold_) == sign
    rejector = calibrator.to_rejector()
    sets, own = calibrator.predict(form(y_pred)), rejector.predict(form(y_pred))
    np.testing.assert_array_equal(own.decide(), sets.decide())
    if sign < 0:
        assert_same(own, sets)
    accepted = rejector.confidence(y_pred) >= rejector.threshold_
    np.testing.assert_array_equal(rejector.predict(y_pred).sizes, accepted)
    assert rejector.alpha_ == pytest.approx(
        1 - (rejector.predict(y_pred).decide() == y).sum() / 200
    )


def test_the_bridge_from_a_rejector_to_sets(rng):
    y_pred, y = problem("lvq_margin", rng, 199)
    rejector = Rejector(cost_reject=0.2).fit(y_pred, y)
    sets = Calibrator("lvq_margin", rejector.alpha_).fit(y_pred, y).predict(y_pred)
    np.testing.assert_array_equal(sets.contains(y), rejector.predict(y_pred).contains(y))


def test_what_has_no_rejector(rng):
    data = problem("margin", rng, 500, classes=2)
    for calibrator, message in [
        (Calibrator("lac").fit(*data), "needs"),
        (Calibrator("margin", allow_empty=False).fit(*data), "allow_empty=False"),
        (Calibrator("margin", class_conditional=True).fit(*data), "class_conditional"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrator.to_rejector()


@pytest.mark.parametrize("name", ["lvq_margin", "lac", "margin", "user_log_loss"])
@given(rng=seeds, cost=st.floats(0, 3), tied=st.booleans())
def test_the_cost_threshold_matches_brute_force(name, rng, cost, tied):
    y_pred, y = problem(name, rng, 60, tied=tied)
    rejector = Rejector(name, cost_reject=cost, cost_error=2).fit(y_pred, y)
    confidence = rejector.confidence(y_pred)
    wrong = (y_pred.argmin(axis=1) if name == "lvq_margin" else y_pred.argmax(axis=1)) != y

    def risk(threshold):
        return 2 * (wrong & (confidence >= threshold)).sum() + cost * (confidence < threshold).sum()

    assert risk(rejector.threshold_) == pytest.approx(min(map(risk, [*confidence, np.inf])))


@given(rng=seeds, cost=st.floats(0, 1))
def test_the_cost_threshold_is_never_worse_than_the_grid(rng, cost):
    y = rng.integers(3, size=200)
    X, model = rng.normal(np.eye(3)[y], 0.6), PrototypeClassifier(np.eye(3), range(3))

    def risk(threshold):
        decisions = model.predict_with_rejection(X, threshold)
        return np.where(decisions == -1, cost, decisions != y).mean()

    exact = Rejector(cost_reject=cost).fit(model.distances(X), y).threshold_
    assert risk(exact) <= risk(model.optimal_threshold(X, y, cost)) + 1e-12


def test_exact_posteriors_give_chows_threshold(rng):
    p, y = population(rng, 400_000, lambda p: 1 - p)
    # The error of such a minimiser falls as n^(-1/3), which is 0.014 here.
    assert Rejector("lac", cost_reject=0.4, cost_error=2).fit(p, y).threshold_ == pytest.approx(
        0.8, abs=0.02
    )


@pytest.mark.parametrize(
    "error",
    [
        lambda p: 1 - p,
        lambda p: np.full_like(p, 0.105),  # just too many everywhere: any acceptance is a fault
        lambda p: np.where(p > 0.95, 0.25, 0.6 * (1 - p) ** 2 * 2),  # not monotone
    ],
)
@pytest.mark.filterwarnings("ignore:No threshold can be certified")
def test_max_error_is_rarely_exceeded(error, rng):
    grid, exceeded = np.linspace(0.5, 1, 5001), []
    for _ in range(300):
        rejector = Rejector("lac", max_error=0.1, delta=0.1).fit(*population(rng, 1000, error))
        accepted = grid[grid >= rejector.threshold_]
        exceeded.append(len(accepted) and error(accepted).mean() > 0.1)
    assert np.mean(exceeded) <= 0.1


def test_max_error_accepts_most_rows_of_a_good_model(rng):
    p, y = population(rng, 1000, lambda p: np.where(p < 0.55, 0.5, 0.01))
    assert Rejector("lac", max_error=0.05).fit(p, y).predict(p).sizes.mean() > 0.85
    assert Rejector("lac", max_error=0.05).fit(p[:45], np.ones(45)).predict(p).sizes.all()


def test_max_error_keeps_a_bad_tie_out_in_another_precision():
    p, y = np.repeat([0.7, 0.9], 300), np.r_[np.arange(300) % 2, np.ones(300)]
    rejector = Rejector("lac", max_error=0.05).fit(np.float32(p), y)
    assert rejector.predict([0.7, 0.9]).sizes.tolist() == [0, 1]


@pytest.mark.parametrize(("n", "why"), [(20, "needs 45 rows"), (500, "errors in")])
def test_nothing_certified(n, why, rng):
    p, y = population(rng, n, lambda p: 0.3)
    with pytest.warns(ConformalWarning, match=why):
        rejector = Rejector("lac", max_error=0.05).fit(p, y)
    assert rejector.predict([1.0]).is_empty.all()


def test_the_reject_rate_is_within_its_bound(rng):
    rates = [
        2 * Rejector("lac", max_reject=0.2).fit(rng.uniform(0.5, 1, 19)).threshold_ - 1
        for _ in range(1000)
    ]
    assert np.mean(rates) == pytest.approx(0.2, abs=4 * np.sqrt(0.16 / 21 / 1000))
    with pytest.warns(ConformalWarning, match="nothing is rejected"):
        assert Rejector("lac", max_reject=0.1).fit([0.9, 0.8]).predict([0.5]).sizes == 1


def test_confidence_and_ties():
    probs = [[0.25, 0.625, 0.125], [0.125, 0.4375, 0.4375]]
    assert Rejector("lac", max_error=0.1).confidence(probs).tolist() == [0.625, 0.4375]
    assert Rejector("margin", threshold=0).confidence(probs).tolist() == [0.375, 0]
    rejector = Rejector("margin", threshold=0, classes=["x", "y", "z"])
    assert rejector.predict(probs).to_list() == [["y"], ["y"]]
    assert rejector.alpha_ is None
    traced = jax.jit(Rejector("margin", threshold=0.1).predict)(jnp.array(probs))
    assert traced.decide().tolist() == [1, -1]


@pytest.mark.parametrize(
    "options", [{"threshold": 0.1}, {"cost_reject": 0.3}, {"max_error": 0.4}, {"max_reject": 0.2}]
)
def test_saving(options, rng, tmp_path):
    y_pred, y = problem("lvq_margin", rng, 400)
    rejector = Rejector(**options)
    if "threshold" not in options:
        with pytest.raises(NotFittedError):
            rejector.predict(y_pred)
        rejector.fit(y_pred, y)
    for saved in rejector, Calibrator("lvq_margin").fit(y_pred, y).to_rejector():
        saved.save(tmp_path / "rejector")
        loaded = conformal.load(tmp_path / "rejector")
        assert (loaded.threshold_, loaded.alpha_) == (saved.threshold_, saved.alpha_)
        assert_same(loaded.predict(y_pred), saved.predict(y_pred))


@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        ("lac", {}, "exactly one"),
        ("lac", {"threshold": 0.5, "max_error": 0.1}, "threshold and max_error"),
        ("lac", {"threshold": np.nan}, "threshold=nan"),
        ("lac", {"max_reject": 0.1, "delta": 0.05}, "delta applies to max_error"),
        ("lac", {"cost_reject": -1}, "greater than or equal to 0"),
        ("aps", {"threshold": 0}, "deterministic"),
        ("top_k", {"threshold": 0}, "surest"),
        ("cqr", {"threshold": 0}, "classification"),
    ],
)
def test_bad_options(score, options, message):
    with pytest.raises(ValueError, match=message):
        Rejector(score, **options)


def test_errors_need_labels():
    with pytest.raises(ValueError, match="needs y_true"):
        Rejector("lac", max_error=0.1).fit([0.2, 0.9])


@given(rng=seeds)
def test_the_risk_coverage_curve_is_exact(rng):
    confidence, correct = rng.integers(8, size=40) / 8, rng.random(40) < 0.7
    thresholds, shares, risks = metrics.risk_coverage_curve(confidence, correct)
    assert thresholds.tolist() == sorted(set(confidence), reverse=True)
    assert shares == pytest.approx([(confidence >= t).mean() for t in thresholds])
    assert risks == pytest.approx([1 - correct[confidence >= t].mean() for t in thresholds])
    area = np.mean([1 - correct[confidence >= own].mean() for own in confidence])
    assert metrics.risk_coverage_area(confidence, correct) == pytest.approx(area)
