"""Slips of the hand are refused or warned of, in every call that they can reach."""

import jax
import ml_dtypes
import numpy as np
import pytest

import conformal
import conformal.planning
import oracle
from conformal import (
    Boxes,
    Calibrator,
    ConformalWarning,
    CQRCalibrator,
    CrossCalibrator,
    Intervals,
    OnlineCalibrator,
    Rejector,
    RiskCalibrator,
)
from problems import CLASSIFICATION, draw_labels, problem, softmax

TAKE_LOGITS = [name for name in CLASSIFICATION if name != "lvq_margin"]


@pytest.mark.parametrize("name", ["bbox_difference", "scaled_bbox_difference", "user_box"])
def test_boxes_as_width_and_height(name, rng):
    corner, size = rng.uniform(0, 100, (200, 2)), rng.uniform(60, 100, (200, 2))
    corners, sized = np.c_[corner, corner + size], np.c_[corner, size]  # a third are inverted
    for argument, data in ("y_pred", (sized, corners)), ("y_true", (corners, sized)):
        with pytest.raises(ValueError, match=rf"{argument} has x2 < x1.*\(x, y, width, height\)"):
            Calibrator(name).fit(*data)
    calibrator = Calibrator(name).fit(corners, corners + rng.normal(size=(200, 4)))
    for call in calibrator.predict, calibrator.predict(corners).contains:
        with pytest.warns(ConformalWarning, match="width, height"):
            call(sized)


@pytest.mark.parametrize("wrap", [list, tuple, lambda rows: [[*row] for row in rows]])
@pytest.mark.filterwarnings("ignore:Warning. converting a masked element")
def test_masked_rows_in_a_list(wrap):
    rows = np.ma.masked_array(np.ones((20, 2)))
    rows[7, 1] = np.ma.masked
    with pytest.raises(ValueError, match=r"y_true has NaN.* 1 of 20 rows \(first: 7\)"):
        Calibrator("absolute_difference").fit(np.zeros((20, 2)), wrap(rows))


@pytest.mark.parametrize("kind", [Calibrator, OnlineCalibrator, CrossCalibrator, RiskCalibrator])
def test_a_confidence_level_as_alpha(kind):
    kind("lac", alpha=0.79)
    with pytest.warns(ConformalWarning, match=r"For 95% coverage, pass alpha=0\.05"):
        kind("lac", alpha=0.95)
    with pytest.warns(ConformalWarning, match="confidence level"):
        CQRCalibrator(0.8)


@pytest.mark.parametrize("classes", [2, 5])
def test_probabilities_as_logits(classes, rng):
    probs, y = problem("lac", rng, 60, classes=classes)
    fitted = Calibrator("raps", logits=True).fit(np.log(probs) + 3, y)
    for call in (
        lambda: Calibrator("raps", logits=True).fit(probs.round(3), y),
        lambda: fitted.predict(probs[:1]),
        lambda: Rejector("lac", logits=True, threshold=0.5).predict(probs),
        lambda: Calibrator("lac", logits=True).fit(probs[:, 0], y % 2),
        lambda: RiskCalibrator(logits=True).fit(probs, np.eye(classes)[y]),
    ):
        with pytest.warns(ConformalWarning, match="looks like probabilities"):
            call()


def test_an_allowance_that_fills_the_results(rng):
    logits = np.float32(4 * rng.normal(size=(300, 2000)))
    y, ids = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), np.arange(300)
    calibrator, half = (
        Calibrator("aps", logits=True).fit(logits, y, ids=ids),
        logits.astype(ml_dtypes.bfloat16),
    )
    crossed = CrossCalibrator("aps", logits=True).fit(logits, y, folds=0 * y, ids=ids)
    for call in (
        calibrator.predict,
        calibrator.p_values,
        lambda rows, ids: crossed.predict([rows], ids=ids),
    ):
        with pytest.warns(
            ConformalWarning, match=r"bfloat16, and fit saw float32.*from \d\S* to \S+,"
        ):
            call(half[:5], ids=ids[:5])
    with pytest.warns(ConformalWarning, match="far larger"):
        jax.eval_shape(calibrator.to_jax().predict, half, ids=ids)
    calibrator.fit(half, y, ids=ids).predict(half, ids=ids)  # the remedy

    points = 1000 + rng.normal(size=100)
    calibrator = Calibrator("absolute_difference").fit(points, points + rng.normal(size=100))
    calibrator.predict(np.float32(points))
    with pytest.warns(ConformalWarning, match="raises the mean size"):
        calibrator.predict(np.float16(points))


@pytest.mark.parametrize("name", TAKE_LOGITS)
def test_a_masked_class_has_an_infinite_score(name, rng):
    logits, y = rng.normal(size=(200, 40)), rng.integers(40, size=200)
    logits[np.arange(5), y[:5]] = -np.inf
    new = np.where(np.arange(40) < 2, logits, -np.inf)[5:]
    calibrator = Calibrator(name, logits=True, allow_empty=False).fit(logits, y)
    assert np.isinf(calibrator.scores_).tolist() == [True] * 5 + [False] * 195
    assert calibrator.threshold_ == oracle.quantile(calibrator.scores_, 0.1)
    crossed = CrossCalibrator(name, logits=True).fit(logits, y, folds=y % 2)
    results = [calibrator.predict(new), crossed.predict([new, new])]
    if not name.startswith("user_"):
        results.append(jax.jit(calibrator.to_jax().predict)(new))
    for sets in results:
        assert sets.mask[:, :2].any()
        assert not sets.mask[:, 2:].any()
    assert (calibrator.p_values(new)[:, 2:] == 6 / 201).all()
    # More true labels are masked than this alpha allows, so only full sets can cover.
    with pytest.warns(ConformalWarning, match="infinite score"):
        assert calibrator.predict(new, alpha=0.02).mask.all()


def test_unpacking_a_result_points_to_its_attributes():
    intervals = Intervals([0, 1, 2], [3, 4, 5])
    with pytest.raises(ValueError, match=r"Use \.lower and \.upper"):
        lower, upper = intervals
    with pytest.raises(ValueError, match=r"Use \.outer and \.inner"):
        lower, upper = Boxes(np.ones((1, 4)), np.ones((1, 4)))
    with pytest.warns(ConformalWarning, match="two rows"):
        lower, upper = intervals[:2]
    assert (lower.upper, upper.upper) == (3, 4)
    assert [row.lower.tolist() for row in intervals] == [[0], [1], [2]]


def test_a_float32_score_is_accepted_where_large_terms_cancel(rng):
    head = np.float32(np.eye(50) + rng.normal(size=(50, 50)) * 0.01)

    @conformal.register_score("trial", task="classification")
    def cross_entropy(hidden, y):
        logits = jax.numpy.asarray(hidden) @ head
        return jax.nn.logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]

    y = rng.integers(50, size=99)
    hidden = np.float32(rng.normal(size=(99, 50)) + 12 * np.eye(50)[y])
    calibrator = Calibrator("trial").fit(hidden, y)
    assert calibrator.predict(hidden).contains(y).sum() in range(90, 94)

    @conformal.register_score("trial", task="regression", replace=True)
    def error(hidden, y):
        return np.abs(y - np.asarray(jax.numpy.asarray(hidden) @ head)[:, :50].sum(axis=1))

    y = error(hidden + 20, 0) + 0.05 * rng.normal(size=99)
    assert Calibrator("trial").fit(hidden + 20, y).threshold_ < 0.15


def test_float16_zeros_that_fill_the_sets(rng):
    probs = softmax(12 * rng.normal(size=(400, 200)))
    calibrator = Calibrator(conformal.get_score("aps", rand=False)).fit(
        np.float16(probs), draw_labels(rng, probs)
    )
    with pytest.warns(ConformalWarning, match="probability of zero"):
        calibrator.predict(np.float16(probs))


def test_true_entries_between_0_and_1_are_still_logits():
    assert RiskCalibrator(logits=True).fit([[0.5, -3] * 20] * 9, [[1, 0] * 20] * 9).n_ == 9


def test_masked_and_monthly_groups():
    groups, fit = (
        np.ma.masked_equal(np.arange(20) % 10, 7),
        Calibrator("absolute_difference", 0.5).fit,
    )
    with pytest.raises(ValueError, match=r"groups has NaN.*first: 7, 17"):
        fit(np.zeros(20), np.ones(20), groups=list(groups))
    assert len(fit([0, 0], [1, 2], groups=np.array([1, 2], "m8[M]")).threshold_) == 2


@pytest.mark.parametrize(
    "slip",
    [
        lambda: Calibrator("lac", delta=0.95),
        lambda: Calibrator("lac", class_alpha={0: 0.95}),
        lambda: conformal.planning.rows_needed(0.95),
        lambda: conformal.planning.rows_needed(0.1, delta=0.95),
        lambda: (
            Calibrator("difference")
            .fit([0] * 19, range(19))
            .predict_distribution([0])
            .interval(0.95)
        ),
    ],
)
def test_a_confidence_level_as_any_other_level(slip):
    with pytest.warns(ConformalWarning, match=r"not the confidence level.*=0\.05"):
        slip()
