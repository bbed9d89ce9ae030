import io
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import stats

import conformal
from conformal import ConformalWarning, ListFilter
from conformal._stats.ranks import Target

PROMISES = [{"max_false": 0}, {"max_false": 1}, {"max_false_share": 0.25}, {"min_true": 2}]
every_promise = pytest.mark.parametrize("option", PROMISES, ids=str)


def answers(rng, n, levels=None, shortest=0):
    """Lists whose items share a difficulty. With `levels`, the scores are stated ones, and tie."""
    lengths = rng.integers(shortest, shortest + 9, n)
    logits = rng.normal(1, 1, n).repeat(lengths) + rng.normal(size=lengths.sum())
    is_true = rng.random(len(logits)) < stats.norm.cdf(logits / 2)
    scores = (
        stats.norm.cdf(logits)
        if levels is None
        else np.ceil(stats.norm.cdf(logits) * levels) / levels
    )
    return np.split(scores, lengths.cumsum()[:-1]), np.split(is_true, lengths.cumsum()[:-1])


def for_option(rng, n, option, levels=None):
    return answers(rng, n, levels, shortest=12 if "min_true" in option else 0)


def is_right(kept_labels, max_false=None, max_false_share=None, min_true=None):
    n_true, n_false = sum(kept_labels), len(kept_labels) - sum(kept_labels)
    if min_true:
        return n_true >= min_true
    share = Fraction(str(max_false_share or 0))
    return n_false <= (max_false if max_false_share is None else share * len(kept_labels))


def share_right(fitted, scores, is_true, option, **per_list):
    kept = fitted.predict(scores, **per_list)
    return np.mean(
        [is_right(own[k].tolist(), **option) for own, k in zip(is_true, kept, strict=True)]
    )


@every_promise
@pytest.mark.parametrize("levels", [None, 40])
def test_without_noise_the_cut_is_the_quantile_of_a_brute_force_score(rng, option, levels):
    scores, is_true = for_option(rng, 200, option, levels)
    wanted, by_list = "min_true" in option, []
    for own, labels in zip(scores, is_true, strict=True):
        turning = [s for s in own if is_right(labels[own >= s].tolist(), **option) == wanted]
        by_list.append(max(turning, default=-np.inf))
    cut = sorted(by_list, reverse=wanted)[math.ceil(201 * 0.7) - 1]
    fitted = ListFilter(0.3, rand=False, **option).fit(scores, is_true)
    assert fitted.threshold_ == cut
    for own, kept in zip(scores, fitted.predict(scores), strict=True):
        np.testing.assert_array_equal(kept, own >= cut if wanted else own > cut)


def mean_share_right(rng, option, levels):
    """19 lists give a rank of 16, so the mean is 0.8, with a standard error of 0.005 here."""
    shares = []
    for _ in range(400):
        fitted = ListFilter(0.2, **option).fit(*for_option(rng, 19, option, levels))
        shares.append(share_right(fitted, *for_option(rng, 40, option, levels), option))
    return np.mean(shares)


@pytest.mark.filterwarnings("ignore::conformal.ConformalWarning")
@pytest.mark.parametrize("option", [PROMISES[0], PROMISES[1], PROMISES[3]], ids=str)
@pytest.mark.parametrize("levels", [None, 10])
def test_the_promise_is_met_exactly_with_ties_or_without(rng, option, levels):
    assert mean_share_right(rng, option, levels) == pytest.approx(0.8, abs=0.02)


@pytest.mark.filterwarnings("ignore::conformal.ConformalWarning")
def test_the_check_fails_with_a_rank_that_is_one_too_low(rng, monkeypatch):
    rank = Target.rank
    monkeypatch.setattr(Target, "rank", lambda self, n: rank(self, n) - 1)
    assert mean_share_right(rng, PROMISES[0], 10) < 0.78


def test_a_share_of_false_items_is_kept_to(rng):
    """A list may turn right again below its first break, so this errs on the safe side."""
    option = PROMISES[2]
    fitted = ListFilter(0.1, **option).fit(*answers(rng, 5000, 10))
    assert 0.885 < share_right(fitted, *answers(rng, 5000, 10), option) < 0.95


def test_delta_holds_for_nine_calibration_sets_in_ten(rng):
    new, n_short = answers(rng, 5000), 0
    highest_false = np.array(
        [own[~labels].max(initial=-1) for own, labels in zip(*new, strict=True)]
    )
    for _ in range(300):
        cut = ListFilter(max_false=0, delta=0.1).fit(*answers(rng, 200)).threshold_
        n_short += np.mean(highest_false <= cut) < 0.9
    assert 8 <= n_short <= 48


def test_a_tie_at_the_top_keeps_something_or_is_told_of(rng):
    scores, is_true = answers(rng, 1000, levels=3)
    assert ListFilter(max_false=0).fit(scores, is_true).evaluate(scores, is_true).share_kept > 0.08
    with pytest.warns(ConformalWarning, match="keeps no item.*rand=True"):
        ListFilter(max_false=0, rand=False).fit(scores, is_true)
    alike, labels = np.ones((1000, 1)), rng.random((1000, 1)) < 0.8
    with pytest.warns(ConformalWarning, match="keeps no item.*ids="):
        ListFilter(max_false=0).fit(alike, labels)
    fitted = ListFilter(max_false=0).fit(alike, labels, ids=range(1000))
    assert fitted.predict(alike, ids=range(1000, 2000)).mean() == pytest.approx(0.5, abs=0.12)
    with pytest.raises(ValueError, match="ids to every call or to none"):
        fitted.predict(alike)


def test_each_group_keeps_the_promise(rng):
    def topics(n):
        (scores, is_true), groups = answers(rng, n, 10), rng.choice(["law", "pets"], n)
        harder = [own & (rng.random(len(own)) < 0.5) for own in is_true]
        return (
            scores,
            [h if g == "law" else t for t, h, g in zip(is_true, harder, groups, strict=True)],
            groups,
        )

    *old, groups = topics(6000)
    fitted = ListFilter(max_false=1).fit(*old, groups=groups)
    *new, groups = topics(6000)
    report = fitted.evaluate(*new, groups=groups)
    assert list(fitted.threshold_) == list(report.by_group) == ["law", "pets"]
    np.testing.assert_allclose([part.rate for part in report.by_group.values()], 0.9, atol=0.025)
    assert not fitted.evaluate(*new, groups=np.where(groups == "law", "pets", "law")).consistent
    with pytest.raises(ValueError, match="not among the groups that fit saw"):
        fitted.predict([[1.0]], groups=["cars"])
    with pytest.raises(ValueError, match="groups were passed to fit"):
        fitted.predict([[1.0]])


def test_the_columns_of_groups_go_by_name_also_after_loading(rng):
    lists, file = answers(rng, 400), io.BytesIO()
    groups = pd.DataFrame(rng.integers(2, size=(400, 2)), columns=["a", "b"])
    fitted = ListFilter(max_false=0).fit(*lists, groups=groups)
    fitted.save(file)
    found = conformal.load(io.BytesIO(file.getvalue())).predict(lists[0], groups=groups[["b", "a"]])
    np.testing.assert_array_equal(
        np.hstack(found), np.hstack(fitted.predict(lists[0], groups=groups))
    )


def as_lists(rows):
    return [row.tolist() for row in rows]


@pytest.mark.parametrize(
    "convert",
    [
        as_lists,
        lambda rows: tuple(map(tuple, rows)),
        lambda rows: pd.Series(as_lists(rows), index=np.arange(len(rows))[::-1]),
        lambda rows: pd.DataFrame({"items": rows}),
        lambda rows: [pd.Series(row, index=np.arange(len(row))[::-1]) for row in rows],
        lambda rows: pl.Series(as_lists(rows)),
        lambda rows: pa.array(as_lists(rows)),
        lambda rows: pa.table({"items": as_lists(rows)})["items"],
        lambda rows: [torch.tensor(row * 1.0, requires_grad=True) for row in rows],
        lambda rows: [row[:, None] for row in rows],
    ],
)
def test_every_container_gives_the_same(rng, convert):
    scores, is_true = answers(rng, 100, 10)
    expected = ListFilter(max_false=0).fit(scores, is_true).predict(scores)
    found = ListFilter(max_false=0).fit(convert(scores), convert(is_true)).predict(convert(scores))
    assert as_lists(found) == as_lists(expected)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, jnp.asarray, torch.tensor])
def test_a_table_is_lists_of_one_length(rng, convert):
    scores = rng.random((100, 8), "f4")
    is_true = rng.random((100, 8)) < 0.3 + scores
    expected = ListFilter(min_true=1).fit(list(scores), list(is_true)).predict(list(scores))
    fitted = ListFilter(min_true=1).fit(convert(scores), convert(is_true))
    np.testing.assert_array_equal(fitted.predict(convert(scores)), expected, strict=True)
    assert len(fitted.predict([])) == len(fitted.predict(scores[:0])) == 0


@pytest.mark.parametrize(("at_fit", "later"), [("f4", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("alpha", [0.3, 0.45, 0.6])
def test_ties_survive_a_change_of_precision(rng, at_fit, later, alpha):
    scores, is_true = answers(rng, 300, 10)
    old, new = ([(0.9 * row).astype(kind) for row in scores] for kind in (at_fit, later))
    fitted = ListFilter(alpha, max_false=0).fit(old, is_true)
    assert as_lists(fitted.predict(new)) == as_lists(fitted.predict(old))


def test_infinite_scores_are_the_highest_and_the_lowest():
    fitted = ListFilter(0.5, max_false=0).fit([[-np.inf, 2], [1, np.inf]], [[0, 1], [0, 1]])
    assert as_lists(fitted.predict([[np.inf, -np.inf]])) == [[True, False]]


@every_promise
def test_the_report_is_of_what_predict_keeps(rng, option):
    fitted = ListFilter(**option).fit(*for_option(rng, 300, option, 10))
    scores, is_true = for_option(rng, 300, option, 10)
    report, kept = fitted.evaluate(scores, is_true), fitted.predict(scores)
    assert report.measured == share_right(fitted, scores, is_true, option)
    assert report.target == 0.9
    assert report.share_kept == pytest.approx(np.mean([k.mean() for k in kept if len(k)]))
    assert report.empty_share == np.mean([not k.any() for k in kept if len(k)])


@pytest.mark.parametrize(
    ("scores", "is_true", "message"),
    [
        ([[1, 2], [np.nan]], [[1, 0], [1]], r"scores has NaN.*1 of 2 rows \(first: 1\)"),
        ([[1, 2], [3]], [[1, None], [1]], r"is_true has NaN.*first: 0"),
        ([[1, 2], None], [[1, 0], []], r"no list in 1 of 2"),
        ([[1, 2], [3]], [[1], [1, 0]], "1 labels for 2 items"),
        ([[1, 2], [3]], [[1, 0]], "has 1 lists, but needs one for each of 2"),
        ([[1, 2], [3]], [[1, 0], [0.5]], "other than 0 and 1.*first: 1"),
        ([[1, 2], [3]], [[True, False], ["S"]], r"list 1 is \['S'\].*Pass booleans"),
        ([0.9, 0.8], [True, False], "groupby"),
        (np.array([0.9, 0.8]), [True, False], "groupby"),
        ([np.ones((2, 2))], [[1, 0]], "several numbers for an item"),
        ([[], []], [[], []], "no items"),
    ],
)
def test_bad_lists_are_named(scores, is_true, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ListFilter(max_false=0).fit(scores, is_true)


@pytest.mark.parametrize(
    "options", [{}, {"max_false": 0, "min_true": 1}, {"min_true": 0}, {"max_false_share": 10}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=r"exactly one|not valid"):
        ListFilter(**options)


def test_findings_that_cannot_be_used_are_told_of(rng):
    scores, is_true = answers(rng, 500)
    with pytest.warns(ConformalWarning, match="needs at least 9 calibration lists.*dropped"):
        assert not ListFilter(max_false=0).fit(scores[:8], is_true[:8]).predict([[np.inf]])[0][0]
    with pytest.warns(ConformalWarning, match="the groups 1 have fewer"):
        ListFilter(max_false=0).fit(scores, is_true, groups=(np.arange(500) < 3) * 1)
    with pytest.warns(ConformalWarning, match="pass -scores"):
        ListFilter(max_false=0).fit([-own for own in scores], is_true)
    with pytest.warns(ConformalWarning, match="fewer than 1 true items.*may fall short"):
        assert ListFilter(min_true=1).fit(scores, is_true).threshold_ == -np.inf


def test_ties_survive_a_tensor_s_tolist(rng):
    scores, ids = rng.integers(1, 10, (300, 4)) / 10, range(300)
    is_true, listed = rng.random(scores.shape) < scores, np.float32(scores).tolist()
    expected = ListFilter(0.3, max_false=0).fit(scores, is_true, ids=ids).predict(scores, ids=ids)
    for old, new in (listed, scores), (scores, listed):
        found = ListFilter(0.3, max_false=0).fit(old, is_true, ids=ids).predict(new, ids=ids)
        np.testing.assert_equal(np.array(list(found)), expected)


def test_two_frames_are_matched_by_name_and_a_group_by_is_explained(rng):
    scores = pd.DataFrame(rng.random((100, 3)), columns=list("abc"))
    is_true = rng.random((100, 3)) < scores
    one, other = (
        ListFilter(max_false=1).fit(scores, flags) for flags in (is_true, is_true.iloc[:, ::-1])
    )
    np.testing.assert_equal(one.predict(scores), other.predict(scores))
    with pytest.raises(ValueError, match=r"agg\(list\)"):
        one.predict(scores.groupby("a")["b"])
