"""Guided mode's updates: one is fitted to each stretch of a stream, on the frames as the decoder's hook sees them."""

import math
from itertools import pairwise

from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.frames.ply import Cloud
from bqe_codec.hosts.guide_fit import STEEPEST_SLOPE
from bqe_codec.metrics.targets import wanted_colours
from bqe_codec.postfilter.default2.crops import Cropper
from bqe_codec.postfilter.default2.tuning import Tuner, affordable
from bqe_codec.postfilter.store import Model
from bqe_codec.stream.units import Survey
from bqe_codec.stream.update import Update

_SHORTEST_STRETCH = 32  # frames, in whole periods
_MOST_STEPS = 420


def stretches(period_ends: set[int]) -> list[range]:
    bounds, last = [0], max(period_ends)
    for end in sorted(period_ends):
        if end == last or min(end - bounds[-1], 2 * (last - end)) >= _SHORTEST_STRETCH:
            bounds.append(end)
    return [range(*pair) for pair in pairwise(bounds)]


class UpdateFitter:
    """Takes the frames in their order. A stretch's update is in `updates` once its last frame has come."""

    def __init__(self, model: Model, contents: Survey, period_ends: set[int]) -> None:
        self.updates: list[Update | None] = []  # for each frame
        self._contents, self._stretches = contents, stretches(period_ends)
        self._cropper, self._tuner = Cropper(model.config), Tuner(model)
        self._latest: Update | None = None

    def add(self, index: int, frame: HostFrame, decoded: Cloud, source: Cloud) -> None:
        stretch, frames = self._stretches[0], self._contents.frames
        bit_price = STEEPEST_SLOPE * len(frames) / len(stretch) / max(8 * self._contents.attribute_bytes, 1)
        # A short sequence gets fewer steps, but more for its size.
        steps = min(math.isqrt(sum(coded.points for coded in frames[stretch.start : stretch.stop])) // 12, _MOST_STEPS)
        before, after = ((place - stretch.start) * (steps // 2) // len(stretch) for place in (index, index + 1))
        if affordable(bit_price) and frame.output is not None and not frame.lossless:
            wanted = wanted_colours((source.positions, source.colours), decoded.positions)
            self._cropper.push(frame.decoded(), wanted, after - before)
        if index == stretch[-1]:
            crops = self._cropper.flush()
            update = self._tuner.fit(crops, steps, bit_price, self._latest) if crops else None
            self.updates += [update] * len(self._stretches.pop(0))
            self._latest = update or self._latest
