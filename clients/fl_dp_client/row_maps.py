"""What each row contributes to each kind of query."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from fl_dp.models.binning import Binning
from fl_dp.models.marginals import Lines
from fl_dp.models.network import Network, mean_response
from fl_dp.protocol.queries import (
    Calibration,
    Choice,
    Covariance,
    Evaluation,
    Examples,
    Gradient,
    Marginals,
    Norms,
    Summed,
)
from fl_dp.values import Floats, Integers
from fl_dp_client import exact, examples
from fl_dp_client.blocks import Block
from fl_dp_client.contributions import OuterSquares, TableCells, Vectors
from fl_dp_client.core import Contributions, RowMap
from fl_dp_client.examples import ExampleTable
from fl_dp_client.records import Selection

_MARGINAL_BLOCK_ROWS = 16_384


class RowMaps:
    """Maps the rows of one selection, and keeps what the next round is likely to need again."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._table: ExampleTable | None = None

    def of(self, query: Summed) -> RowMap:
        if isinstance(query, Marginals):
            return _marginals(query, self._selection)
        if isinstance(query, Covariance):
            usable = examples.with_target(self._selection, query.target)
            return RowMap(usable.persons, partial(_squares, query, usable), examples.BLOCK_ROWS)

        table = self._examples(query.examples)
        contribute: Callable[[Block], Contributions]
        if isinstance(query, Gradient):
            return _gradients(query.network, table)
        if isinstance(query, Norms):
            contribute = partial(_norm_bins, query, table)
        elif isinstance(query, Calibration):
            contribute = partial(_calibration_terms, query, table)
        else:
            contribute = partial(_evaluation_terms, query, table)
        return RowMap(table.persons, contribute, examples.BLOCK_ROWS)

    def exact_tables(self, query: Choice) -> list[Floats]:
        """Return each table as its first axis by all its others."""
        tables, counts = query.layout(), np.zeros(query.cells)
        for start in range(0, len(self._selection.rows), _MARGINAL_BLOCK_ROWS):
            block = slice(start, start + _MARGINAL_BLOCK_ROWS)
            counts += tables.count(_levels(query.binnings, self._selection, block))
        parts = zip(tables.split(counts), tables.shapes, strict=True)
        return [part.reshape(shape[0], -1) for part, shape in parts]

    def _examples(self, recipe: Examples) -> ExampleTable:
        if self._table is None or self._table.recipe != recipe:
            self._table = None  # Free the old inputs before making the new.
            self._table = ExampleTable.of(self._selection, recipe)
        return self._table


def _marginals(query: Marginals, selection: Selection) -> RowMap:
    tables, weights = query.layout(), query.weights

    def cells(block: Block) -> TableCells:
        return TableCells(tables, weights, _levels(query.binnings, selection, block.positions))

    def finish(counts: Floats) -> Floats:
        return tables.centred(counts) * tables.for_cells(weights) if query.centring else counts

    return RowMap(selection.persons, cells, _MARGINAL_BLOCK_ROWS, False, finish, query.rounding)


def _levels(
    binnings: Sequence[Binning], selection: Selection, positions: Integers | slice
) -> Lines:
    column, lines = partial(selection.column, positions=positions), []
    # A column comes at several levels, one after the other, and is cut into cells only once.
    for _, group in groupby(binnings, lambda own: (own.column, own.since, own.edges)):
        alike = list(group)
        cells = alike[0].cells_in(column)
        lines += [np.array(binning.levels, np.int16).take(cells) for binning in alike]
    return lines


def _squares(query: Covariance, selection: Selection, block: Block) -> OuterSquares:
    return OuterSquares(examples.encode(selection, query.encoding, block.positions))


def _gradients(network: Network, table: ExampleTable) -> RowMap:
    from fl_dp_client import gradients  # torch and Opacus take seconds to import.

    engine = gradients.engine_for(network.link, network.shapes)
    engine.load(network.weights)
    contribute = partial(engine.gradients, table.inputs, table.targets)
    return RowMap(table.persons, contribute, gradients.BLOCK_ROWS, network.has_hidden_layers)


def _norm_bins(query: Norms, table: ExampleTable, block: Block) -> Vectors:
    norms = np.hypot(Vectors(table.inputs_at(block.positions).astype(np.float64)).norms(), 1)
    owners = block.owners
    bins = np.searchsorted(query.edges[1:-1], np.bincount(owners, norms))
    # A person's rows share the person's one count.
    return Vectors(np.eye(query.width)[bins[owners]] / np.bincount(owners)[owners, None])


def _outputs_and_truth(
    network: Network, table: ExampleTable, block: Block
) -> tuple[Floats, Floats]:
    truth = table.targets[block.positions, None]
    if network.link == "softmax":
        truth = (truth == np.arange(network.outputs)).astype(np.float64)
    return exact.forward(network.weights, table.inputs_at(block.positions)), truth


def _calibration_terms(query: Calibration, table: ExampleTable, block: Block) -> Vectors:
    link, count = query.network.link, query.network.outputs
    outputs, truth = _outputs_and_truth(query.network, table, block)
    response = mean_response(link, outputs)
    stretch = (outputs - query.centre) / query.spread
    held = stretch / np.maximum(Vectors(stretch).norms(), 1)[:, None]

    if link == "identity":
        slopes = np.ones((len(outputs), 1, 1))
    else:
        slopes = response[:, :, None] * (np.eye(count) - response[:, None, :])
    by_change = np.concatenate([slopes, slopes @ stretch[:, :, None]], axis=2)
    terms = np.concatenate([(truth - response)[:, :, None], by_change * query.curvature_weight], 2)
    terms = np.concatenate([terms, held[:, None, :] @ terms], axis=1)
    return Vectors(np.hstack([terms[:, :, 0], terms[:, :, 1:].reshape(len(terms), -1)]))


def _evaluation_terms(query: Evaluation, table: ExampleTable, block: Block) -> Vectors:
    outputs, truth = _outputs_and_truth(query.network, table, block)
    response = mean_response(query.network.link, outputs)
    lines = np.zeros((len(block.positions), *query.shape))
    for output, edges in enumerate(map(np.array, query.edges)):
        predicted, actual = response[:, output], truth[:, output]
        bins = np.searchsorted(edges[1:-1], predicted, side="right")
        if query.network.link == "identity":
            whole, most = (actual - predicted) / query.largest_residual, query.outlier_factor**2
            residual, gain = np.clip(whole, -1, 1), (np.clip(whole**2, 1, most) - 1) / (most - 1)
            terms = [np.ones_like(residual), residual, np.zeros_like(residual)]
            lines[:, output, -1] = np.column_stack([residual**2, residual**4, gain])
        else:
            terms = [1 - actual, actual, (predicted - edges[bins]) / np.diff(edges)[bins] - 0.5]
        lines[np.arange(len(lines)), output, bins] = np.column_stack(terms)
    return Vectors(lines.reshape(len(lines), -1))
