"""Each cell of the table of what combines: a "yes" equals brute force, and a "no" is an error."""

import math

import dask.array as da
import numpy as np
import pytest
import torch
from scipy import stats

import conformal
import conformal.dask
import oracle
from problems import documented_table, problem

HEADER, _, *ROWS = documented_table("What combines")
CELLS = [(row[0], *cell) for row in ROWS for cell in zip(HEADER[1:], row[1:], strict=True)]
N, N_NEW, K, ALPHA, DELTA = 1500, 150, 6, 0.1, 0.05
BY_CLASS = np.array([1, 7, 0.2, 3, 40, 1.5])


class Case:
    """Two features on one problem, with the score 1 - p."""

    def __init__(self, first, second, rng):
        self.first, self.second, self.features = first, second, {first, second}
        self.probs, self.y = problem("lac", rng, N, classes=K)
        if "fallback" in self.features:
            self.y[np.flatnonzero(self.y == 5)[4:]] = 4  # a class that is too small
        self.new = problem("lac", rng, N_NEW, classes=K)[0]
        self.scores = 1 - self.probs[np.arange(N), self.y]
        # Groups and weights follow the scores, so that ignoring either changes the sets.
        self.old_rows = self.per_row(self.probs, rng)
        self.new_rows = self.per_row(self.new, rng)
        if {"groups", "fallback"} <= self.features:
            self.old_rows["groups"][:3], self.new_rows["groups"][:20] = 2, np.arange(20) % 2 + 2
        if "units" in self.features:  # one large unit of low scores, and small ones
            self.old_rows["units"] = np.where(self.scores < 0.4, -1, np.arange(N) // 3)
        if first == "ConditionalCalibrator":  # one column of zeros and ones is two groups
            self.old_rows["features"] = self.probs.max(axis=1) > 0.6
            self.new_rows["features"] = self.new.max(axis=1) > 0.6
        self.truth = rng.random((N, K)) < self.probs

    def per_row(self, probs, rng):
        sure = probs.max(axis=1) > 0.6
        values = {"groups": sure.astype(int), "weights": rng.uniform(1, 2, len(probs)) + 4 * sure}
        return {name: values[name] for name in self.features & values.keys()}

    def calibrator(self):
        options = {"class_conditional": True} if "class_conditional" in self.features else {}
        options |= {"class_alpha": {2: 0.3}} if "class_alpha" in self.features else {}
        options |= {"class_weights": BY_CLASS} if "class_weights" in self.features else {}
        options |= {"fallback": "marginal"} if "fallback" in self.features else {}
        options |= {"delta": DELTA} if "delta" in self.features else {}
        options |= {
            "clustered": {"class_conditional": "clustered"},
            "Rejector": {"max_error": 0.25},
            "RiskCalibrator": {"method": "rcps"},
        }.get(self.first, {})
        return getattr(conformal, self.first, conformal.Calibrator)("lac", **options)

    def fit(self, method, rows=slice(None)):
        y = self.truth if self.first == "RiskCalibrator" else self.y
        more = {name: values[rows] for name, values in self.old_rows.items()}
        more |= {"folds": np.arange(N)[rows] % 2} if self.first == "CrossCalibrator" else {}
        return method(self.probs[rows], y[rows], **more)

    def found(self, path):
        early, late = slice(900), slice(900, None)
        if self.second == "dask":
            old, new = (da.from_array(probs, (100, K)) for probs in (self.probs, self.new))
            rows = {name: self.old_rows[name] for name in self.old_rows.keys() - {"features"}}
            fitted = conformal.dask.fit(self.calibrator(), old, self.y, **rows)
            return conformal.dask.predict(fitted, new, **self.new_rows).compute()
        in_halves = self.second in ("partial_fit", "merge")
        fitted = self.fit(self.calibrator().fit, early if in_halves else slice(None))
        if self.second == "p_values":
            return fitted.p_values(self.new, **self.new_rows)
        if self.second == "to_torch":
            return fitted.to_torch()(torch.tensor(self.new), **self.new_rows)
        finish = {
            "partial_fit": lambda: self.fit(fitted.partial_fit, late),
            "merge": lambda: fitted.merge(self.fit(self.calibrator().fit, late)),
            "save": lambda: fitted.save(path) or conformal.load(path),
            "to_jax": lambda: fitted.to_jax(),
        }
        outputs = [self.new, self.new[::-1]] if self.first == "CrossCalibrator" else self.new
        return finish.get(self.second, lambda: fitted)().predict(outputs, **self.new_rows)

    def expected(self):
        special = {
            "CrossCalibrator": self.cross_conformal,
            "RiskCalibrator": self.risk_controlled,
            "Rejector": self.rejected,
        }
        return special.get(self.first, self.split)()

    def split(self):
        """Also what an online calibrator starts from."""
        pools, usable = np.zeros(K), np.ones(N, bool)
        if self.first == "clustered":
            pools, usable = oracle.clusters(self.scores, self.y, K, ALPHA)
        elif {"class_conditional", "class_alpha"} & self.features:
            pools = np.arange(K)
        groups, weights = (self.old_rows.get(name, np.ones(N)) for name in ("groups", "weights"))
        groups = self.old_rows.get("features", groups)
        units, answers = self.old_rows.get("units", np.arange(N)) + 1, np.empty((N_NEW, K))
        for row, label in np.ndindex(N_NEW, K):
            group, own = (self.new_rows.get(n, np.ones(N_NEW))[row] for n in ("groups", "weights"))
            group = self.new_rows["features"][row] if "features" in self.new_rows else group
            if "class_weights" in self.features:
                weights, own = BY_CLASS[self.y], BY_CLASS[label]
            peers = usable & (groups == group) & (pools[self.y] == pools[label])
            alpha = 0.3 if "class_alpha" in self.features and label == 2 else ALPHA
            needed = math.log(DELTA, 1 - alpha) if "delta" in self.features else 1 / alpha - 1
            if "fallback" in self.features and len(set(units[peers].tolist())) < needed:
                peers = np.ones(N, bool)
            score, n = 1 - self.new[row, label], peers.sum()
            as_strange = peers & (self.scores >= score)
            shares = weights / np.bincount(units[peers], minlength=N + 1)[units].clip(1)
            p = (own + shares[as_strange].sum()) / (own + shares[peers].sum())
            if self.second == "p_values":
                answers[row, label] = p
            elif "delta" in self.features:
                # It is out if the scores below it would already make a safe threshold.
                below = n - as_strange.sum()
                answers[row, label] = stats.binom.sf(below - 1, n, 1 - alpha) > DELTA
            else:
                answers[row, label] = round(p, 12) > alpha
        return answers

    def cross_conformal(self):
        by_row = 1 - np.array([self.new, self.new[::-1]])[np.arange(N) % 2]
        return (1 + (self.scores[:, None, None] >= by_row).sum(axis=0)) / (N + 1) > ALPHA

    def risk_controlled(self):
        delta = DELTA if "delta" in self.features else 0.1
        positives, least = np.maximum(self.truth.sum(axis=1), 1), math.inf
        for threshold in np.sort(1 - self.probs[self.truth])[::-1]:
            losses = (self.truth & (1 - self.probs > threshold)).sum(axis=1) / positives
            if oracle.risk_p_value(losses.round(12), ALPHA) > delta:
                break
            least = threshold
        return 1 - self.new <= least

    def rejected(self):
        confidence, wrong = self.probs.max(axis=1), self.probs.argmax(axis=1) != self.y
        delta = DELTA if "delta" in self.features else 0.1
        bound = oracle.certified_bound(confidence, wrong, 0.25, delta)
        return (self.new == self.new.max(axis=1, keepdims=True)) & (self.new > bound)


@pytest.mark.parametrize(("first", "second", "answer"), CELLS)
def test_the_table(first, second, answer, rng, tmp_path):
    case = Case(first, second, rng)
    if answer == "no":
        with pytest.raises((ValueError, TypeError, AttributeError), match=second):
            case.found(tmp_path / "saved")
        return
    assert answer == "yes"
    expected = case.expected()
    assert 0.05 < expected.mean() < 0.95
    found = np.asarray(case.found(tmp_path / "saved"), float)
    last_digit = 1e-12 * (first == "units")  # their p-values are rounded to 12 places
    np.testing.assert_allclose(found, expected, 1e-12, last_digit)
