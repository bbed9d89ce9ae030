import pickle
import sys

import numpy as np
import pytest

from conformal import Boxes, Intervals, PredictionSets

MASK = np.array([[1, 0, 0], [0, 1, 1], [0, 0, 0]], bool)


@pytest.fixture
def sets():
    return PredictionSets(MASK, ["dog", "cat", "emu"], alpha=0.1, n_calibration=9)


def test_sets(sets):
    assert sets.to_list() == [["dog"], ["cat", "emu"], []]
    assert sets.sizes.tolist() == [1, 2, 0]
    assert sets.is_empty.tolist() == [False, False, True]
    assert sets.contains(["dog", "dog", "emu"]).tolist() == [True, False, False]
    assert sets.to_frame().to_dict("list")["cat"] == [False, True, False]
    assert sets.to_frame(index=[7, 3, 5]).loc[3, "cat"]
    assert repr(sets).splitlines()[1:] == ["  0: {'dog'}", "  1: {'cat', 'emu'}", "  2: {}"]


def test_decisions_keep_the_type_of_their_labels(sets):
    assert sets.decide().tolist() == ["dog", -1, -1]
    assert (sets.decide().dtype, sets.decide("unsure").dtype) == (object, "U6")
    assert PredictionSets(MASK).decide().dtype == np.int64
    assert PredictionSets(MASK).decide(None).tolist() == [0, None, None]
    assert PredictionSets(MASK[:, :2], [False, True]).decide().dtype == object
    with pytest.raises(ValueError, match="Choose another"):
        PredictionSets(MASK, [-1, 0, 1]).decide()


def test_slicing(sets):
    assert sets[1].to_list() == sets[-2].to_list() == [["cat", "emu"]]
    assert sets[::-1].sizes.tolist() == [0, 2, 1]
    assert sets[[True, False, True]].to_list() == sets[[0, 2]].to_list() == [["dog"], []]
    assert (len(sets[[]]), len(list(sets)), sets[1:].alpha, sets[1:].n_calibration) == (
        0,
        3,
        0.1,
        9,
    )


def test_results_are_immutable(sets):
    for result in sets, sets[[0]], pickle.loads(pickle.dumps(sets)):
        with pytest.raises(ValueError, match="read-only"):
            result.mask[0, 0] = False
        with pytest.raises(AttributeError, match="immutable"):
            result.alpha = 0.5
    assert MASK.flags.writeable


def test_intervals():
    intervals = Intervals([0, 2, -np.inf, np.inf], [1, 1, np.inf, -np.inf])
    assert intervals.width.tolist() == [1, 0, np.inf, 0]
    assert intervals.is_empty.tolist() == [False, True, False, True]
    assert intervals.contains([[1], [1.5], [9], [0]]).tolist() == [True, False, True, False]
    assert "1: empty" in repr(intervals)
    with pytest.raises(ValueError, match=r"\(2,\).*\(4,\)"):
        intervals.contains([1, 2])
    assert Intervals([-np.inf], [-np.inf]).width == 0
    wide = Intervals([[0, 1]], [[2, 3]])
    assert wide.to_frame().columns.tolist() == ["lower_0", "upper_0", "lower_1", "upper_1"]


def test_a_value_on_an_end_is_inside_in_any_precision():
    assert Intervals([0], [0.1]).contains(np.float32([0.1]))


def test_boxes():
    boxes = Boxes([[0, 0, 9, 9]] * 2, [[2, 2, 7, 7]] * 2)
    assert boxes.contains([[0, 1, 9, 8], [1, 1, 10, 8]]).tolist() == [True, False]
    assert boxes.to_frame().loc[0, "inner_x2"] == 7
    assert "outer (0, 0, 9, 9), inner (2, 2, 7, 7)" in repr(boxes)


def test_a_missing_extra_names_its_install_command(sets, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[pandas\]"'):
        sets.to_frame()
