"""A frame in a codec's own buffers: `bqe_frame` of `bqe_abi.h`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bqe_codec.frames.colour import ColourSpace
from bqe_codec.frames.decoded import Colours, DecodedFrame
from bqe_codec.frames.grid import bounds, to_voxels
from bqe_codec.frames.limits import MAX_EXTENT
from bqe_codec.frames.side_info import SideInfo, SliceInfo, Transform
from bqe_codec.frames.source_grid import SourceGrid

_AXES = ("zyx", "xyz", "xzy", "yzx", "zyx", "zxy", "yxz", "xyz")  # by geometry_axis_order
_LOSSLESS_QP = 4
_YCGCO = 8


@dataclass(frozen=True)
class HostFrame:
    """The fields are those of `bqe_frame` and `bqe_side_info`. Arrays are (N, 3) views, or None."""

    positions: np.ndarray | None
    coded: np.ndarray | None
    output: np.ndarray | None = None
    slices: tuple[SliceInfo, ...] = ()  # with the stream's own QPs
    number: int = 0
    axis_order: int = 1
    matrix: int = 0
    output_matrix: int = 0
    bit_depth: int = 8
    chroma_zero: int = 256
    fraction_bits: int = 0
    colour_scale: int = 1
    colour_offset: int = 0
    trisoup: int = 0
    position_step: float = 1.0
    geometry_scale: float = 1.0
    base_qp: int = 0
    intra_period: int = 0
    frame_count: int = 0
    predicts: int = 0
    takes_points: int = 0
    origin: tuple[int, ...] = (0, 0, 0)

    @property
    def lossless(self) -> bool:
        """Whether some slice must stay as it is."""
        return any(s.transform == Transform.RAW or max(s.luma_qps) <= _LOSSLESS_QP for s in self.slices)

    @property
    def xyz(self) -> np.ndarray:
        assert self.positions is not None
        return self.positions.take(self._axes(blind=True), axis=1)

    def _axes(self, blind: bool) -> list[int]:
        """The columns of the positions, in the order in which the post filter sees them."""
        return [_AXES[self.axis_order].index(axis) for axis in "xyz"] if blind or not self.slices else [0, 1, 2]

    def source_grid(self, voxels: np.ndarray, blind: bool) -> SourceGrid | None:
        """For the `voxels` of `decoded`, if they are a scaled octree."""
        if self.trisoup or self.geometry_scale >= 1 or self.positions is None:
            return None
        cells = self.positions if self.position_step == 1 else np.rint(self.positions / self.position_step)
        return SourceGrid.of_cells(voxels, (cells + self.origin)[:, self._axes(blind)], self.geometry_scale)

    def in_own_axes(self, positions: np.ndarray, blind: bool) -> np.ndarray:
        """Undo what `decoded` did to the order of the axes."""
        axes = self._axes(blind)
        return positions if axes == [0, 1, 2] else positions[:, np.argsort(axes)]

    def _space(self, matrix: int) -> ColourSpace:
        if matrix != _YCGCO:
            return ColourSpace.coded(matrix, self.bit_depth)
        space, extra = ColourSpace.coded(matrix, self.bit_depth + 1), self.chroma_zero - 2**self.bit_depth
        return ColourSpace(space.matrix, space.offset - space.matrix @ (0, extra, extra), space.peak + extra)

    @property
    def output_space(self) -> ColourSpace:
        return self._space(self.output_matrix)

    def decoded(self, blind: bool = False) -> DecodedFrame:
        """For the post filter. If `blind`, it holds only what the host would write to a file."""
        assert self.positions is not None and self.coded is not None and self.output is not None
        output = Colours(self.output, self.output_space)
        if blind or not self.slices:
            voxels, step = to_voxels(self.xyz)
            return DecodedFrame(np.ascontiguousarray(voxels), output, number=self.number, step=step)
        voxels, step = self.positions, 1.0
        if self.position_step != 1:
            voxels = np.rint(voxels / self.position_step).astype(np.int32)
        # The source itself may have lain on a coarser grid. The first few points nearly always rule that out.
        if (
            np.gcd.reduce(voxels[:256] - voxels[0], axis=None) != 1
            or int(voxels.max()) - int(voxels.min()) >= MAX_EXTENT
        ):
            voxels, step = to_voxels(voxels)
        whole = self._space(self.matrix)
        matrix = whole.matrix * self.colour_scale / 2**self.fraction_bits
        coded = replace(whole, matrix=matrix, offset=whole.offset + whole.matrix.sum(axis=1) * self.colour_offset)
        side = self._side_info(voxels, step)
        return DecodedFrame(voxels, output, Colours(self.coded, coded), side, self.number, step)

    def _side_info(self, voxels: np.ndarray, step: float) -> SideInfo:
        slices, points = self.slices, len(voxels)
        if sum(piece.points for piece in slices) != points:  # a partial decode: only the finest QPs are safe for all
            slices = (replace(min(slices, key=lambda piece: piece.luma_qps[-1]), points=points, raht_origin=None),)
        shift = round(6 * math.log2(self.colour_scale * 255 / (2**self.bit_depth - 1)))
        rescaled = []
        for piece, own in zip(
            slices, np.split(voxels, np.cumsum([s.points for s in slices[:-1]], dtype=int)), strict=True
        ):
            origin, levels = piece.raht_origin if step == 1 else None, 1
            if len(piece.luma_qps) > 1:  # RAHT gives layer 1 to its root's children, and the next to each level below
                low, high = (end - (origin or 0) for end in bounds(own))
                levels += int((low ^ high).max()).bit_length()
            luma, chroma = (
                tuple(qps[min(i, len(qps) - 1)] + shift for i in range(levels))
                for qps in (piece.luma_qps, piece.chroma_qps)
            )
            rescaled.append(replace(piece, luma_qps=luma, chroma_qps=chroma, raht_origin=origin))
        return SideInfo(tuple(rescaled), self.matrix, self.geometry_scale, bool(self.trisoup))
