"""Line a histogram's cells up, and rank the cuts that divide them into ever more levels."""

import numpy as np

from fl_dp.models.graphical.domain import Variable
from fl_dp.study.columns import Labelled
from fl_dp.values import Floats, Integers
from fl_dp_server.profile import Histogram


def make_variable(histogram: Histogram, shares: Floats, kinds: Integers) -> Variable:
    """Cells without a share get no place. Those of different `kinds` are the first to be parted."""
    cells, missing = np.flatnonzero(shares), len(shares) - 1
    if isinstance(histogram.column, Labelled):
        cells = cells[np.lexsort((-shares[cells], kinds[cells]))]
        places = np.full(len(shares), shares[cells].argmin())
        cuts = _commonest_apart(shares[cells], kinds[cells])
    else:
        filled = cells[cells != missing]
        middles = (filled[1:] + filled[:-1]) / 2
        places = np.append(np.searchsorted(middles, np.arange(missing)), shares[cells].argmax())
        cuts = _neighbours_together(shares[cells], kinds[cells], cells[-1] == missing)
    places[cells] = np.arange(len(cells))
    return Variable(
        column=histogram.name,
        since=histogram.since,
        edges=tuple(histogram.edges.tolist()),
        cells=tuple(cells.tolist()),
        places=tuple(places.tolist()),
        cuts=tuple(cuts),
    )


def _commonest_apart(shares: Floats, kinds: Integers) -> list[int]:
    urgency = np.where(kinds[1:] != kinds[:-1], np.inf, shares[:-1])
    return [int(cut) + 1 for cut in np.argsort(-urgency, kind="stable")]


def _neighbours_together(shares: Floats, kinds: Integers, ends_in_blank: bool) -> list[int]:
    """Join the two neighbours that lose least by it, until one is left; then turn that round."""
    starts, masses, joined = list(range(len(shares))), shares.tolist(), []
    walls = np.append(0, kinds[1:] != kinds[:-1]) * 2.0
    # A blank is like no value, so it is joined to one only when the levels are very few.
    apart = np.append(np.ones(len(shares) - 1), 8 if ends_in_blank else 1)
    while len(masses) > 1:
        left, right = np.array(masses[:-1]), np.array(masses[1:])
        place = int((np.minimum(left * right * apart[starts[1:]], 1) + walls[starts[1:]]).argmin())
        masses[place] += masses.pop(place + 1)
        joined.append(starts.pop(place + 1))
    return joined[::-1]
