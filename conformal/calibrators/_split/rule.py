"""A split calibrator's thresholds, as a rule."""

from typing import Any

import numpy as np

from conformal._kernels.rounding import coarsest, nudge_up
from conformal._reports.rules import cut, refuse_noise, rule_of
from conformal._tasks.intervals import IntervalTask
from conformal._tasks.sets import SetTask
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal.scores._band import BandScore


def split_rule(calibrator: Any, task: Task[Any], table: ThresholdTable) -> dict[str, Any]:
    refuse_noise(task.score, ", or export to ONNX through to_torch()")
    thresholds, groups = np.asarray(table.values), list(table.groups.items if table.groups else ())
    cuts = []
    # A row beyond the groups is for those that fit did not see.
    for group, row in zip([*groups, None], thresholds.tolist(), strict=False):
        for where, threshold in zip(_columns(task, len(row)), row, strict=True):
            own = {"group": group} | where | cut("<=", threshold)
            if isinstance(task.score, BandScore):
                own["margin"] = float(nudge_up(np.float64(threshold)))
            cuts.append(own)
    more: dict[str, Any] = {"groups": groups, "precision": coarsest(*task.schema.precisions)}
    if isinstance(task, SetTask):
        more |= {"classes": task.classes.items, "score": task.kernel}
    return rule_of(calibrator, "score", cuts, **more)


def _columns(task: Task[Any], width: int) -> list[dict[str, Any]]:
    if isinstance(task, IntervalTask):
        tails = ["lower" if sign < 0 else "upper" for sign in task.tails] or ["both"]
        return [{"tail": tail, "output": at} for tail in tails for at in range(task.n_outputs)]
    assert isinstance(task, SetTask)
    return [{"class": label} for label in (task.classes.items if width > 1 else [None])]
