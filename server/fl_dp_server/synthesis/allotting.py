"""Divide a round among tables, old and new, so that the expected error falls most."""

import math
from functools import cache

import numpy as np

from fl_dp.models.graphical.domain import Scope, shape_of, variables_of
from fl_dp.study import limits
from fl_dp.values import Floats, Integers
from fl_dp_server.synthesis.fitting import Fit
from fl_dp_server.synthesis.growing import worth
from fl_dp_server.synthesis.misfit import Misfit

_SPENDS = np.append(0, np.geomspace(1e-4, 1, 17))
"""The shares of a round that a table can get."""


def allot(fit: Fit, pool: list[Scope], guesses: dict[Scope, float]) -> dict[Scope, float]:
    """Return the precision to add to each table, of those in the model, the pool or `guesses`."""
    ground, readings = fit.ground, fit.evidence.readings
    singles: list[Scope] = [(ground.domain.finest(variable),) for variable in ground.varying]
    measured = [scope for scope in dict.fromkeys([*fit.spreads, *pool]) if len(scope) > 1]
    # Nothing but its own counts tells of a histogram.
    misfit = Misfit(fit, measured, guesses | {scope: scope[0][1] for scope in singles})
    before = misfit.precisions.copy()
    for place, scope in enumerate(singles, len(before) - len(singles)):
        before[place] = 1 / np.mean(ground.histograms[scope[0][0]].sigmas ** 2)
        before[place] += 1 / readings[scope].variance if scope in readings else 0
    added = _SPENDS[:, None] / (fit.evidence.unit_variance() * np.maximum(misfit.costs, 0.01))
    errors = np.array([misfit.errors(before + line) for line in added])
    gains = (errors[0] - errors) * [worth(fit, scope) for scope in misfit.scopes]

    @cache
    def fits(scope: Scope) -> bool:
        return fit.graph.covers(scope) or fit.cells_with(scope) <= ground.most_cells

    while True:
        steps = _best_steps(gains)
        wanted = np.flatnonzero(steps)
        value = gains[steps[wanted], wanted] / np.sqrt(_SPENDS[steps[wanted]])
        chosen: dict[Scope, float] = {}
        newly_seen, cells, refused = set[tuple[int, ...]](), 0, []
        for place in wanted[np.argsort(-value, kind="stable")]:
            scope = misfit.scopes[place]
            size, guessed = (
                math.prod(shape_of(scope)),
                {variables_of(scope)} if scope in guesses else set(),
            )
            # Two new views of the same columns would both claim the same gain.
            if guessed & newly_seen or cells + size > limits.MOST_VALUES or not fits(scope):
                refused.append(place)
            else:
                chosen[scope], cells = float(added[steps[place], place]), cells + size
                newly_seen |= guessed
        if not refused:
            return chosen or dict.fromkeys(singles, 1.0)
        gains[:, refused] = 0


def _best_steps(gains: Floats) -> Integers:
    """Find the price of the budget at which the tables' best spends just use it up."""
    low, high = 1e-12, gains.max() / _SPENDS[1] + 1
    for _ in range(50):
        price = math.sqrt(low * high)
        steps = (gains - price * _SPENDS[:, None]).argmax(axis=0)
        low, high = (price, high) if _SPENDS[steps].sum() >= 1 else (low, price)
    return np.asarray((gains - low * _SPENDS[:, None]).argmax(axis=0))
