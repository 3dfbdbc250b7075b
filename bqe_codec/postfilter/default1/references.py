"""The frames that the network sees, screened and corrected for exposure."""

from collections.abc import Callable

import torch
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.recolour import recolour
from bqe_codec.geometry.shot import Drift, Shot, average_in
from bqe_codec.kernels.buffers import recycled

_LEAST_MATCHED = 0.3  # below this share of voxels, the other frame shows something else

Screen = Callable[[Tensor], Drift | None]  # a recoloured frame's overall change of colour, or None to reject it


def _brighter(tree: Octree, other: Octree) -> int:
    brighter = int(other.levels[-1].colour[0, 0] - tree.levels[-1].colour[0, 0])
    return brighter * (abs(brighter) > 2 * ONE)


def aligned_frames(
    shot: Shot,
    time: int,
    moved: tuple[int, ...],
    unmoved: tuple[int, ...],
    pooled: tuple[int, ...] = (),
    screen: Screen = lambda _: (0, 0, 0),
) -> Tensor:
    """(R, V, 4) int16: `recolour` from the frames at the given offsets. Absent or unrelated frames stay zero.

    The frames beyond `moved` are averaged in turn into the references at the distances in `pooled`.
    """
    tree, radius = shot.trees[time], max(moved, default=0)
    out = recycled(tree.levels[0].colour, len(moved) + len(unmoved), len(tree), 4).zero_()
    drifts = {} if moved else {offset: (0, 0, 0) for offset in unmoved if time + offset in shot.trees}
    for direction in (-1, 1):
        for offset, flow in shot.flows_from(time, direction, radius + len(pooled), _brighter):
            if (beyond := abs(offset) - radius) <= 0 and offset not in moved:
                continue
            row = out[moved.index(offset if beyond <= 0 else direction * pooled[beyond - 1])]
            colours = recolour(tree, shot.trees[time + offset], flow, out=row if beyond <= 0 else None)
            if (colours[::16, 3] > 0).float().mean() < _LEAST_MATCHED or (drift := screen(colours)) is None:
                colours.zero_()
                break
            drifts[offset] = drift
            if beyond > 0 or any(drift):
                share = 1 + pooled[:beyond].count(pooled[beyond - 1]) if beyond > 0 else 1
                average_in(len(tree), colours, drift, share, row)
    for row, offset in zip(out[len(moved) :], unmoved, strict=True):
        if offset in drifts:
            recolour(tree, shot.trees[time + offset], torch.zeros_like(tree.levels[BLOCK].centre), out=row)
            if any(drifts[offset]):
                average_in(len(tree), row, drifts[offset], 1, row)
    return out
