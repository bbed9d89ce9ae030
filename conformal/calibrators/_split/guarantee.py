"""What a split calibrator promises, and which promises go together."""

from typing import Any, NamedTuple

import numpy as np

from conformal._errors import preview
from conformal._inputs.by_class import ByClass, in_class_order
from conformal._inputs.labels import Labels
from conformal._tasks.data import CalibrationData
from conformal._tasks.spec import ScoreSpec
from conformal._typing import Array


class Guarantee(NamedTuple):
    """The options of `Calibrator` that thresholds depend on."""

    alpha: float
    class_conditional: str | bool
    class_alpha: dict[Any, float] | None
    fallback: str | None
    delta: float | None
    per_unit: str
    class_weights: ByClass | str | None

    @property
    def needs_labels(self) -> bool:
        return bool(self.class_conditional) or self.class_weights is not None

    def check(self, spec: ScoreSpec) -> None:
        """Refuse options that do not go together."""
        if self.class_alpha is not None and self.class_conditional == "clustered":
            raise ValueError(
                'class_conditional="clustered" does not support class_alpha, since classes then '
                "share thresholds. Leave one out."
            )
        if self.class_conditional:
            spec.require_sets("class_conditional" if self.class_alpha is None else "class_alpha")
        if self.class_conditional and spec.options.absent_label is not None:
            raise ValueError(
                "class_conditional and class_alpha do not support absent_label, since an absent "
                "truth has no class. Leave one out."
            )
        if self.class_weights is not None:
            spec.require_sets("class_weights")
            obstacles = {
                "class_alpha": self.class_alpha,
                "class_conditional": self.class_conditional or None,
                "fallback": self.fallback,
                "delta": self.delta,
                "absent_label": spec.options.absent_label,
            }
            _refuse_with_class_weights([name for name, x in obstacles.items() if x is not None])

    def weights_of(self, classes: Labels, counts: Array) -> Array:
        """Return the weight of each group and class, from their counts in calibration."""
        if not isinstance(self.class_weights, tuple | dict):
            return 1 / np.maximum(counts, 1)
        weights = in_class_order(self.class_weights, classes.items, "class_weights")
        return np.broadcast_to(weights, counts.shape)

    def class_levels(self, classes: Labels, alpha: float) -> Array:
        """Return the level of each class."""
        own = self.class_alpha or {}
        if unknown := [label for label in own if label not in classes.positions]:
            raise ValueError(
                f"class_alpha has {preview(unknown)}, which is not among the classes: "
                f"{preview(classes.items)}. Use those labels, or pass classes."
            )
        return np.array([own.get(label, alpha) for label in classes.items])

    def keep(self, data: CalibrationData) -> CalibrationData:
        """Keep what this guarantee needs of scored rows, and refuse what it cannot go with."""
        per_row = data.per_row._replace(ids=None)
        if per_row.weights is not None and (self.delta or self.fallback):
            name = "delta" if self.delta else "fallback"
            raise ValueError(f"{name} does not support weights: no guarantee is known. Drop one.")
        self._check_units(data)
        if self.class_weights is not None:
            obstacles = {
                "weights": per_row.weights is not None,
                "units or class_axis": data.has_units,
            }
            _refuse_with_class_weights([name for name, applies in obstacles.items() if applies])
        given = [name for name, _ in per_row.given()]
        if given and self.class_conditional == "clustered":
            raise ValueError(
                f'class_conditional="clustered" does not support {given[0]}. Use '
                "class_conditional=True."
            )
        # A copy, since the caller may reuse its buffer.
        labels = np.array(data.labels) if self.needs_labels else None
        return data._replace(labels=labels, per_row=per_row)

    def _check_units(self, data: CalibrationData) -> None:
        if not data.has_units and self.per_unit == "all":
            raise ValueError('per_unit="all" needs to know the units. Pass units, or class_axis.')
        obstacles = {
            "weights": data.per_row.weights is not None,
            'class_conditional="clustered"': self.class_conditional == "clustered",
            'delta with per_unit="share"': self.delta is not None and self.per_unit == "share",
        }
        found = [name for name, applies in obstacles.items() if applies]
        if found and data.has_units:
            raise ValueError(
                f"{found[0]} does not support units or class_axis: no guarantee is known. Drop one."
            )


def _refuse_with_class_weights(obstacles: list[str]) -> None:
    if obstacles:
        raise ValueError(
            f"class_weights does not support {obstacles[0]}: no guarantee is known. Drop one."
        )
