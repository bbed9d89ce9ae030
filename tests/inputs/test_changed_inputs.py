"""Inputs that change their form between calls, and values that must come back as they went in."""

import enum
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import conformal
from conformal import Calibrator, ConformalWarning, OutlierDetector, control_risk, pad_candidates
from conformal.sklearn import LearnedCalibrator

N = 600
WARD = np.arange(N) % 3
NAMES = np.array(["day", "ward", "icu"], object)[WARD]
DATES = pd.Series(pd.Timestamp("2023-01-01") - pd.to_timedelta(400 * WARD, "D"))
COST = np.random.default_rng(1).normal(size=N) * 10.0**WARD


def learned(column, y=COST):
    """Return a function from that column to the intervals."""
    learner = HistGradientBoostingRegressor(max_iter=10, learning_rate=0.5, max_depth=2)
    calibrator = LearnedCalibrator(estimator=learner, random_state=0)
    calibrator.fit(0 * y, y, features=pd.DataFrame({"x": column}))
    return lambda new: calibrator.predict(np.zeros(len(new)), features=pd.DataFrame({"x": new}))


def test_dates_stay_dates():
    predict = learned(DATES)
    for same in DATES.astype("datetime64[ms]"), DATES.dt.date, DATES.dt.tz_localize("UTC"):
        np.testing.assert_array_equal(predict(same), predict(DATES))
    for other, kind in (DATES.astype("int64"), "numbers"), (DATES.astype(str), "text"):
        with pytest.raises(ValueError, match=f"has {kind} in column 'x', where fit saw dates"):
            predict(other[:1])
    with pytest.raises(ValueError, match="has numbers in column 'x', where fit saw durations"):
        learned(DATES - DATES[0])(WARD)


def test_a_category_in_other_letters_is_matched_and_a_new_one_is_noticed():
    predict = learned(NAMES)
    np.testing.assert_array_equal(predict(["ICU "]), predict(["icu"]))
    with pytest.warns(ConformalWarning, match="categories in 33%.*against 0%.*'intensive'"):
        predict(np.where(WARD == 2, "intensive", NAMES))


@pytest.mark.parametrize("column", [1.0 * WARD, NAMES, DATES])
def test_a_column_that_turns_missing_is_noticed(column):
    with pytest.warns(ConformalWarning, match="column 'x'.*missing values in 100%"):
        learned(column)([None] * 5)


def test_usual_gaps_and_rare_categories_draw_no_warning(rng):
    def draw(n):
        return np.where(rng.random(n) < 0.2, None, rng.zipf(1.2, n).astype(str).astype(object))

    predict = learned(draw(N))
    assert all(len(predict(draw(n))) == n for n in [1, 10, 100, 1000] * 10)
    predict = learned((np.arange(N) % 40).astype(str))  # more shops than are told apart
    assert all(len(predict([str(shop)] * 30)) == 30 for shop in range(40))


def test_numbers_in_another_unit_are_noticed_but_later_dates_are_not():
    learned(DATES)(DATES + pd.Timedelta(days=30_000))
    milliseconds = 1.7e12 + 1e9 * WARD
    with pytest.warns(ConformalWarning, match="far-off numbers in 100%"):
        learned(milliseconds)(milliseconds / 1000)


def test_wild_targets_do_not_undo_the_learning(rng):
    x = rng.uniform(size=N)
    y = rng.normal(size=N) * np.exp(4 * x)
    y[:3] = 1e7
    calibrator = LearnedCalibrator(random_state=0).fit(0 * y, y, features=x)
    quiet, noisy = calibrator.predict([0, 0], features=[0.1, 0.9]).width
    assert quiet < noisy / 4


@pytest.mark.parametrize("change", ["swapped", "text", "padded", "floats", "text columns"])
def test_a_unit_is_the_same_in_a_later_batch(change):
    y, ids = COST[:60], np.arange(60)
    table = pd.DataFrame({"site": ids // 20, "patient": ids % 20})
    first, later = {
        "swapped": (table, table[["patient", "site"]]),
        "text": (ids, ids.astype(str)),
        "padded": ([f"{each:04}" for each in ids], ids),
        "floats": (ids.astype(float).astype(str), ids),
        "text columns": (table, table.astype(str)),
    }[change]
    calibrator = Calibrator("difference", per_unit="all").partial_fit(0 * y, y, units=first)
    assert calibrator.partial_fit(0 * y, y, units=later).n_ == 60


def test_a_respelt_group_does_not_fall_back_in_silence():
    calibrator = Calibrator("difference", fallback="marginal").fit(0 * COST, COST, groups=NAMES)
    calibrator.predict([0.0], groups=["night"])
    with pytest.warns(ConformalWarning, match="'ICU'.*but fit saw 'icu'"):
        calibrator.predict([0.0], groups=["ICU"])


def test_settings_come_back_with_their_types():
    table, losses = {"k": [5, 10], "cut": [0.8, 0.9]}, np.zeros((50, 2))
    for settings in [(5, 0.8), (10, 0.9)], [{"k": 5}, {"k": 10}], [5, 0.5], [[5], [5, 6]]:
        assert control_risk(losses, settings=settings).value is settings[0]
    for frame in pd.DataFrame(table), pl.DataFrame(table), pa.table(table):
        assert repr(control_risk(losses, settings=frame).value) == "[5, 0.8]"
    assert control_risk(losses, settings=DATES[:2]).value == DATES[0]


def test_candidates_in_frames_and_in_lists(rng):
    rows, table = [[1.0, 2.0], [3.0]], rng.normal(size=(5, 3))
    for frame in pd.DataFrame(table), pl.DataFrame(table):
        np.testing.assert_array_equal(pad_candidates(frame), table)
    for column in pl.Series(rows), pa.array(rows), pd.Series(rows), pl.DataFrame({"a": rows}):
        np.testing.assert_array_equal(pad_candidates(column), pad_candidates(rows))
    shares = [rng.dirichlet(np.ones(size)) for size in rng.integers(2, 9, 50)]
    with pytest.warns(ConformalWarning, match="looks like probabilities"):
        Calibrator("lac", logits=True).fit(pad_candidates(shares), [0] * 50)


@pytest.mark.filterwarnings("ignore:alpha=0.1 needs at least 9")
def test_padding_is_never_listed_but_a_class_without_probability_is():
    logits = pad_candidates([[1.0, 2.0]], width=4)
    sets = Calibrator("lac", logits=True).fit(logits, [1]).predict(logits)
    assert sets.to_list(order_by=logits) == [[1, 0]]
    sets = Calibrator("lac").fit([[0.3, 0.7, 0, 0]], [1]).predict([[0.3, 0.7, 0, 0]])
    assert sets.to_list(order_by=logits) == [[1, 0, 2, 3]]


def test_a_batch_of_padding_alone_is_no_slip(rng):
    calibrator = Calibrator("aps", logits=True, class_axis=-1, ignore_label=-100)
    calibrator.partial_fit(rng.normal(size=(2, 30, 4)), np.full((2, 30), -100))
    assert calibrator.partial_fit(rng.normal(size=(20, 3, 4)), np.zeros((20, 3), int)).n_ == 20


@pytest.mark.parametrize(("outliers", "sign"), [("high", 1), ("low", -1)])
def test_an_infinite_outlier_score_is_the_strangest(outliers, sign):
    detector = OutlierDetector(0.25, outliers=outliers).fit(sign * np.array([-np.inf, 1, 2]))
    assert detector.p_values(sign * np.array([np.inf, 2, -np.inf])).tolist() == [0.25, 0.5, 1]


def test_enum_labels_are_saved_as_their_values():
    pet, file = enum.StrEnum("Pet", "CAT DOG"), io.BytesIO()
    probs, labels = [[0.8, 0.2]] * 20, [pet.CAT] * 20
    Calibrator("lac", classes=list(pet)).fit(probs, labels, groups=labels).save(file)
    sets = conformal.load(io.BytesIO(file.getvalue())).predict(probs, groups=labels)
    assert sets.to_list()[0] == [pet.CAT]
    assert sets.contains(labels).all()


def test_the_cell_that_is_no_number_is_named():
    frame = pd.DataFrame({"low": [0.0] * 3, "high": ["1.5", "2", "n/a"]})
    with pytest.raises(TypeError, match=r"'n/a' in 1 of 3 rows \(first: 2\) of column 'high'"):
        Calibrator("cqr").fit(frame, [0, 0, 0])
    with pytest.raises(TypeError, match="number written as text"):
        Calibrator("cqr").fit(frame[:2], [0, 0])


@pytest.mark.parametrize("call", ["fit", "predict"])
def test_onnxruntime_s_outputs_get_their_own_advice(call):
    probs, y, rows = np.full((20, 2), 0.5), np.zeros(20, int), [{0: 0.5, 1: 0.5}] * 20
    for score, clean, given, advice in [
        ("lac", probs, [probs], "its last entry"),
        ("lac", probs, [y, probs], "its last entry"),
        ("lac", probs, [y, rows], "its last entry"),
        ("lac", probs, rows, "pd.DataFrame"),
        ("difference", probs[:, 0], [probs[:, :1]], "its last entry"),
        ("difference", probs[:, 0], [probs[:, 0]], "its last entry"),
    ]:
        method = getattr(Calibrator(score).fit(clean, y), call)
        with pytest.raises((ValueError, TypeError), match=advice):
            method(given, y) if call == "fit" else method(given)


def test_a_confidence_level_at_predict_is_noticed_but_a_curve_is_not():
    plain = Calibrator("difference").fit(0 * COST, COST)
    cross = conformal.CrossCalibrator("difference").fit(0 * COST, COST, folds=WARD)
    along = conformal.ConditionalCalibrator("difference").fit(0 * COST, COST, features=WARD)
    for predict in (
        lambda alpha: plain.predict([0.0], alpha=alpha),
        lambda alpha: cross.predict([[0.0]] * 3, alpha=alpha),
        lambda alpha: along.predict([0.0], features=[1], alpha=alpha),
    ):
        predict([0.1, 0.5, 0.9])
        for alpha in 0.95, [0.9, 0.95]:
            with pytest.warns(ConformalWarning, match="not the confidence level"):
                predict(alpha)


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_signed_score_of_the_user_s_with_one_side(side, sign, rng):
    @conformal.register_score("signed", task="regression")
    def signed(y_pred, y_true):
        return sign * (y_true - y_pred)

    points = rng.uniform(1, 100, 200)
    y = points + rng.normal(size=200)
    found, expected = (
        Calibrator(score, side=side).fit(points, y).predict(points)
        for score in ("signed", "absolute_difference")
    )
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("ties", ["all", "most", "first row"])
def test_crps_of_tied_scores_needs_no_table_of_all_points(ties, rng, monkeypatch):
    errors = rng.normal(size=500) * (rng.random(500) < {"all": 0, "most": 0.05}.get(ties, 1))
    pairs, y = np.c_[rng.normal(size=20), rng.uniform(1, 2, 20)], rng.normal(size=20)
    pairs[0, 1] = 1e-300 if ties == "first row" else 1
    calibrator = Calibrator("scaled_difference").fit((0 * errors, 0 * errors + 1), errors)
    points = pairs[:, :1] + pairs[:, 1:] * errors
    spread = np.abs(points[:, None] - points[:, :, None]).mean(axis=(1, 2))
    monkeypatch.delattr("conformal._stats.crps.of_points")
    found = calibrator.predict_distribution(pairs).crps(y)
    np.testing.assert_allclose(found, np.abs(points - y[:, None]).mean(axis=1) - spread / 2, 1e-6)
