"""Between stored colours and the fixed-point YCbCr that octrees hold, in integers."""

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.colour import RGB_TO_YCBCR, YCBCR_TO_RGB, ColourSpace
from bqe_codec.geometry.octree import ONE
from bqe_codec.kernels.kernel import Array, Kernel, Span, wide

RGB = ColourSpace.rgb()
_BITS = 20  # of the matrices' fractions
_UNIT = 1 << _BITS
_SAMPLES = 20_000
_LEAST_COLOURS = 20

Numbers = tuple[int, ...]


def _fixed(values: np.ndarray) -> np.ndarray:
    return np.rint(values * _UNIT).astype(np.int64)


def _numbers(values: np.ndarray) -> Numbers:
    """As a kernel's argument, which unlike an array needs no copy to the device."""
    return tuple(_fixed(values).ravel().tolist())


@Kernel
def _to_ycbcr(span: Span, words: Array, m: Numbers, offset: Numbers, out: Array) -> None:
    for i in range(*span):
        a, b, c = wide(words[i, 0]) & 0xFFFF, wide(words[i, 1]) & 0xFFFF, wide(words[i, 2]) & 0xFFFF
        out[i, 0] = min(max(a * m[0] + b * m[1] + c * m[2] + offset[0] >> _BITS, 0), 256 * ONE - 1)
        out[i, 1] = min(max(a * m[3] + b * m[4] + c * m[5] + offset[1] >> _BITS, 0), 256 * ONE - 1)
        out[i, 2] = min(max(a * m[6] + b * m[7] + c * m[8] + offset[2] >> _BITS, 0), 256 * ONE - 1)


@Kernel
def _correct(span: Span, words: Array, changes: Array, m: Numbers, metric: Numbers, peak: int, out: Array) -> None:
    """Add each point's change. Of the eight ways to round the sum, take the nearest by the quadratic form `metric`.

    Rounding R, G and B each by itself leaves a third more error in chroma, which can outweigh a small gain.
    """
    correction, voxel_of = changes
    xx, xy, xz, _, yy, yz, _, _, zz = metric
    for i in range(*span):
        y, cb, cr = correction[voxel_of[i], 0], correction[voxel_of[i], 1], correction[voxel_of[i], 2]
        p, q, r = wide(words[i, 0]) & 0xFFFF, wide(words[i, 1]) & 0xFFFF, wide(words[i, 2]) & 0xFFFF
        p = min(max(p * _UNIT + y * m[0] + cb * m[1] + cr * m[2], 0), max(peak, p) * _UNIT)
        q = min(max(q * _UNIT + y * m[3] + cb * m[4] + cr * m[5], 0), max(peak, q) * _UNIT)
        r = min(max(r * _UNIT + y * m[6] + cb * m[7] + cr * m[8], 0), max(peak, r) * _UNIT)
        a, b, c = p & _UNIT - 1, q & _UNIT - 1, r & _UNIT - 1
        # Half of what rounding one value up adds to the distance. A whole value stays.
        x = (xx << _BITS - 1) - (xx * a + xy * b + xz * c) + (wide(a == 0) << 50)
        y = (yy << _BITS - 1) - (xy * a + yy * b + yz * c) + (wide(b == 0) << 50)
        z = (zz << _BITS - 1) - (xz * a + yz * b + zz * c) + (wide(c == 0) << 50)
        u, v, w = xy << _BITS, xz << _BITS, yz << _BITS
        way = min(
            min(min(0, 8 * x + 1), min(8 * y + 2, 8 * (x + y + u) + 3)),
            min(min(8 * z + 4, 8 * (x + z + v) + 5), min(8 * (y + z + w) + 6, 8 * (x + y + z + u + v + w) + 7)),
        )
        out[i, 0] = (p >> _BITS) + (way & 1)
        out[i, 1] = (q >> _BITS) + (way >> 1 & 1)
        out[i, 2] = (r >> _BITS) + (way >> 2 & 1)


def as_words(colours: np.ndarray) -> Tensor:
    """(N, 3) int16 that holds the bits of unsigned colours, as the kernels take them."""
    return torch.from_numpy(np.ascontiguousarray(colours, np.uint16).view(np.int16))


def to_ycbcr(colours: np.ndarray | Tensor, space: ColourSpace = RGB) -> Tensor:
    """(N, 3) int16 BT.709 YCbCr, 0..255 in `ONE`ths, with chroma around 128. A tensor is from `as_words`."""
    words = colours if isinstance(colours, Tensor) else as_words(colours)
    out = torch.empty_like(words)
    _to_ycbcr(len(out), words, _numbers(space.matrix * ONE), _numbers(space.offset * ONE + 0.5), out)
    return out


def corrected(words: Tensor, space: ColourSpace, correction: Tensor, voxel_of: Tensor) -> np.ndarray:
    """(N, 3) uint16: `as_words` colours plus each one's voxel's (V, 3) int16 `correction`, rounded once."""
    out, metric = torch.empty_like(words), space.matrix.T @ space.matrix
    inverse = _numbers(np.linalg.inv(space.matrix) / ONE)
    _correct(len(out), words, (correction, voxel_of), inverse, _numbers(metric / metric.max()), int(space.peak), out)
    return out.cpu().numpy().view(np.uint16)


def sampled(rows: Tensor) -> np.ndarray:
    """Some of `rows`, as int64."""
    return rows[:: len(rows) // _SAMPLES + 1].cpu().numpy().astype(np.int64)


def _rounded_product(colours: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    product: np.ndarray = colours @ _fixed(matrix).T + _UNIT // 2 >> _BITS
    return product


def lattice_counts(colours: Tensor) -> tuple[int, int]:
    """Among some distinct colours of `to_ycbcr`'s result: how many 8-bit YCbCr can give, and how many were tried.

    A decoder's output has only such colours, and they are only a quarter of all RGB.
    """
    rgb = _rounded_product(sampled(colours) - (0, 128 * ONE, 128 * ONE), YCBCR_TO_RGB / ONE)
    rgb = rgb[np.unique(rgb @ (1 << 20, 1 << 10, 1), return_index=True)[1]]
    rgb = rgb[(rgb.min(axis=1) > 0) & (rgb.max(axis=1) < 255) & (np.ptp(rgb, axis=1) > 0)]  # not clipped, not grey
    reachable = (_rounded_product(_rounded_product(rgb, RGB_TO_YCBCR), YCBCR_TO_RGB) == rgb).all(axis=1)
    return int(reachable.sum()), len(rgb)


def from_whole_ycbcr(colours: Tensor) -> bool:
    """Whether `to_ycbcr`'s result began as 8-bit YCbCr."""
    reachable, tried = lattice_counts(colours)
    return tried >= _LEAST_COLOURS and 10 * reachable > 7 * tried


def as_decoded(colours: Tensor) -> Tensor:
    """`to_ycbcr`'s result as the decoder had it, without the error that rounding to RGB added."""
    return (colours + ONE // 2).bitwise_and_(-ONE).clamp_(max=255 * ONE) if from_whole_ycbcr(colours) else colours
