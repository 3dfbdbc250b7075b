"""Looking into another frame's octree from a moved block.

A block is a node two levels above the cells in question, 4 cells wide. Moved, its cells' surroundings lie within
6 x 6 x 6 cells of the other tree. Those are copied once into a dense window, where each look-up is one read.
"""

from itertools import product

import numpy as np

from bqe_codec.geometry.octree import FRACTION, OCTANTS, ONE, Octree, find_cube
from bqe_codec.geometry.solve import Vector
from bqe_codec.kernels.kernel import Array, inline, natural, wide

BLOCK = 2  # levels between a cell and its block
FULL_WEIGHT = ONE**3

# A kernel's scratch holds the 8 blocks that a moved block touches, then the window.
_WINDOW, _X, _Y = 8, 36, 6
_PARENTS = np.array(list(product(range(3), repeat=3)))  # of the window's cells
_PLACE = (_WINDOW + 2 * _PARENTS @ (_X, _Y, 1)).astype(np.uint8)
# For each octant of the first block at which the window may start: each parent's block, and its octant in that.
_VIA_BLOCK = ((OCTANTS[:, None] + _PARENTS >> 1) @ (4, 2, 1)).astype(np.uint8)
_VIA_OCTANT = ((OCTANTS[:, None] + _PARENTS & 1) @ (4, 2, 1)).astype(np.uint8)


def blocks_of(tree: Octree, level: int) -> tuple[Array, ...]:
    """What `cell_range` and `enter` need of the moving tree."""
    return tree.levels[level + BLOCK].centre, tree.levels[level + BLOCK].first, tree.levels[level + 1].first


def tables_of(tree: Octree, level: int) -> tuple[Array, ...]:
    """What `enter` needs of the other tree."""
    return tree.index, tree.levels[level + 2].children, tree.levels[level + 1].children


@inline
def cell_range(blocks: Array, b: int) -> tuple[int, int]:
    _, first_child, first_cell = blocks
    return natural(first_cell[natural(first_child[b])]), natural(first_cell[natural(first_child[b + 1])])


@inline
def enter(blocks: Array, b: int, move: Vector, tables: Array, level: int, scratch: Array) -> tuple[int, Vector]:
    """Fill the window for block `b`. Returns where the block's first cell lands, and the move's fraction of a cell."""
    index, of_blocks, of_parents = tables
    centre, whole = blocks[0], FRACTION + level
    mx, my, mz = move[0] >> whole, move[1] >> whole, move[2] >> whole
    x = (centre[b, 0] >> whole + BLOCK) + (mx >> BLOCK)
    y = (centre[b, 1] >> whole + BLOCK) + (my >> BLOCK)
    z = (centre[b, 2] >> whole + BLOCK) + (mz >> BLOCK)
    find_cube(index, level + BLOCK, x, y, z, scratch)
    start = (mx & 2) << 1 | my & 2 | (mz & 2) >> 1
    for p in range(len(_PLACE)):
        parent = natural(of_blocks[natural(scratch[_VIA_BLOCK[start, p]]), _VIA_OCTANT[start, p]])
        for k in range(4):
            to = wide(_PLACE[p]) + _X * (k >> 1) + _Y * (k & 1)
            scratch[to], scratch[to + 1] = of_parents[parent, 2 * k], of_parents[parent, 2 * k + 1]
    part = (move[0] >> level & ONE - 1, move[1] >> level & ONE - 1, move[2] >> level & ONE - 1)
    return _WINDOW + _X * (mx & 1) + _Y * (my & 1) + (mz & 1), part


@inline
def window_cell(centre: Array, i: int, level: int, first: int) -> int:
    whole = FRACTION + level
    return first + _X * (centre[i, 0] >> whole & 3) + _Y * (centre[i, 1] >> whole & 3) + (centre[i, 2] >> whole & 3)


@inline
def corner(scratch: Array, cell: int, k: int) -> int:
    """The other tree's node at corner `k` of the window's `cell`."""
    return natural(scratch[natural(cell) + _X * (k >> 2) + _Y * (k >> 1 & 1) + (k & 1)])


@inline
def trilinear(part: Vector, k: int) -> int:
    """Corner `k`'s weight, out of `FULL_WEIGHT`."""
    x, y, z = part
    return (x if k & 4 else ONE - x) * (y if k & 2 else ONE - y) * (z if k & 1 else ONE - z)
