"""Looking into another frame's octree from a moved block.

A block is a node two levels above the cells in question, 4 cells wide. Moved, it touches at most 2 x 2 x 2 of the
other tree's blocks, which are found once; each cell's 8 surrounding cells are then two table look-ups each.
"""

import numpy as np

from bqe_codec.geometry.kernel import Array, inline, wide
from bqe_codec.geometry.octree import FRACTION, ONE, Octree, find
from bqe_codec.geometry.solve import Vector

BLOCK = 2  # levels between a cell and its block
FULL_WEIGHT = ONE**3


def blocks_of(tree: Octree, level: int) -> tuple[Array, ...]:
    """What `cell_range` and `enter` need of the moving tree."""
    return tree.levels[level + BLOCK].centre, tree.levels[level + BLOCK].first, tree.levels[level + 1].first


def tables_of(tree: Octree, level: int) -> tuple[Array, ...]:
    """What `corner` needs of the other tree. Flat arrays keep multiplications out of its chain of look-ups."""
    return tuple(tree.levels[above].children.flatten() for above in (level + 2, level + 1))


@inline
def cell_range(blocks: Array, b: int) -> tuple[int, int]:
    _, first_child, first_cell = blocks
    return wide(first_cell[first_child[b]]), wide(first_cell[first_child[b + 1]])


@inline
def enter(blocks: Array, b: int, move: Vector, index: Array, level: int, near: Array) -> tuple[Vector, Vector]:
    """Fill `near`'s row `b` with the 8 blocks that block `b` touches.

    Returns what takes a cell's coordinates into that window of 8 cells a side, and the move's fraction of a cell.
    """
    centre, whole = blocks[0], FRACTION + level
    mx, my, mz = move[0] >> whole, move[1] >> whole, move[2] >> whole
    x = (centre[b, 0] >> whole + BLOCK) + (mx >> BLOCK)
    y = (centre[b, 1] >> whole + BLOCK) + (my >> BLOCK)
    z = (centre[b, 2] >> whole + BLOCK) + (mz >> BLOCK)
    for k in range(8):
        near[8 * b + k] = find(index, level + BLOCK, x + (k >> 2), y + (k >> 1 & 1), z + (k & 1))
    part = (move[0] >> level & ONE - 1, move[1] >> level & ONE - 1, move[2] >> level & ONE - 1)
    return (mx - 4 * x, my - 4 * y, mz - 4 * z), part


@inline
def window_cell(centre: Array, i: int, level: int, offset: Vector) -> Vector:
    whole = FRACTION + level
    return (centre[i, 0] >> whole) + offset[0], (centre[i, 1] >> whole) + offset[1], (centre[i, 2] >> whole) + offset[2]


@inline
def corner(tables: Array, near: Array, b: int, cell: Vector, k: int) -> int:
    """The other tree's node at corner `k` of the window's `cell`."""
    x, y, z = cell[0] + (k >> 2), cell[1] + (k >> 1 & 1), cell[2] + (k & 1)
    node = near[np.uint64(8 * b + (x & 4 | (y & 4) >> 1 | z >> 2))]
    node = tables[0][np.uint64(8 * node + ((x & 2) << 1 | y & 2 | (z & 2) >> 1))]
    return tables[1][np.uint64(8 * node + ((x & 1) << 2 | (y & 1) << 1 | z & 1))]


@inline
def trilinear(part: Vector, k: int) -> int:
    """Corner `k`'s weight, out of `FULL_WEIGHT`."""
    x, y, z = part
    return (x if k & 4 else ONE - x) * (y if k & 2 else ONE - y) * (z if k & 1 else ONE - z)
