"""Coverage, within the bounds that theory gives."""

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from conformal import Calibrator, ConformalWarning, get_score, register_score
from problems import ALL, BUILT_IN, CLASSIFICATION, problem, softmax

PROBABILITY_SCORES = [name for name in CLASSIFICATION if get_score(name).input != "distances"]


def mean_coverage(rng, calibrator, y_pred, y_true, n, splits, predict=lambda rows: rows):
    covered = []
    for _ in range(splits):
        fit, new = np.split(rng.permutation(len(y_true)), [n])
        result = calibrator.fit(y_pred[fit], y_true[fit]).predict(predict(y_pred[new]))
        covered.append(result.contains(y_true[new]).mean())
    return np.mean(covered)


def tolerance(coverage, n, n_new, splits):
    """Four standard errors: coverage given the calibration rows is Beta, then binomial."""
    return 4 * np.sqrt(coverage * (1 - coverage) * (1 / (n + 2) + 1 / n_new) / splits)


@pytest.mark.parametrize("name", ALL)
def test_mean_coverage_is_k_over_n_plus_one(name, rng):
    n, alpha, splits = 19, 0.2, 400 if name in BUILT_IN else 120
    y_pred, y_true = problem(name, rng, 300)
    found = mean_coverage(rng, Calibrator(name, alpha), y_pred, y_true, n, splits)
    slack = tolerance(0.8, n, 281, splits)
    assert slack < 1 / (n + 1)  # so a rank that is off by one fails
    assert found >= 0.8 - slack
    # Ranks tie. The four sides of a box miss independently here, which the union bound overstates.
    ceiling = {"top_k": 0.95}.get(name, 0.95**4 if y_true.ndim == 2 else 0.8)
    assert found <= ceiling + slack


def test_coverage_given_the_calibration_rows_is_beta(rng):
    calibrator = Calibrator("absolute_difference", 0.1)
    coverage = [calibrator.fit(np.zeros(29), rng.random(29)).threshold_ for _ in range(500)]
    assert stats.kstest(coverage, stats.beta(27, 3).cdf).pvalue > 1e-3
    for k in (26, 28):
        assert stats.kstest(coverage, stats.beta(k, 30 - k).cdf).pvalue < 1e-3


@pytest.fixture(scope="module")
def tied_outputs():
    X, y = load_digits(return_X_y=True)
    models = {
        "tree": DecisionTreeClassifier(random_state=0),
        "forest": RandomForestClassifier(10, random_state=0),
        "neighbours": KNeighborsClassifier(5),
    }
    outputs = {key: m.fit(X[:250], y[:250]).predict_proba(X[250:]) for key, m in models.items()}
    outputs["flat"] = np.full((len(y) - 250, 10), 0.1)
    outputs["overconfident"] = softmax(400 * outputs["forest"]).astype(np.float32)
    return outputs, y[250:]


@pytest.mark.parametrize("name", PROBABILITY_SCORES)
@pytest.mark.parametrize("model", ["tree", "forest", "neighbours", "flat", "overconfident"])
def test_ties_keep_coverage(name, model, tied_outputs, rng):
    outputs, y = tied_outputs
    found = mean_coverage(rng, Calibrator(name), outputs[model], y, 700, 10)
    assert found >= 0.9 - tolerance(0.9, 700, 847, 10)


@pytest.mark.parametrize("name", PROBABILITY_SCORES)
def test_float32_at_fit_and_float64_at_predict(name, tied_outputs):
    outputs, y = tied_outputs
    calibrator = Calibrator(name).fit(outputs["neighbours"].astype(np.float32), y)
    assert calibrator.predict(outputs["neighbours"]).contains(y).mean() >= 0.9


def test_ties_that_only_the_lower_precision_sees():
    rows = np.tile([0.1 + 0.2, 0.3, 0.4], (20, 1))  # the first two differ in float64 only
    calibrator = Calibrator("top_k").fit(rows.astype(np.float32), [1] * 20)
    assert calibrator.predict(rows).contains([1] * 20).all()


def test_large_logits_in_two_precisions(rng):
    logits = 3000.1 + 0.3 * rng.integers(4, size=(300, 3))
    y = rng.integers(3, size=300)
    for alpha in (0.1, 0.3, 0.5, 0.7):
        calibrator = Calibrator("lac", alpha, logits=True).fit(logits, y)
        kept = calibrator.scores_ <= calibrator.threshold_
        assert calibrator.predict(logits.astype(np.float32)).contains(y)[kept].all()


def test_half_precision_does_not_fill_lac_sets(rng):
    probs, y = problem("lac", rng, 400, classes=2000)
    calibrator = Calibrator("lac").fit(probs, y)
    assert calibrator.threshold_ > 0.999
    sizes = [calibrator.predict(rows).sizes.mean() for rows in (probs, probs.astype(np.float16))]
    assert sizes[0] <= sizes[1] < 1.02 * sizes[0]


def test_ids_give_repeated_outputs_their_own_noise(tied_outputs):
    outputs, y = tied_outputs
    probs, ids = outputs["neighbours"], np.arange(len(y))
    sets = Calibrator("aps").fit(probs, y, ids=ids).predict(probs, ids=ids)
    assert sets.contains(y).sum() == np.ceil(0.9 * (len(y) + 1))


def test_interval_ends_round_outward():
    assert 0.2 + abs(0.2 - 0.9) < 0.9
    calibrator = Calibrator("absolute_difference").fit([0.2] * 9, [0.9] * 9)
    assert calibrator.predict([0.2]).contains([0.9])


@pytest.mark.parametrize("name", ["bbox_difference", "scaled_bbox_difference", "user_box"])
@pytest.mark.parametrize("bias", [-5, 5])
def test_both_boxes_cover_under_a_biased_detector(name, bias, rng):
    corner = rng.uniform(0, 500, (4000, 2))
    true = np.c_[corner, corner + rng.uniform(40, 90, (4000, 2))]
    pred = true + bias * np.array([-1, -1, 1, 1]) + rng.normal(size=(4000, 4))
    boxes, new = Calibrator(name).fit(pred[:2000], true[:2000]).predict(pred[2000:]), true[2000:]
    within = (boxes.inner[:, :2] >= new[:, :2]) & (boxes.inner[:, 2:] <= new[:, 2:])
    for covered in boxes.contains(new), within.all(axis=1):
        assert covered.mean() == pytest.approx(0.905, abs=tolerance(0.9, 2000, 2000, 1))


@pytest.mark.parametrize("seed", range(4))
def test_a_repeated_single_column_keeps_its_noise_in_float32(seed):
    p, y = np.repeat([0.1, 0.9], 500), np.r_[[1] * 50, [0] * 500, [1] * 450]
    calibrator = Calibrator("aps", seed=seed).fit(p, y)
    for sets in calibrator.predict(np.float32(p)), jax.jit(calibrator.to_jax().predict)(p):
        np.testing.assert_array_equal(sets.mask, calibrator.predict(p).mask)
    with pytest.warns(ConformalWarning, match="repeats its outputs"):
        calibrator.predict(np.float16(p))
    with pytest.warns(ConformalWarning, match="repeats its outputs"):
        calibrator.fit(np.c_[1 - p, p], y).predict(np.float32(p))


@pytest.fixture
def sharp(rng):
    """Most probabilities are too small for float16, and many true classes are among them."""
    return softmax(12 * rng.normal(size=(500, 50))), rng.integers(50, size=500)


@pytest.mark.parametrize("name", ["top_k", "raps"])
def test_one_finer_batch_does_not_undo_the_ties_of_a_coarse_fit(name, sharp):
    probs, y = sharp
    calibrator = Calibrator(name).fit(np.float16(probs), y).partial_fit(probs[:1], y[:1])
    assert calibrator.predict(probs).contains(y).mean() >= 0.898


@pytest.mark.parametrize("name", ["lac", "aps", "margin"])
@pytest.mark.filterwarnings("ignore:y_pred is float", "ignore:.*float16 rounds small")
def test_a_temperature_after_underflow(name, sharp):
    probs, y = sharp
    calibrator = Calibrator(name, 0.5, temperature=6).fit(probs, y, ids=range(500))
    covered = calibrator.predict(np.float16(probs), ids=range(500)).contains(y)
    assert covered[calibrator.scores_ <= calibrator.threshold_].all()


@pytest.mark.filterwarnings("ignore:y_pred is float")
def test_distances_that_underflow():
    distances = np.tile([1e-9, 9e-9], (9, 1))
    assert (
        Calibrator("lvq_margin").fit(distances, [0] * 9).predict(np.float16(distances)).mask.all()
    )


@pytest.mark.parametrize("p", [0.9999, 0.99993, 0.99997])
def test_a_score_that_magnifies_rounding(p):
    @register_score("log_odds", task="classification")
    def log_odds(y_pred, y_true):
        own = y_pred[np.arange(len(y_true)), y_true]
        return np.log1p(-own) - np.log(own)

    assert Calibrator("log_odds").fit([p] * 9, [1] * 9).predict(np.float32([p])).contains([1])


def test_a_score_that_batches_round_differently(rng):
    costs = np.abs(np.subtract.outer(np.arange(12.0), np.arange(12.0)))

    @register_score("cost", task="classification")
    def cost(y_pred, y_true):
        return (y_pred @ costs)[np.arange(len(y_true)), y_true]

    for row in rng.dirichlet(np.ones(12), 20):
        assert Calibrator("cost").fit(np.tile(row, (100, 1)), [5] * 100).predict([row]).mask[0, 5]
