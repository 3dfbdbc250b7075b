"""Colour PSNR as MPEG's pc_error computes it with `--color=1 --dropdups=2 --neighborsProc=1`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import COMPONENTS, RGB_TO_YCBCR, peak_of, to_8_bits
from bqe_codec.frames.ply import Cloud

if TYPE_CHECKING:
    from bqe_codec.metrics.matching import Pairing

_PACKED_BITS = 13  # of each coordinate, beside 24 bits of colour in one word
_CHUNK = 1 << 14
_MATRIX_UNIT = 10_000
_WHOLE_MATRIX = np.rint(RGB_TO_YCBCR * _MATRIX_UNIT).astype(int).astype(object)  # Python's integers


def weighted(values: Iterable[float]) -> dict[str, float]:
    """Y, Cb and Cr, and their 6:1:1 mean as `ycbcr`."""
    y, cb, cr = map(float, values)
    return dict(zip((*COMPONENTS, "ycbcr"), (y, cb, cr, (6 * y + cb + cr) / 8), strict=True))


def decibels(errors: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return 10 * np.log10(255**2 / errors)


def _mean_squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In whole numbers up to the last step, so that an error that cancels, as grey's chroma does, is exactly 0."""
    moments = np.zeros((3, 3), np.int64)
    for at in range(0, len(a), _CHUNK):
        difference = np.subtract(a[at : at + _CHUNK].T, b[at : at + _CHUNK].T, dtype=float, order="C")
        moments += np.einsum("in,jn->ij", difference, difference).astype(np.int64)  # BLAS would spin up its threads
    sums = (_WHOLE_MATRIX @ moments.astype(object) * _WHOLE_MATRIX).sum(axis=1)
    return sums.astype(float) / _MATRIX_UNIT**2 / len(a)


def _packed(cloud: Cloud, rgb: np.ndarray, corner: list[float]) -> np.ndarray | None:
    """Each point as one sorted word, position above colour; None unless the coordinates are small integers."""
    words = np.zeros(len(rgb), "<i8")
    for axis, low in zip("xyz", corner, strict=True):
        column = cloud.rows[axis].astype(np.float64) - low
        if (
            column.min() < 0
            or column.max() >= 1 << _PACKED_BITS
            or not np.array_equal(whole := column.astype("<i8"), column)
        ):
            return None
        words <<= _PACKED_BITS
        words |= whole
    words <<= 24
    words.view("u1").reshape(-1, 8)[:, :3] = rgb
    words.sort()
    return words


def _matched_errors(pairing: "Pairing", source: np.ndarray, decoded: np.ndarray) -> np.ndarray:
    a, b = pairing.source.merged(source), pairing.decoded.merged(decoded)
    return np.maximum(_mean_squares(a, pairing.forward.mean(b)), _mean_squares(b, pairing.backward.mean(a)))


def errors(source: Cloud, decoded: Cloud, bit_depth: int | None = None, pairing: "Pairing | None" = None) -> np.ndarray:
    """Mean squared error of Y, Cb and Cr on the scale of 8 bits: the worse of the two directions.

    Colours are rounded to 8 bits first, unless both clouds have the same greater depth. A `pairing` of the two
    saves matching them again.
    """
    if not len(source.rows) or not len(decoded.rows):
        raise BqeError("an empty frame has no PSNR")
    pairs = [(cloud, cloud.colours) for cloud in (source, decoded)]
    peak, other_peak = (peak_of(rgb, bit_depth) for _, rgb in pairs)
    if peak == other_peak > 255:
        pairs = [(cloud, np.rint(rgb)) for cloud, rgb in pairs]
    else:
        peak, pairs = 255, [(cloud, to_8_bits(rgb, bit_depth)) for cloud, rgb in pairs]
    if not pairing and peak == 255 and len(source.rows) == len(decoded.rows):
        corner = [float(source.rows[axis].min()) for axis in "xyz"]
        a, b = (_packed(*pair, corner) for pair in pairs)
        if a is not None and b is not None and not ((a ^ b) >> 24).any() and np.diff(a >> 24).all():
            return _mean_squares(*(words.view("u1").reshape(-1, 8)[:, :3] for words in (a, b)))
    from bqe_codec.metrics.matching import Pairing  # lossless geometry starts faster without it

    return _matched_errors(pairing or Pairing.of(source, decoded), pairs[0][1], pairs[1][1]) * (255 / peak) ** 2
