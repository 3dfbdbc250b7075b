"""Finding the origin of the codec's RAHT tree, from the block edges that it left in the colours.

TMC13 starts inter frames' trees at the coding origin. Its intra frames, and GeS-TM's, start at the slice's corner.
Decoded files may be offset from either.
"""

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.octree import FRACTION, Octree, find
from bqe_codec.kernels.kernel import Array, Kernel, Span

_PERIOD = 32
_SAMPLES = 120_000
_UNIT = 1 << 24  # scores are whole numbers, so that every machine chooses alike
# Row `a`: how many octree levels have a boundary just below each coordinate, for a tree that starts at `a`.
_BOUNDARIES = np.array(
    [[((x - a | _PERIOD) & -(x - a | _PERIOD)).bit_length() for x in range(_PERIOD)] for a in range(_PERIOD)]
)


@Kernel
def _steps(span: Span, centre: Array, colour: Array, index: Array, stride: int, out: Array) -> None:
    for s in range(*span):
        i = s * stride
        x, y, z = centre[i, 0] >> FRACTION, centre[i, 1] >> FRACTION, centre[i, 2] >> FRACTION
        for axis in range(3):
            j = find(index, 0, x - (axis == 0), y - (axis == 1), z - (axis == 2))
            found = j < len(centre)
            out[0, s, axis] = _PERIOD * (axis if found else 3) + (centre[i, axis] >> FRACTION) % _PERIOD
            out[1, s, axis] = abs(colour[j, 0] - colour[i, 0]) if found else 0


def block_edges(tree: Octree) -> tuple[tuple[int, ...], float]:
    """The likeliest origin, and how much larger luma steps are across its cell boundaries than elsewhere."""
    voxels, stride = tree.levels[0], len(tree) // _SAMPLES + 1
    out = voxels.centre.new_empty(2, len(tree) // stride, 3)
    _steps(out.shape[1], voxels.centre, voxels.colour, tree.index, stride, out)
    bins, steps = out.flatten(1)
    total, count = (
        out.new_zeros(4 * _PERIOD).index_add_(0, bins, values).view(4, -1)[:3].cpu().numpy().astype(np.int64)
        for values in (steps, torch.ones_like(steps))
    )
    excess = total * _UNIT // (total.sum(1, keepdims=True) + 1) - count * _UNIT // (count.sum(1, keepdims=True) + 1)
    fit = np.stack([np.roll(row, start) for row, start in zip(excess @ _BOUNDARIES.T, tree.origin, strict=True)])

    def score(origin: tuple[int, ...]) -> int:
        return int(fit[range(3), np.mod(origin, _PERIOD)].sum())

    usual, free = max((0, 0, 0), tree.low, key=score), tuple(fit.argmax(axis=1).tolist())
    origin = free if 25 * score(free) > 30 * score(usual) + _UNIT else usual
    return origin, score(origin) / _UNIT


class OriginSearch:
    """Builds each frame's tree on the codec's origin, trying first what held for the frame before."""

    def __init__(self) -> None:
        self._last: tuple[int, ...] | None = (0, 0, 0)  # None: the frame's corner

    def tree(self, voxels: Tensor, colours: Tensor) -> Octree:
        guess = self._last or tuple(int(column.min()) for column in voxels.T)
        tree = Octree(voxels, colours, guess)
        origin = block_edges(tree)[0]
        tree = tree if origin == guess else Octree(voxels, colours, origin)
        self._last = None if origin == tree.low else origin
        return tree
