"""Wherever data carries names they are matched, and never passed over in silence."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import conformal
from conformal import (
    Calibrator,
    ConformalWarning,
    CQRCalibrator,
    CrossCalibrator,
    Intervals,
    OnlineCalibrator,
    PredictionSets,
    Rejector,
    RiskCalibrator,
    metrics,
)
from conformal.lvq import PrototypeClassifier
from problems import assert_same, problem

PETS = ["cat", "dog", "big owl"]
PROBS, Y = problem("lac", np.random.default_rng(0), 200, classes=3)
FRAME, LABELS = pd.DataFrame(PROBS, columns=PETS), np.take(PETS, Y)
MOVED = FRAME[["big owl", "cat", "dog"]]
CLEAN = Calibrator("raps").fit(PROBS, Y).predict(PROBS)

CARRIERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
    "structured": lambda frame: frame.to_records(index=False),
    "list of series": lambda frame: [row for _, row in frame.iterrows()],
    "rows in any order": lambda frame: [
        row.sample(frac=1, random_state=at) for at, row in frame.iterrows()
    ],
    "named tuples": lambda frame: list(
        frame.rename(columns=lambda n: n.replace(" ", "_")).itertuples(index=False)
    ),
    "struct": lambda frame: pl.from_pandas(frame).to_struct(),
    "spaces": lambda frame: frame.rename(columns=lambda name: f" {name.replace(' ', '  ')} "),
    "capitals": lambda frame: frame.rename(columns=str.upper),
    "byte order mark": lambda frame: frame.rename(
        columns={frame.columns[0]: f"\ufeff{frame.columns[0]}"}
    ),
}
carriers = pytest.mark.parametrize("carry", CARRIERS.values(), ids=CARRIERS)


@carriers
def test_moved_classes(carry):
    assert_same(Calibrator("raps").fit(FRAME, LABELS).predict(carry(MOVED)), CLEAN)
    assert_same(Calibrator("raps", classes=PETS).fit(PROBS, LABELS).predict(carry(MOVED)), CLEAN)
    assert_same(Calibrator("raps", classes=PETS).fit(carry(MOVED), LABELS).predict(PROBS), CLEAN)
    sets = Calibrator("raps").fit(carry(MOVED), LABELS).predict(FRAME)
    assert list(map(set, sets.to_list())) == [set(np.take(PETS, row)) for row in CLEAN.to_list()]


@pytest.mark.parametrize(
    "call",
    [
        lambda new: Calibrator("lac").fit(FRAME, LABELS).p_values(new, LABELS),
        lambda new: Calibrator("lac").fit(FRAME, LABELS).partial_fit(new, LABELS).scores_,
        lambda new: Calibrator("lac").fit(FRAME, LABELS).to_jax().predict(new),
        lambda new: (
            OnlineCalibrator("lac", step=1e-3).fit(FRAME, LABELS).update(new, LABELS).predict(new)
        ),
        lambda new: CrossCalibrator("lac").fit(FRAME, LABELS, folds=Y % 2).predict([FRAME, new]),
        lambda new: (
            CrossCalibrator("lac").fit([FRAME, new], LABELS, in_bag=[Y % 2, 1 - Y % 2]).scores_
        ),
        lambda new: Rejector("lac", max_reject=0.2).fit(FRAME, LABELS).predict(new),
        lambda new: RiskCalibrator().fit(FRAME, new > 0.4).threshold_,
        lambda new: metrics.false_negative_rate(FRAME > 0.5, new > 0.3),
        lambda new: PredictionSets(new > 0.3, PETS),
        lambda new: PrototypeClassifier(FRAME[:3], PETS).distances(new),
        lambda new: (
            CLEAN.mask
            & PredictionSets(CLEAN.mask, PETS).contains(new.eq(new.max(axis=1), axis=0))[:, None]
        ),
    ],
)
def test_every_entry_point(call):
    np.testing.assert_array_equal(call(MOVED.rename(columns=str.title)), call(FRAME))


@pytest.mark.parametrize("pattern", ["prob_{}", "P({})", "{}_score", "p{}"])
def test_decorated_names_that_point_elsewhere_are_refused(pattern):
    decorated = MOVED.rename(columns=pattern.format)
    for call in (
        lambda: Calibrator("lac").fit(FRAME, LABELS).predict(decorated),
        lambda: Calibrator("lac", classes=PETS).fit(decorated, LABELS),
        lambda: (
            Calibrator("lac", classes=PETS).fit(FRAME.add_prefix("x_"), LABELS).predict(decorated)
        ),
    ):
        with pytest.raises(
            ValueError, match=r"owl.*cat.*'cat', 'dog', 'big owl'|x_cat.*plain array"
        ):
            call()
    with pytest.warns(ConformalWarning, match="read by position"):
        assert_same(
            Calibrator("raps").fit(FRAME, LABELS).predict(FRAME.rename(columns=pattern.format)),
            CLEAN,
        )


def test_default_names_are_none_until_they_move():
    calibrator = Calibrator("raps", classes=PETS).fit(pd.DataFrame(PROBS), LABELS)
    for new in pd.DataFrame(PROBS)[[2, 0, 1]], pl.DataFrame(PROBS, orient="row"), MOVED:
        assert_same(calibrator.predict(new), CLEAN)
    counted = pd.DataFrame(PROBS, columns=["p1", "p2", "p3"])
    assert_same(Calibrator("raps").fit(counted, Y).predict(counted), CLEAN)
    with pytest.warns(ConformalWarning, match="taken for positions"):
        found = Calibrator("raps", classes=[3, 1, 2]).fit(counted, np.take([3, 1, 2], Y))
        assert_same(found.predict(PROBS), CLEAN)


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("True,False", [True, False]),
        ("1.0,0.0", [1.0, 0.0]),
        ("1.0, 0.0", [1, 0]),
        ("YES, No", ["yes", "no"]),
    ],
)
def test_a_csv_header_that_spells_the_labels(header, labels, rng):
    p, y = problem("lac", rng, 50, classes=2)
    frame = pd.read_csv(io.StringIO(header + "\n" + "\n".join(f"{a},{b}" for a, b in p)))
    calibrator = Calibrator("lac").fit(frame, np.take(labels, y))
    assert repr(calibrator.classes_.tolist()) == repr(labels)
    np.testing.assert_allclose(calibrator.scores_, 1 - p[np.arange(50), y], atol=1e-12)


def test_a_class_without_rows_is_spelt_as_the_others():
    rows = Y < 2
    calibrator = Calibrator("lac").fit(
        FRAME[rows].rename(columns=lambda n: f" {n.title()}"), LABELS[rows]
    )
    assert calibrator.classes_.tolist() == PETS


@pytest.mark.parametrize("index", [None, "id"])
def test_a_saved_index_is_not_a_class(index):
    saved = pd.read_csv(io.StringIO(np.log(FRAME).to_csv(index_label=index)))
    for labels in LABELS, Y:
        with pytest.raises(ValueError, match=f"'{index or 'Unnamed: 0'}' looks like a saved index"):
            Calibrator("lac", logits=True).fit(saved, labels)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_single_column_named_after_the_first_class(frame, rng):
    p, labels = rng.random(40), rng.choice(["no", "yes"], 40)
    table = frame({"no": 1 - p, "yes": p, "prob_no": 1 - p})
    calibrator = Calibrator("lac").fit(table[["no", "yes"]], labels)
    assert_same(calibrator.predict(table["yes"]), calibrator.predict(p))
    for call in (
        calibrator.predict,
        lambda p: Calibrator("lac", classes=["no", "yes"]).fit(p, labels),
    ):
        with pytest.raises(ValueError, match="'no', the first"):
            call(table["no"])
        with pytest.warns(ConformalWarning, match="'prob_no', the first"):
            call(table["prob_no"])


@carriers
def test_moved_group_columns(carry, rng, tmp_path):
    groups = pd.DataFrame(
        {"night": rng.integers(2, size=200), "far away": rng.integers(2, size=200)}
    )
    calibrator = Calibrator("lac").fit(PROBS, Y, groups=groups)
    calibrator.save(tmp_path / "saved")
    found = conformal.load(tmp_path / "saved").predict(PROBS, groups=carry(groups.iloc[:, ::-1]))
    assert_same(found, calibrator.predict(PROBS, groups=groups.to_numpy()))


def test_other_group_columns(rng):
    groups = pd.DataFrame(rng.integers(2, size=(200, 2)), columns=["night", "rural"])
    calibrator = Calibrator("lac").fit(PROBS, Y, groups=groups.night)
    with pytest.warns(
        ConformalWarning, match="groups has the columns 'rural', but fit saw 'night'"
    ):
        calibrator.predict(PROBS, groups=groups.rural)
    first, second = (
        Calibrator("lac").fit(PROBS, Y, groups=g) for g in (groups, groups.iloc[:, ::-1])
    )
    with pytest.raises(ValueError, match="names of groups"):
        first.merge(second)


@pytest.mark.parametrize("carry", [pd.DataFrame, pl.DataFrame, pa.table])
def test_each_group_column_keeps_its_dtype(carry):
    groups = carry(
        {"site": 2**60 + np.arange(200) % 2, "dose": np.full(200, 0.5), "ward": ["a"] * 200}
    )
    keys = Calibrator("lac").fit(PROBS, Y, groups=groups).threshold_
    assert list(keys) == [(2**60, 0.5, "a"), (2**60 + 1, 0.5, "a")]


def test_quantile_columns(rng):
    frame = pd.DataFrame({"0.05": -1.6, "0.25": -0.7, "0.75": 0.7, "0.95": 1.6}, range(50))
    calibrator = CQRCalibrator().fit(frame[["0.05", "0.95"]], rng.normal(size=50))
    expected = calibrator.predict(frame[["0.05", "0.95"]].to_numpy())
    assert_same(
        calibrator.predict(frame[["0.95", "0.05"]].set_axis([0.95, 0.05], axis=1)), expected
    )
    assert_same(calibrator.predict((frame["0.95"], frame["0.05"])), expected)
    for other in frame[["0.25", "0.75"]], frame[["0.05", "0.75"]], (frame["0.25"], frame["0.75"]):
        with pytest.warns(ConformalWarning, match=r"'0\.75', but fit saw '0\.05', '0\.95'"):
            calibrator.predict(other)


@carriers
def test_several_outputs(carry, rng):
    y_pred = pd.DataFrame(rng.normal(size=(60, 2)), columns=["mass", "top speed"])
    y = y_pred + rng.normal(size=(60, 2)) * [1, 50]
    clean = (
        Calibrator("absolute_difference")
        .fit(y_pred.to_numpy(), y.to_numpy())
        .predict(y_pred.to_numpy())
    )
    moved, y_moved = carry(y_pred.iloc[:, ::-1]), carry(y.iloc[:, ::-1])
    calibrator = Calibrator("absolute_difference").fit(y_pred, y_moved)
    result = calibrator.predict(moved)
    assert_same(result, clean)
    np.testing.assert_array_equal(result[:].contains(y_moved), clean.contains(y))
    assert metrics.interval_score(result, y_moved) == metrics.interval_score(clean, y)
    with pytest.warns(ConformalWarning, match="no names to follow"):
        calibrator.predict(y_pred.iloc[:, ::-1]).contains(y.to_numpy())
    with pytest.raises(ValueError, match="no names to follow"):
        calibrator.partial_fit(y_pred.iloc[:, ::-1], y.to_numpy())


def test_outputs_and_targets_with_names_of_their_own(rng):
    y = pd.DataFrame(rng.normal(size=(60, 2)), columns=["mass", "speed"])
    y_pred = (0 * y).add_prefix("predicted_")
    result = Calibrator("absolute_difference").fit(y_pred, y).predict(y_pred)
    np.testing.assert_array_equal(
        result.contains(y[["speed", "mass"]]), result.contains(y.to_numpy())
    )
    with pytest.raises(ValueError, match="another order"):
        Calibrator("absolute_difference").fit(y_pred, y[["speed", "mass"]])
    by_hand = Intervals(y.sub([1, 9]), y.add([1, 9])[["speed", "mass"]])
    assert by_hand.width[0] == pytest.approx([2, 18])
    assert by_hand.contains(y[["speed", "mass"]] + [5, 0]).all()


def test_a_name_twice_and_a_lazy_frame():
    twice = pd.DataFrame(PROBS, columns=["p", "p", "q"])
    assert_same(Calibrator("raps").fit(twice, Y).predict(twice), CLEAN)
    with pytest.raises(TypeError, match="collect"):
        Calibrator("raps").fit(pl.from_pandas(FRAME).lazy(), Y)


@pytest.mark.parametrize(
    "names", ["stage1 stage2 stage4", "p_-1 p_0 p_1", "p2 p4 p6", "true false mixed"]
)
def test_numbers_in_names_are_no_moves(names):
    frame = pd.DataFrame(PROBS, columns=names.split())
    assert_same(Calibrator("raps").fit(frame, Y).predict(frame), CLEAN)


def test_names_that_come_late_or_from_prototypes():
    late = Calibrator("raps").fit(PROBS[:100], Y[:100]).partial_fit(FRAME[100:], Y[100:])
    assert_same(late.predict(MOVED), CLEAN)
    calibrator = Calibrator({"name": "lvq_margin", "prototype_labels": PETS}).fit(1 - PROBS, LABELS)
    assert_same(calibrator.predict(1 - MOVED), calibrator.predict(1 - PROBS))
    assert_same(PredictionSets(CLEAN.to_frame()[[2, 1, 0]]), CLEAN)


def test_moved_groups_in_an_index(rng):
    groups = pd.DataFrame(rng.integers(2, size=(200, 2)), columns=["night", "rural"])
    calibrator = Calibrator("lac").fit(PROBS, Y, groups=groups)
    for moved in (
        pd.MultiIndex.from_frame(groups).swaplevel(),
        list(groups.iloc[:, ::-1].to_records(index=False)),
    ):
        assert_same(
            calibrator.predict(PROBS, groups=moved), calibrator.predict(PROBS, groups=groups)
        )


@pytest.mark.parametrize("name", ["p0", "class0", "probFalse"])
def test_a_run_together_name_of_the_first_class(name, rng):
    p, y = problem("lac", rng, 40, classes=2)
    calibrator = Calibrator("lac", classes=[False, True] if "False" in name else None).fit(p, y)
    with pytest.warns(ConformalWarning, match="the first"):
        calibrator.predict(pd.Series(p[:, 0], name=name))


def test_kindred_names_of_one_column_are_no_slip(rng):
    frame = pd.DataFrame(rng.normal(size=(30, 4)), columns=["pred_cal", "pred_test", "q95", "q50"])
    assert (
        len(Calibrator("difference").fit(frame.pred_cal, frame.q50).predict(frame.pred_test)) == 30
    )
    with pytest.warns(ConformalWarning, match="'q50', but fit saw 'q95'"):
        Calibrator("difference").fit(frame.q95, frame.pred_cal).predict(frame.q50)
    y_pred = frame[["q95", "q50"]].set_axis(["price_pred", "volume_hat"], axis=1)
    with pytest.raises(ValueError, match="another order"):
        Calibrator("absolute_difference").fit(y_pred, y_pred.set_axis(["volume", "price"], axis=1))


@pytest.mark.parametrize(
    "names", [("lower", "upper"), ("q0.05", "q0.95"), ("lo-90", "hi-90"), ("mean", "std")]
)
def test_a_reversed_pair_after_a_fit_without_names(names, rng):
    pair, y = problem("cqr", rng, 50)
    calibrator, frame = Calibrator("cqr").fit(pair, y), pd.DataFrame(pair, columns=names)
    assert_same(calibrator.predict(frame), calibrator.predict(pair))
    with pytest.warns(ConformalWarning, match="look reversed"):
        calibrator.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("names", [("prob_spam", "prob_ham"), ("pred_upper", "pred_lower")])
def test_a_sister_column_is_a_slip(rng, names):
    frame = pd.DataFrame(rng.random((30, 2)), columns=names)
    calibrator = Calibrator("difference").fit(frame[names[0]], rng.random(30))
    with pytest.warns(ConformalWarning, match=names[1]):
        calibrator.predict(frame[names[1]])


def test_outputs_that_are_first_named_at_predict_are_followed(rng):
    y_pred = rng.normal(size=(200, 2)) + np.array([0, 100])
    y = y_pred + rng.normal(size=(200, 2))
    calibrator = Calibrator("absolute_difference").fit(y_pred, y)
    named, moved = (pd.DataFrame(each, columns=["a", "b"]) for each in (y_pred, y))
    moved = moved[["b", "a"]]
    np.testing.assert_array_equal(
        calibrator.predict(named).contains(moved), calibrator.predict(y_pred).contains(y)
    )
    np.testing.assert_array_equal(calibrator.p_values(named, moved), calibrator.p_values(y_pred, y))


def test_one_named_column_of_a_pair_is_checked(rng):
    frame = pd.DataFrame({"mean": 1 + rng.random(50), "sd": 1 + rng.random(50)})
    calibrator = Calibrator("scaled_ad").fit((frame["mean"], frame.sd), rng.random(50))
    assert_same(calibrator.predict((frame["mean"], frame.sd.to_numpy())), calibrator.predict(frame))
    with pytest.warns(ConformalWarning, match="fit saw 'mean', 'sd'"):
        calibrator.predict((frame.sd, frame["mean"].to_numpy()))
