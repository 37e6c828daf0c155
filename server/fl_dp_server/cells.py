"""Where to cut each column into histogram cells."""

import math

import numpy as np

from fl_dp.study.columns import MOST_UNIT_CELLS, Column, Date, Labelled, Numeric, Ordered
from fl_dp.values import Floats

_EVEN_CELLS = 16
_LOG_CELLS = 8
_MOST_PARTS = 32


def public_edges(column: Column, wanted: Floats) -> Floats:
    """Cut from the schema alone: evenly, ever finer towards zero, and around likely spikes."""
    if isinstance(column, Labelled):
        return np.arange(len(column.labels) + 1.0)
    low, high = column.bounds
    if not isinstance(column, Numeric) and high - low < MOST_UNIT_CELLS:
        return np.arange(low, high + 2)
    cuts = np.linspace(low, high, _EVEN_CELLS + 1)
    origin = min(max(0.0, low), high)
    if not isinstance(column, Date):
        distances = (high - low) / _EVEN_CELLS / 4.0 ** np.arange(1, _LOG_CELLS + 1)
        cuts = np.concatenate([cuts, origin - distances, origin + distances])
    cuts = np.concatenate([cuts, wanted])
    spikes = np.array([low, origin, high])
    cuts = np.concatenate([_on_grid(np.clip(cuts, low, high), column), spikes])
    return np.unique(np.concatenate([cuts, spikes + _least_width(column)]))


def refined_edges(edges: Floats, counts: Floats, wanted_count: float, column: Column) -> Floats:
    """Cut each crowded cell into even parts of about `wanted_count` rows, keeping every edge."""
    if isinstance(column, Labelled):
        return edges
    cuts = [edges]
    for start, end, count in zip(edges[:-1], edges[1:], counts, strict=False):
        parts = min(math.floor(count / wanted_count), _MOST_PARTS)
        if parts > 1 and end - start > 1.5 * _least_width(column):
            cuts.append(_on_grid(np.linspace(start, end, parts + 1)[1:-1], column))
    return np.unique(np.concatenate(cuts))


def _on_grid(cuts: Floats, column: Ordered) -> Floats:
    return cuts if isinstance(column, Numeric) else np.rint(cuts)


def _least_width(column: Ordered) -> float:
    """The width of a cell that holds a single value."""
    if not isinstance(column, Numeric):
        return 1.0
    return max(1e-14 * max(map(abs, column.bounds)), 1e-100)
