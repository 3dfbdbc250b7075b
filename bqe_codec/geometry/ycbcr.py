"""Between stored colours and the fixed-point YCbCr that octrees hold."""

import math

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.colour import RGB_TO_YCBCR, YCBCR_TO_RGB, ColourSpace
from bqe_codec.geometry.octree import ONE
from bqe_codec.kernels.kernel import Array, Kernel, Span

RGB = ColourSpace.rgb()
_SAMPLES = 20_000
_LEAST_COLOURS = 20
# The source was whole RGB too, so where chroma is flat the decoder's rounding often hit it. Undoing all of it can lose.
_CHROMA_UNROUNDING = 0.5


@Kernel
def _to_ycbcr(span: Span, values: Array, matrix: Array, offset: Array, out: Array) -> None:
    for i in range(*span):
        for k in range(3):
            value = values[i, 0] * matrix[k, 0] + values[i, 1] * matrix[k, 1] + values[i, 2] * matrix[k, 2]
            out[i, k] = min(max(value + offset[k], 0), 256 * ONE - 1)


@Kernel
def _add(span: Span, values: Array, changes: Array, matrix: Array, peak: float) -> None:
    correction, voxel_of, unrounding = changes
    for i in range(*span):
        y = correction[voxel_of[i], 0] + unrounding[i, 0] / ONE
        cb = correction[voxel_of[i], 1] + unrounding[i, 1] * _CHROMA_UNROUNDING / ONE
        cr = correction[voxel_of[i], 2] + unrounding[i, 2] * _CHROMA_UNROUNDING / ONE
        for k in range(3):
            value = values[i, k] + y * matrix[k, 0] + cb * matrix[k, 1] + cr * matrix[k, 2]
            values[i, k] = min(max(value, 0), max(peak, values[i, k]))


@Kernel
def _round_jointly(span: Span, values: Array, metric: Array) -> None:
    """Of the eight ways to round a colour, take the nearest by the quadratic form `metric`.

    Rounding R, G and B each by itself leaves a third more error in chroma, which can outweigh a small gain.
    """
    xx, xy, xz, yy, yz, zz = metric[0, 0], metric[0, 1], metric[0, 2], metric[1, 1], metric[1, 2], metric[2, 2]
    for i in range(*span):
        low = (math.floor(values[i, 0]), math.floor(values[i, 1]), math.floor(values[i, 2]))
        a, b, c = values[i, 0] - low[0], values[i, 1] - low[1], values[i, 2] - low[2]
        # What rounding one value up adds to the distance. A whole value stays.
        x = xx - 2 * (xx * a + xy * b + xz * c) if a > 0 else math.inf
        y = yy - 2 * (xy * a + yy * b + yz * c) if b > 0 else math.inf
        z = zz - 2 * (xz * a + yz * b + zz * c) if c > 0 else math.inf
        added = (0.0, x, y, x + y + 2 * xy, z, x + z + 2 * xz, y + z + 2 * yz, x + y + z + 2 * (xy + xz + yz))
        best, least = 0, 0.0
        for way in range(1, 8):
            best, least = way if added[way] < least else best, min(added[way], least)
        for k in range(3):
            values[i, k] = low[k] + (best >> k & 1)


def _floats(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def to_ycbcr(colours: np.ndarray, space: ColourSpace = RGB) -> Tensor:
    """(N, 3) int16 BT.709 YCbCr, 0..255 in `ONE`ths, with chroma around 128."""
    out = torch.empty(len(colours), 3, dtype=torch.int16)
    _to_ycbcr(len(out), _floats(colours), torch.tensor(space.matrix * ONE), torch.tensor(space.offset * ONE + 0.5), out)
    return out


def sampled(rows: Tensor) -> np.ndarray:
    """Some of the fixed-point `rows`, in levels."""
    return rows[:: len(rows) // _SAMPLES + 1].cpu().numpy() / ONE


def from_whole_ycbcr(colours: Tensor) -> bool:
    """Whether `to_ycbcr`'s result began as 8-bit YCbCr, as a decoder's does. Only a quarter of RGB colours can."""
    rgb = np.rint((sampled(colours) - (0, 128, 128)) @ YCBCR_TO_RGB.T)
    rgb = rgb[np.unique(rgb @ (1 << 20, 1 << 10, 1), return_index=True)[1]]
    rgb = rgb[(rgb.min(axis=1) > 0) & (rgb.max(axis=1) < 255) & (np.ptp(rgb, axis=1) > 0)]  # not clipped, not grey
    reachable = (np.rint(np.rint(rgb @ RGB_TO_YCBCR.T) @ YCBCR_TO_RGB.T) == rgb).all(axis=1)
    return len(rgb) >= _LEAST_COLOURS and bool(reachable.mean() > 0.7)


def as_decoded(colours: Tensor) -> Tensor:
    """`to_ycbcr`'s result as the decoder had it, without the error that rounding to RGB added."""
    return (colours + ONE // 2).bitwise_and_(-ONE).clamp_(max=255 * ONE) if from_whole_ycbcr(colours) else colours


def corrected(colours: np.ndarray, space: ColourSpace, correction: Tensor, voxel_of: Tensor) -> np.ndarray:
    """`colours`, as decoded, plus each one's voxel's (V, 3) YCbCr `correction`, rounded once to their own type."""
    values, inverse = _floats(colours), torch.tensor(np.linalg.inv(space.matrix))
    given = to_ycbcr(colours, space)
    _add(len(values), values, (correction.cpu(), voxel_of.cpu(), as_decoded(given) - given), inverse, float(space.peak))
    if colours.dtype.kind != "f":
        _round_jointly(len(values), values, torch.tensor(space.matrix.T @ space.matrix))
    return values.numpy().astype(colours.dtype)
