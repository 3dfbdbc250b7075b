"""Hands one frame's large arrays on to a later frame.

Fresh pages cost more than filling them, and in malloc's heap these arrays would leave holes that a long sequence grows.
"""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

LARGE_FRAME = 3_000_000  # points; beyond this, memory matters more than time
_SMALLEST = 1 << 19  # bytes
_HEADROOM, _LOOSEST_FIT = 1.1, 1.3

_spare: deque[mmap.mmap] = deque(maxlen=48)  # the longest unused falls out


def recycled(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_empty(shape)`. Its memory is kept for another call once the tensor and all its views have gone."""
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if like.is_cuda or size < _SMALLEST:
        return like.new_empty(shape, dtype=dtype)
    array = np.frombuffer(block := _block(size), np.uint8, size)
    weakref.finalize(array, _spare.append, block)
    return torch.from_numpy(array).view(dtype).view(shape)


def _take(block: mmap.mmap) -> bool:
    try:
        _spare.remove(block)
    except ValueError:  # another thread was quicker
        return False
    return True


def _block(size: int) -> mmap.mmap:
    spare = sorted(_spare.copy(), key=len)
    for block in spare:
        if size <= len(block) <= _LOOSEST_FIT * size and _take(block):
            return block
    for block in spare:
        if size / 2 < len(block) < size:  # most likely outgrown
            _take(block)
    block = mmap.mmap(-1, int(_HEADROOM * size), mmap.MAP_PRIVATE)
    with suppress(OSError):  # a kernel without huge pages
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def forget_buffers() -> None:
    _spare.clear()
