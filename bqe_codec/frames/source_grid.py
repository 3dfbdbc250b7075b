"""Where the voxels of scaled geometry lie on the grid that the source had."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

_LARGEST_DENOMINATOR = 1 << 16
_PRINTING_NOISE = 0.01  # in source voxels
_SAMPLES = 2000


@dataclass(frozen=True)
class SourceGrid:
    """A source position times `scale`, rounded, is a decoded voxel plus `shift`."""

    scale: Fraction
    shift: tuple[int, ...]

    @classmethod
    def of_cells(cls, voxels: np.ndarray, cells: np.ndarray, scale: float | Fraction) -> "SourceGrid | None":
        """None unless the geometry was scaled down, and `voxels` are the encoder's `cells` but for a shift."""
        if not 1 / _LARGEST_DENOMINATOR <= scale <= 1 - 1 / _LARGEST_DENOMINATOR:
            return None
        shift = cells[0].astype(np.int64) - voxels[0]
        if not all(np.array_equal(voxels[:, axis] + shift[axis], cells[:, axis]) for axis in range(3)):
            return None
        return cls(Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR), tuple(shift.tolist()))

    @classmethod
    def of_positions(cls, voxels: np.ndarray, positions: np.ndarray, step: float) -> "SourceGrid | None":
        """For a file, whose source is taken to have had whole coordinates. `step` is known only roughly.

        A decoder writes each cell divided by the scale, exactly or rounded. The simplest scale that fits is taken.
        """
        some = positions[:: len(positions) // _SAMPLES + 1].astype(np.float64)
        tolerance = _PRINTING_NOISE + 0.5 * np.array_equal(some, np.rint(some))
        for scale in dict.fromkeys(Fraction(1 / step).limit_denominator(2**bits) for bits in range(1, 17)):
            fits = 0 < scale < 1 and np.abs(np.rint(some * float(scale)) / float(scale) - some).max() < tolerance
            if fits and (grid := cls.of_cells(voxels, np.rint(positions * np.float64(scale)), scale)):
                return grid
        return None
