"""Four int32 values that one instruction works on, for kernels.

They can be indexed, and added, subtracted, multiplied or shifted down, by one another or by an integer on the right.
They wrap around. These definitions say what they mean; `lanes_lowering` compiles them.
"""

from typing import Any

import numpy as np

Lanes = Any


def four(a: int, b: int, c: int, d: int) -> Lanes:
    return np.array([a, b, c, d]).astype(np.int32)


def row_of_four(rows: Any, i: int) -> Lanes:
    """Row `i`, which is not negative, of a contiguous (N, 4) int32 array."""
    return rows[i].copy()


def quarters(word: int) -> Lanes:
    """The unsigned 16-bit parts of an int64, lowest first."""
    return four(*(word >> shift & 0xFFFF for shift in (0, 16, 32, 48)))
