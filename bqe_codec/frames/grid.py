"""Finding the voxel grid that a frame's coordinates lie on."""

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.limits import MAX_COORDINATE, MAX_EXTENT

_NOISE = 0.26  # of a step: another codec's quantiser with one more bit than the grid errs by a quarter
_PRINTING_NOISE = 0.01
_LEAST_PLANES = 16  # fewer can lie within `_NOISE` of a grid by chance


def bounds(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each axis's least and greatest value. Column by column is many times as fast as `axis=0`."""
    return np.array([column.min() for column in positions.T]), np.array([column.max() for column in positions.T])


def snapped(positions: np.ndarray) -> np.ndarray:
    """The nearest whole numbers, if noise is all that keeps the coordinates from them; otherwise `positions` itself."""
    if positions.dtype.kind != "f" or np.array_equal(whole := np.rint(positions), positions):
        return positions
    least, most = bounds(np.abs(positions - whole))
    planes = max(len(np.unique(column)) for column in whole.T)
    shifted = least.max() > _PRINTING_NOISE  # a grid that is offset from the whole numbers
    return whole if planes > 1 and not shifted and most.max() < _tolerance(planes) else positions


def _tolerance(planes: int) -> float:
    return _NOISE if planes >= _LEAST_PLANES else _PRINTING_NOISE


def precision_of(low: np.ndarray, high: np.ndarray) -> int:
    """The geometry bits that whole coordinates between two corners need."""
    return max(int((high - np.minimum(low, 0)).max()).bit_length(), 1)


def to_voxels(positions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return (N, 3) int32 voxel indices and the grid's step, in the positions' unit."""
    with np.errstate(invalid="ignore"):  # infinity is refused next
        positions = snapped(positions)
    low, high = (bound.astype(np.float64) for bound in bounds(positions))
    if not np.isfinite([low, high]).all():
        raise BqeError("coordinates hold NaN or infinity")
    if max(-low.min(), high.max()) > MAX_COORDINATE:
        raise BqeError(f"coordinates are past the limit of {MAX_COORDINATE}")
    voxels = positions.astype(np.int32)
    if positions.dtype.kind in "iu" or np.array_equal(voxels, positions):
        step = float(_common_divisor(voxels))
        if step > 1:
            voxels //= int(step)
        elif (high - low).max() < MAX_EXTENT:
            step = _close_ranks(voxels, low.astype(np.int32))
    else:
        step = _fitted_step(positions, low)
        index = np.rint((positions - low) / step) + np.floor(low / step + 0.25)
        if np.abs(index).max() > MAX_COORDINATE:
            raise BqeError(f"coordinates are past the limit of {MAX_COORDINATE} voxels")
        voxels = index.astype(np.int32)
    if (high - low).max() / step >= MAX_EXTENT:
        raise BqeError(f"the frame spans {(high - low).max() / step:.0f} voxels, past the limit of {MAX_EXTENT}")
    return voxels, step


def _common_divisor(voxels: np.ndarray) -> int:
    for part in (voxels[:256], voxels):  # the first few points nearly always settle it
        if (divisor := int(np.gcd.reduce(part.astype(np.int64) - voxels[0], axis=None))) == 1:
            break
    return divisor or 1


def _close_ranks(voxels: np.ndarray, low: np.ndarray) -> float:
    """Undo a fractional step that was rounded to integers, which leaves evenly spaced planes empty on every axis."""
    ranks, steps = [], []
    for column, start in zip(voxels.T, low, strict=True):
        used = np.bincount(column - start) > 0
        planes = np.flatnonzero(used)
        steps.append(step := planes[-1] / max(len(planes) - 1, 1))
        if len(planes) < _LEAST_PLANES or step < 1.05 or np.abs(planes - step * np.arange(len(planes))).max() > 1:
            return 1.0
        ranks.append(used.cumsum() - 1)
    step = float(np.mean(steps))
    for column, start, rank in zip(voxels.T, low, ranks, strict=True):
        column[:] = rank[column - start] + round(start / step)
    return step


def _fitted_step(positions: np.ndarray, low: np.ndarray) -> float:
    axes = [np.unique(column).astype(np.float64) - start for column, start in zip(positions.T, low, strict=True)]
    gaps = np.concatenate([np.diff(axis) for axis in axes])
    if not len(gaps):
        return 1.0
    # Noise splits a plane into several close ones, so a jump in the sorted gaps may part noise from steps.
    gaps.sort()
    for noise in [*gaps[:-1][gaps[1:] > 2 * gaps[:-1]][::-1], 0]:
        planes = [_middles(axis, noise) for axis in axes]
        if (count := max(map(len, planes))) >= _LEAST_PLANES or not noise:
            step = _step_of(planes)
            offsets = np.concatenate(axes) / step
            if offsets.max() < MAX_EXTENT and np.abs(offsets - np.rint(offsets)).max() < _tolerance(count):
                return step
    raise BqeError("not voxelised: divide the coordinates by a voxel size, round them and merge duplicates")


def _middles(values: np.ndarray, noise: float) -> np.ndarray:
    """One value, counted from the first, for each run of sorted values that lie no more than `noise` apart."""
    starts = np.flatnonzero(np.r_[True, np.diff(values) > noise])
    middles = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
    return middles - middles[0]


def _step_of(planes: list[np.ndarray]) -> float:
    gaps, offsets = np.concatenate([np.diff(axis) for axis in planes]), np.concatenate(planes)
    index = np.rint(offsets / gaps[gaps < 1.6 * gaps.min()].mean())
    return float(offsets @ index / (index @ index))
