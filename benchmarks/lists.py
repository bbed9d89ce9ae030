"""Claims, passages and cascades, as means over many splits; and the speed of `ListFilter`.

python benchmarks/lists.py --data DIR
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from common import duration, median_times, print_machine, print_table
from conformal import ConformalWarning, ListFilter, control_risk

CHAINS = ["70b", "405b"], ["8b", "70b", "405b"], ["1b", "3b", "8b", "70b", "405b"]


def halves(n, n_splits):
    rng = np.random.default_rng(0)
    return (np.array_split(rng.permutation(n), 2) for _ in range(n_splits))


def combined(features, is_true, rows):
    """Score every item by a logistic regression on the lists in `rows`."""
    table, scaler = np.concatenate(features[rows]), StandardScaler()
    model = LogisticRegression().fit(scaler.fit_transform(table), np.concatenate(is_true[rows]))
    flat = model.decision_function(scaler.transform(np.concatenate(features)))
    return pd.Series(np.split(flat, np.cumsum(list(map(len, features)))[:-1])).to_numpy()


def filtered(list_filter, scores, is_true, n_splits):
    """Scores of several columns are combined on 40% of the calibration half."""
    figures = []
    for old, new in halves(len(scores), n_splits):
        own = scores
        if scores[0].ndim == 2:
            train, old = np.split(old, [2 * len(old) // 5])
            own = combined(scores, is_true, train)
        list_filter.fit(own[old], is_true[old], ids=old)
        report = list_filter.evaluate(own[new], is_true[new], ids=new)
        right_if_not_empty = report.figures.get("right_if_not_empty", np.nan)
        shares = report.measured, report.share_kept, report.empty_share, right_if_not_empty
        figures.append([*shares, report.mean_size])
    return pd.DataFrame(figures).mean().to_numpy()


def by_answer(claims, columns):
    return pd.Series([rows[columns].to_numpy() for _, rows in claims.groupby("answer")]).to_numpy()


def claims(folder, n_splits):
    wiki = pd.read_csv(folder / "claims_wiki.csv.gz").query("signal == 'gpt'")
    by_score = wiki.groupby("answer").score
    wiki = wiki.assign(mean=by_score.transform("mean"), claims=by_score.transform("size"))
    signals = ["score", "mean", "claims", "words", "position"]
    mohri = pd.read_csv(folder / "claims_mohri.csv").eval("score = frequency + verbal")
    for name, rows, columns, options in (
        ("claims_wiki, `rand=False`", wiki, "score", {"max_false": 0, "rand": False}),
        ("claims_wiki", wiki, "score", {"max_false": 0}),
        ("claims_wiki, five signals", wiki, signals, {"max_false": 0}),
        ("claims_wiki, `max_false=1`", wiki, "score", {"max_false": 1}),
        ("claims_mohri, `rand=False`", mohri, "score", {"max_false": 0, "rand": False}),
        ("claims_mohri", mohri, "score", {"max_false": 0}),
    ):
        scores, is_true = by_answer(rows, columns), by_answer(rows, "is_true")
        figures = filtered(ListFilter(0.1, **options), scores, is_true, n_splits)
        yield name, *("" if np.isnan(share) else f"{share:.1%}" for share in figures[:4])


def retrieval(folder, n_splits):
    data = np.load(folder / "retrieval_xquad.npz")
    cosine, bm25, relevant = data["cosine"], data["bm25"], data["relevant"]
    both = np.stack([log_softmax(cosine / 0.05, axis=1), log_softmax(bm25, axis=1)], axis=-1)
    for name, scores in (
        ("Cosine as it is", cosine),
        ("A fixed number", -(-cosine).argsort(axis=1).argsort(axis=1)),
        ("Softmax of cosine / 0.05", both[..., 0]),
        ("Softmaxes of cosine and BM25, combined", both),
    ):
        figures = filtered(ListFilter(0.1, min_true=1), scores, relevant, n_splits)
        yield name, f"{figures[0]:.1%}", f"{figures[-1]:.2f}"


def cascade(folder, n_splits, name, sizes):
    """Each model answers if it is surer than one shared cut, and otherwise asks the next."""
    data, rng = pd.read_csv(folder / f"cascade_{name}.csv.gz"), np.random.default_rng(0)
    sure, right, cost = (
        data[[f"{x}_{size}" for size in sizes]].to_numpy() for x in ("logprob", "right", "cost")
    )
    cuts = np.r_[np.linspace(0.3, 1, 701), 1.1]
    answers = np.exp(sure)[:, None] >= cuts[:, None]
    answers[..., -1] = True
    rows, last = np.arange(len(data))[:, None], answers.argmax(axis=2)
    losses, costs = right[:, -1:] > right[rows, last], cost.cumsum(axis=1)[rows, last]
    figures = []
    for _ in range(n_splits):
        old, new = np.split(rng.permutation(len(data)), [500])
        at = control_risk(losses[old], 0.05, method="rcps", delta=0.1, bound="binomial").index
        figures.append([losses[new, at].mean(), costs[new, at].sum() / cost[new, -1].sum()])
    loss, share = np.transpose(figures)
    return (
        name,
        ", ".join(sizes),
        f"{loss.mean():.1%}",
        f"{(loss > 0.05).mean():.0%}",
        f"{share.mean():.3f}",
    )


def speed():
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"answer": np.sort(rng.integers(100_000, size=10**6))})
    items["score"] = rng.integers(21, size=10**6) / 20
    items["is_true"] = rng.random(10**6) < 0.5 + items.score / 2
    scores, is_true = (items.groupby("answer")[name].agg(list) for name in ("score", "is_true"))
    fitted = ListFilter(max_false=0).fit(scores, is_true)
    jobs = [
        lambda: fitted.fit(scores, is_true),
        lambda: fitted.predict(scores),
        lambda: items.groupby("answer").score.agg(list),
    ]
    return [map(duration, median_times(jobs, 3))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=200)
    arguments = parser.parse_args()
    given = arguments.data, arguments.splits
    warnings.simplefilter("ignore", ConformalWarning)  # of the filters that keep nothing
    print_machine("pandas", "scikit-learn")
    print_table(["Claims", "Right", "Kept", "Emptied", "Right if not emptied"], claims(*given))
    print_table(["Scores", "Hits", "Passages"], retrieval(*given))
    header = ["Data", "Llama 3 sizes", "Worse than the largest", "Splits above 5%", "Cost"]
    jobs = [(name, sizes) for name in ("mmlu", "triviaqa") for sizes in CHAINS]
    print_table(header, (cascade(*given, *job) for job in jobs))
    print_table(["`fit`", "`predict`", "Group-by into lists"], speed())
