"""The geometry networks' input, in bytes, for each cell that leaves a choice.

First come the 5 x 5 x 5 cells around it, then how thick their planes are and the step. A step that halves adds what
the step before believed, and how much of each child the frames at 1, at 2 and at 3 to 4 cover.
"""

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK, blocks_of, cell_range
from bqe_codec.geometry.octree import FRACTION, find
from bqe_codec.kernels.kernel import Array, Kernel, ScratchKernel, Span, inline, natural, wide
from bqe_codec.network.integer import UNIT, ZERO
from bqe_codec.postfilter.restoration.cells import Cells, plane_of
from bqe_codec.postfilter.restoration.sightings import WHOLE_BITS, add_cover

_STEP, _THICKNESS, _BELIEFS, _COVER = 125, 128, 128, 136  # a step has either thicknesses or beliefs
UNEVEN_FEATURES, HALVING_FEATURES = 144, 168
_GROUPS = np.array([0, 2, 4, 8])  # where each starts among the sightings
_RECIPROCALS = 4096 // np.arange(5).clip(1)
# Eight bits as eight inputs.
_SPREAD = (ZERO + UNIT * (np.arange(256)[:, None] >> np.arange(8) & 1)).astype(np.uint8).view("<i8")[:, 0].copy()


@Kernel
def _block_masks(span: Span, blocks: Array, centre: Array, out: Array) -> None:
    for b in range(*span):
        mask = 0
        for i in range(*cell_range(blocks, b)):
            x, y, z = centre[i, 0] >> FRACTION & 3, centre[i, 1] >> FRACTION & 3, centre[i, 2] >> FRACTION & 3
            mask |= wide(1) << 16 * x + 4 * y + z
        out[b] = mask


@inline
def _plane(lines: Array, x: int, y: int, z: int) -> int:
    bits = 0
    for k in range(5):
        bits |= (wide(lines[natural(8 * x + y + k)]) >> z & 31) << 5 * k
    return bits


@ScratchKernel
def _surroundings(span: Span, lines: Array, blocks: Array, tree: Array, rows: Array, words: Array) -> None:
    """`lines` hold the 8 x 8 x 8 cells around a block, as a byte for each line along z."""
    index, masks, centre = tree
    whole = FRACTION + BLOCK
    for b in range(*span):
        u, v, w = blocks[0][b, 0] >> whole, blocks[0][b, 1] >> whole, blocks[0][b, 2] >> whole
        for p in range(3):
            for q in range(3):
                below = masks[find(index, BLOCK, u + p - 1, v + q - 1, w - 1)]
                level = masks[find(index, BLOCK, u + p - 1, v + q - 1, w)]
                above = masks[find(index, BLOCK, u + p - 1, v + q - 1, w + 1)]
                for x in range(max(4 * p - 2, 0), min(4 * p + 2, 8)):
                    for y in range(max(4 * q - 2, 0), min(4 * q + 2, 8)):
                        at = 16 * (x + 2 & 3) + 4 * (y + 2 & 3)
                        lines[8 * x + y] = below >> at + 2 & 3 | (level >> at & 15) << 2 | (above >> at & 3) << 6
        for i in range(*cell_range(blocks, b)):
            if rows[i] >= 0:
                x, y, z = centre[i, 0] >> FRACTION & 3, centre[i, 1] >> FRACTION & 3, centre[i, 2] >> FRACTION & 3
                middle, row = _plane(lines, x + 2, y, z), natural(rows[i])
                low = _plane(lines, x, y, z) | _plane(lines, x + 1, y, z) << 25 | (middle & 0x3FFF) << 50
                high = middle >> 14 | _plane(lines, x + 3, y, z) << 11 | _plane(lines, x + 4, y, z) << 36
                for k in range(8):
                    words[row, k], words[row, 8 + k] = _SPREAD[low >> 8 * k & 255], _SPREAD[high >> 8 * k & 255]


@Kernel
def _thicknesses(span: Span, cells: Array, centre: Array, starts: Array, beliefs: Array, out: Array) -> None:
    for row in range(*span):
        i = natural(cells[row])
        for axis in range(3):
            plane = plane_of(centre, i, axis) - 2
            for k in range(5):
                thick = starts[axis, plane + k + 1] - starts[axis, plane + k] > 1
                out[row, _THICKNESS + 5 * axis + k] = ZERO + thick * (2 * UNIT if k == 2 else UNIT)
        out[row, _THICKNESS + 15] = ZERO + (wide(beliefs[i, 0]) - ZERO >> 1)


@ScratchKernel
def _evidence(span: Span, sums: Array, cells: Array, seen: Array, origin: Array, depth: int, out: Array) -> None:
    centre, roots, beliefs = cells
    for i in range(*span):
        x, y, z = centre[i, 0] >> FRACTION, centre[i, 1] >> FRACTION, centre[i, 2] >> FRACTION
        cell, root = (x + origin[0], y + origin[1], z + origin[2]), natural(roots[i])
        for k in range(8):
            out[i, _BELIEFS + k] = ZERO + (wide(beliefs[i, k]) - ZERO >> 1)
        for group in range(3):
            found = 0
            for k in range(8):
                sums[k] = 0
            for column in range(_GROUPS[group], _GROUPS[group + 1]):
                if seen[root, column]:
                    found += 1
                    add_cover(wide(seen[root, column]), cell, depth, sums)
            for k in range(8):
                mean = sums[k] * _RECIPROCALS[found] >> WHOLE_BITS + 12 - 7
                out[i, _COVER + 8 * group + k] = ZERO + (mean - 96 if found else 0)
            out[i, _COVER + 24 + group] = ZERO + 16 * found
        for k in range(3):
            out[i, _COVER + 27 + k] = ZERO + UNIT * (2 * (cell[k] & 1) - 1) * (depth > 0)
        out[i, _COVER + 30] = out[i, _COVER + 31] = ZERO


def geometry_features(cells: Cells, seen: Tensor) -> Tensor:
    """(M, features) uint8. `seen` holds the decoded voxels' `sightings`."""
    tree, step = cells.tree, cells.step
    centre, blocks = tree.levels[0].centre, blocks_of(tree, 0)
    out = cells.anchors.new_empty(len(cells.open), HALVING_FEATURES if step.halves else UNEVEN_FEATURES)
    masks = centre.new_zeros(len(blocks[0]) + 1, dtype=torch.int64)
    _block_masks(len(blocks[0]), blocks, centre, masks)
    _surroundings(len(blocks[0]), blocks, (tree.index, masks, centre), cells.rows, out.view(torch.int64))
    for column, value in enumerate((*step.conditions, UNIT * step.last), _STEP):
        out[:, column] = ZERO + value
    if step.halves:
        _evidence(len(out), (centre, cells.roots, cells.beliefs), seen, tree.origin, step.depth, out)
    else:
        _thicknesses(len(out), cells.open, centre, cells.starts, cells.beliefs, out)
    return out
