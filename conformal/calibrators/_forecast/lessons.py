"""How actuals change a model. A revised actual first takes back what the old one taught."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.covers import as_judged, is_a_path
from conformal.calibrators._forecast.ledger import Answers, Outcomes, Page, at_cells, joined
from conformal.calibrators._forecast.model import Model
from conformal.calibrators._forecast.options import Cover, ForecastOptions
from conformal.calibrators._forecast.pools import Pools, Scored
from conformal.calibrators._forecast.powers import likeliest_powers, with_evidence
from conformal.calibrators._forecast.scales import OWN, QUIET, WILDEST
from conformal.calibrators._forecast.sums import is_lively

# An origin weighs in the pools by the share of its times that are new, but at least by this.
_LEAST_SHARE = 0.2
# A miss counts as at most this many scales beyond its interval. Otherwise a jump that all series
# share would fill the tail, and keep every interval as wide as itself.
_MOST_BEYOND = 0.3


class _Verdicts(NamedTuple):
    """Intervals that can be judged, a row each: of one column, or for paths of H columns."""

    sign: Array
    columns: Array
    kinds: Array
    groups: Array
    sharers: Array
    pool_clock: Array
    share: Array
    actual: Array
    centre: Array
    scales: Array
    scales_if_new: Array
    lower: Array
    upper: Array


def after_learning(model: Model, answers: Sequence[Answers], options: ForecastOptions) -> Model:
    if outcomes := [part for each in answers for part in each.outcomes()]:
        model = _scales_after(model, joined(outcomes))
    if verdicts := [part for each in answers for part in _verdicts(each, options.cover)]:
        model = model._replace(pools=_pools_after(model.pools, joined(verdicts), options))
    return model


def _scales_after(model: Model, outcomes: Outcomes) -> Model:
    typical, history = model.typical, model.history.after_learning(outcomes, model.typical)
    errors = np.abs(outcomes.actual - outcomes.forecast)
    is_used = (outcomes.kinds == OWN) & is_lively(errors, outcomes.actual, typical.rounding)
    used = outcomes if is_used.all() else Outcomes(*(each[is_used] for each in outcomes))
    error, size_and_error = used.limits.T / WILDEST
    profile = typical.profile(history.weights.shape[1])
    scores = errors[is_used] / (used.spread * error * profile[used.columns])
    sizes = np.minimum(typical.sizes(used.forecast), used.limits[:, 1])
    evidence = with_evidence(
        model.evidence,
        used.groups,
        used.sign * used.share,
        scores,
        (sizes, size_and_error - error, error),
    )
    typical = typical._replace(powers=likeliest_powers(evidence))
    return Model(typical, history, model.pools, evidence)


def _verdicts(answers: Answers, cover: Cover) -> Iterator[_Verdicts]:
    before, after, rows, columns = answers
    if not len(rows):
        return
    if cover != "step":
        touched = np.unique(rows)
        before, after = (_as_judged(page.take(touched), cover) for page in (before, after))
        is_same = (before.actual == after.actual) | np.isnan(before.actual) & np.isnan(after.actual)
        rows, columns = np.nonzero(~is_same)
    for page, sign in (before, -1.0), (after, 1.0):
        if cover == "path":
            is_whole = ~page.is_awaited.any(axis=1) & is_a_path(~np.isnan(page.actual))
            at = np.flatnonzero(is_whole)[:, None], np.arange(page.times.shape[1])[None]
        else:
            is_known = ~np.isnan(page.actual[rows, columns])
            at = rows[is_known, None], columns[is_known, None]
        if len(at[0]):
            yield _picked(page, *at, sign)


def _as_judged(page: Page, cover: Cover) -> Page:
    """A total or a path is as late as the last of its actuals."""
    return page._replace(
        actual=as_judged(page.actual, page.times, cover),
        forecast=as_judged(page.forecast, page.times, cover),
        sharers=np.maximum.accumulate(page.sharers, axis=1),
    )


def _picked(page: Page, rows: Array, columns: Array, sign: float) -> _Verdicts:
    last = columns[:, -1:]
    return _Verdicts(
        sign=np.full(rows.shape, sign),
        columns=np.broadcast_to(last, rows.shape),
        kinds=at_cells(page.kinds, rows, last),
        groups=at_cells(page.groups, rows, last),
        sharers=page.sharers[rows, last],
        pool_clock=page.pool_clock[rows],
        share=page.share[rows],
        actual=page.actual[rows, columns],
        centre=page.forecast[rows, columns],
        scales=page.scales[rows, columns],
        scales_if_new=page.scales_if_new[rows, columns],
        lower=page.lower[rows, columns],
        upper=page.upper[rows, columns],
    )


def _pools_after(pools: Pools, verdicts: _Verdicts, options: ForecastOptions) -> Pools:
    age = pools.clock - verdicts.pool_clock - verdicts.columns - 1
    weights = pools.recency(age, verdicts.groups) * np.maximum(verdicts.share, _LEAST_SHARE)
    scored = Scored(
        errors=None,
        scales=verdicts.scales,
        scales_if_new=verdicts.scales_if_new * (verdicts.kinds < QUIET),
        kinds=verdicts.kinds,
        groups=verdicts.groups,
        columns=verdicts.columns * (options.cover != "path"),
        weights=weights * verdicts.sign,
    )
    pools, actual, surplus = pools._replace(counts=pools.counts.copy()), verdicts.actual, []
    for level, alpha in enumerate(options.alphas):
        lower, upper = verdicts.lower[..., level], verdicts.upper[..., level]
        beyond = _MOST_BEYOND * verdicts.scales
        errors = actual.clip(lower - beyond, upper + beyond) - verdicts.centre
        pools.add(level, scored._replace(errors=np.nan_to_num(errors)), options.side)
        is_missed = ((actual < lower) | (actual > upper)).any(axis=1)
        surplus.append((is_missed - alpha) * (verdicts.sign / verdicts.sharers)[:, 0])
    return pools.corrected(scored, np.array(surplus))
