"""A decoded frame as the post filter takes it, whether it came from a codec's buffers or from a file."""

from dataclasses import dataclass

import numpy as np

from bqe_codec.frames.colour import ColourSpace
from bqe_codec.frames.grid import to_voxels
from bqe_codec.frames.side_info import SideInfo
from bqe_codec.frames.source_grid import SourceGrid

_WORD = 65535


@dataclass(frozen=True)
class Colours:
    values: np.ndarray  # (N, 3) uint16, contiguous
    space: ColourSpace


@dataclass(frozen=True)
class DecodedFrame:
    voxels: np.ndarray  # (N, 3) int32 on a grid of step 1
    output: Colours  # as a plain decode gives them; the filter's change is added to these
    coded: Colours | None = None  # as reconstructed, before any rounding for output. Files do not have them
    side: SideInfo | None = None  # None: to be estimated
    number: int | None = None
    step: float = 1.0  # of the grid, in the positions' own unit
    source_grid: SourceGrid | None = None  # for scaled geometry that is to be restored

    @classmethod
    def of_rgb(
        cls, positions: np.ndarray, rgb: np.ndarray, peak: float, side: SideInfo | None, number: int | None
    ) -> "DecodedFrame":
        """From a file's or a caller's arrays, which are copied. Floats are held in 16 bits."""
        voxels, step = to_voxels(positions)
        if rgb.dtype.kind == "f":
            rgb, peak = np.rint(rgb.astype(np.float64) * (_WORD / peak)), _WORD
        output = Colours(rgb.astype(np.uint16, order="C"), ColourSpace.rgb(peak))
        return cls(np.ascontiguousarray(voxels), output, None, side, number, step)


def in_type_of(rgb: np.ndarray, peak: float, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`rgb`, which `of_rgb` held as `before`, once that has become `after`."""
    if rgb.dtype.kind != "f":
        return after.astype(rgb.dtype)
    return (rgb + (after.astype(np.int32) - before) * (peak / _WORD)).clip(0, peak).astype(rgb.dtype)
