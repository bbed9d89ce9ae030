"""How a calibrator hands its thresholds to a task."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np

from conformal._arrays import any_known
from conformal._backends import backend_of
from conformal._errors import warn
from conformal._inputs.batch import Batch, Block
from conformal._inputs.labels import Labels
from conformal._inputs.per_row import PerRow, known_groups
from conformal._results.basis import Basis
from conformal._typing import Array


class Thresholds(Protocol):
    """A way to set thresholds, at one level."""

    @property
    def basis(self) -> Basis:
        """What the result will say of its calibration."""

    def admit(self, batch: Batch) -> Batch:
        """Refuse rows that have no threshold, and prepare the others for `of`."""

    def of(self, block: Block) -> Array:
        """Return (1 or rows, 1 or columns) thresholds. A column is a class or a component."""


class ThresholdTable(NamedTuple):
    """Fixed thresholds: a row for each group, or one row for all.

    One more row than there are groups is for any group that `fit` did not see. Such a group draws
    the warning `if_unseen`, if there is one.
    """

    values: Array
    groups: Labels | None
    basis: Basis
    if_unseen: str | None = None

    def admit(self, batch: Batch) -> Batch:
        """Give the batch its groups as positions among the known ones, or just after them."""
        own = batch.per_row.groups
        if self.groups is None or own is None:
            return batch
        groups = known_groups(
            own, self.groups, takes_unseen=self.values.shape[0] > len(self.groups)
        )
        if self.if_unseen and any_known(groups.codes == len(self.groups)):
            warn(f"Some groups are new. {self.if_unseen}")
        return batch._replace(per_row=batch.per_row._replace(groups=groups))

    def of(self, block: Block) -> Array:
        return self.for_rows(block.per_row)

    def for_rows(self, per_row: PerRow) -> Array:
        if per_row.groups is None:
            return self.values
        codes = per_row.groups.codes
        return backend_of(codes).take_rows(self.values, codes)

    def present(self) -> float | Any:
        """Return `threshold_`: a float, an array by class or component, or a dict of those."""
        entries = [
            float(row[0]) if len(row) == 1 else row.copy() for row in np.asarray(self.values)
        ]
        if self.groups is None:
            return entries[0]
        return dict(zip(self.groups.items, entries, strict=False))


class RowThresholds(NamedTuple):
    """The (rows, components) thresholds of one batch."""

    values: Array
    basis: Basis

    def admit(self, batch: Batch) -> Batch:
        return batch.on_host("evaluate")

    def of(self, block: Block) -> Array:
        return self.values[block.rows]


def nested(levels: Sequence[Thresholds], block: Block) -> Iterator[Array]:
    """Yield thresholds that never fall. A small group's could, where it begins to fall back."""
    backend = backend_of(block.y_pred)
    thresholds = (backend.asarray(level.of(block), float) for level in levels)
    return accumulate(thresholds, backend.xp.maximum)
