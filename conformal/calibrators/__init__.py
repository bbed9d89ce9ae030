"""Calibrators: each turns the scores of labelled rows into thresholds."""

from conformal.calibrators._conditional import ConditionalCalibrator
from conformal.calibrators._cross.calibrator import CrossCalibrator
from conformal.calibrators._detection.calibrator import DetectionCalibrator
from conformal.calibrators._drift import DriftMonitor
from conformal.calibrators._forecast.calibrator import ForecastCalibrator
from conformal.calibrators._joint import JointCalibrator
from conformal.calibrators._label_shift import LabelShiftCalibrator
from conformal.calibrators._lists import ListFilter
from conformal.calibrators._online.calibrator import OnlineCalibrator
from conformal.calibrators._outliers import OutlierDetector
from conformal.calibrators._reject import Rejector
from conformal.calibrators._risk import RiskCalibrator
from conformal.calibrators._selector import Selector
from conformal.calibrators._split.calibrator import Calibrator
from conformal.calibrators._split.cqr import CQRCalibrator
from conformal.calibrators._survival import SurvivalCalibrator
from conformal.calibrators._venn_abers import VennAbers

__all__ = [
    "CQRCalibrator",
    "Calibrator",
    "ConditionalCalibrator",
    "CrossCalibrator",
    "DetectionCalibrator",
    "DriftMonitor",
    "ForecastCalibrator",
    "JointCalibrator",
    "LabelShiftCalibrator",
    "ListFilter",
    "OnlineCalibrator",
    "OutlierDetector",
    "Rejector",
    "RiskCalibrator",
    "Selector",
    "SurvivalCalibrator",
    "VennAbers",
]
