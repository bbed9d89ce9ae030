"""How a calibrator hands its thresholds to a task."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from conformal._backends import backend_of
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


class Table(NamedTuple):
    """Fixed thresholds: a row for each group, or one row for all.

    One more row than there are groups is for any group that `fit` did not see.
    """

    values: Array
    groups: Labels | None
    basis: Basis

    def admit(self, batch: Batch) -> Batch:
        if self.groups is None:
            return batch
        return among_groups(
            batch, self.groups, takes_unseen=self.values.shape[0] > len(self.groups)
        )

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


def among_groups(batch: Batch, known: Labels, *, takes_unseen: bool) -> Batch:
    """Return the batch with its groups as positions among the known ones, or just after them."""
    own = batch.per_row.groups
    assert own is not None
    groups = known_groups(own, known, takes_unseen=takes_unseen)
    return batch._replace(per_row=batch.per_row._replace(groups=groups))
