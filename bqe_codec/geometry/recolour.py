"""Recolouring-based motion compensation (RMC): another frame's colours on this frame's voxels."""

import numpy as np
import torch
from torch import Tensor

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
from bqe_codec.kernels.kernel import Array, ScratchKernel, Span, natural, wide
from bqe_codec.kernels.lanes import four, quarters

_WEIGHT_SHIFT = 6
_FULL = FULL_WEIGHT >> _WEIGHT_SHIFT
_PER_WEIGHT = (1 << 31) // _FULL


@ScratchKernel
def _recolour(span: Span, scratch: Array, flow: Array, own: Array, other: Array, level: int, out: Array) -> None:
    blocks, centre = own
    tables, words, shift = other
    for b in range(*span):
        move = (flow[b, 0] + shift[0], flow[b, 1] + shift[1], flow[b, 2] + shift[2])
        first, part = enter(blocks, b, move, tables, level, scratch)
        for i in range(*cell_range(blocks, b)):
            cell = window_cell(centre, i, level, first)
            sums = four(0, 0, 0, 0)
            for k in range(8):
                sums = sums + quarters(words[corner(scratch, cell, k)]) * ((trilinear(part, k) >> _WEIGHT_SHIFT) + 1)
            unit = np.uint32(np.uint32(1 << 31) // np.uint32(max(sums[3], 1)))
            for k in range(4):  # one form for all four, so that they are worked out together
                scale, rounding = (wide(unit), 1 << 30) if k < 3 else (ONE * _PER_WEIGHT, (_FULL - 1) * _PER_WEIGHT)
                out[i, k] = natural(sums[k]) * scale + rounding >> 31


def recolour(tree: Octree, other: Octree, flow: Tensor, level: int = 0, out: Tensor | None = None) -> Tensor:
    """(N, 4) int16: `other`'s interpolated YCbCr at each moved node, and a confidence up to about `ONE`.

    The confidence is the share of the interpolation's weight that fell on occupied cells; 0 means no match.
    `flow` is for the blocks of `level`.
    """
    centre = tree.levels[level].centre
    if out is None:
        out = centre.new_empty(len(centre), 4, dtype=torch.int16)
    theirs = (tables_of(other, level), other.levels[level].words, tree.shift_to(other))
    _recolour(len(flow), flow, (blocks_of(tree, level), centre), theirs, level, out)
    return out
