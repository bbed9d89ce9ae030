"""A quick part of benchmarks/audit.py: every calibrator, in the world that is hardest for it."""

import pytest

import audit
from conformal._stats import ranks
from conformal.calibrators import _registry
from worlds import WORLDS

QUICK = {
    "Calibrator, sets": "fewest rows",
    "Calibrator, clustered": "rare class",
    "Calibrator, pooled": "heavy tails",
    "CQRCalibrator": "mostly empty",
    "ConditionalCalibrator": "ties",
    "CrossCalibrator": "discrete",
    "OnlineCalibrator": "fewest rows",
    "ForecastCalibrator": "discrete",
    "RiskCalibrator": "rare positives",
    "RiskCalibrator, betting": "mostly empty",
    "DetectionCalibrator": "fewest rows",
    "Rejector": "heavy tails",
    "Selector, precision": "rare positives",
    "OutlierDetector": "mostly empty",
    "ListFilter, claims": "ties",
    "LabelShiftCalibrator": "ties",
    "JointCalibrator": "heavy tails",
    "SurvivalCalibrator": "ties",
    "VennAbers": "many classes",
    "DriftMonitor": "discrete",
}


def test_every_built_in_calibrator_is_audited():
    built_in = {cls for name, cls in _registry._classes.items() if name.built_in}
    assert {type(audit.SUBJECTS[name].calibrator) for name in QUICK} == built_in
    assert set(QUICK.items()) <= set(audit.CELLS)


@pytest.mark.parametrize(("subject", "world"), QUICK.items())
def test_the_promise_holds_at_a_fair_price(subject, world):
    cell = audit.audit(audit.SUBJECTS[subject], WORLDS[world], 10)
    assert cell.told <= 0.5 and not cell.faults


@pytest.mark.parametrize(
    ("subject", "world"),
    [("Calibrator, candidates", "near a floor"), ("RiskCalibrator", "mostly empty")],
)
def test_where_it_cannot_the_user_is_told(subject, world):
    assert audit.audit(audit.SUBJECTS[subject], WORLDS[world], 20).told > 0.8


@pytest.mark.parametrize(("shift", "fault"), [(-25, "promise"), (45, "price")])
def test_the_audit_finds_a_wrong_rank(shift, fault, monkeypatch):
    rank = ranks.Target.rank
    monkeypatch.setattr(ranks.Target, "rank", lambda self, n: rank(self, n) + shift)
    assert audit.audit(audit.SUBJECTS["Calibrator, sets"], WORLDS["kind"], 20).faults == (fault,)
