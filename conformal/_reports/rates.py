"""Reports on any other share that is promised, and on probabilities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformal._arrays import pick
from conformal._errors import names_misspelt_keywords
from conformal._inputs.checks import InputRule, enforce
from conformal._inputs.finite import Finite
from conformal._inputs.groups import Groups
from conformal._inputs.labels import Coded, Labels
from conformal._options import complement, read_level
from conformal._reports.chance import count_distribution, verdict_on, whole_hits
from conformal._reports.report import FALSE_ALARMS, Report, about
from conformal._results.coverage import Coverage
from conformal._results.probabilities import Probabilities
from conformal._tables import shorten
from conformal._typing import Array, ArrayLike, IntArray

_NOT_A_SHARE = InputRule(
    lambda block: (block < 0) | (block > 1), "values outside [0, 1]", "Pass booleans or shares."
)
_BINS = 10


@names_misspelt_keywords
def rate_report(
    calibrator: Any,
    measure: str,
    outcomes: ArrayLike,
    *,
    n_calibration: int | Sequence[int],
    at_least: float | None = None,
    at_most: float | None = None,
    delta: float | None = None,
    share_kept: float | None = None,
    mean_size: float = math.nan,
    counted: str = "rows",
    groups: tuple[IntArray, Groups] | None = None,
    empty_share: float = math.nan,
    figures: Mapping[str, float] | None = None,
    design_effect: float = 1.0,
) -> Report:
    """Build what `evaluate` returns, for a promise about the mean of any number in [0, 1].

    Args:
        calibrator: The one whose promise is measured.
        measure: The name of that mean, such as "recall".
        outcomes: That number, or a boolean, for each new row that the promise is about.
        n_calibration: How many calibration rows of that kind there were; or a list by group.
        at_least: What the mean is promised to reach.
        at_most: Or else what it is promised not to exceed. With neither, nothing is judged.
        delta: The chance of falling short, if the promise has one.
        share_kept: The price of the promise: the share of rows or entries that are kept.
        mean_size: Or else the mean size of the answers.
        counted: What to call those rows, such as "positives".
        groups: What `read_groups` returned for the new rows, if each group has the promise.
        empty_share: The share of answers that hold nothing.
        figures: Any others to show, by name.
        design_effect: How many rows are worth one independent row, as when they are weighted.

    Returns:
        The report.
    """
    if at_least is not None and at_most is not None:
        raise ValueError("Pass at_least or at_most, and not both.")
    values = Finite.column(outcomes, "outcomes").values
    enforce([_NOT_A_SHARE], values, "outcomes")
    own, is_loss = Coverage(float(values.sum()), len(values)), at_least is None
    if design_effect != 1:
        n_effective = math.ceil(own.n / design_effect)
        own = Coverage(own.rate * n_effective, n_effective)
    overall = Coverage(own.n - own.covered, own.n) if is_loss else own
    report = blank_report(
        overall=overall,
        measure=measure,
        measured=own.rate,
        interval=own.interval(),
        at_most=is_loss,
        counted=counted,
        share_kept=None if share_kept is None else float(share_kept),
        mean_size=float(mean_size),
        empty_share=float(empty_share),
        figures=None if figures is None else {name: float(x) for name, x in figures.items()},
    )
    sizes = np.atleast_1d(n_calibration)
    target = at_most if is_loss else at_least
    if target is not None:
        target = read_level(target, "at_most" if is_loss else "at_least")
        alpha = target if is_loss else complement(target)
        law = count_distribution(own.n, alpha, sizes.sum() / design_effect, delta)
        report = replace(
            report, alpha=alpha, target=target, p_value=float(law.cdf(whole_hits(overall)))
        )
    report = with_verdict(report)
    if target is not None and groups is not None and groups[1].labels:
        own_groups = Coded(Labels.of(groups[1].labels), groups[0])
        report = _in_each_group(report, values, own_groups, sizes, delta)
    return about(calibrator, report, int(sizes.sum()))


def discovery_report(
    calibrator: Any, is_false: Array, n_rows: int, n_calibration: int, fdr: float
) -> Report:
    """Judge the discoveries that Benjamini-Hochberg made among one batch of rows."""
    from scipy.stats import nbinom

    report = rate_report(
        calibrator,
        "false-discovery rate",
        is_false,
        n_calibration=n_calibration,
        at_most=fdr,
        share_kept=len(is_false) / n_rows,
        counted="selected rows",
    )
    if not len(is_false):
        return replace(report, measured=0.0)
    # The cut has this many calibration negatives above it, and new ones fall among them at random.
    above = fdr * len(is_false) * (n_calibration + 1) / n_rows
    chance = nbinom.sf(
        is_false.sum() - 1, above, (n_calibration + 1) / (n_calibration + 1 + n_rows)
    )
    # The cut is chosen where the p-values crowd, which can make a surplus up to twice as likely.
    return with_verdict(replace(report, p_value=min(1.0, 2 * float(chance))))


def _in_each_group(
    report: Report, outcomes: Array, groups: Coded, sizes: Array, delta: float | None
) -> Report:
    """Judge a rate by group, where each has its own threshold, set on `sizes` calibration rows."""
    counts = np.bincount(groups.codes).tolist()
    hits = np.bincount(groups.codes, 1 - outcomes if report.at_most else outcomes).tolist()
    parts, chances = {}, {}
    for key, size, hit, count in zip(groups.distinct.items, sizes, hits, counts, strict=False):
        if count:
            parts[key] = Coverage(hit, count)
            law = count_distribution(count, report.alpha, size, delta)
            chances[key] = float(law.cdf(whole_hits(parts[key])))
    key = min(chances, key=chances.__getitem__)
    report = with_verdict(replace(report, p_value=min(1.0, len(chances) * chances[key])))
    rate = 1 - parts[key].rate if report.at_most else parts[key].rate
    worst = f"In the least likely group, {shorten(repr(key), 60)}, it is {rate:.1%}."
    by_group = {} if report.at_most else parts  # its table is of what went right
    return replace(report, verdict=f"{report.verdict} {worst}", by_group=by_group)


def probability_report(result: Probabilities, y_true: ArrayLike) -> Report:
    """Measure the calibration error of the likeliest class, in bins of about equal size."""
    from scipy.special import chdtri

    if not len(result):
        raise ValueError("There are no rows, so there is nothing to measure.")
    chances, truth = result.__conformal_outcomes__(y_true)
    stated, came_true, bins = binned_outcomes(chances, truth, _BINS)
    n, gaps = len(truth), came_true - stated
    error = float(np.abs(np.bincount(bins, gaps)).sum() / n)
    # By Cauchy-Schwarz, chance moves the sum of the bins' gaps by no more than this.
    noise = math.sqrt(chdtri(bins.max() + 1, FALSE_ALARMS) * (gaps**2).sum()) / n
    table = np.c_[1 - chances, chances] if chances.ndim == 1 else chances
    squares = ((table - (truth[:, None] == np.arange(table.shape[1]))) ** 2).sum(axis=1)
    report = blank_report(
        overall=Coverage(float((table.argmax(axis=1) == truth).sum()), n),
        measure="calibration error",
        measured=error,
        interval=(max(error - noise, 0.0), min(error + noise, 1.0)),
        at_most=True,
        figures={
            "log_loss": float(-np.log(pick(table, truth)).mean()),
            "brier_score": float(squares.mean() / (2 if table.shape[1] == 2 else 1)),
        },
    )
    return with_verdict(report)


def binned_outcomes(chances: Array, truth: Array, n_bins: int) -> tuple[Array, Array, Array]:
    """Return the chance of each row's likeliest or only class, if it came true, and its bin."""
    stated, came_true = chances, truth == 1
    if chances.ndim == 2:
        stated, came_true = chances.max(axis=1), truth == chances.argmax(axis=1)
    edges = np.quantile(stated, np.arange(1, n_bins) / n_bins)
    return stated, came_true, np.unique(np.searchsorted(edges, stated), return_inverse=True)[1]


def with_verdict(report: Report) -> Report:
    found = (
        f"The {report.measure} is {report.measured:.1%} on {report.overall.n:,} {report.counted}"
    )
    if not report.overall.n:
        verdict = f"There are no {report.counted}, so these rows cannot show the {report.measure}."
    elif report.target is None:
        verdict = f"{found}. It has no target."
    else:
        verdict = verdict_on(found, report.target, report.p_value, at_most=report.at_most)
    return replace(report, verdict=verdict)


def blank_report(**fields: Any) -> Report:
    """Return a report without a target, and without the figures of sets and intervals."""
    blank: dict[str, Any] = {
        "p_value": 1.0,
        "verdict": "",
        "by_class": {},
        "by_group": {},
        "by_size": {},
    }
    blank |= dict.fromkeys(["alpha", "mean_size", "empty_share", "infinite_share"], math.nan)
    return Report(**blank | fields, singleton_share=None, interval_score=None)
