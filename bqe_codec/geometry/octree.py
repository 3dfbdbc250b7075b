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

from bqe_codec.geometry.morton import Bounds, bounds_of, changed_bits, chunk_range, chunks_of, nodes_before, sorted_keys
from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, Kernel, ScratchKernel, Span, inline, natural, quotient, wide

FRACTION = 6
ONE = 1 << FRACTION
HEIGHT = 7  # levels above the voxels that every tree has; trees are aligned modulo 2**HEIGHT
_FINEST_GRID, _GRID_BITS = 4, 6  # the dense grid's level, and the most bits that it has on each axis
_ROWS = 32  # in `_link`'s scratch, where the levels' first rows follow their latest nodes

# The cell itself, its 6 faces, then its 12 edges.
STENCIL = np.array(sorted(product((-1, 0, 1), repeat=3), key=lambda d: sum(map(abs, d)))[:19])
TAPS = len(STENCIL)
_TAP_OF = {tuple(offset): tap for tap, offset in enumerate(STENCIL.tolist())}
OPPOSITE = [_TAP_OF[tuple(offset)] for offset in (-STENCIL).tolist()]
OCTANTS = np.array(list(product((0, 1), repeat=3)))
# A child's neighbour is child VIA_OCTANT of its parent's neighbour VIA_TAP.
VIA_TAP = np.array([[_TAP_OF[tuple(cell >> 1)] for cell in octant + STENCIL] for octant in OCTANTS])
VIA_OCTANT = np.array([(octant + STENCIL & 1) @ (4, 2, 1) for octant in OCTANTS])
_VIA = np.stack([VIA_TAP, VIA_OCTANT], axis=1).astype(np.uint8, order="C")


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
        _pack(len(words), self.colour, words)
        return words


@ScratchKernel
def _link(span: Span, node: Array, ordered: Array, points: Array, voxels: Array, above: Array) -> None:
    """For a chunk of sorted points: make their voxels, and tie each node that starts there to its parent."""
    keys, order, before = ordered
    positions, colours, origin, voxel_of = points
    centre, colour, count, slot = voxels
    start, firsts, slots = above
    top = len(start) - 1
    chunks = (len(before) - 1) // len(start)
    for chunk in range(*span):
        for level in range(top + 1):
            node[level] = before[level * chunks + chunk] - before[level * chunks] - 1
            node[_ROWS + level] = before[level * chunks] - before[chunks] + level - 1 if level else 0
        node[top + 1], voxel = 0, wide(node[0])
        for i in range(*chunk_range(chunk, keys)):
            key, point, changed = keys[i], natural(order[i]), changed_bits(keys, i)
            if changed:
                level, node[0] = 0, voxel
                while level < top and changed >> 3 * (level + 1):
                    level += 1
                while level > 0:
                    node[level] += 1
                    row = natural(node[_ROWS + level] + node[level])
                    firsts[row], slots[row] = node[level - 1] + 1, 8 * node[level + 1] + (key >> 3 * level & 7)
                    level -= 1
                voxel = natural(voxel + 1)
                count[voxel], slot[voxel] = 1, 8 * node[1] + (key & 7)
                colour[voxel, 0], colour[voxel, 1], colour[voxel, 2] = _mean_colour(keys, order, colours, i)
                centre[voxel, 0] = (positions[point, 0] - origin[0]) * ONE + ONE // 2
                centre[voxel, 1] = (positions[point, 1] - origin[1]) * ONE + ONE // 2
                centre[voxel, 2] = (positions[point, 2] - origin[2]) * ONE + ONE // 2
            voxel_of[point] = voxel
        if chunk == chunks - 1:
            node[0], start[0] = voxel, 0
            for level in range(1, top + 1):
                start[level], firsts[node[_ROWS + level] + node[level] + 1] = node[_ROWS + level], node[level - 1] + 1


@inline
def _mean_colour(keys: Array, order: Array, colours: Array, first: int) -> tuple[int, int, int]:
    """Of the points that share a voxel, from the first of them."""
    point, end = natural(order[first]), first + 1
    y, cb, cr = wide(colours[point, 0]), wide(colours[point, 1]), wide(colours[point, 2])
    while end < len(keys) and keys[end] == keys[first]:
        point, end = natural(order[end]), end + 1
        y, cb, cr = y + colours[point, 0], cb + colours[point, 1], cr + colours[point, 2]
    return (y, cb, cr) if end == first + 1 else (y // (end - first), cb // (end - first), cr // (end - first))


@Kernel
def _merge_children(span: Span, first: Array, below: Array, above: Array) -> None:
    """The last item is the missing node."""
    child_centre, child_colour, child_count, slot = below
    centre, colour, count, children = above
    for i in range(*span):
        for octant in range(8):
            children[i, octant] = len(slot)
        if i == len(count):
            continue
        total = x = y = z = luma = cb = cr = 0
        for k in range(natural(first[i]), natural(first[i + 1])):
            children[i, slot[k] & 7] = k
            n = wide(child_count[k])
            total += n
            x, y, z = x + n * child_centre[k, 0], y + n * child_centre[k, 1], z + n * child_centre[k, 2]
            luma, cb, cr = luma + n * child_colour[k, 0], cb + n * child_colour[k, 1], cr + n * child_colour[k, 2]
        count[i], half = total, total >> 1
        centre[i, 0], colour[i, 0] = quotient(x + half, total), quotient(luma + half, total)
        centre[i, 1], colour[i, 1] = quotient(y + half, total), quotient(cb + half, total)
        centre[i, 2], colour[i, 2] = quotient(z + half, total), quotient(cr + half, total)


@Kernel
def _fill_grid(span: Span, centre: Array, shift: int, bits: int, grid: Array) -> None:
    for i in range(*span):
        grid[(centre[i, 0] >> shift << bits | centre[i, 1] >> shift) << bits | centre[i, 2] >> shift] = i


@Kernel
def _inherit_neighbours(span: Span, slot: Array, parents: Array, children: Array, out: Array) -> None:
    for i in range(*span):
        parent, octant = natural(slot[i]) >> 3, slot[i] & 7
        for tap in range(TAPS):
            out[i, tap] = children[np.uint32(parents[parent, _VIA[octant, 0, tap]]), _VIA[octant, 1, tap]]


@Kernel
def _pack(span: Span, colour: Array, words: Array) -> None:
    for i in range(*span):
        if i < len(colour):
            words[i] = wide(colour[i, 0]) | wide(colour[i, 1]) << 16 | wide(colour[i, 2]) << 32 | 1 << 48
        else:
            words[i] = 0


def _node_arrays(like: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Centres, colours, counts and slots."""
    colour = recycled(like, size, 3, dtype=torch.int16)
    return recycled(like, size, 3), colour, recycled(like, size), recycled(like, size)


class Octree:
    """The tree over `voxels` (N, 3) int32 and `colours` (N, 3) int16, with cell boundaries through `corner`.

    Building it waits for a GPU twice, or once if it is given the voxels' exact `bounds`.
    """

    def __init__(
        self, voxels: Tensor, colours: Tensor, corner: tuple[int, ...] = (0, 0, 0), bounds: Bounds | None = None
    ) -> None:
        self.low, self.high = (tuple(map(int, end)) for end in bounds or bounds_of(voxels))
        self.origin = tuple(low - (low - at) % 2**HEIGHT for low, at in zip(self.low, corner, strict=True))
        top = max(HEIGHT, *(int(high - at).bit_length() for high, at in zip(self.high, self.origin, strict=True)))
        keys, order = sorted_keys(voxels, self.origin, top)
        before = nodes_before(keys, top + 1)
        size, *sizes = np.diff(before[:: chunks_of(keys)].tolist()).tolist()

        # The levels above the voxels lie end to end, each with a row for its missing node, so a kernel can walk down.
        rows = [nodes + 1 for nodes in sizes]
        below, above = _node_arrays(voxels, size), _node_arrays(voxels, sum(rows))
        firsts, table, start = recycled(voxels, sum(rows)), recycled(voxels, sum(rows), 8), voxels.new_empty(top + 1)
        self.voxel_of = recycled(voxels, len(voxels))
        points = (voxels, colours, self.origin, self.voxel_of)
        _link(chunks_of(keys), (keys, order, before), points, below, (start, firsts, above[3]))
        self.levels = [Level(*below, voxels.new_empty(0), table[:0])]
        parts = (whole.split([part for nodes in sizes for part in (nodes, 1)])[::2] for whole in above)
        for first, children, centre, colour, count, slot in zip(
            firsts.split(rows), table.split(rows), *parts, strict=True
        ):
            _merge_children(len(first), first, below, (centre, colour, count, children))
            below = (centre, colour, count, slot)
            self.levels.append(Level(*below, first, children))

        level = max(_FINEST_GRID, top - _GRID_BITS)  # a dense grid saves the walk its top levels
        cells = self.levels[level].centre
        grid = voxels.new_full((8 ** (top - level) + 1,), len(cells))
        _fill_grid(len(cells), cells, FRACTION + level, top - level, grid)
        self.index = (table, start, grid, level)
        self._neighbours: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.levels[0])

    def voxels(self) -> Tensor:
        """(V, 3) int32 positions of the distinct voxels."""
        out = self.levels[0].centre >> FRACTION
        for column, at in zip(out.T, self.origin, strict=True):  # a tensor of the origin would wait for a GPU
            column += at
        return out

    def neighbours(self, level: int) -> Tensor:
        """(N, TAPS) int32 nodes at the stencil's offsets."""
        if level not in self._neighbours:
            slot = self.levels[level].slot
            out = recycled(slot, len(slot), TAPS)
            if level == len(self.levels) - 1:
                out.fill_(1)[:, 0].zero_()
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
        self.levels[0] = Level(*_node_arrays(self.voxel_of, 0), self.levels[0].first, self.levels[0].children)
        self.levels[0].words = words

    def shift_to(self, other: "Octree") -> tuple[int, ...]:
        """What to add to a fixed-point position in this tree to get it in `other`."""
        return tuple((own - theirs) * ONE for own, theirs in zip(self.origin, other.origin, strict=True))


@inline
def _grid_part(coordinate: int, bits: int, shift: int) -> int:
    """One axis's share of a place in the grid. Outside the grid, it is past the end."""
    return (coordinate if np.uint64(coordinate) < np.uint64(1 << bits) else 1 << 3 * _GRID_BITS) << shift


@inline
def find(index: Array, level: int, x: int, y: int, z: int) -> int:
    """The node of `level` in cell (x, y, z), or the missing node."""
    table, start, grid, grid_level = index
    top = len(start) - 1
    node = wide((x | y | z) >> (top - level) != 0)
    if level <= grid_level:
        top, bit, bits = grid_level, grid_level - level, top - grid_level
        cell = _grid_part(x >> bit, bits, 2 * bits) | _grid_part(y >> bit, bits, bits) | _grid_part(z >> bit, bits, 0)
        node = wide(grid[np.uint64(min(cell, len(grid) - 1))])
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
    bit, bits = grid_level - level, len(start) - 1 - grid_level
    if bit < 0:
        for k in range(8):
            out[k] = find(index, level, x + (k >> 2), y + (k >> 1 & 1), z + (k & 1))
        return
    a, a1 = _grid_part(x >> bit, bits, 2 * bits), _grid_part(x + 1 >> bit, bits, 2 * bits)
    b, b1 = _grid_part(y >> bit, bits, bits), _grid_part(y + 1 >> bit, bits, bits)
    c, c1 = _grid_part(z >> bit, bits, 0), _grid_part(z + 1 >> bit, bits, 0)
    for k in range(8):
        out[k] = grid[np.uint64(min((a1 if k & 4 else a) | (b1 if k & 2 else b) | (c1 if k & 1 else c), len(grid) - 1))]
    while bit > 0:
        row, bit = natural(start[natural(level + bit)]), bit - 1
        a, b, c = (x >> bit & 1) << 2, (y >> bit & 1) << 1, z >> bit & 1
        a1, b1, c1 = (x + 1 >> bit & 1) << 2, (y + 1 >> bit & 1) << 1, z + 1 >> bit & 1
        for k in range(8):
            out[k] = table[row + natural(out[k]), (a1 if k & 4 else a) | (b1 if k & 2 else b) | (c1 if k & 1 else c)]
