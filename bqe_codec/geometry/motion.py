"""Coarse-to-fine coloured ICP: one translation for each block of the octree.

Each cell is matched to the other frame's cells around its moved position. Its point-to-plane and luma residuals
get Cauchy weights and add to its block's normal equations, which are pooled over the neighbouring blocks and solved.
A flow is (B, 3) int32 in fixed-point voxels, for the nodes of level `BLOCK`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK, blocks_of, cell_range, corner, enter, tables_of, trilinear, window_cell
from bqe_codec.geometry.octree import FRACTION, ONE, TAPS, Octree, find_cube
from bqe_codec.geometry.solve import Symmetric, Vector, clamp, solve, times
from bqe_codec.geometry.surface import LUMA_SIGMA, surface
from bqe_codec.kernels.kernel import Array, Kernel, ScratchKernel, Span, below, inline, natural, wide

MAX_MOTION = 1024 * ONE
_SUMS = 13  # the matrix (6), its right side (3), the weighted flow (3) and that weight


@dataclass(frozen=True)
class Step:
    """Gauss-Newton iterations on one level."""

    level: int
    iterations: int
    pooling: int = 1  # passes that spread the normal equations over the stencil
    stride: int = 1  # use every so-manieth cell
    damping: int = 4  # towards the neighbours' mean flow, in cells' worth of evidence


@inline
def _add(a: Symmetric, v: Vector, row: Vector, residual: int) -> tuple[Symmetric, Vector]:
    """Add one residual, in `ONE`ths of its sigma, with its Cauchy weight."""
    w = wide(np.uint32(ONE * ONE * 256) // np.uint32(ONE * ONE + min(residual * residual, 1 << 28)))
    x, y, z = w * row[0], w * row[1], w * row[2]
    xx, xy, xz, yy, yz, zz = a
    a = (xx + x * row[0], xy + x * row[1], xz + x * row[2], yy + y * row[1], yz + y * row[2], zz + z * row[2])
    return a, (v[0] + x * residual, v[1] + y * residual, v[2] + z * residual)


@ScratchKernel
def _equations(span: Span, scratch: Array, flow: Array, own: Array, other: Array, settings: Array, out: Array) -> None:
    blocks, centre, colour, rows = own
    tables, their_centre, their_colour, shift = other
    level, stride, use_colour, brighter = settings
    for b in range(*span):
        f = (wide(flow[b, 0]), wide(flow[b, 1]), wide(flow[b, 2]))
        move = (f[0] + shift[0], f[1] + shift[1], f[2] + shift[2])
        first, part = enter(blocks, b, move, tables, level, scratch)
        a, v, matched = (0, 0, 0, 0, 0, 0), (0, 0, 0), 0
        begin, end = cell_range(blocks, b)
        for i in range(begin, end, stride):
            cell = window_cell(centre, i, level, first)
            total = x = y = z = luma = 0
            for k in range(8):
                node = corner(scratch, cell, k)
                present = below(node, len(their_centre))
                j, w = node & present, (trilinear(part, k) >> 8) + 1 & present
                total, luma = total + w, luma + w * their_colour[j, 0]
                x, y, z = x + w * their_centre[j, 0], y + w * their_centre[j, 1], z + w * their_centre[j, 2]
            if total == 0:
                continue
            matched += 1
            unit = wide(np.uint32(1 << 30) // np.uint32(total))
            x = (x - total * (centre[i, 0] + move[0])) * unit >> 30 + level
            y = (y - total * (centre[i, 1] + move[1])) * unit >> 30 + level
            z = (z - total * (centre[i, 2] + move[2])) * unit >> 30 + level
            normal = (rows[i, 0], rows[i, 1], rows[i, 2])
            a, v = _add(a, v, normal, normal[0] * x + normal[1] * y + normal[2] * z >> FRACTION)
            if use_colour:
                slope = (rows[i, 3], rows[i, 4], rows[i, 5])
                change = ((luma - total * (colour[i, 0] + brighter)) * unit >> 30) // LUMA_SIGMA
                a, v = _add(a, v, slope, (slope[0] * x + slope[1] * y + slope[2] * z >> FRACTION) - change)
        a = (a[0] >> 12, a[1] >> 12, a[2] >> 12, a[3] >> 12, a[4] >> 12, a[5] >> 12)
        held = times(a, f)
        for k in range(6):
            out[b, k] = a[k]
        for k in range(3):
            out[b, 6 + k] = held[k] + (v[k] << FRACTION + level >> 12)
            out[b, 9 + k] = (4 * matched + 1) * f[k]
        out[b, 12] = 4 * matched + 1


@Kernel
def _pool(span: Span, sums: Array, neighbours: Array, out: Array) -> None:
    for b in range(*span):
        for k in range(_SUMS):
            out[b, k] = 3 * sums[b, k]
        for tap in range(1, TAPS):
            j, w = np.uint64(neighbours[b, tap]), 2 if tap <= 6 else 1
            if j < len(sums):
                for k in range(_SUMS):
                    out[b, k] += w * sums[j, k]


@Kernel
def _update(span: Span, sums: Array, damping: int, reach: int, flow: Array) -> None:
    for b in range(*span):
        a = (sums[b, 0], sums[b, 1], sums[b, 2], sums[b, 3], sums[b, 4], sums[b, 5])
        n = sums[b, 12]
        mean = ((sums[b, 9] + n // 2) // n, (sums[b, 10] + n // 2) // n, (sums[b, 11] + n // 2) // n)
        held = times(a, mean)
        change = solve(a, (sums[b, 6] - held[0], sums[b, 7] - held[1], sums[b, 8] - held[2]), damping, reach)
        for k in range(3):
            flow[b, k] = clamp(mean[k] + change[k], MAX_MOTION)


@ScratchKernel
def _follow(span: Span, scratch: Array, flow: Array, centre: Array, middle: Array, out: Array) -> None:
    index, shift, onward = middle
    whole = FRACTION + BLOCK
    for b in range(*span):
        x = centre[b, 0] + flow[b, 0] + shift[0] - (1 << whole - 1)
        y = centre[b, 1] + flow[b, 1] + shift[1] - (1 << whole - 1)
        z = centre[b, 2] + flow[b, 2] + shift[2] - (1 << whole - 1)
        part = (x >> BLOCK & ONE - 1, y >> BLOCK & ONE - 1, z >> BLOCK & ONE - 1)
        total, fx, fy, fz = 1, 0, 0, 0
        find_cube(index, BLOCK, x >> whole, y >> whole, z >> whole, scratch)
        for k in range(8):
            present = below(scratch[k], len(onward))
            j, w = natural(scratch[k] & present), trilinear(part, k) + 256 & present
            total, fx, fy, fz = total + w, fx + w * onward[j, 0], fy + w * onward[j, 1], fz + w * onward[j, 2]
        out[b, 0], out[b, 1], out[b, 2] = (
            (fx + total // 2) // total,
            (fy + total // 2) // total,
            (fz + total // 2) // total,
        )


class Tracker:
    """Estimates where one frame's surface lies in other frames."""

    def __init__(self, tree: Octree, use_colour: bool = True) -> None:
        self.tree, self._use_colour = tree, use_colour
        self._surfaces: dict[int, Tensor] = {}

    def estimate(self, other: Octree, steps: tuple[Step, ...], brighter: int = 0) -> Tensor:
        """Run `steps`, coarse to fine, from no motion. `other`'s luma is `brighter` throughout."""
        at = steps[0].level + BLOCK
        flow = torch.zeros_like(self.tree.levels[at].centre)
        for step in steps:
            flow, at = self.tree.inherit(flow, at, step.level + BLOCK), step.level + BLOCK
            self._iterate(other, step, brighter, flow)
        return self.tree.inherit(flow, at, BLOCK)

    def _iterate(self, other: Octree, step: Step, brighter: int, flow: Tensor) -> None:
        tree, level = self.tree, step.level
        if level not in self._surfaces:
            self._surfaces[level] = surface(tree, level)
        cells, theirs = tree.levels[level], other.levels[level]
        own = (blocks_of(tree, level), cells.centre, cells.colour, self._surfaces[level])
        their = (tables_of(other, level), theirs.centre, theirs.colour, tree.shift_to(other))
        sums, pooled = flow.new_empty(2, len(flow), _SUMS, dtype=torch.int64)
        damping = step.damping * 256 * 3 * 14 ** (step.pooling - 1)
        for _ in range(step.iterations):
            _equations(len(flow), flow, own, their, (level, step.stride, int(self._use_colour), brighter), sums)
            for _ in range(step.pooling):
                _pool(len(flow), sums, tree.neighbours(level + BLOCK), pooled)
                sums, pooled = pooled, sums
            _update(len(flow), sums, damping, ONE << level, flow)

    def follow(self, flow: Tensor, middle: Octree, onward: Tensor) -> Tensor:
        """`middle`'s own flow `onward`, read where `flow` takes this frame's blocks."""
        out, theirs = torch.empty_like(flow), (middle.index, self.tree.shift_to(middle), onward)
        _follow(len(flow), flow, self.tree.levels[BLOCK].centre, theirs, out)
        return out
