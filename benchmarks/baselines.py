"""The price of each kind of answer, beside that of a textbook method in plain NumPy.

Each function takes a fitted calibrator, its answer for the new rows, and the old and new rows. It
returns ours and the baseline's, for a figure where lower is better.
"""

import copy

import numpy as np
from scipy import stats


def quantile(scores, alpha):
    rank = int(np.ceil((len(scores) + 1) * (1 - alpha) - 1e-9))
    return np.r_[np.sort(scores), np.inf][min(rank, len(scores) + 1) - 1]


def set_size(fitted, answer, old, new):
    """Beside one threshold on 1 - p."""
    scores = np.where(old["y_true"] < 0, np.inf, 1 - _picked(old["y_pred"], old["y_true"]))
    return answer.sizes.mean(), (1 - new["y_pred"] <= quantile(scores, 0.1)).sum(axis=1).mean()


def winkler(fitted, answer, old, new):
    """Beside one width from the absolute errors."""
    before, now = (
        rows["y_pred"].reshape(len(rows["y_true"]), -1).mean(axis=1) for rows in (old, new)
    )
    margin, y = quantile(np.abs(old["y_true"] - before), 0.1), new["y_true"]
    return _winkler(answer.lower, answer.upper, y), _winkler(now - margin, now + margin, y)


def volume(fitted, answer, old, new):
    """The edge of a cube of that volume, beside a box with Bonferroni's correction."""
    errors = np.abs(old["y_true"] - old["y_pred"]).T
    widths = [2 * quantile(column, 0.1 / len(errors)) for column in errors]
    return answer.volume[0] ** (1 / len(errors)), np.prod(widths) ** (1 / len(errors))


def time_lost(fitted, answer, old, new):
    """The distance to the horizon, beside a factor that takes censored rows for events."""
    factor = max(-quantile(-old["time"] / old["y_pred"], 0.1), 0)
    plain = np.minimum(factor * new["y_pred"], fitted.horizon)
    return fitted.horizon - answer.lower.mean(), fitted.horizon - plain.mean()


def balanced_size(fitted, answer, old, new):
    """Beside a threshold on 1 - p for each class."""
    scores, classes = 1 - _picked(old["y_pred"], old["y_true"]), range(old["y_pred"].shape[1])
    cuts = [quantile(scores[old["y_true"] == label], 0.1) for label in classes]
    return answer.sizes.mean(), (1 - new["y_pred"] <= cuts).sum(axis=1).mean()


def forecast_winkler(fitted, answer, old, new):
    margin = quantile(np.abs(old["backtest"].y - old["backtest"].forecast), 0.1)
    plain = _winkler(answer.forecast - margin, answer.forecast + margin, answer.y)
    return _winkler(answer["lo-90"], answer["hi-90"], answer.y), plain


def entries_kept(fitted, answer, old, new):
    """Beside a cut that loses a tenth of all true entries. Keeping almost none counts as all."""
    cut = -quantile(-old["y_pred"][old["y_true"]], 0.1)
    is_useless = answer[new["y_true"]].mean() < 0.5 if new["y_true"].any() else False
    return 1.0 if is_useless else answer.mean(), (new["y_pred"] >= cut).mean()


def claims_dropped(fitted, answer, old, new):
    """Beside a cut at the quantile of each list's highest false item, with no noise."""
    pairs = zip(old["scores"], old["is_true"], strict=True)
    cut = quantile([scores[~is_true].max(initial=-1) for scores, is_true in pairs], 0.1)
    return 1 - np.hstack(answer).mean(), (np.hstack(new["scores"]) <= cut).mean()


def passages_kept(fitted, answer, old, new):
    """Beside a cut at the quantile of each list's highest true item, with no noise."""
    cut = -quantile(-np.where(old["is_true"], old["scores"], -np.inf).max(axis=1), 0.1)
    return answer.mean(), (new["scores"] >= cut).mean()


def box_area(fitted, answer, old, new):
    """Beside one margin in pixels around every detection."""
    pairs = zip(old["detections"], old["truths"], strict=True)
    gaps = [((d["boxes"] - t["boxes"]) * [1, 1, -1, -1]).max() for d, t in pairs if d["labels"]]
    outer = np.concatenate([image["outer"] for image in answer])
    return (outer[:, 2:] - outer[:, :2]).prod(axis=1).mean(), (100 + 2 * quantile(gaps, 0.05)) ** 2


def positives_lost(fitted, answer, old, new):
    """Beside exact tests of a hundred cuts with Bonferroni's correction, for a precision of 0.9."""
    cut = _certified_cut(old["y_pred"], ~old["y_true"], 0.1)
    return 1 - answer[new["y_true"]].mean(), (new["y_pred"][new["y_true"]] < cut).mean()


def rows_rejected(fitted, answer, old, new):
    """Likewise, for an error of 0.1 among the accepted rows."""
    cut = _certified_cut(
        old["y_pred"].max(axis=1), old["y_pred"].argmax(axis=1) != old["y_true"], 0.1
    )
    return answer.is_empty.mean(), (new["y_pred"].max(axis=1) < cut).mean()


def rows_selected(fitted, answer, old, new):
    return answer.mean(), (new["y_pred"] >= -quantile(-old["y_pred"][old["y_true"]], 0.1)).mean()


def outliers_missed(fitted, answer, old, new):
    """Of rows that are five units stranger than normal ones."""
    outliers = new["scores"] + 5
    return 1 - fitted.predict(outliers).mean(), (outliers <= quantile(old["scores"], 0.05)).mean()


def log_loss(fitted, answer, old, new):
    """Beside the model's own probabilities, kept a thousandth from zero."""
    raw = np.maximum(_picked(new["y_pred"], new["y_true"]), 1e-3)
    return -np.log(_picked(answer.probability, new["y_true"])).mean(), -np.log(raw).mean()


def delay(fitted, answer, old, new):
    """The rows until a jump of five units is found, beside a t-test of the next ten, twenty, ..."""
    jumped = new["y_pred"] + 5
    alarm = copy.copy(fitted).update(jumped).alarm_at_
    stops = range(10, len(jumped), 10)
    found = (n for n in stops if stats.ttest_ind(old["y_pred"], jumped[:n]).pvalue < 1e-3)
    return len(jumped) if alarm is None else alarm + 1, next(found, len(jumped))


def _winkler(lower, upper, y):
    return np.mean(upper - lower + 20 * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)))


def _picked(table, columns):
    if table.ndim == 1:
        table = np.c_[1 - table, table]
    return table[np.arange(len(table)), columns.astype(int)]


def _certified_cut(values, is_wrong, max_error):
    cuts = np.linspace(0, 0.99, 100)
    accepted = values >= cuts[:, None]
    p = stats.binom.cdf((accepted & is_wrong).sum(axis=1), accepted.sum(axis=1), max_error)
    return cuts[p <= 0.1 / 100].min(initial=np.inf)
