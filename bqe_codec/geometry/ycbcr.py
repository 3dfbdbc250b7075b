"""Between stored colours and the fixed-point YCbCr that octrees hold."""

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.colour import ColourSpace
from bqe_codec.geometry.kernel import Array, Kernel, Span
from bqe_codec.geometry.octree import ONE

RGB = ColourSpace.rgb()


@Kernel
def _to_ycbcr(span: Span, values: Array, matrix: Array, offset: Array, out: Array) -> None:
    for i in range(*span):
        for k in range(3):
            value = values[i, 0] * matrix[k, 0] + values[i, 1] * matrix[k, 1] + values[i, 2] * matrix[k, 2]
            out[i, k] = min(max(value + offset[k], 0), 256 * ONE - 1)


@Kernel
def _add(span: Span, values: Array, correction: Array, voxel_of: Array, matrix: Array, peak: float) -> None:
    for i in range(*span):
        y, cb, cr = correction[voxel_of[i], 0], correction[voxel_of[i], 1], correction[voxel_of[i], 2]
        for k in range(3):
            value = values[i, k] + y * matrix[k, 0] + cb * matrix[k, 1] + cr * matrix[k, 2]
            values[i, k] = min(max(value, 0), max(peak, values[i, k]))


def _floats(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def to_ycbcr(colours: np.ndarray, space: ColourSpace = RGB) -> Tensor:
    """(N, 3) int16 BT.709 YCbCr, 0..255 in `ONE`ths, with chroma around 128."""
    out = torch.empty(len(colours), 3, dtype=torch.int16)
    _to_ycbcr(len(out), _floats(colours), torch.tensor(space.matrix * ONE), torch.tensor(space.offset * ONE + 0.5), out)
    return out


def corrected(colours: np.ndarray, space: ColourSpace, correction: Tensor, voxel_of: Tensor) -> np.ndarray:
    """`colours` plus each one's voxel's (V, 3) YCbCr `correction`, rounded once, in their own type."""
    values, inverse = _floats(colours), torch.tensor(np.linalg.inv(space.matrix))
    _add(len(values), values, correction.cpu(), voxel_of.cpu(), inverse, float(space.peak))
    return (values if colours.dtype.kind == "f" else values.round_()).numpy().astype(colours.dtype)
