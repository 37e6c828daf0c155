"""Central AIM and MST on pooled rows, after their papers, with `mbi` as the engine.

Runs in an environment of its own: `pip install "mbi>=2"`. It reads integer codes from one .npz
file, and writes the synthetic codes and its times to another.
"""

import argparse
import itertools
import math
import time
from collections import Counter

import jax
import numpy as np
from scipy.special import logsumexp

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)

import mbi  # noqa: E402

Clique = tuple[int, ...]

_MOST_CANDIDATE_CELLS = 10_000
_SCORING_ROWS = 400_000


class Curator:
    """Holds the rows, the noisy marginals and the model fitted to them."""

    def __init__(self, codes: np.ndarray, sizes: list[int], random: np.random.Generator) -> None:
        self.codes, self.sizes, self.random = codes, sizes, random
        self.domain = mbi.Domain([str(n) for n in range(len(sizes))], sizes)
        self.measurements: list[mbi.LinearMeasurement] = []
        self.model = None

    def cells(self, clique: Clique) -> int:
        return math.prod(self.sizes[n] for n in clique)

    def cell_of(self, codes: np.ndarray, clique: Clique) -> np.ndarray:
        index = 0
        for n in clique:
            index = index * self.sizes[n] + codes[n]
        return index

    def count(self, codes: np.ndarray, clique: Clique) -> np.ndarray:
        return np.bincount(self.cell_of(codes, clique), minlength=self.cells(clique))

    def measure(self, clique: Clique, sigma: float) -> None:
        noisy = self.random.normal(self.count(self.codes, clique), sigma)
        self.measurements.append(mbi.LinearMeasurement(noisy, tuple(map(str, clique)), sigma))

    def fit(self, iterations: int) -> None:
        self.model = mbi.estimation.MirrorDescent().estimate(
            self.domain, self.measurements, iters=iterations, warm_start=self.model
        )
        jax.clear_caches()  # Each structure is compiled anew, and the old ones only fill memory.

    def modelled(self, clique: Clique) -> np.ndarray:
        return np.asarray(self.model.project(tuple(map(str, clique))).datavector())

    def draw(self, rows: int) -> np.ndarray:
        columns = self.model.synthetic_data(rows).to_dict()
        return np.array([columns[name] for name in self.domain.attributes], np.int32)

    def draw_quickly(self, rows: int) -> np.ndarray:
        """Sum the variables out and draw them back in NumPy, where nothing has to be compiled."""
        cliques, count = self.model.potentials.cliques, len(self.sizes)
        order = [int(n) for n in mbi.junction_tree.make_junction_tree(self.domain, cliques)[1]]
        logs = [
            np.asarray(self.model.potentials[c].values).reshape(
                [size if str(n) in c else 1 for n, size in enumerate(self.sizes)]
            )
            for c in cliques
        ]
        conditionals, drawn = {}, np.zeros((count, rows), np.int32)
        for n in order:
            joint = sum(table for table in logs if table.shape[n] > 1) + np.zeros([1] * count)
            message = logsumexp(joint, axis=n, keepdims=True)
            logs = [*(table for table in logs if table.shape[n] == 1), message]
            conditionals[n] = np.exp(joint - message)
        for n in reversed(order):
            table = conditionals[n]
            given = tuple(v for v in range(count) if v != n and table.shape[v] > 1)
            running = np.moveaxis(table, n, -1).reshape(-1, table.shape[n]).cumsum(axis=1)
            lines = running[self.cell_of(drawn, given), :-1]
            drawn[n] = (lines < self.random.random((rows, 1))).sum(axis=1)
        return drawn

    def megabytes_with(self, clique: Clique) -> float:
        cliques = {m.clique for m in self.measurements} | {tuple(map(str, clique))}
        return mbi.junction_tree.hypothetical_model_size(self.domain, list(cliques))

    def ranked(self, scores: np.ndarray, epsilon: float, sensitivity: float) -> np.ndarray:
        """The first allowed entry of this order is a draw from the exponential mechanism."""
        gumbel = self.random.gumbel(size=len(scores))
        return np.argsort(-(epsilon * scores / (2 * sensitivity) + gumbel))


def aim(
    curator: Curator,
    rho: float,
    workload: list[Clique],
    megabytes: float,
    picks: int,
    refits: float,
) -> None:
    """With `picks` above 1, that many marginals with no column in common share one refit.

    Marginals get more of the budget than AIM would give them, if `refits` would not suffice.
    """
    columns = len(curator.sizes)
    uses = Counter(n for clique in workload for n in clique)
    subsets = {s for w in workload for k in (1, 2, 3) for s in itertools.combinations(w, k)}
    candidates = sorted(c for c in subsets if curator.cells(c) <= _MOST_CANDIDATE_CELLS)
    weights = np.array([sum(uses[n] for n in clique) for clique in candidates])
    cells = np.array([curator.cells(clique) for clique in candidates])
    truth = [curator.count(curator.codes, clique) for clique in candidates]

    cost = rho / (16 * columns)
    for n in range(columns):
        curator.measure((n,), math.sqrt(1 / (1.8 * cost)))
    left = rho - 0.9 * cost * columns
    curator.fit(1000)
    while left > 1e-9 * rho:
        # Exact projections would each be compiled; a large sample stands in for them.
        drawn = curator.draw_quickly(_SCORING_ROWS)
        scale = float(curator.model.total) / _SCORING_ROWS
        modelled = [scale * curator.count(drawn, clique) for clique in candidates]
        errors = np.array([np.abs(a - b).sum() for a, b in zip(truth, modelled, strict=True)])
        chosen: list[int] = []
        cost, refits = max(cost, left / (picks * refits)), max(refits - 1, 1)
        while len(chosen) < picks and left > 1e-9 * rho:
            cost = left if left < 2 * cost else cost
            left -= cost
            sigma = math.sqrt(1 / (1.8 * cost))
            noise = math.sqrt(2 / math.pi) * sigma * cells
            order = curator.ranked(weights * (errors - noise), math.sqrt(0.8 * cost), weights.max())
            taken = {n for place in chosen for n in candidates[place]}
            room = max(megabytes * (1 - left / rho), curator.megabytes_with((0,)))
            chosen.append(
                next(
                    place
                    for place in order
                    if not taken & set(candidates[place])
                    and curator.megabytes_with(candidates[place]) <= room
                )
            )
            curator.measure(candidates[chosen[-1]], sigma)
        curator.fit(1000)
        moves = [np.abs(curator.modelled(candidates[p]) - modelled[p]).sum() for p in chosen]
        if 2 * sum(move <= noise[p] for move, p in zip(moves, chosen, strict=True)) > len(chosen):
            cost *= 4
        print(f"{1 - left / rho:.0%} spent", [candidates[p] for p in chosen], flush=True)
    curator.fit(2500)


def mst(codes: np.ndarray, sizes: list[int], rho: float, random: np.random.Generator) -> np.ndarray:
    columns, share = len(sizes), rho / 3
    sigma = math.sqrt(columns / (2 * share))
    singles = [
        random.normal(np.bincount(c, minlength=k), sigma) for c, k in zip(codes, sizes, strict=True)
    ]
    # Values that do not stand clear of the noise become one.
    maps = [np.where(y >= 3 * sigma, np.cumsum(y >= 3 * sigma) - 1, -1) for y in singles]
    maps = [np.where(m < 0, m.max() + 1, m) for m in maps]
    merged = np.array([m[column] for m, column in zip(maps, codes, strict=True)])
    curator = Curator(merged, [int(m.max()) + 1 for m in maps], random)
    for n, (noisy, groups) in enumerate(zip(singles, maps, strict=True)):
        weights = np.bincount(groups) ** -0.5
        summed = np.bincount(groups, noisy) * weights
        curator.measurements.append(
            mbi.LinearMeasurement(summed, (str(n),), sigma, mbi.WeightedQuery(weights))
        )
    totals = np.average([y.sum() for y in singles], weights=1 / np.array(sizes))
    estimator = mbi.estimation.MirrorDescent()
    curator.model = estimator.estimate(curator.domain, curator.measurements, totals, iters=2500)

    margins = [curator.modelled((n,)) for n in range(columns)]
    pairs = list(itertools.combinations(range(columns), 2))
    independent = (np.outer(margins[a], margins[b]).ravel() / totals for a, b in pairs)
    errors = np.array(
        [
            np.abs(curator.count(merged, p) - q).sum()
            for p, q in zip(pairs, independent, strict=True)
        ]
    )
    part = np.arange(columns)
    for _ in range(columns - 1):
        order = curator.ranked(errors, math.sqrt(8 * share / (columns - 1)), 1)
        a, b = next(pairs[p] for p in order if part[pairs[p][0]] != part[pairs[p][1]])
        part[part == part[a]] = part[b]
        curator.measure((a, b), math.sqrt((columns - 1) / (2 * share)))
    curator.model = estimator.estimate(curator.domain, curator.measurements, totals, iters=10_000)

    drawn = curator.draw(codes.shape[1])
    for column, groups in zip(drawn, maps, strict=True):
        members, rare = np.argsort(groups, kind="stable"), column == groups.max()
        column[:] = members[column]
        column[rare] = random.choice(np.flatnonzero(groups == groups.max()), rare.sum())
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=("aim", "mst"))
    parser.add_argument("given")
    parser.add_argument("out")
    arguments = parser.parse_args()
    given, random = np.load(arguments.given), np.random.default_rng()
    codes, sizes, rho = (
        given["codes"].astype(np.int32),
        given["sizes"].tolist(),
        float(given["rho"]),
    )
    started = time.perf_counter(), time.process_time()
    if arguments.method == "mst":
        drawn = mst(codes, sizes, rho, random)
    else:
        curator, workload = Curator(codes, sizes, random), [*map(tuple, given["workload"].tolist())]
        aim(
            curator,
            rho,
            workload,
            float(given["megabytes"]),
            int(given["picks"]),
            float(given["refits"]),
        )
        drawn = curator.draw(codes.shape[1])
    seconds, cpu_seconds = time.perf_counter() - started[0], time.process_time() - started[1]
    np.savez_compressed(arguments.out, codes=drawn, seconds=seconds, cpu_seconds=cpu_seconds)


if __name__ == "__main__":
    main()
