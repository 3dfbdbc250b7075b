"""Consecutive frames and the motion between them. Each adjacent pair's motion is estimated once, then chained."""

from collections.abc import Callable, Iterator

from torch import Tensor

from bqe_codec.geometry.motion import Step, Tracker
from bqe_codec.geometry.octree import Octree
from bqe_codec.kernels.kernel import Array, Kernel, Span

_STEPS = (Step(5, 4), Step(4, 4), Step(3, 3), Step(2, 3), Step(1, 2, damping=16))


Drift = tuple[int, int, int]
Brighter = Callable[[Octree, Octree], int]  # by how much the second frame's luma exceeds the first's


@Kernel
def average_in(span: Span, colours: Array, drift: Drift, share: int, row: Array) -> None:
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

    def _flow(self, time: int, direction: int, brighter: Brighter | None) -> Tensor:
        if (time, direction) not in self._flows:
            tracker = Tracker(self.trees[time])
            for towards in (-1, 1):  # both at once, while the surface fits are at hand
                if time + towards in self.trees and (time, towards) not in self._flows:
                    other = self.trees[time + towards]
                    offset = brighter(self.trees[time], other) if brighter else 0
                    self._flows[time, towards] = tracker.estimate(other, _STEPS, offset)
            self.trees[time].trim()
        return self._flows[time, direction]

    def flows_from(
        self, time: int, direction: int, reach: int, brighter: Brighter | None = None
    ) -> Iterator[tuple[int, Tensor]]:
        """Each offset on one side that the shot has, with the motion chained up to it."""
        tracker, flow = Tracker(self.trees[time]), None
        for offset in range(direction, direction * (reach + 1), direction):
            if time + offset not in self.trees:
                return
            onward = self._flow(middle := time + offset - direction, direction, brighter)
            flow = onward if flow is None else flow + tracker.follow(flow, self.trees[middle], onward)
            yield offset, flow
