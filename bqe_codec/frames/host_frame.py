"""A frame in a codec's own buffers: `bqe_frame` of `bqe_abi.h`."""

from dataclasses import dataclass

import numpy as np

_AXES = ("zyx", "xyz", "xzy", "yzx", "zyx", "zxy", "yxz", "xyz")  # by geometry_axis_order


@dataclass(frozen=True)
class HostFrame:
    positions: np.ndarray | None  # (N, 3) int32 view
    colours: np.ndarray | None  # (N, 3) uint16 view
    number: int = 0
    axis_order: int = 1
    matrix: int = 0
    bit_depth: int = 8
    fraction_bits: int = 0
    qp: int = 0
    lossless: bool = False

    @property
    def xyz(self) -> np.ndarray:
        assert self.positions is not None
        axes = _AXES[self.axis_order]
        return self.positions if axes == "xyz" else self.positions.take([axes.index(axis) for axis in "xyz"], axis=1)
