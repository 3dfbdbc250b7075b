"""The voxel octree: nodes in Morton order, with their mean position and colour.

Positions and colours are fixed point with `FRACTION` bits. In `children` and `neighbours`, a missing node is the
index one past the last.
"""

import functools
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, Kernel, Span, inline, wide

FRACTION = 6
ONE = 1 << FRACTION
HEIGHT = 7  # levels above the voxels that every tree has; trees are aligned modulo 2**HEIGHT
_FINEST_GRID, _GRID_BITS = 4, 6  # the dense grid's level, and the most bits that it has on each axis
_SPREAD = np.array([int(f"{value:b}", 8) for value in range(1 << _GRID_BITS)])

# The cell itself, its 6 faces, then its 12 edges.
STENCIL = np.array(sorted(product((-1, 0, 1), repeat=3), key=lambda d: sum(map(abs, d)))[:19])
TAPS = len(STENCIL)
_TAP_OF = {tuple(offset): tap for tap, offset in enumerate(STENCIL.tolist())}
OPPOSITE = [_TAP_OF[tuple(offset)] for offset in (-STENCIL).tolist()]
OCTANTS = np.array(list(product((0, 1), repeat=3)))
# A child's neighbour is child VIA_OCTANT of its parent's neighbour VIA_TAP.
VIA_TAP = np.array([[_TAP_OF[tuple(cell >> 1)] for cell in octant + STENCIL] for octant in OCTANTS])
VIA_OCTANT = np.array([(octant + STENCIL & 1) @ (4, 2, 1) for octant in OCTANTS])


@dataclass
class Level:
    centre: Tensor  # (N, 3) int32 mean position, from the tree's origin
    colour: Tensor  # (N, 3) int16 mean YCbCr
    count: Tensor  # (N,) int32 voxels
    slot: Tensor  # (N,) int32 8 * parent + octant
    first: Tensor  # (N + 1,) int32 first child; empty for voxels
    children: Tensor  # (N + 1, 8) int32, the last row being the missing node's; empty for voxels

    def __len__(self) -> int:
        return len(self.centre)

    @functools.cached_property
    def words(self) -> Tensor:
        """(N + 1,) int64: Y, Cb, Cr and a 1 in 16 bits each; all 0 for the missing node."""
        words = recycled(self.colour, len(self) + 1, dtype=torch.int64)
        words[-1] = 0
        _pack(len(self), self.colour, words)
        return words


@inline
def _spread_bits(value: int) -> int:
    value = (value | value << 32) & 0x1F00000000FFFF
    value = (value | value << 16) & 0x1F0000FF0000FF
    value = (value | value << 8) & 0x100F00F00F00F00F
    value = (value | value << 4) & 0x10C30C30C30C30C3
    return (value | value << 2) & 0x1249249249249249


@Kernel
def _morton(span: Span, voxels: Array, origin: tuple[int, int, int], keys: Array) -> None:
    for i in range(*span):
        x, y, z = voxels[i, 0] - origin[0], voxels[i, 1] - origin[1], voxels[i, 2] - origin[2]
        keys[i] = _spread_bits(x) << 2 | _spread_bits(y) << 1 | _spread_bits(z)


@Kernel
def _merge_points(span: Span, first: Array, order: Array, points: Array, origin: Array, out: Array) -> None:
    voxels, colours = points
    centre, colour, voxel_of = out
    for i in range(*span):
        y = cb = cr = 0
        for k in range(first[i], first[i + 1]):
            point = order[k]
            y, cb, cr = y + colours[point, 0], cb + colours[point, 1], cr + colours[point, 2]
            voxel_of[point] = i
        copies = first[i + 1] - first[i]
        if copies > 1:
            y, cb, cr = y // copies, cb // copies, cr // copies
        colour[i, 0], colour[i, 1], colour[i, 2] = y, cb, cr
        for axis in range(3):
            centre[i, axis] = (voxels[order[first[i]], axis] - origin[axis]) * ONE + ONE // 2


@Kernel
def _merge_children(span: Span, first: Array, keys: Array, below: Array, above: Array) -> None:
    child_centre, child_colour, child_count, slot = below
    centre, colour, count, children = above
    for i in range(*span):
        total = x = y = z = luma = cb = cr = 0
        for k in range(first[i], first[i + 1]):
            children[i, keys[k] & 7] = k
            slot[k] = 8 * i + (keys[k] & 7)
            n = wide(child_count[k])
            total += n
            x, y, z = x + n * child_centre[k, 0], y + n * child_centre[k, 1], z + n * child_centre[k, 2]
            luma, cb, cr = luma + n * child_colour[k, 0], cb + n * child_colour[k, 1], cr + n * child_colour[k, 2]
        half = total >> 1
        count[i] = total
        centre[i, 0], centre[i, 1], centre[i, 2] = (x + half) // total, (y + half) // total, (z + half) // total
        colour[i, 0], colour[i, 1], colour[i, 2] = (luma + half) // total, (cb + half) // total, (cr + half) // total


@Kernel
def _inherit_neighbours(span: Span, slot: Array, parents: Array, children: Array, out: Array) -> None:
    for i in range(*span):
        parent, octant = slot[i] >> 3, slot[i] & 7
        for tap in range(TAPS):
            out[i, tap] = children[np.uint32(parents[parent, VIA_TAP[octant, tap]]), np.uint32(VIA_OCTANT[octant, tap])]


@Kernel
def _pack(span: Span, colour: Array, words: Array) -> None:
    for i in range(*span):
        words[i] = wide(colour[i, 0]) | wide(colour[i, 1]) << 16 | wide(colour[i, 2]) << 32 | 1 << 48


@Kernel
def _mark_runs(span: Span, keys: Array, shift: int, starts: Array) -> None:
    for i in range(*span):
        starts[i] = i == 0 or i == len(keys) or keys[i] >> shift != keys[i - 1] >> shift


def _runs(keys: Tensor, shift: int) -> tuple[Tensor, Tensor]:
    """Where each run of equal `keys >> shift` starts (with the end appended), and its value."""
    starts = keys.new_empty(len(keys) + 1, dtype=torch.bool)
    _mark_runs(len(starts), keys, shift, starts)
    first = starts.nonzero()[:, 0]
    return first.int(), keys.index_select(0, first[:-1]) >> shift


def _empty_level(size: int, first: Tensor, children: Tensor) -> Level:
    centre, colour = recycled(first, size, 3), recycled(first, size, 3, dtype=torch.int16)
    return Level(centre, colour, recycled(first, size).fill_(1), recycled(first, size).zero_(), first, children)


class Octree:
    """The tree over `voxels` (N, 3) int32 and `colours` (N, 3) int16, with cell boundaries through `corner`."""

    def __init__(self, voxels: Tensor, colours: Tensor, corner: tuple[int, ...] = (0, 0, 0)) -> None:
        self.low = tuple(int(column.min()) for column in voxels.T)
        self.origin = tuple(low - (low - at) % 2**HEIGHT for low, at in zip(self.low, corner, strict=True))
        keys = voxels.new_empty(len(voxels), dtype=torch.int64)
        _morton(len(voxels), voxels, self.origin, keys)
        keys, order = keys.sort(stable=True)
        runs = [_runs(keys, 0)]
        while len(runs) <= HEIGHT or int(runs[-1][1][-1]):
            runs.append(_runs(runs[-1][1], 3))
        # Every level's children lie in one table, so that a kernel can walk down; a dense grid saves it the top.
        rows = [0] + [len(first) for first, _ in runs[1:]]
        table = recycled(voxels, sum(rows), 8)
        level = max(_FINEST_GRID, len(runs) - 1 - _GRID_BITS)
        cells = runs[level][1]
        grid = voxels.new_full((8 ** (len(runs) - 1 - level) + 1,), len(cells))
        grid[cells] = torch.arange(len(cells), dtype=grid.dtype, device=grid.device)
        self.index = (table, torch.tensor(np.cumsum([0, *rows[:-1]]), device=voxels.device), grid, level)
        self.voxel_of = recycled(voxels, len(voxels))
        below = _empty_level(len(runs[0][1]), voxels.new_empty(0), table[:0])
        out = (below.centre, below.colour, self.voxel_of)
        _merge_points(len(below), runs[0][0], order, (voxels, colours), self.origin, out)
        self.levels = [below]
        for (_, child_keys), (first, _), children in zip(runs, runs[1:], table.split(rows)[1:], strict=False):
            above = _empty_level(len(first) - 1, first, children.fill_(len(below)))
            given = (below.centre, below.colour, below.count, below.slot)
            _merge_children(len(above), first, child_keys, given, (above.centre, above.colour, above.count, children))
            self.levels.append(below := above)
        self._neighbours: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.levels[0])

    def voxels(self) -> Tensor:
        """(V, 3) int32 positions of the distinct voxels."""
        centre = self.levels[0].centre
        return (centre >> FRACTION) + centre.new_tensor(self.origin)

    def neighbours(self, level: int) -> Tensor:
        """(N, TAPS) int32 nodes at the stencil's offsets."""
        if level not in self._neighbours:
            slot = self.levels[level].slot
            out = recycled(slot, len(slot), TAPS)
            if level == len(self.levels) - 1:
                out[:] = slot.new_tensor([0] + [1] * (TAPS - 1))
            else:
                _inherit_neighbours(len(slot), slot, self.neighbours(level + 1), self.levels[level + 1].children, out)
            self._neighbours[level] = out
        return self._neighbours[level]

    def inherit(self, values: Tensor, level: int, finer: int) -> Tensor:
        """Hand the rows of `level`'s nodes down to their descendants."""
        for below in range(level - 1, finer - 1, -1):
            values = values.index_select(0, self.levels[below].slot >> 3)
        return values

    def __copy__(self) -> "Octree":
        """The same arrays, for another thread: trimming or retiring either tree leaves the other whole."""
        twin = object.__new__(Octree)
        vars(twin).update(vars(self), levels=list(self.levels), _neighbours=dict(self._neighbours))
        return twin

    def trim(self) -> None:
        """Free the neighbour tables, which are quick to rebuild."""
        self._neighbours.clear()

    def retire(self) -> None:
        """Free what the voxels' level holds beyond what it takes to recolour from this tree."""
        words, self.voxel_of = self.levels[0].words, self.voxel_of.new_empty(0)
        self.levels[0] = _empty_level(0, self.levels[0].first, self.levels[0].children)
        self.levels[0].words = words

    def shift_to(self, other: "Octree") -> tuple[int, ...]:
        """What to add to a fixed-point position in this tree to get it in `other`."""
        return tuple((own - theirs) * ONE for own, theirs in zip(self.origin, other.origin, strict=True))


@inline
def find(index: Array, level: int, x: int, y: int, z: int) -> int:
    """The node of `level` in cell (x, y, z), or the missing node."""
    table, start, grid, grid_level = index
    top = len(start) - 1
    node = wide((x | y | z) >> (top - level) != 0)
    if level <= grid_level:
        top, bit, mask = grid_level, grid_level - level, (1 << _GRID_BITS) - 1
        cell = _SPREAD[x >> bit & mask] << 2 | _SPREAD[y >> bit & mask] << 1 | _SPREAD[z >> bit & mask]
        node = wide(grid[np.uint64(len(grid) - 1 if node else cell)])
    for above in range(top, level, -1):
        bit = above - level - 1
        node = table[
            np.uint64(start[above] + node), np.uint64((x >> bit & 1) << 2 | (y >> bit & 1) << 1 | z >> bit & 1)
        ]
    return node


@inline
def find_cube(index: Array, level: int, x: int, y: int, z: int, out: Array) -> None:
    """`find` for the 8 cells from (x, y, z) up, into the start of `out`. The walks share most of their arithmetic."""
    table, start, grid, grid_level = index
    bit, mask, width = grid_level - level, (1 << _GRID_BITS) - 1, len(start) - 1 - level
    if bit < 0:
        for k in range(8):
            out[k] = find(index, level, x + (k >> 2), y + (k >> 1 & 1), z + (k & 1))
        return
    for k in range(8):
        a, b, c = x + (k >> 2), y + (k >> 1 & 1), z + (k & 1)
        cell = _SPREAD[a >> bit & mask] << 2 | _SPREAD[b >> bit & mask] << 1 | _SPREAD[c >> bit & mask]
        out[k] = grid[np.uint64(len(grid) - 1 if (a | b | c) >> width else cell)]
    for above in range(grid_level, level, -1):
        bit, row = above - level - 1, start[above]
        for k in range(8):
            a, b, c = x + (k >> 2), y + (k >> 1 & 1), z + (k & 1)
            out[k] = table[np.uint64(row + out[k]), np.uint64((a >> bit & 1) << 2 | (b >> bit & 1) << 1 | c >> bit & 1)]
