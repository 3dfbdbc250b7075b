"""Coarse-to-fine coloured ICP: one translation for each block of the octree.

Each cell is matched to the other frame's cells around its moved position. Its point-to-plane and luma residuals
get Cauchy weights and add to its block's normal equations, which are pooled over the neighbouring blocks and solved.
A flow is (B, 3) int32 in fixed-point voxels, for the nodes of level `BLOCK`.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK, blocks_of, cell_range, corner, enter, tables_of, trilinear, window_cell
from bqe_codec.geometry.octree import FRACTION, ONE, TAPS, Octree, find_cube
from bqe_codec.geometry.solve import Symmetric, Vector, clamp, solve, times
from bqe_codec.geometry.surface import LUMA_SIGMA, samples, surface
from bqe_codec.kernels.kernel import Array, Kernel, ScratchKernel, Span, below, inline, natural, quotient, wide
from bqe_codec.kernels.lanes import four, row_of_four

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
    blocks, nodes, rows = own
    tables, theirs, shift = other
    level, stride, use_colour, brighter = settings
    for b in range(*span):
        f = (wide(flow[b, 0]), wide(flow[b, 1]), wide(flow[b, 2]))
        move = (f[0] + shift[0], f[1] + shift[1], f[2] + shift[2])
        first, part = enter(blocks, b, move, tables, level, scratch)
        a, v, matched = (0, 0, 0, 0, 0, 0), (0, 0, 0), 0
        offset = four(move[0], move[1], move[2], brighter)
        begin, end = cell_range(blocks, b)
        while begin < end:
            i, begin = natural(begin), begin + stride
            cell = window_cell(nodes, i, level, first)
            total, sums = 0, four(0, 0, 0, 0)
            for k in range(8):
                j, w = corner(scratch, cell, k), (trilinear(part, k) >> 8) + 1
                total, sums = total + (w & below(j, len(theirs) - 1)), sums + row_of_four(theirs, j) * w
            if total == 0:
                continue
            matched += 1
            gaps = sums - (row_of_four(nodes, i) + offset) * total  # small, even where the sums have wrapped around
            unit = wide(np.uint32(1 << 30) // np.uint32(total))
            x, y, z = gaps[0] * unit >> 30 + level, gaps[1] * unit >> 30 + level, gaps[2] * unit >> 30 + level
            normal = (rows[i, 0], rows[i, 1], rows[i, 2])
            a, v = _add(a, v, normal, normal[0] * x + normal[1] * y + normal[2] * z >> FRACTION)
            if use_colour:
                slope = (rows[i, 3], rows[i, 4], rows[i, 5])
                change = quotient(gaps[3] * unit, LUMA_SIGMA << 30)
                a, v = _add(a, v, slope, (slope[0] * x + slope[1] * y + slope[2] * z >> FRACTION) - change)
        a = (a[0] >> 12, a[1] >> 12, a[2] >> 12, a[3] >> 12, a[4] >> 12, a[5] >> 12)
        held = times(a, f)
        for k in range(6):
            out[b, k] = a[k]
        for k in range(3):
            out[b, 6 + k] = held[k] + (v[k] << FRACTION + level >> 12)
            out[b, 9 + k] = (4 * matched + 1) * f[k]
        out[b, 12] = 4 * matched + 1


@inline
def _pooled(sums: Array, neighbours: Array, b: int, k: int) -> int:
    """The block's own sum counts three times, its faces' twice and its edges' once. The missing node's is 0."""
    faces = edges = 0
    for tap in range(1, 7):
        faces += sums[natural(neighbours[b, tap]), k]
    for tap in range(7, TAPS):
        edges += sums[natural(neighbours[b, tap]), k]
    return 3 * sums[b, k] + 2 * faces + edges


@inline
def _three_pooled(sums: Array, neighbours: Array, b: int, k: int) -> Vector:
    return _pooled(sums, neighbours, b, k), _pooled(sums, neighbours, b, k + 1), _pooled(sums, neighbours, b, k + 2)


@Kernel
def _pool(span: Span, sums: Array, neighbours: Array, out: Array) -> None:
    for b in range(*span):
        for k in range(_SUMS):
            out[b, k] = _pooled(sums, neighbours, b, k)


@Kernel
def _pool_and_solve(span: Span, sums: Array, neighbours: Array, damping: int, reach: int, flow: Array) -> None:
    for b in range(*span):
        a = _three_pooled(sums, neighbours, b, 0) + _three_pooled(sums, neighbours, b, 3)
        v, flows = _three_pooled(sums, neighbours, b, 6), _three_pooled(sums, neighbours, b, 9)
        n = _pooled(sums, neighbours, b, 12)
        mean = (quotient(flows[0] + n // 2, n), quotient(flows[1] + n // 2, n), quotient(flows[2] + n // 2, n))
        held = times(a, mean)
        change = solve(a, (v[0] - held[0], v[1] - held[1], v[2] - held[2]), damping, reach)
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
        half = total >> 1
        out[b, 0], out[b, 1], out[b, 2] = (
            quotient(fx + half, total),
            quotient(fy + half, total),
            quotient(fz + half, total),
        )


class Tracker:
    """Estimates where one frame's surface lies in other frames."""

    def __init__(self, tree: Octree, use_colour: bool = True) -> None:
        self.tree, self._use_colour = tree, use_colour
        self._surfaces: dict[int, tuple[Tensor, Tensor]] = {}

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
            nodes = samples(tree.levels[level])
            self._surfaces[level] = nodes, surface(nodes, tree.neighbours(level), level)
        own = (blocks_of(tree, level), *self._surfaces[level])
        theirs = (tables_of(other, level), samples(other.levels[level]), tree.shift_to(other))
        blocks, neighbours = len(flow), tree.neighbours(level + BLOCK)
        sums = [flow.new_zeros(blocks + 1, _SUMS, dtype=torch.int64) for _ in range(step.pooling)]
        damping = step.damping * 256 * 3 * 14 ** (step.pooling - 1)
        for _ in range(step.iterations):
            _equations(blocks, flow, own, theirs, (level, step.stride, int(self._use_colour), brighter), sums[0])
            for given, pooled in pairwise(sums):
                _pool(blocks, given, neighbours, pooled)
            _pool_and_solve(blocks, sums[-1], neighbours, damping, ONE << level, flow)

    def follow(self, flow: Tensor, middle: Octree, onward: Tensor) -> Tensor:
        """`middle`'s own flow `onward`, read where `flow` takes this frame's blocks."""
        out, theirs = torch.empty_like(flow), (middle.index, self.tree.shift_to(middle), onward)
        _follow(len(flow), flow, self.tree.levels[BLOCK].centre, theirs, out)
        return out
