"""What encoder and decoder both do, and must do bit for bit alike."""

import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.frames.grid import bounds
from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.frames.limits import MAX_EXTENT
from bqe_codec.geometry.motion import Step, Tracker
from bqe_codec.geometry.octree import FRACTION, ONE, Octree
from bqe_codec.geometry.recolour import recolour
from bqe_codec.inloop.v1.network import filter_change
from bqe_codec.inloop.v1.predict import refined, virtual_reference
from bqe_codec.kernels.fallback import on_cpu, unless_out_of_memory
from bqe_codec.kernels.kernel import geometry_device
from bqe_codec.stream.loop import Period, Slice

COLOUR_STEPS = (Step(5, 4), Step(4, 4), Step(3, 3), Step(2, 3), Step(1, 2, damping=16))
_CHECKSUM_MASK = (1 << 22) - 1


class LoopState:
    """Lives for one intra period."""

    def __init__(self, period: Period, device: torch.device) -> None:
        self.period, self.filtering = period, period.filter
        self.reference: Octree | None = None
        self._device, self._crc = geometry_device(device), 0

    @property
    def checksum(self) -> int:
        return self._crc & _CHECKSUM_MASK

    def surviving[Result](self, step: Callable[[], Result]) -> Result:
        """If the GPU fills up, `step` runs again on the CPU, and so does the rest of the period."""

        def again() -> Result:
            self._device, self.reference = torch.device("cpu"), on_cpu(self.reference)
            return step()

        return unless_out_of_memory(step, again)

    def tree(self, frame: HostFrame, coloured: bool = True) -> Octree:
        if frame.positions is None or frame.coded is None or frame.bit_depth != 8 or frame.matrix != 1:
            raise BqeError("the in-loop tools need frames with 8-bit BT.709 colours")
        low, high = bounds(frame.positions)
        if (high.astype(np.int64) - low).max() >= MAX_EXTENT:
            raise BqeError(f"a frame spans more than the limit of {MAX_EXTENT} voxels")
        colours = np.zeros(frame.coded.shape, np.int16)
        if coloured:
            colours[:] = np.minimum(frame.coded.astype(np.int32) << FRACTION >> frame.fraction_bits, 255 * ONE)
        return Octree(torch.from_numpy(frame.positions).to(self._device), torch.from_numpy(colours).to(self._device))

    def _hand_over(self, colours: Tensor, tree: Octree, fraction_bits: int, into: np.ndarray) -> None:
        crc = zlib.crc32(colours.cpu().numpy().astype("<i2").tobytes(), self._crc)
        coded = (colours.int().clamp_(0, 255 * ONE) << fraction_bits) + ONE // 2 >> FRACTION
        into[:], self._crc = coded.index_select(0, tree.voxel_of).cpu().numpy(), crc

    def predict(self, tree: Octree, flow: Tensor, message: Slice, fraction_bits: int, into: np.ndarray) -> None:
        assert self.reference is not None
        self._hand_over(
            virtual_reference(tree, self.reference, refined(tree, flow, message)), tree, fraction_bits, into
        )

    def filtered(self, tree: Octree) -> Tensor:
        """(V, 3) int16: the reconstructed frame's colours after the reference filter."""
        colours = tree.levels[0].colour
        if self.reference is None:
            aligned = colours.new_zeros(len(tree), 4)
        else:
            aligned = recolour(tree, self.reference, Tracker(tree).estimate(self.reference, COLOUR_STEPS))
        return (colours + filter_change(tree, aligned, self.period.qp)).clamp_(0, 255 * ONE).short()

    def store(self, frame: HostFrame, tree: Octree, filtered: Tensor | None) -> None:
        """Make the frame the reference, here and in the host."""
        assert frame.coded is not None
        if filtered is not None:
            self._hand_over(filtered, tree, frame.fraction_bits, frame.coded)
            tree.levels[0] = replace(tree.levels[0], colour=filtered)  # coarser levels keep the unfiltered means
        tree.trim()
        self.reference = tree
