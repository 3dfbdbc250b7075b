"""Points in Morton order, and how many octree nodes start among them.

The points are taken in chunks, so that every level is counted in one pass, and a GPU is asked for the sizes only once.
"""

import numpy as np
import torch
from torch import Tensor

from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, Kernel, Span, inline, natural, wide

Bounds = tuple[tuple[int, ...], tuple[int, ...]]  # the least and the greatest coordinate on each axis
_CHUNK = 64


def chunks_of(points: Tensor) -> int:
    return -(-len(points) // _CHUNK)


@inline
def chunk_range(chunk: int, points: Array) -> tuple[int, int]:
    return natural(chunk * _CHUNK), natural(min((chunk + 1) * _CHUNK, len(points)))


@Kernel
def _extremes(span: Span, voxels: Array, out: Array) -> None:
    for chunk in range(*span):
        begin, end = chunk_range(chunk, voxels)
        for axis in range(3):
            low = high = voxels[begin, axis]
            for i in range(begin, end):
                low, high = min(low, voxels[i, axis]), max(high, voxels[i, axis])
            out[axis * len(out) // 6 + chunk], out[(3 + axis) * len(out) // 6 + chunk] = low, ~high


def bounds_of(voxels: Tensor) -> Bounds:
    extremes = voxels.new_empty(6 * chunks_of(voxels))
    _extremes(chunks_of(voxels), voxels, extremes)
    least = extremes.view(6, -1).amin(1).tolist()
    return tuple(least[:3]), tuple(~value for value in least[3:])


@inline
def _spread_bits(value: int) -> int:
    value = (value | value << 32) & 0x1F00000000FFFF
    value = (value | value << 16) & 0x1F0000FF0000FF
    value = (value | value << 8) & 0x100F00F00F00F00F
    value = (value | value << 4) & 0x10C30C30C30C30C3
    return (value | value << 2) & 0x1249249249249249


@Kernel
def _keys(span: Span, voxels: Array, origin: tuple[int, int, int], index_bits: int, keys: Array) -> None:
    for i in range(*span):
        x, y, z = voxels[i, 0] - origin[0], voxels[i, 1] - origin[1], voxels[i, 2] - origin[2]
        key = _spread_bits(x) << 2 | _spread_bits(y) << 1 | _spread_bits(z)
        keys[i] = key << index_bits | i & (1 << index_bits) - 1


def sorted_keys(voxels: Tensor, origin: tuple[int, ...], bits: int) -> tuple[Tensor, Tensor]:
    """The sorted Morton keys of coordinates that have `bits` bits from `origin`, and each key's point."""
    keys, index_bits = recycled(voxels, len(voxels), dtype=torch.int64), len(voxels).bit_length()
    if voxels.is_cuda or 3 * bits + index_bits > 63:
        _keys(len(keys), voxels, origin, 0, keys)
        return keys.sort()
    _keys(len(keys), voxels, origin, index_bits, keys)  # NumPy sorts bare values several times as fast as torch
    packed, order = keys.numpy(), recycled(keys, len(keys))
    if (packed[1:] < packed[:-1]).any():  # a decoder's points often come in this order
        packed.sort()
    np.bitwise_and(packed, (1 << index_bits) - 1, out=order.numpy())
    packed >>= index_bits
    return keys, order


@inline
def changed_bits(keys: Array, i: int) -> int:
    """Point `i` starts a node of level `l` if any of these, from bit `3 l` up, is set."""
    return keys[i] ^ keys[natural(i - 1)] if i else wide(-1)


@Kernel
def _count_nodes(span: Span, keys: Array, levels: int, counts: Array) -> None:
    chunks = (len(counts) - 1) // levels
    for chunk in range(*span):
        begin, end = chunk_range(chunk, keys)
        for level in range(levels):
            found = wide(chunk == 0)
            for i in range(max(begin, 1), end):
                found += (keys[i] ^ keys[natural(i - 1)]) >> 3 * level != 0
            counts[1 + level * chunks + chunk] = found
        if chunk == 0:
            counts[0] = 0


def nodes_before(keys: Tensor, levels: int) -> Tensor:
    """(levels * chunks + 1,) int32: the nodes that start before each chunk of each level, lower levels' included."""
    counts = keys.new_empty(levels * chunks_of(keys) + 1, dtype=torch.int32)
    _count_nodes(chunks_of(keys), keys, levels, counts)
    return counts.cumsum(0, dtype=torch.int32)
