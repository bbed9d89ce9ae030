"""Prediction sets, intervals and boxes with a finite-sample coverage guarantee."""

from conformal._checks.contract import check_calibrator
from conformal._errors import ConformalWarning, NotFittedError
from conformal._exports import publish
from conformal._format import release_0_1
from conformal._inputs.candidates import pad_candidates
from conformal._kernels.compiled import kernel_in_use
from conformal._quantile import conformal_quantile
from conformal._results.boxes import Boxes
from conformal._results.distributions import Distributions
from conformal._results.ellipsoids import Ellipsoids
from conformal._results.intervals import Intervals
from conformal._results.probabilities import Probabilities
from conformal._results.sets import PredictionSets
from conformal._version import __version__ as __version__
from conformal.calibrators import (
    Calibrator,
    ConditionalCalibrator,
    CQRCalibrator,
    CrossCalibrator,
    DetectionCalibrator,
    DriftMonitor,
    ForecastCalibrator,
    JointCalibrator,
    LabelShiftCalibrator,
    ListFilter,
    OnlineCalibrator,
    OutlierDetector,
    Rejector,
    RiskCalibrator,
    Selector,
    SurvivalCalibrator,
    VennAbers,
)
from conformal.calibrators._base import BaseCalibrator
from conformal.calibrators._forecast.report import ForecastReport
from conformal.calibrators._registry import register_calibrator
from conformal.calibrators.bounds import control_risk
from conformal.planning import difficulty_groups, rows_needed
from conformal.report import evaluate
from conformal.scores import (
    ClassificationScore,
    RegressionScore,
    get_score,
    list_scores,
    register_score,
)
from conformal.storage import load
from conformal.tuning import compare, tune

__all__ = [
    "BaseCalibrator",
    "Boxes",
    "CQRCalibrator",
    "Calibrator",
    "ClassificationScore",
    "ConditionalCalibrator",
    "ConformalWarning",
    "CrossCalibrator",
    "DetectionCalibrator",
    "Distributions",
    "DriftMonitor",
    "Ellipsoids",
    "ForecastCalibrator",
    "ForecastReport",
    "Intervals",
    "JointCalibrator",
    "LabelShiftCalibrator",
    "ListFilter",
    "NotFittedError",
    "OnlineCalibrator",
    "OutlierDetector",
    "PredictionSets",
    "Probabilities",
    "RegressionScore",
    "Rejector",
    "RiskCalibrator",
    "Selector",
    "SurvivalCalibrator",
    "VennAbers",
    "check_calibrator",
    "compare",
    "conformal_quantile",
    "control_risk",
    "difficulty_groups",
    "evaluate",
    "get_score",
    "kernel_in_use",
    "list_scores",
    "load",
    "pad_candidates",
    "register_calibrator",
    "register_score",
    "rows_needed",
    "tune",
]

publish(globals())
release_0_1.install_importer()
