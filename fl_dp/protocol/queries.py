"""Queries: declarative maps from a person's rows to a vector, of which the server gets a total.

A query states its `width` and its `bound`: the L2 norm to which a site clips each person. The
bound never sees records. Nor does privacy rest on it being right, since the site both clips
to it and scales its noise by it; a wrong bound costs accuracy alone.
"""

import math
from itertools import combinations
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fl_dp.mechanisms.noisy_sum import FLOAT32_SLACK, MOST_ROWS_PER_SITE
from fl_dp.models.arrays import Matrix
from fl_dp.models.binning import Binning
from fl_dp.models.encoding import Encoding
from fl_dp.models.marginals import Tables
from fl_dp.models.network import Network, unflatten
from fl_dp.study import limits
from fl_dp.study.columns import Name
from fl_dp.values import Floats, Frozen

_Norm = Annotated[float, Field(ge=1e-6, le=1e9)]
_Edges = Annotated[tuple[float, ...], Field(min_length=2, max_length=256)]
_Clique = Annotated[tuple[int, ...], Field(min_length=1, max_length=limits.MOST_TABLE_AXES)]
_Cliques = Annotated[tuple[_Clique, ...], Field(min_length=1, max_length=limits.MOST_COLUMNS**2)]
_Share = Annotated[float, Field(ge=0, le=1)]


class _OnTables(Frozen):
    binnings: tuple[Binning, ...] = Field(min_length=1, max_length=16 * limits.MOST_COLUMNS)
    cliques: _Cliques | Literal["all pairs"]
    """Positions in `binnings`."""

    @model_validator(mode="after")
    def _cliques_exist(self) -> Self:
        if self.cliques == "all pairs" and len(self.binnings) > limits.MOST_COLUMNS:
            raise ValueError("too many pairs")
        places = {place for clique in self.tables for place in clique}
        if not places or not places <= set(range(len(self.binnings))):
            raise ValueError("a clique names no column")
        return self

    @property
    def tables(self) -> list[tuple[int, ...]]:
        if self.cliques == "all pairs":
            return list(combinations(range(len(self.binnings)), 2))
        return list(self.cliques)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        sizes = [binning.size for binning in self.binnings]
        return [tuple(sizes[place] for place in clique) for clique in self.tables]

    @property
    def columns(self) -> set[str]:
        return {column for binning in self.binnings for column in binning.columns}

    @property
    def cells(self) -> int:
        return sum(map(math.prod, self.shapes))

    def layout(self) -> Tables:
        return Tables([np.zeros(binning.size) for binning in self.binnings], self.tables)


class Centring(Frozen):
    """See `fl_dp.models.marginals`."""

    centres: tuple[tuple[_Share, ...], ...]
    """For each binning and level."""
    weights: tuple[_Share, ...]
    """For each table."""
    radius: _Norm
    """A row that adds more than this is scaled down."""


class Marginals(_OnTables):
    """Counts of rows in each cell of some tables; with `centring`, centred and weighted."""

    kind: Literal["marginals"] = "marginals"
    centring: Centring | None = None

    @model_validator(mode="after")
    def _centring_fits(self) -> Self:
        if (own := self.centring) and (
            list(map(len, own.centres)) != [binning.size for binning in self.binnings]
            or len(own.weights) != len(self.tables)
            or max(map(sum, own.centres)) > 1
        ):
            raise ValueError("the centring does not fit the tables")
        return self

    @property
    def width(self) -> int:
        return self.cells

    @property
    def weights(self) -> Floats:
        return np.array(self.centring.weights) if self.centring else np.ones(len(self.tables))

    def layout(self) -> Tables:
        if self.centring is None:
            return super().layout()
        return Tables([np.array(centre) for centre in self.centring.centres], self.tables)

    @property
    def rounding(self) -> float:
        """How much further centring a site's exact counts in float64 can part two neighbours.

        Each axis sums its levels, multiplies and subtracts, and at most doubles a row's length.
        """
        if self.centring is None:
            return 0.0
        reaches = [2 ** len(shape) * (sum(shape) + 2 * len(shape) + 2) for shape in self.shapes]
        return 2.01 * MOST_ROWS_PER_SITE * 2.0**-53 * math.hypot(*(self.weights * reaches))

    def bound(self, rows_per_person: int) -> float:
        # At worst, all of a person's rows share one cell of each table.
        radius = self.centring.radius if self.centring else math.sqrt(len(self.tables))
        return rows_per_person * radius + self.rounding

    def unpack(self, total: Floats) -> list[Floats]:
        return unflatten(total, self.shapes)


class Choice(_OnTables):
    """A 1 for the table whose first axis its others say most about, by a private choice.

    It is no sum, so only a site that holds all the rows answers it.
    """

    kind: Literal["choice"] = "choice"

    @model_validator(mode="after")
    def _can_be_counted(self) -> Self:
        if self.cells > limits.MOST_VALUES:
            raise ValueError("the tables are too large")
        return self

    @property
    def width(self) -> int:
        return len(self.tables)

    def bound(self, rows_per_person: int) -> float:
        return 1.0


class Covariance(Frozen):
    """The sum of xxᵀ over encoded rows that have a target, as its upper triangle.

    Entries off the diagonal are scaled by √2, which uses the whole bound and halves their noise.
    """

    kind: Literal["covariance"] = "covariance"
    encoding: Encoding
    target: Name
    radius: _Norm

    @property
    def columns(self) -> set[str]:
        return {*self.encoding.columns, self.target}

    @property
    def width(self) -> int:
        return (self.encoding.width + 1) * (self.encoding.width + 2) // 2

    def bound(self, rows_per_person: int) -> float:
        return self.radius**2

    def unpack(self, total: Floats) -> Floats:
        side = self.encoding.width + 1
        upper = np.zeros((side, side))
        upper[np.triu_indices(side)] = total
        return np.diag(upper.diagonal()) + (np.triu(upper, 1) + np.triu(upper, 1).T) / math.sqrt(2)


class Examples(Frozen):
    """How rows become a network's inputs and targets. Rows without a target count for nothing."""

    encoding: Encoding
    projection: Matrix
    """Inputs × (features + 1), applied to the encoded row."""
    target: Name
    target_centre: float = 0.0
    target_scale: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _projection_fits(self) -> Self:
        fits = self.projection.columns == self.encoding.width + 1
        if not fits or not 1 <= self.projection.rows <= limits.MOST_FEATURES:
            raise ValueError("the projection does not fit the encoding")
        return self


class _OnExamples(Frozen):
    examples: Examples

    @property
    def columns(self) -> set[str]:
        return {*self.examples.encoding.columns, self.examples.target}


class Norms(_OnExamples):
    """A histogram of persons, by the summed norms of their inputs (each with a constant 1)."""

    kind: Literal["norms"] = "norms"
    edges: _Edges

    @property
    def width(self) -> int:
        return len(self.edges) - 1

    def bound(self, rows_per_person: int) -> float:
        return 1.0


class _OnNetwork(_OnExamples):
    network: Network

    @model_validator(mode="after")
    def _network_fits(self) -> Self:
        if self.network.inputs != self.examples.projection.rows:
            raise ValueError("the network does not fit the projection")
        return self


class Gradient(_OnNetwork):
    """The sum of clipped gradients of the loss: one step of DP-SGD, or several local ones."""

    kind: Literal["gradient"] = "gradient"
    clip: _Norm
    local_step_size: float = Field(default=0.0, ge=0, le=1e6)
    """Between local steps, a site moves the weights by this multiple of its noisy sum."""

    @property
    def width(self) -> int:
        return self.network.size

    def bound(self, rows_per_person: int) -> float:
        return self.clip * (1 + FLOAT32_SLACK) if self.network.has_hidden_layers else self.clip


class Calibration(_OnNetwork):
    """Unclipped sums from which the server takes a Newton step on the outputs' scale and shift.

    With u = (outputs − centre) / spread, held within ±1 across all outputs, and J = [I, u], a
    row gives Jᵀ(target − response), and the derivative of that by a shift and by a stretch.
    """

    kind: Literal["calibration"] = "calibration"
    centre: tuple[float, ...]
    spread: _Norm
    largest_residual: _Norm
    curvature_weight: _Norm

    @model_validator(mode="after")
    def _centre_fits(self) -> Self:
        if len(self.centre) != self.network.outputs or len(self.centre) > limits.MOST_CLASSES:
            raise ValueError("the centre does not fit the network")
        return self

    @property
    def width(self) -> int:
        return (self.network.outputs + 1) * (self.network.outputs + 2)

    def bound(self, rows_per_person: int) -> float:
        return rows_per_person * self.largest_residual * math.sqrt(2)

    def unpack(self, total: Floats) -> tuple[Floats, Floats]:
        side = self.network.outputs + 1
        score, curvature = unflatten(total, [(side,), (side, side)])
        return score, curvature / self.curvature_weight


class Evaluation(_OnNetwork):
    """For each output, sums in each bin of its response.

    Classes: rows of another class, rows of this class, and the responses' offsets from the
    bin's middle, in bin widths. Quantities: rows and residuals, capped at and measured in
    `largest_residual`; then, in one further line, their squares and fourth powers, and what the
    squares would gain from a cap `outlier_factor` times as high, as a share of the most they could.
    """

    kind: Literal["evaluation"] = "evaluation"
    edges: tuple[_Edges, ...]
    largest_residual: _Norm = 1.0
    outlier_factor: float = Field(default=2.0, ge=2, le=1e6)

    @model_validator(mode="after")
    def _edges_fit(self) -> Self:
        ascending = all((np.diff(line) > 0).all() for line in self.edges)
        even = len({len(line) for line in self.edges}) == 1
        if len(self.edges) != self.network.outputs or not (ascending and even):
            raise ValueError("the edges do not fit the network")
        return self

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.edges), len(self.edges[0]) - (self.network.link != "identity"), 3

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def bound(self, rows_per_person: int) -> float:
        squared = 5 if self.network.link == "identity" else 1.25
        return rows_per_person * math.sqrt(squared * len(self.edges))


Summed = Marginals | Covariance | Norms | Gradient | Calibration | Evaluation
Query = Annotated[Summed | Choice, Field(discriminator="kind")]
