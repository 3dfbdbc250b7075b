"""Each node's normal and luma gradient: the two directions along which it can see motion."""

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.octree import ONE, TAPS, Octree
from bqe_codec.geometry.solve import adjugate, isqrt, solve
from bqe_codec.kernels.kernel import Array, Kernel, Span

NORMAL_LENGTH = 165  # ONE / sigma, for a point-to-plane variance of 0.15 cells squared
LUMA_SIGMA = 4


@Kernel
def _fit(span: Span, centre: Array, colour: Array, neighbours: Array, level: int, out: Array) -> None:
    for i in range(*span):
        n = x = y = z = xx = xy = xz = yy = yz = zz = gx = gy = gz = 0
        for tap in range(TAPS):
            present = neighbours[i, tap] < len(centre)
            j = np.uint64(neighbours[i, tap] if present else i)
            dx = (centre[j, 0] - centre[i, 0]) >> level
            dy = (centre[j, 1] - centre[i, 1]) >> level
            dz = (centre[j, 2] - centre[i, 2]) >> level
            luma = colour[j, 0] - colour[i, 0]
            n, x, y, z = n + present, x + dx, y + dy, z + dz
            xx, xy, xz, yy, yz, zz = xx + dx * dx, xy + dx * dy, xz + dx * dz, yy + dy * dy, yz + dy * dz, zz + dz * dz
            gx, gy, gz = gx + dx * luma, gy + dy * luma, gz + dz * luma
        scale = ONE // LUMA_SIGMA
        slope = solve((xx, xy, xz, yy, yz, zz), (gx * scale, gy * scale, gz * scale), ONE * ONE, 2047)
        # The covariance's adjugate is dominated by the direction of least spread.
        a = adjugate(
            (
                (n * xx - x * x) >> 8,
                (n * xy - x * y) >> 8,
                (n * xz - x * z) >> 8,
                (n * yy - y * y) >> 8,
                (n * yz - y * z) >> 8,
                (n * zz - z * z) >> 8,
            )
        )
        if a[0] >= a[3] and a[0] >= a[5]:
            nx, ny, nz = a[0] >> 6, a[1] >> 6, a[2] >> 6
        elif a[3] >= a[5]:
            nx, ny, nz = a[1] >> 6, a[3] >> 6, a[4] >> 6
        else:
            nx, ny, nz = a[2] >> 6, a[4] >> 6, a[5] >> 6
        unit = (NORMAL_LENGTH << 32) // (isqrt(nx * nx + ny * ny + nz * nz) + 8)
        out[i, 0], out[i, 1], out[i, 2] = nx * unit >> 32, ny * unit >> 32, nz * unit >> 32
        out[i, 3], out[i, 4], out[i, 5] = slope


def surface(tree: Octree, level: int) -> Tensor:
    """(N, 6) int16: normal, then luma gradient, each in `ONE`ths of its residual's sigma per cell."""
    nodes = tree.levels[level]
    out = nodes.centre.new_empty(len(nodes), 6, dtype=torch.int16)
    _fit(len(nodes), nodes.centre, nodes.colour, tree.neighbours(level), level, out)
    return out
