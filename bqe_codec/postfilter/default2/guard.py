"""Keeps a correction within what the quantiser can have lost.

RAHT is orthonormal, and quantisation moved each coefficient by about half a step at most. So wherever a node's children
are corrected apart by more than that, the correction is scaled down to it. The coarsest nodes' means are held likewise.
"""

import torch
from torch import Tensor

from bqe_codec.geometry.solve import clamp, isqrt
from bqe_codec.kernels.kernel import Array, Kernel, Span, natural, wide
from bqe_codec.postfilter.default2.features import Scene, slice_at
from bqe_codec.postfilter.default2.settings import LEVELS, STEP

_BITS = 4  # finer than `ONE`, since a mean counts by the root of its many voxels


@Kernel
def _means(span: Span, first: Array, counts: Array, finer: Array, out: Array) -> None:
    child_count, count = counts
    for p in range(*span):
        y = cb = cr = count[p] >> 1
        for i in range(natural(first[p]), natural(first[p + 1])):
            n = wide(child_count[i])
            y, cb, cr = y + n * finer[i, 0], cb + n * finer[i, 1], cr + n * finer[i, 2]
        out[p, 0], out[p, 1], out[p, 2] = y // count[p], cb // count[p], cr // count[p]


@Kernel
def _bound_means(span: Span, count: Array, means: Array, settings: Array, slice_of: Array, out: Array) -> None:
    for p in range(*span):
        for k in range(3):
            step = wide(settings[slice_at(slice_of, p), STEP + 2 * LEVELS + min(k, 1)])
            out[p, k] = clamp(means[p, k], (step << _BITS + 3) // isqrt(256 * count[p]))


@Kernel
def _bound_children(span: Span, nodes: Array, parents: Array, steps: Array, column: int, children: Array) -> None:
    """`children` hold their own means, and get their bounded ones."""
    first, count = nodes
    mean, bounded = parents
    settings, slice_of = steps
    for p in range(*span):
        begin, end = natural(first[p]), natural(first[p + 1])
        for k in range(3):
            energy = 0
            for i in range(begin, end):
                energy += count[i] * (wide(children[i, k]) - mean[p, k]) ** 2
            half_step = wide(settings[slice_at(slice_of, p), column + min(k, 1)]) << _BITS - 1
            allowed, share = half_step * half_step * (end - begin - 1), 4096
            if energy > allowed:
                share = (isqrt(allowed) << 12) // isqrt(energy)
            for i in range(begin, end):
                children[i, k] = bounded[p, k] + ((children[i, k] - mean[p, k]) * share + 2048 >> 12)


def bounded(scene: Scene, correction: Tensor) -> Tensor:
    """(V, 3) int16 to the same."""
    levels, means = scene.tree.levels, [correction.int() << _BITS]
    for finer, nodes in zip(levels, levels[1 : LEVELS + 1], strict=False):
        means.append(means[0].new_empty(len(nodes), 3))
        _means(len(nodes), nodes.first, (finer.count, nodes.count), means[-2], means[-1])
    above = torch.empty_like(means[-1])
    _bound_means(len(above), levels[LEVELS].count, means[-1], scene.settings, scene.slice_of[LEVELS], above)
    for level in reversed(range(LEVELS)):
        nodes_of, steps = (levels[level + 1].first, levels[level].count), (scene.settings, scene.slice_of[level + 1])
        children = means[level].clone() if level else means[0]
        _bound_children(len(above), nodes_of, (means[level + 1], above), steps, STEP + 2 * level, children)
        above = children
    return above.add_(1 << _BITS - 1).bitwise_right_shift_(_BITS).clamp_(-16383, 16383).short()
