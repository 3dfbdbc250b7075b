"""Colour scales and the BT.709 matrix that MPEG measures in."""

from dataclasses import dataclass

import numpy as np

from bqe_codec.errors import BqeError

# pc_error's coefficients: rows Y, Cb, Cr of R, G, B.
RGB_TO_YCBCR = np.array([[0.2126, 0.7152, 0.0722], [-0.1146, -0.3854, 0.5], [0.5, -0.4542, -0.0458]])
YCBCR_TO_RGB = np.linalg.inv(RGB_TO_YCBCR)
COMPONENTS = ("y", "cb", "cr")


def peak_of(rgb: np.ndarray) -> float:
    """The value of white: 1 for floats in 0..1, 65535 for 16-bit colours above 255, otherwise 255."""
    low, high = (float(rgb.min()), float(rgb.max())) if rgb.size else (0.0, 0.0)
    peak = 255.0
    if rgb.dtype.kind == "f" and high <= 1:
        peak = 1.0
    elif rgb.dtype.kind in "iu" and high > 255:
        peak = 65535.0
    if not 0 <= low <= high <= peak:
        raise BqeError(f"colours run from {low:g} to {high:g}: expected 0..255, 16-bit integers or floats in 0..1")
    return peak


def to_8_bits(rgb: np.ndarray) -> np.ndarray:
    if rgb.dtype == np.uint8:
        return rgb
    return np.rint(rgb * (255 / peak_of(rgb))).astype(np.uint8)


@dataclass(frozen=True)
class ColourSpace:
    """How three stored values give YCbCr in 0..255: `values @ matrix.T + offset`."""

    matrix: np.ndarray
    offset: np.ndarray
    peak: float

    @classmethod
    def rgb(cls, peak: float = 255) -> "ColourSpace":
        return cls(RGB_TO_YCBCR * 255 / peak, np.array([0.0, 128, 128]), peak)

    @classmethod
    def coded(cls, cicp_matrix: int, bit_depth: int) -> "ColourSpace":
        """A codec's colours. It converts only matrices 1 and 8, so under any other label they are G, B, R."""
        peak = 2**bit_depth - 1
        if cicp_matrix == 1:
            return cls(np.eye(3) * 255 / peak, np.zeros(3), peak)
        if cicp_matrix == 8:
            half = 2 ** (bit_depth - 1)
            matrix = cls.rgb(half - 1).matrix @ np.array([[1, -0.5, 0.5], [1, 0.5, 0], [1, -0.5, -0.5]])
            return cls(matrix, (0, 128, 128) - matrix @ (0, half, half), peak)
        space = cls.rgb(peak)
        return cls(space.matrix[:, [1, 2, 0]], space.offset, peak)
