"""Recolouring-based motion compensation (RMC): another frame's colours on this frame's voxels."""

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.kernel import Array, Kernel, Span, wide
from bqe_codec.geometry.lookup import (
    FULL_WEIGHT,
    blocks_of,
    cell_range,
    corner,
    enter,
    tables_of,
    trilinear,
    window_cell,
)
from bqe_codec.geometry.octree import ONE, Octree

_WEIGHT_SHIFT = 6
_LANES = 0xFFFF0000FFFF


@Kernel
def _recolour(span: Span, flow: Array, own: Array, other: Array, level: int, near: Array, out: Array) -> None:
    blocks, centre = own
    index, tables, words, shift = other
    for b in range(*span):
        move = (flow[b, 0] + shift[0], flow[b, 1] + shift[1], flow[b, 2] + shift[2])
        offset, part = enter(blocks, b, move, index, level, near)
        for i in range(*cell_range(blocks, b)):
            cell = window_cell(centre, i, level, offset)
            even = odd = 0  # two sums in each: Y and Cr, Cb and the weight
            for k in range(8):
                word, w = words[np.uint64(corner(tables, near, b, cell, k))], (trilinear(part, k) >> _WEIGHT_SHIFT) + 1
                even, odd = even + w * (word & _LANES), odd + w * (word >> 16 & _LANES)
            y, cr, cb, total = even & 0xFFFFFFFF, even >> 32, odd & 0xFFFFFFFF, odd >> 32
            unit, half = wide(np.uint32(1 << 31) // np.uint32(max(total, 1))), 1 << 30
            out[i, 0], out[i, 1], out[i, 2] = y * unit + half >> 31, cb * unit + half >> 31, cr * unit + half >> 31
            out[i, 3] = (total * ONE + (FULL_WEIGHT >> _WEIGHT_SHIFT) - 1) // (FULL_WEIGHT >> _WEIGHT_SHIFT)


def recolour(tree: Octree, other: Octree, flow: Tensor, level: int = 0, out: Tensor | None = None) -> Tensor:
    """(N, 4) int16: `other`'s interpolated YCbCr at each moved node, and a confidence up to about `ONE`.

    The confidence is the share of the interpolation's weight that fell on occupied cells; 0 means no match.
    `flow` is for the blocks of `level`.
    """
    centre = tree.levels[level].centre
    if out is None:
        out = centre.new_empty(len(centre), 4, dtype=torch.int16)
    theirs = (other.index, tables_of(other, level), other.levels[level].words, tree.shift_to(other))
    _recolour(len(flow), flow, (blocks_of(tree, level), centre), theirs, level, flow.new_empty(8 * len(flow)), out)
    return out
