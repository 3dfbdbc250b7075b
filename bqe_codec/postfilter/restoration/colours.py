"""The children's colours: each is its parent's, plus learned shares of how nine neighbours differ from that.

They are the three faces and three edges on the child's side, and the three faces opposite. Luma has its own shares.
"""

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.octree import OCTANTS, ONE, STENCIL, TAPS
from bqe_codec.kernels.kernel import Array, Kernel, ScratchKernel, Span, inline, natural, wide
from bqe_codec.network.integer import UNIT, ZERO
from bqe_codec.postfilter.restoration.cells import COUNTS, Split

COLOUR_FEATURES = 80
TERMS = 9
SHARE_BITS = 8
_TOWARDS = np.array([*np.eye(3, dtype=int), *(1 - np.eye(3, dtype=int)), *-np.eye(3, dtype=int)])
# For each octant, its terms' taps of the stencil.
TAPS_OF = np.array([[STENCIL.tolist().index(way) for way in (_TOWARDS * (2 * o - 1)).tolist()] for o in OCTANTS])
# For each mask of children, where their mean lies on each axis.
_MASKS = np.arange(256)[:, None] >> np.arange(8) & 1
_MIDDLES = ZERO + UNIT * (_MASKS @ (2 * OCTANTS - 1)) // COUNTS.clip(1)[:, None]
_COMPANDED = np.minimum.reduce([(size := np.arange(1024)), size // 2 + 8, size // 4 + 20, size // 16 + 56])


@inline
def _compand(difference: int) -> int:
    size = _COMPANDED[min(abs(difference) >> 4, 1023)]
    return ZERO + (size if difference > 0 else -size)


@Kernel
def _features(span: Span, cells: Array, neighbours: Array, given: Array, step: tuple[int, int], out: Array) -> None:
    colour, masks, possible = given
    for row in range(*span):
        i = natural(cells[row])
        for tap in range(1, TAPS):
            there = neighbours[row, tap] < len(colour)
            j = natural(neighbours[row, tap] if there else i)
            out[row, tap - 1] = _compand(wide(colour[j, 0]) - colour[i, 0])
            out[row, 17 + tap] = ZERO + (8 * COUNTS[masks[j]] if there else -UNIT)
            if tap <= 6:
                out[row, 35 + tap] = _compand(abs(colour[j, 1] - colour[i, 1]) + abs(colour[j, 2] - colour[i, 2]))
                for k in range(3):
                    out[row, 39 + 3 * tap + k] = _MIDDLES[masks[j] if there else 0, k]
        for k in range(8):
            out[row, 60 + k] = ZERO + UNIT * (2 * (wide(masks[i]) >> k & 1) - 1)
        for k in range(3):
            out[row, 68 + k] = _MIDDLES[masks[i], k]
            out[row, 71 + k] = ZERO + UNIT * (wide(possible[i]) >> (4 >> k) & 1)
        count = COUNTS[masks[i]]
        out[row, 74], out[row, 75], out[row, 76] = ZERO + step[0], ZERO + step[1], ZERO + 16 * count - 48
        out[row, 77], out[row, 78] = ZERO + UNIT * (count == 1), ZERO + UNIT * (count == 2)
        out[row, 79] = ZERO + (colour[i, 0] - 128 * ONE >> 8)


@ScratchKernel
def _spread(span: Span, terms: Array, cells: Array, neighbours: Array, given: Array, out: Array) -> None:
    colour, first, slots, shares = given
    for row in range(*span):
        i = natural(cells[row])
        for tap in range(1, TAPS):
            j = natural(neighbours[row, tap] if neighbours[row, tap] < len(colour) else i)
            for k in range(3):
                terms[4 * tap + k] = colour[j, k] - colour[i, k]
        for child in range(natural(first[i]), natural(first[i + 1])):
            octant = slots[child] & 7
            y = cb = cr = 1 << SHARE_BITS - 1
            for t in range(TERMS):
                at, luma = 4 * natural(TAPS_OF[octant, t]), wide(shares[row, 2 * TERMS * octant + t]) - ZERO
                chroma = wide(shares[row, 2 * TERMS * octant + TERMS + t]) - ZERO
                y, cb, cr = y + luma * terms[at], cb + chroma * terms[at + 1], cr + chroma * terms[at + 2]
            out[child, 0] = min(max(colour[i, 0] + (y >> SHARE_BITS), 0), 256 * ONE - 1)
            out[child, 1] = min(max(colour[i, 1] + (cb >> SHARE_BITS), 0), 256 * ONE - 1)
            out[child, 2] = min(max(colour[i, 2] + (cr >> SHARE_BITS), 0), 256 * ONE - 1)


def open_neighbours(split: Split) -> Tensor:
    cells = split.cells
    return cells.tree.neighbours(0) if cells.step.halves else cells.tree.neighbours(0).index_select(0, cells.open)


def colour_features(split: Split, colours: Tensor, neighbours: Tensor) -> Tensor:
    """(M, COLOUR_FEATURES) uint8, from the cells' (V, 3) int16 YCbCr and their `open_neighbours`."""
    cells = split.cells
    out = torch.empty(len(cells.open), COLOUR_FEATURES, dtype=torch.uint8, device=colours.device)
    _features(len(out), cells.open, neighbours, (colours, split.masks, cells.possible), cells.step.conditions, out)
    return out


def spread(split: Split, colours: Tensor, neighbours: Tensor, shares: Tensor) -> Tensor:
    """The children's (C, 3) int16 colours, from the network's (M, 8 * 2 * TERMS) bytes."""
    slots = split.children[1]
    out = colours.index_select(0, slots >> 3)
    _spread(len(shares), split.cells.open, neighbours, (colours, split.first, slots, shares), out)
    return out
