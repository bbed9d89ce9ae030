"""A split calibrator's thresholds, as a rule."""

from typing import Any

import numpy as np

from conformal._kernels.rounding import nudge_up
from conformal._reports.rules import cut, cut_with_slack, refuse_noise, rule_of
from conformal._tasks.intervals import IntervalTask
from conformal._tasks.sets import SetTask
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal.scores._band import BandScore
from conformal.scores._classification.probability import LAC


def split_rule(calibrator: Any, task: Task[Any], table: ThresholdTable) -> dict[str, Any]:
    refuse_noise(task.score, ", or export to ONNX through to_torch()")
    thresholds, groups = np.asarray(table.values), list(table.groups.items if table.groups else ())
    cuts = []
    # A row beyond the groups is for those that fit did not see.
    for group, row in zip([*groups, None], thresholds.tolist(), strict=False):
        for where, threshold in zip(_columns(task, len(row)), row, strict=True):
            cuts.append({"group": group} | where | cut_on_score(task.score, threshold))
    more: dict[str, Any] = {"groups": groups, "precision": task.schema.precision}
    if isinstance(task, SetTask):
        more |= {"classes": task.classes.items, "score": task.kernel}
    else:
        # The share by which predict moves the ends outward, as for float32 targets.
        rounding, _ = task.schema.allowance_for(task.schema.precision)
        more["rounding"] = float(rounding.total) if rounding else 0.0
    return rule_of(calibrator, "score", cuts, **more)


def cut_on_score(score: Any, threshold: float) -> dict[str, Any]:
    """A score of several steps has other last bits in other code, which could split a tie."""
    if isinstance(score, BandScore):
        return cut("<=", threshold) | {"margin": float(nudge_up(np.float64(threshold)))}
    return cut("<=", threshold) if isinstance(score, LAC) else cut_with_slack(threshold)


def _columns(task: Task[Any], width: int) -> list[dict[str, Any]]:
    if isinstance(task, IntervalTask):
        tails = ["lower" if sign < 0 else "upper" for sign in task.tails] or ["both"]
        return [{"tail": tail, "output": at} for tail in tails for at in range(task.n_outputs)]
    assert isinstance(task, SetTask)
    return [{"class": label} for label in (task.classes.items if width > 1 else [None])]
