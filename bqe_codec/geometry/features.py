"""For each octree node, its surroundings as differences from its own colour. All are int16 in `ONE`ths.

Version 1 of the in-loop filter and the `default-1` family both depend on these values.
"""

import numpy as np
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK, blocks_of, cell_range
from bqe_codec.geometry.octree import ONE, TAPS, Octree
from bqe_codec.geometry.raht import Coded, residuals
from bqe_codec.geometry.solve import clamp, isqrt
from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, Kernel, Span

LUMA, CB, CR, COEFFICIENT, PLAIN = range(5)
# What each spatial channel is, in `_surroundings`' order.
SPATIAL = [LUMA] * 18 + [CB] * 6 + [CR] * 6 + [CB, CR] + [LUMA, CB, CR] * 2 + [COEFFICIENT] * 5 + [PLAIN] * 13
KEY = [LUMA, CB, CR, LUMA, CB, PLAIN]  # a block's mean difference, its luma and chroma RMS, its confidence
COEFFICIENT_SHIFT = 2  # coefficients are larger than colours
_SPATIAL, _KEY = len(SPATIAL), len(KEY)


def temporal_kinds(references: int) -> list[int]:
    return [kind for kind in (LUMA, CB, CR, PLAIN) for _ in range(references)]


@Kernel
def _surroundings(span: Span, neighbours: Array, nodes: Array, coded: Array, level: int, out: Array) -> None:
    colour, count, slot, parent_colour = nodes
    residual, energy = coded
    for i in range(*span):
        y, cb, cr = colour[i, 0], colour[i, 1], colour[i, 2]
        present = edge_cb = edge_cr = 0
        for tap in range(1, TAPS):
            there = neighbours[i, tap] < len(colour)
            j = np.uint64(neighbours[i, tap] if there else i)
            present += there
            out[i, tap - 1] = colour[j, 0] - y
            if tap <= 6:
                out[i, 17 + tap], out[i, 23 + tap], out[i, 42 + tap] = colour[j, 1] - cb, colour[j, 2] - cr, there * ONE
            else:
                edge_cb, edge_cr = edge_cb + colour[j, 1] - cb, edge_cr + colour[j, 2] - cr
        out[i, 30], out[i, 31] = edge_cb >> 3, edge_cr >> 3
        parent, root = np.uint64(slot[i] >> 3), isqrt(count[i] * 256)
        for k in range(3):
            out[i, 32 + k], out[i, 35 + k] = residual[i, k], parent_colour[parent, k] - colour[i, k]
            out[i, 38 + k] = clamp(residual[i, k] * root >> 4 + COEFFICIENT_SHIFT, 32767)
            out[i, 50 + k] = (slot[i] >> k & 1) * ONE - ONE // 2
            out[i, 53 + k] = (colour[i, k] - 128 * ONE) >> (6 if k else 7)
        for k in range(2):
            out[i, 41 + k] = min(energy[parent, k] >> COEFFICIENT_SHIFT, 32767)
        out[i, 49] = (4 * root >> level) - ONE if level else 16 * (present - 9)


@Kernel
def _differences(span: Span, colour: Array, blocks: Array, aligned: Array, out: Array, keys: Array) -> None:
    references = len(aligned)
    for b in range(*span):
        begin, end = cell_range(blocks, b)
        unit = (1 << 16) // (end - begin)
        for r in range(references):
            sum_y = sum_cb = sum_cr = luma = chroma = confidence = 0
            for i in range(begin, end):
                matched = aligned[r, i, 3] > 0
                y = matched * (aligned[r, i, 0] - colour[i, 0])
                cb = matched * (aligned[r, i, 1] - colour[i, 1])
                cr = matched * (aligned[r, i, 2] - colour[i, 2])
                at = _SPATIAL + r
                out[i, at], out[i, at + references], out[i, at + 2 * references] = y, cb, cr
                out[i, at + 3 * references] = aligned[r, i, 3]
                sum_y, sum_cb, sum_cr, confidence = sum_y + y, sum_cb + cb, sum_cr + cr, confidence + aligned[r, i, 3]
                luma, chroma = luma + y * y, chroma + cb * cb + cr * cr
            keys[b, r, 0], keys[b, r, 1], keys[b, r, 2] = sum_y * unit >> 16, sum_cb * unit >> 16, sum_cr * unit >> 16
            keys[b, r, 3], keys[b, r, 4] = isqrt(luma * unit >> 16), isqrt(chroma * unit >> 16)
            keys[b, r, 5] = confidence * unit >> 16


def node_features(tree: Octree, level: int, aligned: Tensor, coded: Coded | None = None) -> tuple[Tensor, Tensor]:
    """A level's (N, SPATIAL + 4 R) features for (R, N, 4) `aligned` frames, and its blocks' (B, R, KEY) keys."""
    nodes = tree.levels[level]
    out = recycled(nodes.colour, len(nodes), _SPATIAL + 4 * len(aligned))
    given = (nodes.colour, nodes.count, nodes.slot, tree.levels[level + 1].colour)
    _surroundings(len(nodes), tree.neighbours(level), given, coded or residuals(tree, level), level, out)
    keys = out.new_empty(len(tree.levels[level + BLOCK]), len(aligned), _KEY)
    if len(aligned):
        _differences(len(keys), nodes.colour, blocks_of(tree, level), aligned, out, keys)
    return out, keys
