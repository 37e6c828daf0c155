"""The forms in which rows contribute to a sum. Gradients have theirs in `gradients`."""

import math
from dataclasses import dataclass

import numpy as np

from fl_dp.models.marginals import Lines, Tables
from fl_dp.values import Floats

# Ten million whole multiples of one such step add up exactly in float64.
_WEIGHT_STEPS = 2.0**29


def _counted_only(vectors: Floats, weights: Floats) -> Floats:
    return vectors if weights.all() else np.where(weights[:, None] > 0, vectors, 0)


@dataclass(frozen=True)
class Vectors:
    """Spelled out, one line for each row. The other forms are tested against this one."""

    lines: Floats

    def norms(self) -> Floats:
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", self.lines, self.lines)))

    def add_to(self, total: Floats, weights: Floats) -> None:
        total += weights @ _counted_only(self.lines, weights)


@dataclass(frozen=True)
class TableCells:
    """A 1 in one cell of each of several tables, whose norm is taken as centred and weighted.

    The counts are summed as they are, without any rounding. `RowMap.finish` then centres them.
    """

    tables: Tables
    table_weights: Floats
    levels: Lines

    def norms(self) -> Floats:
        return self.tables.norms(self.levels, self.table_weights)

    def add_to(self, total: Floats, weights: Floats) -> None:
        total += self.tables.count(self.levels, np.floor(weights * _WEIGHT_STEPS) / _WEIGHT_STEPS)


@dataclass(frozen=True)
class OuterSquares:
    """The upper triangle of xxᵀ, scaled by √2 off the diagonal, so that its norm is ‖x‖²."""

    lines: Floats

    def norms(self) -> Floats:
        return Vectors(self.lines).norms() ** 2

    def add_to(self, total: Floats, weights: Floats) -> None:
        scaled = _counted_only(self.lines, weights) * np.sqrt(weights)[:, None]
        above, beside = np.triu_indices(scaled.shape[1])
        total += (scaled.T @ scaled)[above, beside] * np.where(above == beside, 1, math.sqrt(2))
