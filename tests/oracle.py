"""Slow, obvious versions of the formulas: one row at a time, in exact arithmetic."""

import hashlib
import math
import struct
from fractions import Fraction

import numpy as np
from scipy import stats
from sklearn.cluster import KMeans


def rank(n, alpha):
    return math.ceil((n + 1) * (1 - Fraction(str(alpha))))


def quantile(scores, alpha):
    return [*sorted(scores), math.inf][rank(len(scores), alpha) - 1]


def noise(row, seed=0):
    """The hash as docs/format.md gives it."""
    total = 0
    for value in row:
        (bits,) = struct.unpack("<I", struct.pack("<f", value))
        total += (bits ^ bits >> 16) ** 2
    return noise_of_hash(total, seed)


def noise_of_hash(total, seed=0):
    digest = hashlib.blake2b(str(seed).encode(), digest_size=8).digest()
    word = total % 2**32 ^ int.from_bytes(digest[:4], "little")
    word = (word ^ word >> 16) * 0x85EBCA6B % 2**32
    word = (word ^ word >> 13) * 0xC2B2AE35 % 2**32
    return ((word ^ word >> 16) >> 8) / 2**24


def class_score(name, row, label):
    u, row = Fraction(noise(row)), [Fraction(float(value)) for value in row]
    p, others = row[label], row[:label] + row[label + 1 :]
    mass, place = sum(v for v in row if v > p), 1 + sum(v > p for v in row)
    formulas = {
        "lac": lambda: 1 - p,
        "aps": lambda: mass + u * p,
        "raps": lambda: mass + u * p + Fraction(1, 100) * max(place - 5, 0),
        "saps": lambda: u * p if place == 1 else max(row) + (place - 2 + u) / 5,
        "top_k": lambda: place,
        "ordinal": lambda: mass_before(row, label),
        "pas": lambda: -p * len(row),
        "margin": lambda: max(others) - p,
        "lvq_margin": lambda: (p - min(others)) / ((p + min(others)) or 1),
    }
    return float(formulas[name]())


def mass_before(row, label):
    low = high = row.index(max(row))
    mass = 0
    while not low <= label <= high:
        mass = sum(row[low : high + 1])
        if high + 1 == len(row) or (low and row[low - 1] >= row[high + 1]):
            low -= 1
        else:
            high += 1
    return mass


def value_score(name, pred, y):
    if name.endswith("bbox_difference"):
        sizes = [pred[2] - pred[0], pred[3] - pred[1]] * 2 if name.startswith("scaled") else [1] * 4
        return [(a - b) / size for a, b, size in zip(pred, y, sizes, strict=True)]
    return {
        "absolute_difference": lambda: abs(y - pred),
        "difference": lambda: pred - y,
        "relative_difference": lambda: abs(y - pred) / abs(pred),
        "scaled_ad": lambda: abs(y - pred[0]) / (max(pred[1], 0) + 1e-12),
        "scaled_difference": lambda: (pred[0] - y) / (max(pred[1], 0) + 1e-12),
        "log_difference": lambda: math.log(pred) - math.log(y),
        "cqr": lambda: max(pred[0] - y, y - pred[1]),
    }[name]()


def clusters(scores, labels, n_classes, alpha):
    """Ding et al. (2023), with scikit-learn's k-means. Return the clusters and the unspent rows."""
    counts = np.bincount(labels, minlength=n_classes)
    share = (counts >= 9).sum() / (75 + (counts >= 9).sum())
    alone = counts * (1 - share) >= 150
    spent = np.array([noise_of_hash(row) < share for row in range(len(scores))])
    own = [scores[spent & (labels == label)] for label in range(n_classes)]
    levels = {0.5, 0.4, 0.3, 0.2, 0.1, alpha}
    profiles = np.array([[quantile(values, level) for level in levels] for values in own])
    described = np.isfinite(profiles).all(axis=1) & ~alone
    found = np.where(alone, -2 - np.arange(n_classes), -1)
    if not described.any():
        return found, ~spent
    others = counts[(counts >= 9) & ~alone]
    typical = np.median(np.repeat(others, others))
    usual = [count for count in others if (typical - count) / math.sqrt(typical) <= 4]
    points, weights = profiles[described], np.sqrt([len(values) for values in own])[described]
    k = min(max(1, int(share * min(usual) / 2 * len(usual) / (counts >= 9).sum())), len(points))
    start = stats.rankdata(points.mean(axis=1), "ordinal").astype(int) - 1
    start = start * k // len(points)
    centres = [np.average(points[start == c], 0, weights[start == c]) for c in range(k)]
    found[described] = KMeans(k, init=np.array(centres), tol=0).fit(points, None, weights).labels_
    return found, ~spent


def risk_p_value(losses, alpha):
    """Hoeffding-Bentkus, from Bates et al. (2021)."""
    n, risk = len(losses), min(np.mean(losses), alpha)
    hoeffding = math.exp(-n * stats.entropy([risk, 1 - risk], [alpha, 1 - alpha]))
    return min(hoeffding, math.e * stats.binom.cdf(math.ceil(sum(losses)), n, alpha))


def certified_bound(confidence, wrong, max_error, delta):
    """Walk down the ranks one at a time, for enough confidences without ties."""
    order, n, whole = np.argsort(-confidence), len(confidence), delta / (1 + delta)
    first = math.ceil(math.log(0.3 * whole, 1 - max_error))
    doubled = [first * 2**k for k in range(1, 30) if first * 2**k <= n]
    shares = np.zeros(n + 1)
    shares[first], shares[n] = 0.3, 0.1
    for rank in doubled:
        shares[rank] += 0.55 / rank / sum(1 / each for each in doubled)
    for k in range(25):
        shares[round(first * (n / first) ** (k / 24))] += 0.001
        shares[round(n * (k + 0.5) / 25)] += 0.001
    most = level = 0
    for k in range(1, n + 1):
        if stats.binom.cdf(wrong[order[:k]].sum(), k, max_error) <= whole * max(level, shares[k]):
            most, level = k, level + shares[k]
        else:
            level = 0
    return [math.inf, *confidence[order][1:], -math.inf][most]
