"""Consecutive frames and the motion between them. Each adjacent pair's motion is estimated once, then chained."""

import torch
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK
from bqe_codec.geometry.motion import Step, Tracker
from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.recolour import recolour

_STEPS = (Step(5, 4), Step(4, 4), Step(3, 3), Step(2, 3), Step(1, 2, damping=16))
_LEAST_MATCHED = 0.3  # below this share of voxels, the other frame shows something else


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
                    self._flows[time, towards] = tracker.estimate(self.trees[time + towards], _STEPS)
            self.trees[time].trim()
        return self._flows[time, direction]

    def aligned(self, time: int, moved: tuple[int, ...], unmoved: tuple[int, ...]) -> Tensor:
        """(R, V, 4) int16: `recolour` from the frames at the given offsets. Absent or unrelated frames stay zero."""
        tree = self.trees[time]
        out = tree.levels[0].colour.new_zeros(len(moved) + len(unmoved), len(tree), 4)
        still = torch.zeros_like(tree.levels[BLOCK].centre)
        for direction in (-1, 1):
            flow, offset = still, direction
            while time + offset in self.trees and abs(offset) <= max(map(abs, moved + unmoved), default=0):
                other, middle = self.trees[time + offset], time + offset - direction
                if moved:
                    onward = self._flow(middle, direction)
                    flow = onward if middle == time else flow + Tracker(tree).follow(flow, self.trees[middle], onward)
                if offset in moved:
                    colours = recolour(tree, other, flow, out=out[moved.index(offset)])
                    if (colours[::16, 3] > 0).float().mean() < _LEAST_MATCHED:
                        colours.zero_()
                        break
                if offset in unmoved:
                    recolour(tree, other, still, out=out[len(moved) + unmoved.index(offset)])
                offset += direction
        return out
