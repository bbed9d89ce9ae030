"""What a result knows of the calibration behind it."""

from typing import Any, NamedTuple

from conformal._inputs.labels import Labels
from conformal._inputs.layout import PLAIN, Layout
from conformal._inputs.names import OutputNames


class Basis(NamedTuple):
    """The calibration behind a result.

    Attributes:
        alpha: The miscoverage level.
        n_calibration: The number of calibration rows.
        cell_sizes: The effective sample size of each threshold: (groups, 1 or classes). None if
            all the rows stand behind every threshold, and count alike.
        by_features: Whether `cell_sizes` holds, in place of that, the coordinates of each distinct
            row of features, scaled so that 1 / (squared norm) is the row's effective sample size.
        layout: How the rows and their labels are arranged.
        per_unit: What is promised of a unit, if `n_calibration` counts units.
        side: The end that is bounded, where the calibrator bounds only one.
        promised: Whether alpha is a promise, and not just a description.
        joint: Whether a row's outputs are covered together.
        classes: The label of each column, in classification.
        output_names: What `y_true` and `y_pred` called a regression's several outputs.
        class_levels: The alpha of each class, where they differ.
        masks: Whether the sets came from logits, in which -inf is padding or a masked class.
        receipt: What a stream needs to recognise a result that it issued.
        ellipsoid: The radius and the rows of the covariance, which all ellipsoids share.
    """

    alpha: float | None = None
    n_calibration: int | None = None
    cell_sizes: Any = None
    promised: bool = True
    joint: bool = True
    classes: Labels | None = None
    output_names: OutputNames = (None, None, False)
    class_levels: tuple[float, ...] | None = None
    receipt: dict[str, Any] | None = None
    by_features: bool = False
    side: str | None = None
    layout: Layout = PLAIN
    per_unit: str | None = None
    masks: bool = False
    ellipsoid: Any = None
