"""Awkward inputs give the clean result, and bad ones a clear error."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from conformal import Calibrator, ConformalWarning
from problems import ALL, CLASSIFICATION, arrays, assert_same, problem, softmax

NAMES = np.array(["dog", "cat", "emu"])


def pandas(values, **options):
    index = np.arange(len(values))[::-1]
    return (pd.DataFrame if values.ndim == 2 else pd.Series)(values, index=index, **options)


def tensor(values):
    return torch.tensor(values, requires_grad=values.dtype.kind == "f")


CONTAINERS = {
    "list": lambda a: a.tolist(),
    "tuple": lambda a: tuple(a.tolist()),
    "pandas": pandas,
    "nullable": lambda a: pandas(a).convert_dtypes(),
    "categorical": lambda a: pandas(a, dtype="category"),
    "series of rows": lambda a: pd.Series(list(a)),
    "polars": lambda a: pl.DataFrame(a, orient="row") if a.ndim == 2 else pl.Series(a),
    "arrow": lambda a: (
        pa.table(list(a.T), list(map(str, range(a.shape[1]))))
        if a.ndim == 2
        else pa.chunked_array([a])
    ),
    "list of series": lambda a: [pd.Series(row) for row in a] if a.ndim == 2 else list(a),
    "list of unmasked rows": lambda a: list(np.ma.masked_array(a)),
    "torch": tensor,
    "list of tensors": lambda a: list(tensor(a)),
    "strided": lambda a: a.repeat(2, axis=0)[::2],
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "object": lambda a: a.astype(object),
    "unmasked": np.ma.masked_array,
    "column": lambda a: a.reshape(len(a), -1),
}


@pytest.fixture
def data(rng):
    return problem("lac", rng, 60, classes=3)


@pytest.mark.parametrize("name", ["raps", "absolute_difference", "cqr", "bbox_difference"])
@pytest.mark.parametrize("form", CONTAINERS)
def test_containers_are_read_by_position(name, form, rng):
    y_pred, y = problem(name, rng, 60)
    clean, wrap = Calibrator(name).fit(y_pred, y).predict(y_pred), CONTAINERS[form]
    for labels in wrap(y), pandas(y):
        result = Calibrator(name).fit(wrap(y_pred), labels).predict(wrap(y_pred))
        assert_same(result, clean)
        np.testing.assert_array_equal(result.contains(labels), clean.contains(y))


@pytest.mark.parametrize(
    "narrow",
    [
        lambda p: torch.tensor(p).bfloat16(),
        lambda p: jnp.asarray(p, jnp.bfloat16),
        lambda p: p.astype(np.float16),
        lambda p: p.round(3),
        lambda p: pd.DataFrame(p, dtype="Float32"),
    ],
)
@pytest.mark.parametrize("classes", [10, 300])
def test_low_precision_probabilities(narrow, classes, rng):
    probs, y = problem("lac", rng, 99, classes=classes)
    calibrator = Calibrator("lac").fit(narrow(probs), y)
    assert calibrator.threshold_ == pytest.approx(Calibrator("lac").fit(probs, y).threshold_, 2e-3)
    assert calibrator.predict(narrow(probs)).contains(y).sum() >= 90


def test_a_tuple_of_two_is_columns_even_for_two_rows():
    calibrator = Calibrator("cqr", 0.5).fit(([0, 10], pd.Series([4, 14])), [5, 16])
    assert calibrator.scores_.tolist() == [1, 2]
    np.testing.assert_allclose(arrays(calibrator.predict(([0, 1], [2, 3]))), [[-2, 4], [-1, 5]])


@pytest.mark.parametrize(
    "classes", [list(NAMES), [1, 2, 3], [2.0, 0.0, 1.0], [1, "a", 2.5], [b"x", b"y", b"z"]]
)
def test_labels_of_any_type_keep_their_order(classes, data):
    probs, y = data
    sets = Calibrator("raps", classes=classes).fit(probs, [classes[k] for k in y]).predict(probs)
    clean = Calibrator("raps").fit(probs, y).predict(probs)
    assert sets.to_list() == [[classes[k] for k in row] for row in clean.to_list()]


def test_other_forms_of_labels(data):
    probs, y = data
    expected = Calibrator("lac").fit(probs, y).scores_
    for labels in y.astype(float), y.astype(np.uint8), np.eye(3)[y], jnp.asarray(y):
        np.testing.assert_array_equal(Calibrator("lac").fit(probs, labels).scores_, expected)
    for labels in pd.get_dummies(NAMES[y]), pd.Categorical(NAMES[y]), pl.Series(NAMES[y]):
        found = Calibrator("lac", classes=NAMES).fit(probs, labels).scores_
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_are_the_classes(frame, data):
    probs, y = data
    table = frame(dict(zip(NAMES.tolist(), probs.T, strict=True)))
    clean, moved = Calibrator("raps").fit(probs, y).predict(probs), table[["emu", "dog", "cat"]]
    calibrator = Calibrator("raps").fit(table, NAMES[y])
    assert calibrator.classes_.tolist() == NAMES.tolist()
    assert_same(calibrator.predict(moved), clean)
    assert_same(calibrator.predict(probs), clean)
    assert_same(Calibrator("raps", classes=NAMES).fit(moved, NAMES[y]).predict(probs), clean)
    assert_same(Calibrator("raps", classes=NAMES).fit(probs, NAMES[y]).predict(moved), clean)
    with pytest.raises(ValueError, match="fit saw 'dog', 'cat', 'emu'"):
        calibrator.predict(frame(dict(zip(["cat", "dog", "ant"], probs.T, strict=True))))


def test_numbers_as_column_names(data):
    probs, y = data
    expected = Calibrator("lac").fit(probs, y).scores_
    classes = np.array([2, 0, 1])
    for calibrator, frame in [
        (Calibrator("lac"), pd.DataFrame(probs, columns=classes)),
        (Calibrator("lac"), pd.DataFrame(probs, columns=["2", "0", "1"])),
        (Calibrator("lac", classes=classes), pd.DataFrame(probs)),  # 0, 1, 2 are no names
    ]:
        np.testing.assert_array_equal(calibrator.fit(frame, classes[y]).scores_, expected)


def test_regression_columns_are_matched_by_name(rng):
    pair, y = problem("cqr", rng, 30)
    frame = pd.DataFrame(pair, columns=["low", "high"])
    calibrator = Calibrator("cqr").fit(frame, y)
    assert_same(calibrator.predict(frame[["high", "low"]]), calibrator.predict(pair))


@pytest.mark.parametrize("name", [name for name in CLASSIFICATION if name != "lvq_margin"])
def test_a_single_column_is_the_second_class(name, rng):
    p, y = rng.integers(1024, size=40) / 1024, rng.random(40) < 0.5  # 1 - p has the same bits
    both = np.c_[1 - p, p]
    clean = Calibrator(name).fit(both, y.astype(int)).predict(both)
    assert_same(Calibrator(name).fit(p, y).predict(p[:, None]), clean)
    assert_same(Calibrator(name).fit(p, y).predict(both), clean)
    assert_same(Calibrator(name, classes=[-1, 1]).fit(both, 2 * y - 1).predict(p), clean)


def test_log_odds_and_extreme_logits():
    odds = Calibrator("lac", 0.5, logits=True).fit([np.log(3), 1e4], [1, 1])
    assert odds.scores_ == pytest.approx([0.25, 0])
    logits = [[1e4, 1e4, -np.inf], [-1e4, 1e4, 0]]
    assert Calibrator("lac", 0.5, logits=True).fit(logits, [0, 0]).scores_.tolist() == [0.5, 1]


def test_targets_lose_nothing(rng):
    assert Calibrator("absolute_difference", 0.5).fit(np.uint8([1]), np.uint8([2])).threshold_ == 1
    y_pred = 1e9 + rng.random(50)
    assert Calibrator("absolute_difference").fit(y_pred, y_pred + 1).threshold_ == pytest.approx(1)
    with pytest.warns(ConformalWarning, match="too large"):
        Calibrator("absolute_difference").fit(np.float32(y_pred), np.float32(y_pred + 1))


def test_an_absent_class_is_still_predicted():
    calibrator = Calibrator("lac").fit([[0.8, 0.1, 0.1]] * 9, [0] * 9)
    assert calibrator.predict([[0.05, 0.05, 0.9]]).to_list() == [[2]]


@pytest.mark.parametrize("name", ALL)
def test_no_rows_at_predict(name, rng):
    y_pred, y = problem(name, rng, 40)
    calibrator = Calibrator(name).fit(y_pred, y)
    for nothing in y_pred[:0], []:
        result = calibrator.predict(nothing)
        assert len(result) == len(result.contains(y[:0])) == len(result.to_frame()) == 0


def test_a_spread_below_zero_counts_as_zero():
    pair = np.array([[0.0, 1]] * 18 + [[0, 0], [0, -2]])
    with pytest.warns(ConformalWarning, match=r"spread in 2 of 20 rows \(first: 18, 19\)"):
        calibrator = Calibrator("scaled_ad", 0.2).fit(pair, np.ones(20))
    assert calibrator.scores_[-2:].tolist() == [1e12, 1e12]
    with pytest.warns(ConformalWarning, match="1 of 1 rows"):
        assert calibrator.predict([[0, -2]]).width == pytest.approx(2e-12)


def with_hole(values, hole):
    if hole is np.ma.masked:
        values = np.ma.masked_array(values.copy())
    else:
        values = values.astype(float if isinstance(hole, float) else object)
    values[7] = hole
    return values


@pytest.mark.parametrize("name", ["lac", "lvq_margin", "absolute_difference", "cqr"])
@pytest.mark.parametrize("hole", [np.nan, np.inf, -np.inf, None, pd.NA, np.ma.masked], ids=str)
def test_missing_values_are_refused(name, hole, rng):
    y_pred, y = problem(name, rng, 20)
    fitted = Calibrator(name).fit(y_pred, y)
    for argument, call in [
        ("y_pred", lambda: fitted.fit(with_hole(y_pred, hole), y)),
        ("y_true", lambda: fitted.fit(y_pred, with_hole(y, hole))),
        ("y_pred", lambda: fitted.predict(with_hole(y_pred, hole))),
    ]:
        with pytest.raises(ValueError, match=rf"{argument} has NaN.* 1 of 20 rows \(first: 7\)"):
            call()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: np.log(p) + 2, "look like logits. If so, pass logits=True"),
        (np.log, "look like log-probabilities"),
        (lambda p: 100 * p, "percentages"),
        (lambda p: 1 / (1 + np.exp(-p)), "independent sigmoids"),
        (lambda p: p + 3, "logits=True"),
        (lambda p: p.argmax(axis=1), "hard labels"),
        (lambda p: p.argmax(axis=1).astype(float), "hard labels|classes"),
        (lambda p: NAMES[p.argmax(axis=1)], "hard labels"),
        (lambda p: p[:-1], r"\(60,\).*\(59,\)"),
        (lambda p: p[:0], r"no calibration rows.*\(0, 3\).*\(60,\)"),
        (lambda p: p[:, :, None], r"Pass \(n, K\)"),
        (lambda p: [*p[:-1].tolist(), [1.0]], "different lengths"),
        (lambda p: p.astype(complex), "real numbers"),
        (lambda p: {"p": p}, "unsupported type dict"),
    ],
)
def test_what_is_not_probabilities_is_named(spoil, message, data):
    with pytest.raises((ValueError, TypeError), match=message):
        Calibrator("raps").fit(spoil(data[0]), data[1])


@pytest.mark.parametrize("label", [-1, 3, 0.5, "ant"])
def test_a_label_outside_the_classes(label, data):
    probs, y = data
    with pytest.raises(ValueError, match=rf"{label!r} in 1 of 60 rows .*classes: 0, 1, 2"):
        Calibrator("lac").fit(probs, [*y[:-1].tolist(), label])


def test_slips_at_fit(data, rng):
    probs, y = data
    with pytest.raises(ValueError, match=r"classes=model\.classes_"):
        Calibrator("lac").fit(probs, NAMES[y])
    for y_pred, y_true in (y, probs), (y % 2 * 1.0, probs[:, 0]), (np.eye(3)[y], probs):
        with pytest.raises(ValueError, match="swapped"):
            Calibrator("lac").fit(y_pred, y_true)
    pair, target = problem("cqr", rng, 40)
    with pytest.raises(ValueError, match="swapped"):
        Calibrator("cqr").fit(target, pair)
    for call in Calibrator("cqr").fit, Calibrator("cqr").partial_fit:
        with pytest.raises(ValueError, match="columns look swapped"):
            call(pair[:, ::-1], target)
    assert len(Calibrator("cqr").fit(pair, target).predict(pair[:, ::-1])) == 40


def test_shapes_at_predict(data):
    calibrator = Calibrator("lac").fit(*data)
    with pytest.raises(ValueError, match="batch of one"):
        calibrator.predict(data[0][0])
    with pytest.raises(ValueError, match=r"\(2, 4\).*\(n, 3\)"):
        calibrator.predict(softmax(np.ones((2, 4))))


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("lvq_margin", [-1, 1, 1, 1, 1], "negative distances.*np.maximum"),
        ("relative_difference", 0, "zero prediction.*absolute_difference"),
        ("scaled_bbox_difference", [1, 1, 1, 5], "zero-size box.*bbox_difference"),
    ],
)
def test_rows_that_a_score_cannot_take(name, row, message, rng):
    y_pred, y = problem(name, rng, 40)
    calibrator = Calibrator(name).fit(y_pred, y)
    y_pred[3] = row
    for call in (lambda: calibrator.fit(y_pred, y), lambda: calibrator.predict(y_pred)):
        with pytest.raises(ValueError, match=message) as caught:
            call()
        assert "first: 3" in str(caught.value)


def test_names_that_contradict_the_position(rng):
    p, y = rng.random(40), rng.choice(["no", "yes"], 40)
    frame = pd.DataFrame({"yes": p, "no": 1 - p})
    calibrator = Calibrator("lac", classes=["no", "yes"]).fit(p, y)
    assert_same(calibrator.predict(frame), calibrator.predict(frame[["yes"]]))
    with pytest.raises(ValueError, match="'no', the first"):
        calibrator.predict(frame[["no"]])

    prototypes = Calibrator({"name": "lvq_margin", "prototype_labels": ["yes", "no"]}, 0.7)
    prototypes.fit(frame.to_numpy(), y)
    assert_same(prototypes.predict(frame), prototypes.predict(frame.to_numpy()))


def test_swapped_columns_are_noticed_in_a_stream_of_single_rows():
    calibrator = Calibrator("cqr")
    for _ in range(29):
        calibrator.partial_fit([[1, 0]], [0.5])
    with pytest.raises(ValueError, match="look swapped"):
        calibrator.partial_fit([[1, 0]], [0.5])


def test_integers_too_large_for_float64_warn():
    stamps = 10**18 + np.arange(20)
    with pytest.warns(ConformalWarning, match="Centre the targets"):
        Calibrator("absolute_difference").fit(stamps, stamps + 5)
