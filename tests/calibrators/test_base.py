"""What a class of the user's gets from the base."""

import dataclasses
import inspect
import io
import pickle
import pydoc
import subprocess
import sys
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest

import conformal
import draws
from conformal import (
    BaseCalibrator,
    Calibrator,
    ConformalWarning,
    RiskCalibrator,
    Selector,
    kit,
    register_calibrator,
)
from conformal.calibrators import _registry
from conformal.calibrators._scoring import SharedKeywords, WithSharedOptions
from problems import assert_same
from user_calibrators import ByOutput, Capped, Margin


def reloaded(calibrator, **options):
    file = io.BytesIO()
    calibrator.save(file)
    return conformal.load(io.BytesIO(file.getvalue()), **options)


class Anything(NamedTuple):
    header: Any
    count: int = 0


class Holder(BaseCalibrator[Anything]):
    size: int
    _: KW_ONLY
    inner: BaseCalibrator | None = None
    promise = "None: it only holds things."

    def check_options(self):
        if self.size == 13:
            raise ValueError("Not 13.")

    def fit(self, *fields):
        self.state_ = Anything(*fields)
        return self


def test_fields_become_a_checked_constructor():
    assert str(inspect.signature(ByOutput)) == (
        "(alpha: float = 0.1, *, score: str = 'absolute_difference')"
    )
    assert "Selector(*, recall: Optional[float] = None" in pydoc.plain(pydoc.render_doc(Selector))
    assert repr(ByOutput(np.float32(0.2), score="difference")) == (
        "ByOutput(alpha=0.2, score='difference')"
    )
    for build, error, message in [
        (lambda: Margin(90), ValueError, "strictly between 0 and 1"),
        (lambda: Margin(alhpa=0.1), TypeError, "Did you mean 'alpha'"),
        (lambda: ByOutput(0.1, "difference"), TypeError, "too many positional"),
        (Holder, TypeError, "missing a required argument: 'size'"),
        (lambda: Holder("big"), ValueError, "size='big' is not valid"),
        (lambda: Holder(13), ValueError, "Not 13"),
        (lambda: RiskCalibrator(0.1), TypeError, "0.1 is no score.*alpha=0.1"),
    ]:
        with pytest.raises(error, match=message):
            build()
    with pytest.warns(ConformalWarning, match="not the confidence level"):
        Margin(0.9)


def test_the_type_checker_knows_the_same_options():
    assert list(SharedKeywords.__annotations__) == list(WithSharedOptions.__conformal_options__)
    for cls in Calibrator, conformal.OnlineCalibrator:
        typed = inspect.getmodule(cls)._Keywords.__annotations__.keys()
        assert {"score", "alpha", *typed} == set(inspect.signature(cls).parameters)


def test_a_state_must_be_declared():
    with pytest.raises(TypeError, match="has not declared"):
        Holder(1).state_ = {"margin": 1}
    with pytest.raises(TypeError, match="margin_ looks fitted"):

        class Fitted(BaseCalibrator):
            margin_: float


@pytest.mark.parametrize(
    ("calibrator", "draw"),
    [(Margin(0.2), draws.points), (ByOutput(), draws.outputs), (Capped(7), draws.points)],
    ids=["arrays", "calibrators", "subclass"],
)
def test_a_registered_class_survives_files_pickles_and_workers(calibrator, draw, rng):
    rows = draw(rng, 50)
    expected = calibrator.fit(**rows).predict(rows["y_pred"])
    call = joblib.delayed(reloaded)(calibrator)
    twins = [reloaded(calibrator), pickle.loads(pickle.dumps(calibrator))]
    for twin in twins + joblib.Parallel(2)([call]):
        assert (type(twin), repr(twin)) == (type(calibrator), repr(calibrator))
        assert_same(twin.predict(rows["y_pred"]), expected)
    assert b"conformal._" not in pickle.dumps(calibrator)


def test_a_class_of_a_script_goes_to_a_worker_and_its_file_comes_back():
    code = inspect.getsource(sys.modules[Margin.__module__]) + (
        "import io, joblib, conformal\n"
        "def work(calibrator):\n"
        "    calibrator.fit([0] * 9, range(9)).save(file := io.BytesIO())\n"
        "    return file.getvalue()\n"
        "(data,) = joblib.Parallel(2)([joblib.delayed(work)(Margin(0.2))])\n"
        "print(conformal.load(io.BytesIO(data), expect=Margin).state_.margin)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"7.0"


def test_a_subclass_keeps_attributes_that_are_named_like_options(rng):
    twin = reloaded(Capped(7).fit(**draws.points(rng, 50)))
    assert (twin.cap, twin.seed, twin.bounds.tolist(), twin.side) == (7, "mine", [0, 7], "lower")


def test_a_subclass_that_is_a_dataclass_still_works():
    @dataclasses.dataclass
    class Named(Calibrator):
        name: str

        def __post_init__(self):
            super().__init__("absolute_difference", 0.5)

        def delta(self):
            return "mine"

    calibrator = Named("x").fit([0, 0, 0], [1, 2, 3])
    assert (calibrator.name, calibrator.threshold_, calibrator.delta()) == ("x", 2, "mine")


@pytest.mark.parametrize(
    "value",
    [
        np.arange(6).reshape(2, 3),
        np.array(["a", "b"]),
        {("a", 1): [np.zeros((0, 2)), None, float("inf")]},
        np.float32(0.5),
    ],
    ids=repr,
)
def test_what_a_state_can_hold(value):
    inner = Calibrator("lac", 0.5).fit([[0.2, 0.8]], [1])
    twin = reloaded(register_calibrator("holder")(Holder)(2, inner=inner).fit(value))
    np.testing.assert_equal(twin.state_, (value, 0))
    assert twin.inner.threshold_ == inner.threshold_


def test_what_it_cannot_hold_is_refused_before_anything_is_written(tmp_path):
    register_calibrator("holder")(Holder)
    with pytest.raises(TypeError, match=r"of type DataFrame.*use pickle"):
        Holder(1).fit(pd.DataFrame()).save(tmp_path / "file")
    with pytest.raises(ValueError, match=r"count=0\.5 is not valid"):
        Holder(1).fit(None, 0.5).save(tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_saving_an_unregistered_class_says_what_is_lost(rng):
    class Child(Capped):
        pass

    class Wider(Margin):
        factor: float = 2

    class Stranger(BaseCalibrator[Anything]):
        promise, fit = Holder.promise, Holder.fit

    rows = draws.points(rng, 50)
    for calibrator, parent in (Child(7), Capped), (Wider(), Margin):
        with pytest.warns(ConformalWarning, match="load as a plain user_.*methods.*will be lost"):
            assert type(reloaded(calibrator.fit(**rows))) is parent
    with pytest.warns(ConformalWarning, match="load will refuse the file until"):
        Stranger().fit(3).save(file := io.BytesIO())
    with pytest.raises(ValueError, match="'Stranger', which is not registered here"):
        conformal.load(io.BytesIO(file.getvalue()))
    register_calibrator("Stranger")(Stranger)
    assert conformal.load(io.BytesIO(file.getvalue())).state_.header == 3


def test_names_are_never_mistaken(monkeypatch):
    for name in "user_margin", "Calibrator":
        with pytest.raises(ValueError, match="registered already"):
            register_calibrator(name)(Holder)
    with pytest.raises(TypeError, match="needs a name"):
        register_calibrator(Holder)
    with pytest.raises(TypeError, match="must be a subclass"):
        register_calibrator("x")(dict)
    with pytest.raises(ValueError, match="built in"):
        register_calibrator("x")(Selector)
    register_calibrator("Selector", replace=True)(Holder)
    assert type(reloaded(Selector(recall=0.5).fit([1], [True]))) is Selector
    Holder(1).fit(2).save(file := io.BytesIO())
    assert type(conformal.load(io.BytesIO(file.getvalue()))) is Holder
    monkeypatch.delitem(_registry._classes, ("Selector", False))
    with pytest.raises(ValueError, match="not registered here"):
        conformal.load(io.BytesIO(file.getvalue()))


def test_a_file_that_no_longer_fits_its_class():
    register_calibrator("changing")(Holder)(1).fit(2).save(file := io.BytesIO())
    register_calibrator("changing", replace=True)(type("Later", (Margin,), {}))
    with pytest.raises(ValueError, match=r"does not fit Later as it is now.*no field 'size'"):
        conformal.load(io.BytesIO(file.getvalue()))


def test_open_files_and_expect(tmp_path):
    calibrator = conformal.CQRCalibrator(0.5).fit([[0, 1]], [3])
    with (tmp_path / "file").open("wb") as file:
        calibrator.save(file)
    with (tmp_path / "file").open("rb") as file:
        assert conformal.load(file, expect=Calibrator).threshold_ == 2
    with pytest.raises(TypeError, match="holds a CQRCalibrator, and not a Selector"):
        conformal.load(tmp_path / "file", expect=Selector)
    for call in calibrator.save, conformal.load:
        with pytest.raises(TypeError, match="binary mode"):
            call(io.StringIO())


def test_the_kit_reads_as_the_built_in_classes_do():
    table, columns = kit.read_table(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), "x")
    moved, _ = kit.read_table(pl.DataFrame({"B": [3, 4], "a ": [1, 2]}), "x", columns=columns)
    assert (columns, moved.tolist()) == (("a", "b"), table.tolist())
    assert kit.read_table([], "x", columns=columns)[0].shape == (0, 2)
    assert kit.read_column(np.uint8([[1], [2]]), "x").tolist() == [1, 2]
    assert kit.read_flags(pd.Series([1, 0], [5, 3]), "x").tolist() == [True, False]
    assert kit.read_labels(pd.Series(["a", "b"], dtype="category"), "x").tolist() == ["a", "b"]
    for call, message in [
        (lambda: kit.read_table([[1, 2, 3]], "x", columns=columns), r"must have shape \(1, 2\)"),
        (lambda: kit.read_column([1, None], "age"), "age has NaN.*first: 1"),
        (lambda: kit.read_column([1, 2], "age", n_rows=3), r"must have shape \(3,\)"),
        (lambda: kit.read_flags([1, 2], "observed"), "observed has values other than 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_subclass_s_attributes_never_move_a_threshold(rng):
    class Noted(Selector):
        delta = 0.001

        def __init__(self):
            super().__init__(recall=0.9)
            self.recall = 0.5

    rows, plain = draws.binary(rng, 200), Selector(recall=0.9)
    noted = Noted().fit(**rows)
    assert (noted.threshold_, noted.promise) == (plain.fit(**rows).threshold_, plain.promise)
    assert noted.recall == 0.5


def test_a_subclass_may_change_a_default():
    class Strict(Margin):
        alpha = 0.05

    assert (Strict().alpha, Strict(0.2).alpha, Margin().alpha) == (0.05, 0.2, 0.1)


def test_numpy_scalars_and_unfitted_calibrators_are_saved():
    class Narrow(NamedTuple):
        value: np.float32

    @register_calibrator("narrow")
    class Keeper(BaseCalibrator[Narrow]):
        inner: Calibrator
        promise = Holder.promise

    keeper = Keeper(Calibrator("lac", 0.3))
    keeper.state_ = Narrow(np.float32(0.1))
    twin = reloaded(keeper)
    assert (repr(twin.state_), repr(twin.inner)) == (repr(keeper.state_), repr(keeper.inner))
