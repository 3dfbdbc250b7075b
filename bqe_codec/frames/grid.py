"""Finding the voxel grid that a frame's coordinates lie on."""

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.limits import MAX_COORDINATE, MAX_EXTENT

_TOLERANCE = 0.05  # of a step: rounding in files that hold metres


def bounds(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each axis's least and greatest value. Column by column is many times as fast as `axis=0`."""
    return np.array([column.min() for column in positions.T]), np.array([column.max() for column in positions.T])


def to_voxels(positions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return (N, 3) int32 voxel indices and the grid's step, in the positions' unit."""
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
        if len(planes) < 16 or step < 1.05 or np.abs(planes - step * np.arange(len(planes))).max() > 1:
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
    offsets = np.concatenate(axes)
    step = float(gaps[gaps < 1.5 * gaps.min()].mean())
    if offsets.max() / step < MAX_EXTENT:
        index = np.rint(offsets / step)
        step = float(offsets @ index / (index @ index))
        if np.abs(offsets / step - index).max() < _TOLERANCE:
            return step
    raise BqeError("not voxelised: divide the coordinates by a voxel size, round them and merge duplicates")
