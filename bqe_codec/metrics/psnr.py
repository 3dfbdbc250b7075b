"""Colour PSNR as MPEG's pc_error computes it with `--color=1 --dropdups=2 --neighborsProc=1`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import COMPONENTS, RGB_TO_YCBCR, peak_of, to_8_bits
from bqe_codec.frames.ply import Cloud

_MOST_NEIGHBOURS = 30
_EQUAL_DISTANCE = 1e-8
_PACKED_BITS = 13  # of each coordinate, beside 24 bits of colour in one word
_CHUNK = 1 << 16
_MATRIX_UNIT = 10_000
_WHOLE_MATRIX = np.rint(RGB_TO_YCBCR * _MATRIX_UNIT)


def weighted(values: Iterable[float]) -> dict[str, float]:
    """Y, Cb and Cr, and their 6:1:1 mean as `ycbcr`."""
    y, cb, cr = map(float, values)
    return dict(zip((*COMPONENTS, "ycbcr"), (y, cb, cr, (6 * y + cb + cr) / 8), strict=True))


def decibels(errors: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return 10 * np.log10(255**2 / errors)


def _mean_squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In whole numbers up to the last step, so that an error that cancels, as grey's chroma does, is exactly 0."""
    sums = np.zeros(3)
    for at in range(0, len(a), _CHUNK):
        difference = (a[at : at + _CHUNK].astype(np.float64) - b[at : at + _CHUNK]) @ _WHOLE_MATRIX.T
        sums += np.einsum("nc,nc->c", difference, difference)
    return sums / _MATRIX_UNIT**2 / len(a)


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


@dataclass(frozen=True)
class _Merged:
    positions: np.ndarray
    rgb: np.ndarray  # truncated means

    @classmethod
    def of(cls, cloud: Cloud, rgb: np.ndarray) -> "_Merged":
        positions = cloud.positions.astype(np.float64)
        order = np.lexsort(positions.T)
        positions = positions[order]
        first = np.flatnonzero(np.r_[True, (positions[1:] != positions[:-1]).any(axis=1)])
        copies = np.diff(first, append=len(order))
        return cls(positions[first], np.add.reduceat(rgb[order].astype(np.int64), first) // copies[:, None])

    def errors_against(self, other: "_Merged") -> np.ndarray:
        from scipy.spatial import KDTree

        search = KDTree(other.positions, balanced_tree=False)
        matched, open_points = np.empty_like(self.rgb), np.arange(len(self.rgb))
        for count in (2, 8, _MOST_NEIGHBOURS):  # only points whose neighbours all tie need more of them
            ranks = list(range(1, min(count, len(other.rgb)) + 1))
            distance, index = search.query(self.positions[open_points], ranks)
            tied = distance**2 - distance[:, :1] ** 2 < _EQUAL_DISTANCE
            mean = np.einsum("nk,nkc->nc", tied, other.rgb[index]) / tied.sum(axis=1, keepdims=True)
            matched[open_points] = np.floor(mean + 0.5)
            open_points = open_points[tied[:, -1]]
        return _mean_squares(self.rgb, matched)


def errors(source: Cloud, decoded: Cloud, bit_depth: int | None = None) -> np.ndarray:
    """Mean squared error of Y, Cb and Cr on the scale of 8 bits: the worse of the two directions.

    Colours are rounded to 8 bits first, unless both clouds have the same greater depth.
    """
    if not len(source.rows) or not len(decoded.rows):
        raise BqeError("an empty frame has no PSNR")
    pairs = [(cloud, cloud.colours) for cloud in (source, decoded)]
    peak, other_peak = (peak_of(rgb, bit_depth) for _, rgb in pairs)
    if peak == other_peak > 255:
        pairs = [(cloud, np.rint(rgb)) for cloud, rgb in pairs]
    else:
        peak, pairs = 255, [(cloud, to_8_bits(rgb, bit_depth)) for cloud, rgb in pairs]
    if peak == 255 and len(source.rows) == len(decoded.rows):
        corner = [float(source.rows[axis].min()) for axis in "xyz"]
        a, b = (_packed(*pair, corner) for pair in pairs)
        if a is not None and b is not None and not ((a ^ b) >> 24).any() and np.diff(a >> 24).all():
            return _mean_squares(*(words.view("u1").reshape(-1, 8)[:, :3] for words in (a, b)))
    first, second = (_Merged.of(*pair) for pair in pairs)
    return np.maximum(first.errors_against(second), second.errors_against(first)) * (255 / peak) ** 2
