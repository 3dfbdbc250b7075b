"""Pieces of a sequence as the filter sees them, each with its true error, for an update to be fitted on."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import to_ycbcr
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default2.driver import FINEST_QP
from bqe_codec.postfilter.default2.features import Scene
from bqe_codec.postfilter.default2.references import differences
from bqe_codec.postfilter.default2.settings import nominal_qps, settings_row, settings_table
from bqe_codec.postfilter.default2.twin import TwinInputs
from bqe_codec.postfilter.driver import Decision, Driver
from bqe_codec.postfilter.picture import Picture, voxel_means
from bqe_codec.postfilter.window import Window

CROP_POINTS = 6000
_LEAST_ERROR = 0.1  # so that frames that are decoded exactly count sensibly


@dataclass(frozen=True)
class Crop:
    inputs: TwinInputs
    error: Tensor  # (V, 3) of the plain output, in levels
    frame_error: Tensor  # (3,) the mean square of that over the whole frame


class Cropper(Driver):
    """Takes the filter's place in a window, and keeps crops instead of correcting anything."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, None, torch.device("cpu"))
        self._crops: list[Crop] = []
        self._window, self._rng = Window(self, self.device), np.random.default_rng(0)
        self._wanted: deque[tuple[np.ndarray, int]] = deque()

    def push(self, frame: DecodedFrame, wanted: np.ndarray, count: int) -> None:
        """`wanted` is the (N, 3) RGB that each point should have, and `count` the crops to take from the frame."""
        self._wanted.append((wanted, count))
        reach = min(self.config.reach, max(1, self.window_points // len(frame.voxels)))
        deque(self._window.push(frame, reach, reach), 0)

    def flush(self) -> list[Crop]:
        deque(self._window.flush(), 0)
        crops, self._crops = self._crops, []
        return crops

    def observe(self, picture: Picture, previous: None) -> None:
        return None

    def decide(self, shot: Shot, time: int, seen: dict[int, None], picture: Picture) -> Decision:
        (wanted, count), tree, side = self._wanted.popleft(), picture.tree, picture.side
        if not count or side is None or nominal_qps(side.largest)[0] < FINEST_QP:
            return Decision("no crops")
        rows, colours, voxels = (
            differences(shot, time, self.config, picture.rounding),
            tree.levels[0].colour,
            tree.voxels(),
        )
        error = (colours - picture.rounding - voxel_means(tree, to_ycbcr(wanted))) / ONE
        settings = settings_table([settings_row(side.largest, side)], self.device)
        frame_error = error.square().mean(0) + _LEAST_ERROR
        # One from each of so many equal parts of the frame. Runs of voxels in Morton order lie together.
        for place in (np.arange(count) + self._rng.random(count)) / count:
            run = slice(start := int(place * max(len(tree) - CROP_POINTS, 0)), start + CROP_POINTS)
            piece = Octree(voxels[run], colours[run], tree.origin)
            scene = Scene.of(piece, rows[run].clone(), settings, settings.new_zeros(1))
            self._crops.append(Crop(TwinInputs.of(scene, self.config.tcca), error[run].clone(), frame_error))
        return Decision("cropped")

    def release(self, tree: Octree) -> None:
        tree.trim()
        tree.retire()
