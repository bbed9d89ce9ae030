"""Copies scikit-learn's fitted trees into plain arrays, which predict the same bits."""

from typing import Any

import numpy as np

from conformal._kernels import trees
from conformal._typing import Array


def of_forest(forest: Any) -> trees.Trees:
    return trees.packed(
        {
            "features": np.maximum(tree.feature, 0),
            "numbers": np.where(tree.children_left < 0, tree.value[:, 0, 0], tree.threshold),
            "children": np.c_[tree.children_left, tree.children_right],
            "gaps_go_right": tree.missing_go_to_left == 0,
        }
        for tree in (each.tree_ for each in forest.estimators_)
    )


def of_booster(booster: Any) -> dict[str, Any]:
    """For histogram gradient boosting of numbers, which has no public view of its trees."""
    packed = trees.packed(
        {
            "features": nodes["feature_idx"],
            "numbers": np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"]),
            "children": np.c_[nodes["left"], nodes["right"]] * (nodes["is_leaf"] == 0)[:, None],
            "gaps_go_right": nodes["missing_go_to_left"] == 0,
        }
        for nodes in (each.nodes for (each,) in booster._predictors)  # noqa: SLF001
    )
    return {"trees": packed, "start": float(booster._baseline_prediction.item())}  # noqa: SLF001


def forest_leaves(forest: trees.Trees, X: Array) -> Array:
    return trees.leaves(forest, X.astype(np.float32))  # as scikit-learn's forests read it


def by_forest(forest: trees.Trees, X: Array) -> Array:
    return trees.total(forest, X.astype(np.float32)) / len(forest["roots"])


def by_booster(booster: dict[str, Any], X: Array) -> Array:
    return trees.total(booster["trees"], X, booster["start"])
