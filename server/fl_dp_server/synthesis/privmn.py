"""A Markov network too wide for a junction tree: after PrivMN (Wei and others 2018), as we
reconstruct it from its outline.

There the noise is added to inferred marginals, on a graph that nothing pays for. Here the graph
comes from the survey, and the noise is on the clusters' counts.
"""

import math
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fl_dp.models.graphical import gibbs
from fl_dp.models.graphical.clusters import ClusterGraph, clusters_of
from fl_dp.models.graphical.domain import Places, Scope, shape_of, variables_of
from fl_dp.models.table_model import Factors
from fl_dp.values import Floats
from fl_dp_server.synthesis.evidence import Layout
from fl_dp_server.synthesis.fitting import ITERATIONS, Fit, Problem
from fl_dp_server.synthesis.growing import grow
from fl_dp_server.synthesis.measuring import measure_and_fit, table_sigma
from fl_dp_server.synthesis.survey import survey

_FORESTS = 3
_SIGMAS_PER_CLUSTER_CELL = 4
_STEP = 0.25
_FIRST_SWEEPS = 20
_ITERATIONS_PER_CORRECTION = 15
_STEPS_PER_CORRECTION = 25
_CORRECTION_ROWS = 30_000


def fit_privmn(fit: Fit) -> None:
    pairs = survey(fit)
    strengths = dict.fromkeys(pairs, 1.0)
    for _ in range(_FORESTS if fit.evidence.readings else 0):
        strengths |= grow(fit, pairs, fit.ground.most_cells / 2)
        fit.refit(ITERATIONS)
    edges = {variables_of(scope): strengths[scope] for scope in fit.spreads or pairs[:1]}
    measure_and_fit(fit, _covering(fit, edges))


def _covering(fit: Fit, edges: dict[tuple[int, ...], float]) -> dict[tuple[int, ...], float]:
    """Cover the edges with triangles that the noise allows, each edge once, and the rest alone."""
    domain, left, clusters = fit.ground.domain, dict(edges), {}
    most = fit.ground.rows / (_SIGMAS_PER_CLUSTER_CELL * table_sigma(fit, len(edges)))
    triples = {tuple(sorted({*pair, third})) for pair in edges for third in range(len(domain))}
    weakest = {t: min(edges.get(side, 0) for side in combinations(t, 2)) for t in triples}
    for triple in sorted((t for t in triples if len(t) == 3), key=lambda t: (-weakest[t], t)):
        sides = list(combinations(triple, 2))
        if (
            all(side in left for side in sides)
            and math.prod(shape_of(domain.scope(triple, 4))) <= most
        ):
            clusters[triple] = sum(map(left.pop, sides))
    return clusters | left


class LoopyFit(Fit):
    """Rows start from an exact model on a forest of the clusters, and then take Gibbs sweeps.

    Belief propagation misjudges strong loops. So drawn rows correct its marginals.
    """

    _bias: Floats = np.zeros(0)
    """For each cell, its share of drawn rows less its belief."""

    def cells_with(self, *scopes: Scope) -> float:
        clusters = clusters_of([*self.ground.forbidden, *self.spreads, *scopes]).values()
        # Twice, since the forest takes at most as much again.
        return 2 * sum(math.prod(shape_of(c)) for c in set(clusters)) + int(
            self.ground.domain.sizes.sum()
        )

    def _solve(self, problem: Problem, weights: Floats, iterations: int) -> Floats:
        self._fit_forest(iterations)
        graph = ClusterGraph(self.ground.domain, problem.scopes)
        layout = Layout(self.ground, problem.scopes)
        bias = self._bias = np.pad(self._bias, (0, len(weights) - len(self._bias)))
        shares = graph.marginals(problem.potentials(weights), _FIRST_SWEEPS)
        for correction in range(
            1 + (iterations // _ITERATIONS_PER_CORRECTION if self.start else 0)
        ):
            if correction:
                self.factors = Factors(problem.scopes, problem.potentials(weights))
                drawn = layout.shares(self.draw(_CORRECTION_ROWS))[0]
                bias += max(3 / (correction + 2), 0.25) * (drawn - shares - bias)
            for _ in range(_STEPS_PER_CORRECTION if correction else iterations):
                weights = _stepped(problem, weights, np.maximum(shares + bias, shares / 10))
                shares = graph.marginals(problem.potentials(weights))
        return weights

    def _fit_forest(self, iterations: int) -> None:
        forest, linked = (
            Fit(self.evidence, self.random),
            DisjointSet(range(len(self.ground.domain))),
        )
        homes, kept = clusters_of([*self.ground.forbidden, *self.spreads]), {}
        for scope, spread in sorted(self.spreads.items(), key=lambda item: -item[1]):
            members = variables_of(homes[scope])
            if members not in kept:
                kept[members] = len({linked[v] for v in members}) == len(members)
                for variable in members if kept[members] else ():
                    linked.merge(members[0], variable)
            if kept[members] and forest.cells_with(scope) <= self.ground.most_cells:
                forest.add(scope, spread)
        forest.refit(iterations)
        self._forest = forest
        self.start = forest.factors if self.spreads else None

    def draw(self, rows: int) -> Places:
        places = self._forest.draw(rows)
        if self.start:
            factors = self.factors
            gibbs.sweep(self.ground.domain, factors.scopes, factors.potentials, places, self.random)
        return places


def _stepped(problem: Problem, weights: Floats, shares: Floats) -> Floats:
    """Take a damped Newton step on each weight, as if it moved its own cell alone."""
    misses, responses = problem.misses(shares), problem.responses(shares) + 0.5
    pulls = problem.precisions * responses
    gradient = pulls * misses + problem.stiffness * weights
    return weights - _STEP * gradient / (pulls * (responses + np.abs(misses)) + problem.stiffness)
