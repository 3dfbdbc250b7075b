"""Surface normals for a source that has none: the plane that best fits the points around each point."""

import math

import numpy as np

from bqe_codec.metrics.matching import (
    CANDIDATES,
    SPACINGS,
    Points,
    Sorted,
    block_from,
    compiled,
    gather,
    inlined,
    vectorised,
)

_RADIUS = 2.5  # in distances between neighbouring points
_DOUBLINGS = 3  # of the radius, where it holds too few points
_ENOUGH_POINTS = 8


@inlined
def _least_axis(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> tuple[float, float, float]:
    """The unit eigenvector of a covariance matrix's least eigenvalue, which Newton's method reaches from below."""
    trace, minors = xx + yy + zz, xx * yy + xx * zz + yy * zz - xy * xy - xz * xz - yz * yz
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    least = 0.0
    for _ in range(4):
        slope = (3 * least - 2 * trace) * least + minors
        if slope > 0:
            least += (determinant - ((least - trace) * least + minors) * least) / slope
    xx, yy, zz = xx - least, yy - least, zz - least
    a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy  # every row of the adjugate lies along it
    if a >= max(b, c):
        x, y, z = a, xz * yz - xy * zz, xy * yz - xz * yy
    elif b >= c:
        x, y, z = xz * yz - xy * zz, b, xy * xz - xx * yz
    else:
        x, y, z = xy * yz - xz * yy, xy * xz - xx * yz, c
    length = math.sqrt(x * x + y * y + z * z)
    return (x / length, y / length, z / length) if length > 0 else (0.0, 0.0, 1.0)


@vectorised
def _moments(near: np.ndarray, size: int, px: float, py: float, pz: float, reach: float) -> tuple[np.float32, ...]:
    """The count, and the covariance's six entries, of the candidates within a squared distance of `reach`."""
    n = sx = sy = sz = xx = xy = xz = yy = yz = zz = np.float32(0)
    for k in range(size):
        x, y, z = near[0, k] - px, near[1, k] - py, near[2, k] - pz
        inside = np.float32(x * x + y * y + z * z <= reach)
        x, y, z = x * inside, y * inside, z * inside
        n, sx, sy, sz = n + inside, sx + x, sy + y, sz + z
        xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    return n, n * xx - sx * sx, n * xy - sx * sy, n * xz - sx * sz, n * yy - sy * sy, n * yz - sy * sz, n * zz - sz * sz


@compiled
def _covariances(cloud: Sorted) -> np.ndarray:
    points, starts, grid = cloud
    found, start = np.zeros((7, len(points)), np.float32), 0
    near, which, box = np.empty((3, CANDIDATES), np.float32), np.empty(CANDIDATES, np.int32), np.empty((2, 3))
    for column_end in starts:
        while start < column_end:
            end = block_from(points, start, column_end, grid[2], box)
            for doubling in range(_DOUBLINGS + 1):
                radius, lacking = _RADIUS * 2**doubling * grid[2] / SPACINGS, False
                size = gather(cloud, box, radius, near, which)
                for i in range(start, end):
                    if size > 0 and found[0, i] < _ENOUGH_POINTS:
                        moments = _moments(near, size, points[i, 0], points[i, 1], points[i, 2], np.float32(radius**2))
                        for k in range(7):
                            found[k, i] = moments[k]
                        lacking |= moments[0] < _ENOUGH_POINTS
                if not lacking:
                    break
            start = end
    return found[1:]


@compiled
def _least_axes(c: np.ndarray) -> np.ndarray:
    axes = np.empty((c.shape[1], 3), np.float32)
    for i in range(len(axes)):
        scale = 1 / (c[0, i] + c[3, i] + c[5, i] + 1e-30)
        axes[i, 0], axes[i, 1], axes[i, 2] = _least_axis(
            c[0, i] * scale, c[1, i] * scale, c[2, i] * scale, c[3, i] * scale, c[4, i] * scale, c[5, i] * scale
        )
    return axes


def estimate_normals(points: Points) -> np.ndarray:
    """(N, 3) unit vectors, of either sign."""
    normals: np.ndarray = _least_axes(_covariances(points.sorted))
    return normals
