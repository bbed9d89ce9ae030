"""Pools classes whose scores look alike: clustered conformal prediction, Ding et al. (2023)."""

import numpy as np

from conformal._kernels import noise
from conformal._stats.ranks import Target
from conformal._stats.sorted_scores import SortedScores
from conformal._typing import Array

_ROWS_A_CLUSTER = 150
_QUANTILE_LEVELS = (0.5, 0.4, 0.3, 0.2, 0.1)


def cluster_classes(
    scores: Array, labels: Array, n_classes: int, alpha: float, seed: int
) -> tuple[Array, Array]:
    """Return each class's cluster, and the rows that were left unseen for the thresholds.

    A class that fills a cluster by itself gets one. Classes with too few rows to describe form the
    last cluster together.
    """
    needed = Target(min(alpha, 0.1)).rows_needed
    counts = np.bincount(labels, minlength=n_classes)
    n_common = int(np.count_nonzero(counts >= needed))
    # The paper's rule: spend a share on clustering that leaves each cluster about 150 rows.
    share = n_common / (_ROWS_A_CLUSTER / 2 + n_common)
    spent = noise.uniform(noise.hash_ids(np.arange(len(scores))), seed) < share

    by_class = SortedScores(scores[spent], labels[spent], n_classes)
    levels = sorted({*_QUANTILE_LEVELS, alpha})
    profiles = np.stack([by_class.thresholds(Target(level)) for level in levels], axis=1)
    is_alone = counts * (1 - share) >= _ROWS_A_CLUSTER
    described = np.isfinite(profiles).all(axis=1) & ~is_alone
    clusters = np.zeros(n_classes, int)
    if described.any():
        wanted = _clusters_wanted(counts[(counts >= needed) & ~is_alone], share, n_common)
        n_clusters = min(max(1, wanted), int(described.sum()))
        weights = np.sqrt(by_class.sizes[described])
        clusters[described] = _k_means(profiles[described], weights, n_clusters)
        clusters[~described] = n_clusters
    clusters[is_alone] = clusters.max() + 1 + np.arange(is_alone.sum())
    return clusters, ~spent


def _clusters_wanted(counts: Array, share: float, n_common: int) -> int:
    """The paper's number, which goes by the smallest class. A rare one must not decide it."""
    typical = np.median(counts.repeat(counts))
    usual = counts[counts >= typical - 4 * np.sqrt(typical)]  # as near as chance would leave them
    return int(share * usual.min() / 2 * (len(usual) / n_common))


def _k_means(points: Array, weights: Array, n_clusters: int) -> Array:
    """Weighted k-means. SciPy's has no weights, and a saved file needs the same answer always."""
    by_level = np.argsort(points.mean(axis=1), kind="stable")
    members = np.empty(len(points), np.intp)
    members[by_level] = np.arange(len(points)) * n_clusters // len(points)
    for _ in range(100):
        used = np.unique(members)
        centres = [np.average(points[members == c], 0, weights[members == c]) for c in used]
        nearest = used[np.argmin([((points - c) ** 2).sum(axis=1) for c in centres], axis=0)]
        if np.array_equal(nearest, members):
            break
        members = nearest
    return members
