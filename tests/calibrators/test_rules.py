"""A rule, read back from JSON and applied by SQLite, gives what `predict` gives."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import conformal
from conformal import Calibrator, ListFilter, OutlierDetector, Rejector, RiskCalibrator, Selector
from conformal.sklearn import LearnedCalibrator
from saved_objects import DETECTIONS, OBJECTS

every_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
PETS = ["dog", "cat", "emu"]


def through_text(calibrator):
    return json.loads(json.dumps(calibrator.to_rule(), allow_nan=False))


def passes(values, cut):
    """SQLite does the comparing, in float64."""
    if cut["operator"] in ("always", "never"):
        return np.full(np.shape(values), cut["operator"] == "always")
    with closing(sqlite3.connect(":memory:")) as database:
        query = f"SELECT ? {cut['operator']} ?"
        found = [
            database.execute(query, (float(x), cut["value"])).fetchone() for x in np.ravel(values)
        ]
    return np.array(found, bool).reshape(np.shape(values))


def cut_for(rule, **keys):
    """A key of None stands for all, or for all others."""
    fitting = [c for c in rule["cuts"] if all(c[key] in (own, None) for key, own in keys.items())]
    return fitting[0]


def tenths_and_neighbours(dtype):
    tenths = np.arange(11) / 10
    own = tenths.astype(dtype)
    between = [(own.astype(float) + np.nextafter(own, dtype(end))) / 2 for end in (-1, 2)]
    near = np.concatenate([tenths, own, *between])
    return np.r_[near, np.nextafter(near, -1), np.nextafter(near, 2)]


def votes(rng, n):
    counts = rng.multinomial(10, rng.dirichlet([0.5] * 3, n))
    y = rng.multinomial(1, (counts + 0.3) / 10.9).argmax(axis=1)
    return counts / 10, y


@every_dtype
@pytest.mark.parametrize("promise", [{"precision": 0.8}, {"recall": 0.8}], ids=str)
def test_a_selector_at_and_beside_every_tie(promise, dtype, rng):
    x = rng.integers(11, size=2000) / 10
    selector = Selector(**promise).fit(x.astype(dtype), rng.random(2000) < x)
    new, (cut,) = tenths_and_neighbours(dtype), through_text(selector)["cuts"]
    assert 0 < selector.predict(new).sum() < len(new)
    np.testing.assert_equal(passes(new, cut), selector.predict(new))


def test_a_cut_is_a_value_of_the_data_and_survives_rounding(rng):
    x = rng.choice([0.8, 0.9], 2000)
    selector = Selector(precision=0.9).fit(x, rng.random(2000) < np.where(x > 0.8, 0.96, 0.7))
    assert through_text(selector)["cuts"] == [{"operator": ">", "value": 0.8}]


def test_an_infinite_cut_is_a_word(rng):
    with pytest.warns(conformal.ConformalWarning):
        selector = Selector(precision=0.99).fit(rng.random(50), rng.random(50) < 0.5)
    assert through_text(selector)["cuts"] == [{"operator": "never", "value": None}]
    with pytest.warns(conformal.ConformalWarning, match="infinite"):
        (cut,) = through_text(Calibrator("absolute_difference").fit([0, 0], [1, 2]))["cuts"]
    assert (cut["operator"], cut["margin"]) == ("always", None)


@every_dtype
@pytest.mark.parametrize("delta", [None, 0.1])
@pytest.mark.parametrize("outliers", ["low", "high"])
def test_outliers_by_group(outliers, delta, dtype, rng):
    groups = rng.integers(2, size=600)
    scores = (rng.binomial(10, 0.4 + 0.2 * groups) / 10).astype(dtype)
    detector = OutlierDetector(0.2, outliers=outliers, delta=delta).fit(scores, groups=groups)
    new, rule = tenths_and_neighbours(dtype), through_text(detector)
    for group in 0, 1:
        expected = detector.predict(new, groups=[group] * len(new))
        assert 0 < expected.sum() < len(new)
        np.testing.assert_equal(passes(new, cut_for(rule, group=group)), expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delta": 0.1},
        {"class_conditional": True},
        {"class_alpha": {"cat": 0.05}},
        {"class_weights": "balanced"},
        {"fallback": "pooled"},
    ],
    ids=str,
)
def test_sets_by_group(options, dtype, rng):
    probs, y = votes(rng, 900)
    probs, groups = probs.astype(dtype), np.where(np.arange(900) % 2, "day", "night").astype(object)
    if "fallback" in options:
        groups[:30] = [f"kiosk {at // 2}" for at in range(30)]
    calibrator = Calibrator("lac", 0.2, classes=PETS, **options)
    rule = through_text(calibrator.fit(probs, np.array(PETS)[y], groups=groups))
    assert rule["classes"] == PETS
    for group in ["day", "night"] + ["kiosk 3", "new"] * ("fallback" in options):
        cuts = [cut_for(rule, group=group, **{"class": pet}) for pet in PETS]
        found = [passes(1 - probs[:, at].astype(float), cut) for at, cut in enumerate(cuts)]
        np.testing.assert_equal(
            np.transpose(found), calibrator.predict(probs, groups=[group] * 900).mask
        )


def raps_by_the_book(probs, options):
    is_larger = probs[:, None, :] > probs[:, :, None]
    mass, rank = (is_larger * probs[:, None, :]).sum(axis=2), 1 + is_larger.sum(axis=2)
    return mass + probs + options["lambd"] * np.maximum(rank - options["k_reg"], 0)


@pytest.mark.parametrize("alpha", [0.1, 0.2, 0.3, 0.5])
@pytest.mark.parametrize(
    ("score", "formula"),
    [
        ({"name": "raps", "rand": False, "k_reg": 2}, raps_by_the_book),
        ({"name": "pas", "prior": [10, 20, 30, 40]}, lambda p, options: -p / options["prior"]),
        ({"name": "pas"}, lambda p, options: -p / options["prior"]),
    ],
    ids=["raps", "counts", "no prior"],
)
def test_other_arithmetic_keeps_every_tie_and_nothing_else(score, formula, alpha, rng):
    probs = rng.multinomial(10, rng.dirichlet([1] * 4, 400)) / 10
    calibrator = Calibrator(score, alpha).fit(probs, rng.multinomial(1, probs).argmax(axis=1))
    rule, expected = through_text(calibrator), calibrator.predict(probs).mask
    scores, (cut,) = formula(probs, rule["score"]), rule["cuts"]
    assert cut["exact"] == calibrator.threshold_
    is_tied = np.abs(scores - cut["exact"]) < 1e-9
    np.testing.assert_equal(passes(scores, cut), expected | is_tied)


def test_float32_targets_keep_their_ties(rng):
    y_pred, y = np.full(400, 4.0), rng.choice([4.1, 4.7], 400)
    split = Calibrator("absolute_difference").fit(y_pred, y.astype("f4"))
    rule = through_text(split)
    upper = (4 + rule["cuts"][0]["margin"]) * (1 + rule["rounding"]) + 4 * rule["rounding"]
    assert 4.7 <= upper == split.predict([4.0]).upper[0]
    for shape in "box", "ellipsoid":
        joint = conformal.JointCalibrator(shape=shape).fit(y_pred, y.astype("f4"))
        rule = through_text(joint)
        upper = 4 + rule["radius"] * rule["covariance"][0][0] ** 0.5
        assert 4.7 <= upper * (1 + rule["rounding"]) < 4.701
    time = np.float32(y - 3.9)
    survival = conformal.SurvivalCalibrator(horizon=9).fit(y_pred, time, observed=y > 0)
    assert 0.2 >= 4 * through_text(survival)["factor"] == survival.predict([4.0]).lower[0]


def test_a_rule_names_the_precision_of_its_rows(rng):
    probs, y = votes(rng, 300)
    probs, truth = probs.astype("f4"), np.eye(3, dtype=bool)[y]
    for calibrator in (
        Rejector("lac", max_reject=0.3).fit(probs, y),
        RiskCalibrator(alpha=0.3).fit(probs, truth),
        ListFilter(0.3, min_true=1, rand=False).fit(probs, truth),
    ):
        assert through_text(calibrator)["precision"] == "float32"


@pytest.mark.parametrize("option", [{"max_false": 0}, {"min_true": 1}], ids=str)
def test_lists_from_a_tensor_s_tolist(option, rng):
    scores = rng.choice([0.3, 0.7, 0.9, 1], (300, 4))
    is_true = rng.random(scores.shape) < scores
    lists = ListFilter(rand=False, **option).fit(np.float32(scores).tolist(), is_true)
    np.testing.assert_equal(passes(scores, through_text(lists)["cuts"][0]), lists.predict(scores))


@pytest.mark.parametrize("score", ["absolute_difference", "difference", "cqr"])
@pytest.mark.parametrize("side", ["both", "upper"])
def test_the_ends_are_the_predictions_and_their_margins(score, side, rng):
    points = rng.normal(size=300).round(1)
    y, low, high = points + rng.normal(size=300).round(1), points, points + (score == "cqr")
    y_pred = (low, high) if score == "cqr" else points
    calibrator = Calibrator(score, side=side).fit(y_pred, y)
    margins = {cut["tail"]: cut["margin"] for cut in through_text(calibrator)["cuts"]}
    expected = calibrator.predict(y_pred)
    np.testing.assert_equal(high + margins.get("upper", margins.get("both")), expected.upper)
    np.testing.assert_equal(low - margins.get("lower", margins.get("both", np.inf)), expected.lower)


@pytest.mark.parametrize(
    "option",
    [{"max_error": 0.2}, {"max_reject": 0.3}, {"cost_reject": 0.25}, {"threshold": 0.7}],
    ids=str,
)
def test_a_rejector(option, rng):
    probs, y = votes(rng, 900)
    rejector = Rejector("lac", **option).fit(probs, y)
    accepted = ~rejector.predict(probs).is_empty
    assert 0 < accepted.mean() < 1
    np.testing.assert_equal(passes(probs.max(axis=1), through_text(rejector)["cuts"][0]), accepted)


def test_masks_and_lists(rng):
    probs = rng.integers(11, size=(200, 4)) / 10
    truth = rng.random(probs.shape) < probs
    risk = RiskCalibrator(alpha=0.2).fit(probs, truth)
    np.testing.assert_equal(passes(1 - probs, through_text(risk)["cuts"][0]), risk.predict(probs))
    for option in {"max_false": 0}, {"min_true": 1}:
        lists = ListFilter(0.3, rand=False, **option).fit(probs, truth)
        np.testing.assert_equal(passes(probs, through_text(lists)["cuts"][0]), lists.predict(probs))


def test_detections():
    detector = conformal.DetectionCalibrator(0.3).fit(DETECTIONS, OBJECTS)
    rule = through_text(detector)
    for image, found in zip(DETECTIONS, detector.predict(DETECTIONS), strict=True):
        boxes = np.array(image["boxes"])[passes(image["scores"], rule["cuts"][0])]
        sizes = boxes[:, 2:] - boxes[:, :2]
        outer = boxes + rule["margin"] * np.c_[-sizes, sizes]
        np.testing.assert_allclose(outer.ravel(), np.ravel(found["outer"]))


def test_regions_and_survival_bounds(rng):
    y_pred, y = rng.uniform(1, 2, (2, 200, 2))
    joint = conformal.JointCalibrator().fit(y_pred, y)
    rule = through_text(joint)
    margins = rule["radius"] * np.sqrt(np.diag(rule["covariance"]))
    np.testing.assert_equal(y_pred + margins, joint.predict(y_pred).upper)
    survival = conformal.SurvivalCalibrator(horizon=1.5).fit(
        y_pred[:, 0], y[:, 0], observed=y[:, 1] > 1.2
    )
    rule = through_text(survival)
    bounds = np.minimum(rule["factor"] * y_pred[:, 0], rule["options"]["horizon"])
    np.testing.assert_equal(bounds, survival.predict(y_pred[:, 0]).lower)


def test_what_has_no_rule_names_the_way_out(rng):
    probs, y = votes(rng, 200)
    for calibrator, way_out in [
        (Calibrator("raps").fit(probs, y), "rand=False.*ONNX"),
        (Calibrator("lac").fit(probs, y, weights=1 + probs[:, 0]), "save"),
        (Selector(fdr=0.1).fit(probs[:, 0], y == 0), "precision"),
        (ListFilter(0.3, max_false=0).fit(probs, np.eye(3, dtype=bool)[y]), "rand=False"),
        (LearnedCalibrator(), "save"),
        (conformal.VennAbers().fit(probs, y), "save"),
        (conformal.OnlineCalibrator("lac").fit(probs, y), "save"),
    ]:
        with pytest.raises(ValueError, match=way_out):
            calibrator.to_rule()
    with pytest.raises(conformal.NotFittedError):
        Calibrator("lac").to_rule()


@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.3, 0.5, 0.7])
def test_the_manual_s_query_for_raps_on_many_tied_classes(alpha, rng):
    page = (Path(__file__).parents[2] / "docs/rules.md").read_text("utf-8")
    (query,) = [part for part in page.split('"""') if "RANK()" in part]
    probs = rng.multinomial(10, rng.dirichlet([0.4] * 10, 600)) / 10
    calibrator = Calibrator({"name": "raps", "rand": False, "k_reg": 2}, alpha)
    rule = through_text(calibrator.fit(probs, rng.multinomial(1, probs).argmax(axis=1)))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE outputs (id, class, probability)")
        rows = [(*at, float(p)) for at, p in np.ndenumerate(probs)]
        database.executemany("INSERT INTO outputs VALUES (?, ?, ?)", rows)
        found = database.execute(query, rule["score"] | rule["cuts"][0]).fetchall()
    np.testing.assert_equal(np.array(found), np.argwhere(calibrator.predict(probs).mask))
