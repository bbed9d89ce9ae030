"""One region for several outputs at once."""

from dataclasses import KW_ONLY, replace
from typing import Any, Literal, NamedTuple, Self, final

import numpy as np

from conformal import kit
from conformal._results.ellipsoids import Ellipsoids
from conformal._results.intervals import Intervals
from conformal._typing import Array, ArrayLike
from conformal.calibrators._base import BaseCalibrator
from conformal.calibrators._registry import built_in_calibrator
from conformal.report import Report

# In learning the shape, an error counts as at most this many times its output's 90% quantile.
_WILDEST = 5
# An output without errors gets a deviation of this share of its size, which float32 can tell.
_NO_ERROR = 1e-6
# Keeps outputs that add up to a constant, or copy each other, from making the matrix singular.
_LEAST_SHRINKAGE = 1e-6
# A new error that ties with the one at the threshold must stay inside after rounding.
_ROUNDING = 1 + 1e-9


class JointState(NamedTuple):
    covariance: Array
    radius: float
    n_calibration: int
    columns: tuple[Any, ...]
    true_columns: tuple[Any, ...]
    sizes: Array  # the largest of each output
    precisions: tuple[float, float]  # of y_pred and of y_true


@built_in_calibrator
@final
class JointCalibrator(BaseCalibrator[JointState]):
    """Puts a box or an ellipsoid around several outputs, which holds them all at once.

    Some rows show how the errors vary together, and the others set the region's size.

    Args:
        alpha: The share of new rows that may be missed in any output.
        shape: A "box" gives an interval for each output. An "ellipsoid" is far smaller where the
            errors are correlated.
        train_share: The share of rows on which the errors' covariance is learned.
        seed: For that split.
    """

    alpha: kit.Level = 0.1
    _: KW_ONLY
    shape: Literal["box", "ellipsoid"] = "box"
    train_share: kit.Level = 0.3
    seed: int = 0

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        state = getattr(self, "state_", None)
        return kit.exact_promise(
            f"at least {kit.percent(1 - self.alpha)} of new rows are covered in all their outputs",
            n_calibration=state and state.n_calibration,
        )

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: (n, d) predictions.
            y_true: (n, d) true values. The columns of two frames are matched by name.

        Returns:
            This calibrator.
        """
        predicted, columns = kit.read_table(y_pred, "y_pred")
        true, true_columns = kit.read_table(y_true, "y_true", n_rows=len(predicted), like=columns)
        train, rest = kit.split_rows(len(true), self.train_share, self.seed)
        errors = true - predicted
        covariance = _covariance(errors[train], np.abs(true[train]).mean(axis=0))
        if self.shape == "box":
            scores = np.abs(errors[rest] / np.sqrt(np.diag(covariance))).max(axis=1)
        else:
            scores = Ellipsoids(predicted[rest], covariance, 1).distance(true[rest])
        effect = f"Regions are then infinite; train_share took the other {len(train)} rows."
        sizes, no_groups = np.array([len(rest)]), kit.Groups([])
        (rank,) = kit.conformal_ranks(sizes, self.alpha, None, no_groups, "rows", effect)
        radius = float(np.r_[np.sort(scores), np.inf][rank - 1] * _ROUNDING)
        if np.inf > radius > 1000:
            kit.warn(
                "Some output has errors far beyond those of the rows that train_share took, so the "
                "regions are huge in the others. Add rows, or raise train_share."
            )
        largest = np.maximum(np.abs(predicted), np.abs(true)).max(axis=0)
        precisions = kit.precision_of(y_pred), kit.precision_of(y_true)
        self.state_ = JointState(
            covariance, radius, len(rest), columns, true_columns, largest, precisions
        )
        return self

    def predict(self, y_pred: ArrayLike) -> Intervals | Ellipsoids | Any:
        """Predict for new rows.

        Args:
            y_pred: (n, d) predictions.

        Returns:
            `Intervals` for a box, or `Ellipsoids`. Their outputs are in the order of `fit`'s
            `y_pred`, and both have a `volume`.
        """
        state = self.state_
        center, _ = kit.read_table(y_pred, "y_pred", columns=state.columns, like=state.true_columns)
        rounding = kit.allowance_for_rounding(y_pred, *state.precisions)
        basis: dict[str, Any] = {"alpha": self.alpha, "n_calibration": state.n_calibration}
        if self.shape == "ellipsoid":
            covariance = _widened(state, rounding)
            return Ellipsoids(center, covariance, state.radius, names=state.true_columns, **basis)
        margins = state.radius * np.sqrt(np.diag(state.covariance))
        margins = margins + rounding * (np.abs(center) + margins) if rounding else margins
        if center.shape[1] == 1:
            center, margins = center[:, 0], margins[..., 0]
        return Intervals(center - margins, center + margins, names=state.true_columns, **basis)

    def evaluate(self, y_pred: ArrayLike, y_true: ArrayLike) -> Report:
        """Measure on new labelled rows how often all the outputs are covered.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.

        Returns:
            The report, with the regions' "volume" among its `figures`.
        """
        regions = self.predict(y_pred)
        report = kit.coverage_report(self, regions, y_true)
        return replace(report, figures={"volume": float(regions.volume.mean())})

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The options, the "outputs", the "covariance" and the "radius"; None is infinite.
        """
        state = self.state_
        rounding = kit.allowance_for_rounding(None, *state.precisions)
        region = {"covariance": state.covariance, "radius": state.radius, "rounding": rounding}
        if self.shape == "ellipsoid":
            region |= {"covariance": _widened(state, rounding), "rounding": 0.0}
        return kit.rule_of(self, None, [], outputs=state.true_columns, **region)


def _widened(state: JointState, rounding: float) -> Array:
    """Return the covariance of an ellipsoid that holds the fitted one, however it is rounded."""
    if not (rounding and state.radius):
        return state.covariance
    gaps, share = rounding * state.sizes / state.radius, rounding**0.5
    return (1 + share) * (state.covariance + np.diag(len(gaps) * gaps**2 / share))


def _covariance(errors: Array, sizes: Array) -> Array:
    """Return the errors' mean products, with correlations shrunk as far as they are in doubt.

    The intensity is that of Schäfer and Strimmer (2005). A bias counts as error, since the region
    is centred on the prediction.
    """
    (n, d), limits = errors.shape, _WILDEST * np.quantile(np.abs(errors), 0.9, axis=0)
    limits[limits == 0] = np.inf
    errors = errors.clip(-limits, limits)
    deviations = np.sqrt((errors**2).mean(axis=0))
    is_exact = deviations <= 1e-14 * sizes
    deviations[is_exact] = _NO_ERROR * np.where(sizes > 0, sizes, _NO_ERROR)[is_exact]
    standard, is_off = errors / deviations, ~np.eye(d, dtype=bool)
    correlations = standard.T @ standard / n
    # The variance of a correlation falls as it nears one, which keeps a thin ellipsoid thin.
    variances = (1 - correlations**2) ** 2 / n
    shrinkage = variances[is_off].sum() / max((correlations[is_off] ** 2).sum(), 1e-300)
    # With no more rows than outputs, some directions have not been seen at all.
    shrinkage = np.clip(shrinkage, max(_LEAST_SHRINKAGE, 1 - n / (d + 3)), 1)
    return np.where(is_off, (1 - shrinkage) * correlations, 1) * np.outer(deviations, deviations)
