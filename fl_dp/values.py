"""Building blocks for data that is stored or sent: immutable, closed and finite."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

Real = Annotated[float, Field(strict=True)]
Whole = Annotated[int, Field(strict=True)]

Buffer = bytes | memoryview

Hex32 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""A hash or public key of 32 bytes."""

Signature = Annotated[str, Field(pattern=r"^[0-9a-f]{128}$")]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def to_file_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"


def same(stored: object, derived: object, tolerance: float = 1e-14) -> bool:
    """Compare, allowing for the last digits in which two machines' maths libraries differ."""
    if isinstance(stored, float) and isinstance(derived, float):
        return math.isclose(stored, derived, rel_tol=tolerance)
    if isinstance(stored, Frozen) and isinstance(derived, Frozen):
        return same(list(stored), list(derived), tolerance)
    if isinstance(stored, tuple | list) and isinstance(derived, tuple | list):
        pairs = zip(stored, derived, strict=False)
        return len(stored) == len(derived) and all(same(a, b, tolerance) for a, b in pairs)
    return stored == derived
