"""Colour scales and the BT.709 matrix that MPEG measures in."""

from dataclasses import dataclass

import numpy as np

from bqe_codec.errors import BqeError

# pc_error's coefficients: rows Y, Cb, Cr of R, G, B.
RGB_TO_YCBCR = np.array([[0.2126, 0.7152, 0.0722], [-0.1146, -0.3854, 0.5], [0.5, -0.4542, -0.0458]])
YCBCR_TO_RGB = np.linalg.inv(RGB_TO_YCBCR)
COMPONENTS = ("y", "cb", "cr")
BIT_DEPTHS = range(8, 17)
_ONLY_16_BITS = 1 << 14  # no shallower depth in use reaches this
_ASK = "give their bit depth with --bit-depth (bit_depth in Python and in a plan)"


def peak_of(rgb: np.ndarray, bit_depth: int | None = None) -> float:
    """The value of white. `bit_depth` holds for all colours but those in 8-bit types and fractions in 0..1.

    Without it, floats in 0..1 have 1, values up to 255 have 255, and larger integers must show that they have 16 bits.
    """
    if bit_depth is not None and bit_depth not in BIT_DEPTHS:
        raise BqeError(f"the bit depth must be {BIT_DEPTHS[0]} to {BIT_DEPTHS[-1]}, not {bit_depth!r}")
    if rgb.dtype == np.uint8 or not rgb.size:
        return 255.0
    low, high, floats = float(rgb.min()), float(rgb.max()), rgb.dtype.kind == "f"
    found = f"colours run from {low:g} to {high:g}"
    if not 0 <= low <= high < 1 << BIT_DEPTHS[-1]:
        raise BqeError(f"{found}: expected integers of 8 to 16 bits, or floats in 0..1 or 0..255")
    if floats and high <= 1 and (bit_depth is None or (rgb % 1).any()):
        return 1.0
    if bit_depth is not None:
        if high > 2**bit_depth - 1:
            raise BqeError(f"{found}, which is more than {bit_depth} bits hold")
        return float(2**bit_depth - 1)
    if high <= 255:
        return 255.0
    if not floats and (high >= _ONLY_16_BITS or not (rgb % 257).any()):  # 257 times 8 bits fills 16
        return 65535.0
    raise BqeError(f"{found}, which leaves the value of white open: {_ASK}")


def to_8_bits(rgb: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
    if rgb.dtype == np.uint8:
        return rgb
    return np.rint(rgb * (255 / peak_of(rgb, bit_depth))).astype(np.uint8)


class ColourScale:
    """`peak_of` and `to_8_bits` for one sequence, in which a dark frame must not pass for a shallower one."""

    def __init__(self, bit_depth: int | None = None) -> None:
        self._bit_depth = bit_depth
        self._peaks: dict[np.dtype, float] = {}

    def peak_of(self, rgb: np.ndarray) -> float:
        peak = peak_of(rgb, self._bit_depth)
        if rgb.dtype != np.uint8 and rgb.any() and (other := self._peaks.setdefault(rgb.dtype, peak)) != peak:
            raise BqeError(f"colours seem to end at {peak:g} here and at {other:g} in another frame: {_ASK}")
        return peak

    def to_8_bits(self, rgb: np.ndarray) -> np.ndarray:
        self.peak_of(rgb)
        return to_8_bits(rgb, self._bit_depth)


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
