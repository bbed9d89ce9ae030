"""Reads `cv` in every form that scikit-learn does, and cuts the data to a split's rows."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, ShuffleSplit, check_cv
from sklearn.utils import _safe_indexing, indexable

from conformal._errors import preview, warn
from conformal._inputs.per_row import read_groups
from conformal._typing import Array, ArrayLike

_FEW_GROUPS = 10


class Split(NamedTuple):
    """The positions of the rows to train on, and of those to calibrate on."""

    train: Array
    test: Array


def make_splits(
    cv: Any, seed: Any, X: Any, y: Array, groups: ArrayLike | None, **split_params: Any
) -> list[Split]:
    parts = _splitter(cv, seed, groups is not None).split(X, y, groups, **split_params)
    splits = [
        Split(_positions(train, len(y)), _once_each(_positions(test, len(y))))
        for train, test in parts
    ]
    if not splits or not all(len(rows) for split in splits for rows in split):
        raise ValueError(
            "cv gave no splits, or one without rows. One fit uses up a generator: pass a list."
        )
    if any(np.intersect1d(*split).size for split in splits):
        raise ValueError("cv trains on rows that it also tests on, which voids the guarantee.")
    tested = np.concatenate([split.test for split in splits])
    if groups is not None:
        _warn_of_groups(read_groups(groups, len(y)).codes, splits, tested)
    is_disjoint = len(splits) > 1 and len(np.unique(tested)) == len(tested)
    if is_disjoint and any(len(train) + len(test) < len(y) for train, test in splits):
        warn(
            "Some folds' models do not train on all the other rows, so this is not CV+ and has no "
            "guarantee. For a time series, use OnlineCalibrator."
        )
    return splits


def take(X: Any, rows: Array | None, columns: Array | None = None) -> Any:
    """Return some rows. A precomputed kernel also keeps only the `columns` of the training rows."""
    if columns is not None:
        X = indexable(X if hasattr(X, "shape") else np.asarray(X))[0]
    X = X if rows is None else _safe_indexing(X, rows)
    return X if columns is None else _safe_indexing(X, columns, axis=1)


def take_params(params: Mapping[str, Any], rows: Array, n_rows: int) -> dict[str, Any]:
    """Cut the arguments that have a value for each row, and leave the others whole."""

    def is_per_row(value: Any) -> bool:
        if isinstance(value, list | tuple | range):
            return len(value) == n_rows
        return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)

    return {
        name: _safe_indexing(indexable(value)[0], rows) if is_per_row(value) else value
        for name, value in params.items()
    }


def warn_of_groups_left_out(coverage_groups: ArrayLike, held_out: Array, n_rows: int) -> None:
    groups = read_groups(coverage_groups, n_rows)
    if len(absent := np.setdiff1d(groups.codes, groups.codes[held_out])):
        warn(
            f"No row of the coverage_groups {preview(groups.distinct.array[absent].tolist())} was "
            "held out to calibrate, so they will be refused as unseen. Pool rare groups, or pass "
            'calibrator_params={"fallback": "marginal"}.'
        )


def _splitter(cv: Any, seed: Any, has_groups: bool) -> Any:
    # Never stratified: choosing rows by their labels would make them unlike new rows.
    cv = 5 if cv is None else cv
    if isinstance(cv, numbers.Integral) and int(cv) >= 2:
        return (GroupKFold if has_groups else KFold)(cv, shuffle=True, random_state=seed)
    if isinstance(cv, numbers.Real) and 0 < float(cv) < 1:
        kind = GroupShuffleSplit if has_groups else ShuffleSplit
        return kind(1, test_size=cv, random_state=seed)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            'cv must be a share between 0 and 1, "prefit", two or more folds, or a splitter, '
            f"not {cv!r}."
        )
    return check_cv(cv)


def _positions(rows: Any, n_rows: int) -> Array:
    """Read a mask, a slice or positions, which may count from the end."""
    index: Any = rows if isinstance(rows, slice) else np.asarray(rows)
    try:
        return np.arange(n_rows)[index if np.size(index) else []].ravel()
    except IndexError as error:
        raise ValueError(f"cv must give positions or masks of the {n_rows} rows: {error}") from None


def _once_each(rows: Array) -> Array:
    """A row that is drawn twice says no more about new rows than once."""
    return rows[np.sort(np.unique(rows, return_index=True)[1])]


def _warn_of_groups(codes: Array, splits: list[Split], tested: Array) -> None:
    if any(np.intersect1d(codes[train], codes[test]).size for train, test in splits):
        warn(
            "cv puts rows of one group on both sides of a split, so new groups may be missed. "
            "Use a group splitter; or, to cover each group by itself, pass coverage_groups."
        )
    elif (n_groups := len(np.unique(codes[tested]))) < _FEW_GROUPS:
        warn(
            f"The calibration rows come from only {n_groups} groups, which says little about new "
            "ones. groups are kept out of training together. To cover each group by itself, pass "
            "coverage_groups instead."
        )
