"""A kernel's arguments as 64-bit words, laid out alike for the CPU and CUDA.

An integer is one word, and a float the bits of one. A tensor is its address, its shape and, unless it is contiguous,
its strides in elements. A tuple is its items in turn.
"""

import operator
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

_FLOAT, _WORD = struct.Struct("d"), struct.Struct("q")
_FIXED_WIDTHS = (3, 4, 8)  # of positions, colours and children: as constants, they save multiplications


class ArrayType(NamedTuple):
    dtype: str
    dimensions: int
    contiguous: bool
    width: int  # the last dimension if it is compiled in, or else 0


class Scratch(NamedTuple):
    """So many int32 values for each thread, which take no words."""

    size: int


Type = Any  # `int`, `float`, an `ArrayType`, `Scratch`, or a list of types for a tuple


def flatten(values: tuple[Any, ...], words: list[int], kinds: list[Any]) -> None:
    """Append the words of `values`, and what selects the compiled kernel. This is most of what a launch costs."""
    kinds.append(len(values))
    for value in values:
        if type(value) is int:
            kinds.append(int)
            words.append(value)
        elif isinstance(value, tuple):
            flatten(value, words, kinds)
        elif isinstance(value, Tensor):
            shape, contiguous = value.shape, value.is_contiguous()
            width = shape[-1] if len(shape) > 1 and shape[-1] in _FIXED_WIDTHS else 0
            kinds.append((value.get_device(), value.dtype, len(shape), contiguous, width))
            words.append(value.data_ptr())
            words += shape
            if not contiguous:
                words += value.stride()
        elif isinstance(value, float | np.floating):
            kinds.append(float)
            words += _WORD.unpack(_FLOAT.pack(value))
        else:
            kinds.append(int)
            words.append(operator.index(value))


def devices_of(kinds: list[Any]) -> set[int]:
    """The GPUs' indices, and -1 for the CPU."""
    return {kind[0] for kind in kinds if isinstance(kind, tuple)}


def types_of(kinds: Iterator[Any]) -> Type:
    kind = next(kinds)
    if isinstance(kind, int):
        return [types_of(kinds) for _ in range(kind)]
    return ArrayType(str(kind[1]).removeprefix("torch."), *kind[2:]) if isinstance(kind, tuple) else kind


def addresses(of: Type) -> list[bool]:
    """For each word, whether it is an address."""
    if isinstance(of, list):
        return [word for item in of for word in addresses(item)]
    if isinstance(of, ArrayType):
        return [True] + [False] * of.dimensions * (1 if of.contiguous else 2)
    return [] if isinstance(of, Scratch) else [False]
