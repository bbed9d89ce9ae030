"""The contract, over every registered calibrator; and calibrators that break each of its rules."""

import dataclasses
import inspect
import io
import json
import pickle
import time

import numpy as np
import pandas as pd
import pytest

import conformal
import draws
from conformal import (
    BaseCalibrator,
    Calibrator,
    ConditionalCalibrator,
    CQRCalibrator,
    CrossCalibrator,
    DetectionCalibrator,
    DriftMonitor,
    ForecastCalibrator,
    Intervals,
    JointCalibrator,
    LabelShiftCalibrator,
    ListFilter,
    NotFittedError,
    OnlineCalibrator,
    OutlierDetector,
    Rejector,
    RiskCalibrator,
    Selector,
    SurvivalCalibrator,
    VennAbers,
    check_calibrator,
    kit,
    register_calibrator,
)
from conformal._checks.trial import trial_of
from conformal.calibrators import _registry
from user_calibrators import ByOutput, Capped, Margin, Margins

# The first case of each class runs in `make test`, and those marked "also" in `make test-all`.
CASES = {
    "split": (Calibrator("raps"), draws.classes),
    "also groups": (
        Calibrator("difference"),
        draws.of_score("difference", groups=draws.two_groups),
    ),
    "also classes": (Calibrator("lac", class_conditional=True, delta=0.1), draws.classes),
    "also outputs": (Calibrator("absolute_difference", joint=False), draws.outputs),
    "quantiles": (CQRCalibrator(), draws.quantiles),
    "features": (ConditionalCalibrator("lac"), draws.of_score("lac", features=draws.flags)),
    "cross": (CrossCalibrator("lac"), draws.of_score("lac", folds=draws.three_folds)),
    "online": (OnlineCalibrator("lac"), draws.classes),
    "also pid": (OnlineCalibrator("difference", method="pid"), draws.points),
    "forecasts": (ForecastCalibrator(), draws.backtest),
    "also totals": (ForecastCalibrator(cover="total", side="upper"), draws.backtest),
    "also paths": (ForecastCalibrator(cover="path"), draws.backtest),
    "risk": (RiskCalibrator(), draws.labels),
    "also rcps": (RiskCalibrator(method="rcps"), draws.labels),
    "detection": (DetectionCalibrator(0.3), draws.images),
    "max_error": (Rejector("lac", max_error=0.25), draws.classes),
    "also max_reject": (Rejector("margin", max_reject=0.1), draws.classes),
    "also cost": (Rejector("lac", cost_reject=0.3), draws.classes),
    "recall": (Selector(recall=0.9), draws.binary),
    "also precision": (Selector(precision=0.7), draws.binary),
    "also fdr": (Selector(fdr=0.2), draws.binary),
    "outliers": (OutlierDetector(outliers="low"), draws.normal_scores),
    "lists": (ListFilter(max_false=0), draws.lists),
    "also true items": (ListFilter(min_true=1, delta=0.1), draws.lists),
    "joint": (JointCalibrator(shape="ellipsoid"), draws.outputs),
    "also box": (JointCalibrator(), draws.outputs),
    "label shift": (LabelShiftCalibrator(), draws.unshifted),
    "survival": (SurvivalCalibrator(horizon=4), draws.censored),
    "also balanced": (Calibrator("pas", class_weights="balanced"), draws.classes),
    "probabilities": (VennAbers(), draws.classes),
    "drift": (DriftMonitor(), draws.values),
    "user_margin": (Margin(), draws.points),
    "also user_by_output": (ByOutput(), draws.outputs),
    "also user_capped": (Capped(7), draws.points),
}
every_case = pytest.mark.parametrize(("calibrator", "draw"), CASES.values(), ids=CASES)


def test_no_class_stays_out():
    exported = {
        value
        for value in map(vars(conformal).get, conformal.__all__)
        if inspect.isclass(value) and issubclass(value, BaseCalibrator)
    }
    registered = set(_registry._classes.values())
    assert exported - registered == {BaseCalibrator}
    assert registered == {type(calibrator) for calibrator, _ in CASES.values()}


@every_case
def test_every_calibrator_keeps_the_contract(calibrator, draw):
    check_calibrator(calibrator, draw)
    with pytest.raises(NotFittedError):
        _ = calibrator.state_


@every_case
def test_every_report_is_of_one_kind(calibrator, draw):
    trial = trial_of(calibrator, draw, 0)
    fitted = trial.fitted()
    assert hasattr(fitted, "evaluate") != isinstance(fitted, DriftMonitor)
    report = trial.report(fitted, trial.new)
    assert type(report) is conformal.report.Report
    assert report.interval[0] <= report.measured <= report.interval[1]
    content = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert content == report.to_dict()
    assert (content["promise"], content["version"]) == (fitted.promise, conformal.__version__)
    assert content["measured"] == report.measured
    assert content["options"].keys() >= inspect.signature(type(fitted)).parameters.keys() - {
        "symmetric",
        "cap",
    }
    assert report.measure in repr(report)
    assert report.measure in report._repr_html_()
    file = io.BytesIO()
    report.to_frame().to_parquet(file)
    pd.testing.assert_frame_equal(pd.read_parquet(file), report.to_frame())
    assert pickle.loads(pickle.dumps(report)).to_dict() == content


@every_case
def test_options_read_back_and_cannot_be_changed(calibrator, draw):
    names = inspect.signature(type(calibrator)).parameters
    twin = type(calibrator)(**{name: getattr(calibrator, name) for name in names})
    assert (repr(twin), twin.promise) == (repr(calibrator), calibrator.promise)
    for name in names.keys() - {"cap"}:
        with pytest.raises(AttributeError):
            setattr(calibrator, name, None)


class Interpolated(Margin):
    def fit(self, y_pred, y_true):
        errors = Margin().fit(y_pred, y_true).state_.errors
        self.state_ = Margins(float(np.quantile(errors, 1 - self.alpha)), errors)
        return self


class FarTooNarrow(Margin):
    def fit(self, y_pred, y_true):
        self.state_ = Margin(0.2).fit(y_pred, y_true).state_
        return self


class Infinite(Margin):
    def fit(self, y_pred, y_true):
        self.state_ = Margin().fit(y_pred, y_true).state_._replace(margin=np.inf)
        return self


class Vague(Margin):
    promise = "It is very good."


class KeepsItsInput(Margin):
    def fit(self, y_pred, y_true):
        self.state_ = super().fit(y_pred, y_true).state_._replace(errors=y_true)
        return self

    def predict(self, y_pred):
        return super().predict(y_pred + 1e-3 * self.state_.errors[-1])


class Remembers(Margin):
    def fit(self, y_pred, y_true):
        new = Margin().fit(y_pred, y_true).state_
        self.update_state(lambda old: old or new)
        return self


class TwoSteps(Margin):
    def fit(self, y_pred, y_true):
        state = Margin().fit(y_pred, y_true).state_
        self.state_ = state._replace(margin=0.0)
        time.sleep(0.002)
        self.state_ = state
        return self

    def predict(self, y_pred):
        time.sleep(0.001)
        return super().predict(y_pred)


class ForgetsFirst(Margin):
    def fit(self, y_pred, y_true):
        if not len(y_pred):
            self.state_ = Margins(0.0, np.zeros(1))
        return super().fit(y_pred, y_true)


class DropsNaN(Margin):
    def fit(self, y_pred, y_true):
        return super().fit(y_pred, np.nan_to_num(y_true))


class Centred(Margin):
    def predict(self, y_pred):
        return super().predict(y_pred + 1e-3 * np.mean(y_pred))


class ArraysOnly(Margin):
    def predict(self, y_pred):
        super().predict(y_pred)
        return Intervals(y_pred - 9, y_pred + 9, alpha=0.1, n_calibration=400)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Interpolated, "'the promise': it fails on average.*With 40 calibration rows"),
        (FarTooNarrow, "'the promise': evaluate rejects it in .* of 60 runs"),
        (Infinite, "answering nothing"),
        (Vague, "must start with its kind"),
        (KeepsItsInput, "keeps an input"),
        (Remembers, "second fit"),
        (TwoSteps, "'threads'"),
        (ForgetsFirst, "'a failed call': y_pred without rows changes it"),
        (DropsNaN, "does not refuse NaN in y_true"),
        (Centred, "depends on its batch"),
        (ArraysOnly, "'other containers'"),
    ],
)
def test_the_check_names_what_is_broken(kind, message):
    with pytest.raises(AssertionError, match=message):
        check_calibrator(register_calibrator("broken")(kind)(), draws.points)


def test_the_check_notices_columns_that_are_read_by_position():
    @register_calibrator("broken")
    class ByPosition(Margin):
        def fit(self, y_pred, y_true):
            return super().fit(kit.read_table(y_pred, "y_pred")[0][:, 0], y_true)

        def predict(self, y_pred):
            return super().predict(kit.read_table(y_pred, "y_pred")[0][:, 0])

    def draw(rng, n):
        return {"y_pred": rng.normal(size=(n, 2)), "y_true": rng.normal(size=n)}

    with pytest.raises(AssertionError, match="'moved columns'"):
        check_calibrator(ByPosition(), draw)


def test_the_check_needs_a_registered_class():
    class Unregistered(Margin):
        pass

    with pytest.raises(AssertionError, match=r"saving.*Unregistered is not registered"):
        check_calibrator(Unregistered(), draws.points)


@dataclasses.dataclass
class Ends:
    by_side: dict
    margin: float


class OwnResult(Margin):
    def predict(self, y_pred):
        ends = super().predict(y_pred)
        return Ends({"low": ends.lower, "high": ends.upper}, self.state_.margin)

    def evaluate(self, y_pred, y_true):
        return kit.coverage_report(self, super().predict(y_pred), y_true)


def test_the_check_takes_any_result_and_a_strict_level():
    check_calibrator(register_calibrator("own")(OwnResult)(0.001), draws.points)
