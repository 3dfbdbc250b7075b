"""One grid's occupied cells, the choice among their children, and the next grid that those make."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.octree import FRACTION, Octree
from bqe_codec.kernels.kernel import Array, Kernel, Span, inline, natural, wide
from bqe_codec.network.integer import ZERO
from bqe_codec.postfilter.restoration.steps import MARGIN, Step

CODES_PER_LOGIT = 16
COUNTS = np.array([mask.bit_count() for mask in range(256)], np.int32)


@dataclass
class Cells:
    """Arrays have a row for each of the tree's voxels."""

    tree: Octree
    step: Step  # that comes next
    shift: tuple[int, ...]  # the tree's voxels plus this are the grid's cells
    roots: Tensor  # int32: the decoded voxel that each lies in
    beliefs: Tensor  # (V, 8) uint8: the scores that it and its siblings had, its own first
    anchors: Tensor  # uint8: 1 for one cell in each decoded voxel, which must keep a child

    @classmethod
    def decoded(cls, tree: Octree, step: Step, shift: tuple[int, ...] = (0, 0, 0)) -> "Cells":
        roots = torch.arange(len(tree), dtype=torch.int32, device=tree.levels[0].slot.device)
        beliefs = roots.new_full((len(tree), 8), ZERO, dtype=torch.uint8)
        return cls(tree, step, shift, roots, beliefs, torch.ones_like(roots, dtype=torch.uint8))

    @functools.cached_property
    def starts(self) -> Tensor:
        return self.step.first_children(self.tree, self.shift)

    @functools.cached_property
    def possible(self) -> Tensor:
        """uint8: a bit for each child that the cell has room for."""
        out = torch.empty_like(self.anchors)
        _possible(len(out), self.tree.levels[0].centre, self.starts, out)
        return out

    @functools.cached_property
    def open(self) -> Tensor:
        """(M,) int32: the cells that leave a choice. The networks have a row for each."""
        return (self.possible > (0 if self.step.halves else 1)).nonzero()[:, 0].int()

    @functools.cached_property
    def rows(self) -> Tensor:
        """int32: each cell's place in `open`, or -1."""
        places = torch.arange(len(self.open), dtype=torch.int32, device=self.open.device)
        return torch.full_like(self.roots, -1).index_copy_(0, self.open.long(), places)


@inline
def plane_of(centre: Array, i: int, axis: int) -> int:
    """The cell's column in `Cells.starts`."""
    return natural((centre[i, axis] >> FRACTION) + MARGIN)


@Kernel
def _possible(span: Span, centre: Array, starts: Array, out: Array) -> None:
    for i in range(*span):
        mask = 1
        for axis in range(3):
            plane = plane_of(centre, i, axis)
            mask |= wide(starts[axis, plane + 1] - starts[axis, plane] > 1) * mask << (4 >> axis)
        out[i] = mask


@Kernel
def _choose(span: Span, scores: Array, cells: Array, threshold: int, out: Array) -> None:
    rows, possible, anchors = cells
    masks, counts, best = out
    for i in range(*span):
        mask, top = 1, 7
        if rows[i] >= 0:
            mask = top = 0
            for k in range(8):
                score, allowed = wide(scores[natural(rows[i]), k]), wide(possible[i]) >> k & 1
                mask |= (allowed & wide(score - ZERO >= threshold)) << k
                top = max(top, allowed * (8 * score + 7 - k))
            mask |= wide(anchors[i]) << 7 - (top & 7)
        masks[i], counts[i], best[i] = mask, COUNTS[mask], 7 - (top & 7)


@Kernel
def _place(span: Span, centre: Array, starts: Array, masks: Array, first: Array, out: Array) -> None:
    positions, slots = out
    for i in range(*span):
        x, y = starts[0, plane_of(centre, i, 0)], starts[1, plane_of(centre, i, 1)]
        z, at, rest = starts[2, plane_of(centre, i, 2)], natural(first[i]), wide(masks[i])
        while rest:
            k = COUNTS[(rest & -rest) - 1]
            positions[at, 0], positions[at, 1], positions[at, 2] = x + (k >> 2), y + (k >> 1 & 1), z + (k & 1)
            slots[at] = 8 * i + k
            at, rest = at + 1, rest & rest - 1


@Kernel
def _inherit(span: Span, slots: Array, voxel_of: Array, parents: Array, out: Array) -> None:
    scores, best, parent_roots, parent_anchors = parents
    roots, beliefs, anchors = out
    for j in range(*span):
        i, octant, to = natural(slots[j] >> 3), slots[j] & 7, natural(voxel_of[j])
        roots[to], anchors[to] = parent_roots[i], parent_anchors[i] * (best[i] == octant)
        for k in range(8):
            beliefs[to, k] = scores[i, k ^ octant]


class Split:
    """The children whose (M, 8) uint8 `scores` reach `threshold`, and each anchor's best, in their parents' order."""

    def __init__(self, cells: Cells, scores: Tensor, threshold: int) -> None:
        self.cells, self._scores = cells, scores
        self.masks, self._best = torch.empty_like(cells.anchors), torch.empty_like(cells.anchors)
        counts = cells.roots.new_zeros(len(cells.roots) + 1)
        given = (cells.rows, cells.possible, cells.anchors)
        _choose(len(cells.roots), scores, given, threshold, (self.masks, counts[1:], self._best))
        self.first = counts.cumsum(0, dtype=torch.int32)  # each cell's first child

    def __len__(self) -> int:
        return int(self.first[-1])

    @functools.cached_property
    def children(self) -> tuple[Tensor, Tensor]:
        """(C, 3) int32 positions on the next grid, and (C,) int32 8 * parent + octant."""
        out = (self.first.new_empty(len(self), 3), self.first.new_empty(len(self)))
        _place(len(self.masks), self.cells.tree.levels[0].centre, self.cells.starts, self.masks, self.first, out)
        return out

    @functools.cached_property
    def _tree(self) -> Octree:
        positions = self.children[0]
        return Octree(positions, torch.zeros_like(positions, dtype=torch.int16))

    def as_next_cells(self, rows: Tensor) -> Tensor:
        """The children's `rows` in the order of the next step's cells, if there is a next step."""
        return rows if self.cells.step.last else torch.empty_like(rows).index_copy_(0, self._tree.voxel_of.long(), rows)

    def onward(self) -> Cells:
        """The children as the next step's cells."""
        slots, cells, tree = self.children[1], self.cells, self._tree
        out = (torch.empty_like(slots), self._scores.new_empty(len(slots), 8), self.masks.new_empty(len(slots)))
        _inherit(len(slots), slots, tree.voxel_of, (self._scores, self._best, cells.roots, cells.anchors), out)
        return Cells(tree, cells.step.next, (0, 0, 0), *out)
