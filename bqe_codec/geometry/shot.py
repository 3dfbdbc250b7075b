"""Consecutive frames and the motion between them. Each adjacent pair's motion is estimated once, then chained."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK
from bqe_codec.geometry.motion import Step, Tracker
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.recolour import recolour
from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, Kernel, Span

_STEPS = (Step(5, 4), Step(4, 4), Step(3, 3), Step(2, 3), Step(1, 2, damping=16))
_LEAST_MATCHED = 0.3  # below this share of voxels, the other frame shows something else

Drift = tuple[int, int, int]
Screen = Callable[[Tensor], Drift | None]  # a recoloured frame's overall change of colour, or None to reject it


@Kernel
def _average_in(span: Span, colours: Array, drift: Drift, share: int, row: Array) -> None:
    """Give `colours`, less their drift, one part in `share` of `row`; or all of it where `row` has no match."""
    part = 4096 // share
    for i in range(*span):
        if colours[i, 3] > 0:
            weight = part if row[i, 3] > 0 else 4096
            for k in range(4):
                row[i, k] += (colours[i, k] - (drift[k] if k < 3 else 0) - row[i, k]) * weight + 2048 >> 12


class Shot:
    def __init__(self) -> None:
        self.trees: dict[int, Octree] = {}
        self._flows: dict[tuple[int, int], Tensor] = {}

    def add(self, time: int, tree: Octree) -> None:
        self.trees[time] = tree

    def drop(self, time: int) -> None:
        self.trees.pop(time, None)
        for direction in (-1, 1):
            self._flows.pop((time, direction), None)

    def _flow(self, time: int, direction: int) -> Tensor:
        if (time, direction) not in self._flows:
            tracker = Tracker(self.trees[time])
            for towards in (-1, 1):  # both at once, while the surface fits are at hand
                if time + towards in self.trees and (time, towards) not in self._flows:
                    other = self.trees[time + towards]
                    brighter = int(other.levels[-1].colour[0, 0] - self.trees[time].levels[-1].colour[0, 0])
                    self._flows[time, towards] = tracker.estimate(other, _STEPS, brighter * (abs(brighter) > 2 * ONE))
            self.trees[time].trim()
        return self._flows[time, direction]

    def _flows_from(self, time: int, direction: int, reach: int) -> Iterator[tuple[int, Tensor]]:
        """Each offset on one side that the shot has, with the motion chained up to it."""
        tracker, flow = Tracker(self.trees[time]), None
        for offset in range(direction, direction * (reach + 1), direction):
            if time + offset not in self.trees:
                return
            onward = self._flow(middle := time + offset - direction, direction)
            flow = onward if flow is None else flow + tracker.follow(flow, self.trees[middle], onward)
            yield offset, flow

    def aligned(
        self,
        time: int,
        moved: tuple[int, ...],
        unmoved: tuple[int, ...],
        pooled: tuple[int, ...] = (),
        screen: Screen = lambda _: (0, 0, 0),
    ) -> Tensor:
        """(R, V, 4) int16: `recolour` from the frames at the given offsets. Absent or unrelated frames stay zero.

        The frames beyond `moved` are averaged in turn into the references at the distances in `pooled`.
        """
        tree, radius = self.trees[time], max(moved, default=0)
        out = recycled(tree.levels[0].colour, len(moved) + len(unmoved), len(tree), 4).zero_()
        drifts = {} if moved else {offset: (0, 0, 0) for offset in unmoved if time + offset in self.trees}
        for direction in (-1, 1):
            for offset, flow in self._flows_from(time, direction, radius + len(pooled)):
                if (beyond := abs(offset) - radius) <= 0 and offset not in moved:
                    continue
                row = out[moved.index(offset if beyond <= 0 else direction * pooled[beyond - 1])]
                colours = recolour(tree, self.trees[time + offset], flow, out=row if beyond <= 0 else None)
                if (colours[::16, 3] > 0).float().mean() < _LEAST_MATCHED or (drift := screen(colours)) is None:
                    colours.zero_()
                    break
                drifts[offset] = drift
                if beyond > 0 or any(drift):
                    share = 1 + pooled[:beyond].count(pooled[beyond - 1]) if beyond > 0 else 1
                    _average_in(len(tree), colours, drift, share, row)
        for row, offset in zip(out[len(moved) :], unmoved, strict=True):
            if offset in drifts:
                recolour(tree, self.trees[time + offset], torch.zeros_like(tree.levels[BLOCK].centre), out=row)
                if any(drifts[offset]):
                    _average_in(len(tree), row, drifts[offset], 1, row)
        return out
