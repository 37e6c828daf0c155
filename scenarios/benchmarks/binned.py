"""A table as integer codes, on which fl-dp and its peers are compared, and the error measure."""

import itertools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from tables import Table

BINS = 32

_MOST_TRIPLES = 2_300


@dataclass(frozen=True)
class Binned:
    table: Table
    blanks: dict[str, bool]
    """Whether the column has a last code for missing values."""

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(table, {name: bool(table.rows[name].isna().any()) for name in table.columns})

    def values(self, name: str) -> int:
        column = self.table.columns[name]
        if column["type"] == "categorical":
            return len(column["values"])
        span = column["max"] - column["min"]
        return int(span) + 1 if column["type"] == "integer" and span < BINS else BINS

    @property
    def sizes(self) -> list[int]:
        return [self.values(name) + blank for name, blank in self.blanks.items()]

    def codes(self, rows: pd.DataFrame) -> np.ndarray:
        """Cut numbers into even bins between the schema's bounds. One line for each column."""
        lines = []
        for name, column in self.table.columns.items():
            count = self.values(name)
            if column["type"] == "categorical":
                line = pd.Index(column["values"]).get_indexer(rows[name]).astype(float)
            else:
                span = column["max"] - column["min"] + (column["type"] == "integer")
                numbers = rows[name].to_numpy(float, na_value=np.nan)
                line = np.floor((numbers - column["min"]) * count / (span or 1)).clip(0, count - 1)
            lines.append(np.where(rows[name].isna(), count - 1 + self.blanks[name], line))
        return np.array(lines, np.int32)

    def as_study(self) -> tuple[dict[str, dict[str, Any]], pd.DataFrame]:
        """Return the codes as columns and rows for fl-dp, which then sees what the peers see."""
        columns, rows = {}, {}
        for name, line in zip(self.blanks, self.codes(self.table.rows), strict=True):
            count, labelled = self.values(name), self.table.columns[name]["type"] == "categorical"
            columns[name] = {"missing": self.blanks[name]} | (
                {"type": "categorical", "values": list(range(count))}
                if labelled
                else {"type": "integer", "min": 0, "max": count - 1}
            )
            rows[name] = pd.Series(line, dtype="Int64").mask(line == count)
        return columns, pd.DataFrame(rows)

    def codes_from_study(self, rows: pd.DataFrame) -> np.ndarray:
        return np.array(
            [rows[n].astype(float).fillna(self.values(n)) for n in self.blanks], np.int32
        )

    @property
    def triples(self) -> np.ndarray:
        """All of them, or a fixed random choice where the table is wide."""
        every = np.array(list(itertools.combinations(range(len(self.blanks)), 3)))
        return every[np.sort(np.random.default_rng(0).permutation(len(every))[:_MOST_TRIPLES])]


def mean_error(real: np.ndarray, made: np.ndarray, sizes: list[int], cliques: np.ndarray) -> float:
    """The L1 distance between the two tables' shares, from 0 to 2, averaged over the cliques."""

    def shares(codes: np.ndarray, clique: np.ndarray) -> np.ndarray:
        index, cells = 0, 1
        for n in clique:
            index, cells = index * sizes[n] + codes[n], cells * sizes[n]
        return np.bincount(index, minlength=cells) / codes.shape[1]

    return float(np.mean([np.abs(shares(real, c) - shares(made, c)).sum() for c in cliques]))
