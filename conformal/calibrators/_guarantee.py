"""What a split calibrator promises, and which promises go together."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from conformal._errors import preview
from conformal._inputs.labels import Labels
from conformal._options import Level, Options
from conformal._tasks.data import CalibrationData
from conformal._typing import Array


class Guarantee(Options):
    """What a split calibrator promises. `Calibrator` describes these."""

    alpha: Level = 0.1
    class_conditional: Literal["clustered"] | bool = False
    class_alpha: dict[Any, Level] | None = None
    fallback: Literal["marginal"] | None = None
    delta: Level | None = None
    per_unit: Literal["share", "all"] = "share"

    @model_validator(mode="after")
    def _levels_have_cells_of_their_own(self) -> Self:
        if self.class_alpha is not None and self.class_conditional == "clustered":
            raise ValueError(
                'class_conditional="clustered" does not support class_alpha, since classes then '
                "share thresholds. Leave one out."
            )
        return self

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
        for name in ("delta", "fallback") if per_row.weights is not None else ():
            if getattr(self, name) is not None:
                raise ValueError(
                    f"{name} does not support weights: no guarantee is known. Drop one."
                )
        self._check_units(data)
        for name, _ in per_row.given() if self.class_conditional == "clustered" else ():
            raise ValueError(
                f'class_conditional="clustered" does not support {name}. Use '
                "class_conditional=True."
            )
        # A copy, since the caller may reuse its buffer.
        labels = np.array(data.labels) if self.class_conditional else None
        return data._replace(labels=labels, per_row=per_row)

    def _check_units(self, data: CalibrationData) -> None:
        if not data.has_units and self.per_unit == "all":
            raise ValueError('per_unit="all" needs to know the units. Pass units, or class_axis.')
        obstacles = {
            "weights": data.per_row.weights is not None,
            'class_conditional="clustered"': self.class_conditional == "clustered",
            'delta with per_unit="share"': self.delta is not None and self.per_unit == "share",
        }
        for name in (name for name in obstacles if obstacles[name] and data.has_units):
            raise ValueError(
                f"{name} does not support units or class_axis: no guarantee is known. Drop one."
            )
