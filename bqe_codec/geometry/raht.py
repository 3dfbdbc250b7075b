"""What RAHT coded, read back from decoded colours.

G-PCC predicts a node's children from the parent's neighbours and codes the difference, less its mean, as up to seven
orthonormal coefficients. Repeating the prediction on decoded colours leaves nothing where they were all quantised to
zero, and about a whole step where one was not. That tells the quality estimator the step, and the network where
detail was lost.
"""

import math

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.octree import OCTANTS, ONE, STENCIL, TAPS, VIA_OCTANT, Octree
from bqe_codec.geometry.solve import clamp, isqrt
from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, Kernel, Span, wide

# For each octant: the 3 faces and 3 edges of its parent that it touches.
_TOUCHED = np.array([[t for t in range(1, TAPS) if (STENCIL[t] * (2 * o - 1) >= 0).all()] for o in OCTANTS])
# Only neighbours that come earlier in Morton order have decoded children.
_EARLIER = np.array([tuple(offset) < (0, 0, 0) for offset in STENCIL.tolist()])
_LEAST_NEIGHBOURS = 6  # with fewer, G-PCC does not predict

Coded = tuple[Tensor, Tensor]

SPECTRUM_LEVELS = 6
BINS = 80  # of one QP each
BIN_OF_QP_0 = 8
_BIN_STARTS = [math.ceil(ONE * 2 ** ((index - BIN_OF_QP_0 - 4.5) / 6)) for index in range(1, BINS)]


@Kernel
def _residuals(span: Span, around: Array, parents: Array, cells: Array, out: Array, energy: Array) -> None:
    parent_colour, parent_count, first, children = parents
    colour, count, slot = cells
    for p in range(*span):
        present = 0
        for tap in range(TAPS):
            present += around[p, tap] < len(around)
        own = wide(parent_colour[p, 0])
        mean_y = mean_cb = mean_cr = 0
        for i in range(first[p], first[p + 1]):
            octant = slot[i] & 7
            total, y, cb, cr = 9, 9 * own, 9 * parent_colour[p, 1], 9 * parent_colour[p, 2]
            for k in range(6 if present >= _LEAST_NEIGHBOURS else 0):
                tap = _TOUCHED[octant, k]
                q = around[p, tap]
                if q == len(around) or not 2 * own < 10 * parent_colour[q, 0] < 25 * own:
                    continue
                j = children[q, VIA_OCTANT[octant, tap]]
                if _EARLIER[tap] and q < p and j < len(colour):
                    w, a, b, c = 5 if k < 3 else 2, colour[j, 0], colour[j, 1], colour[j, 2]
                else:
                    w, a, b, c = 3 if k < 3 else 1, parent_colour[q, 0], parent_colour[q, 1], parent_colour[q, 2]
                total, y, cb, cr = total + w, y + w * a, cb + w * b, cr + w * c
            unit = (1 << 24) // total
            y, cb, cr = (
                colour[i, 0] - (y * unit >> 24),
                colour[i, 1] - (cb * unit >> 24),
                colour[i, 2] - (cr * unit >> 24),
            )
            out[i, 0], out[i, 1], out[i, 2] = y, cb, cr
            mean_y, mean_cb, mean_cr = mean_y + count[i] * y, mean_cb + count[i] * cb, mean_cr + count[i] * cr
        n = parent_count[p]
        mean_y, mean_cb, mean_cr = (mean_y + n // 2) // n, (mean_cb + n // 2) // n, (mean_cr + n // 2) // n
        luma = chroma = 0
        for i in range(first[p], first[p + 1]):
            y, cb, cr = out[i, 0] - mean_y, out[i, 1] - mean_cb, out[i, 2] - mean_cr
            out[i, 0], out[i, 1], out[i, 2] = clamp(y, 32767), clamp(cb, 32767), clamp(cr, 32767)
            luma, chroma = luma + count[i] * y * y, chroma + count[i] * (cb * cb + cr * cr)
        energy[p, 0], energy[p, 1] = isqrt(luma), isqrt(chroma)


def residuals(tree: Octree, level: int) -> Coded:
    """Each node's residual, (N, 3) int16, and each parent's luma and chroma coefficient norm, (P, 2) int32."""
    cells, parents = tree.levels[level], tree.levels[level + 1]
    out, energy = recycled(cells.colour, len(cells), 3), recycled(cells.centre, len(parents), 2)
    above = (parents.colour, parents.count, parents.first, parents.children)
    _residuals(len(parents), tree.neighbours(level + 1), above, (cells.colour, cells.count, cells.slot), out, energy)
    return out, energy


def all_residuals(tree: Octree) -> list[Coded]:
    return [residuals(tree, level) for level in range(SPECTRUM_LEVELS)]


def spectrum(tree: Octree, coded: list[Coded]) -> Tensor:
    """(SPECTRUM_LEVELS, 4, BINS) counts of coefficient norms, by the QP whose step they equal.

    The four rows are luma and chroma, each for parents of 2 or 3 children, where the norm is often a single
    coefficient, and for fuller ones.
    """
    rows = []
    for level, (_, energy) in enumerate(coded):
        children = tree.levels[level + 1].first.diff()[:, None]
        bins = torch.bucketize(energy, energy.new_tensor(_BIN_STARTS), right=True)
        bins += BINS * (2 * torch.arange(2, device=bins.device) + (children > 3) + 4 * (children == 1))
        rows.append(torch.bincount(bins.flatten(), minlength=8 * BINS)[: 4 * BINS].view(4, BINS))
    return torch.stack(rows)
