"""Each node's normal and luma gradient: the two directions along which it can see motion."""

import torch
from torch import Tensor

from bqe_codec.geometry.octree import ONE, TAPS, Level
from bqe_codec.geometry.solve import adjugate, isqrt, solve
from bqe_codec.kernels.kernel import Array, Kernel, Span, below, natural, quotient
from bqe_codec.kernels.lanes import four, row_of_four

NORMAL_LENGTH = 165  # ONE / sigma, for a point-to-plane variance of 0.15 cells squared
LUMA_SIGMA = 4


@Kernel
def _samples(span: Span, centre: Array, colour: Array, out: Array) -> None:
    for i in range(*span):
        if i < len(centre):
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = centre[i, 0], centre[i, 1], centre[i, 2], colour[i, 0]
        else:
            out[i, 0] = out[i, 1] = out[i, 2] = out[i, 3] = 0


def samples(nodes: Level) -> Tensor:
    """(N + 1, 4) int32: each node's position and luma, for a kernel to read at once; all 0 for the missing node."""
    out = nodes.centre.new_empty(len(nodes) + 1, 4)
    _samples(len(out), nodes.centre, nodes.colour, out)
    return out


@Kernel
def _fit(span: Span, nodes: Array, neighbours: Array, level: int, out: Array) -> None:
    for i in range(*span):
        n, own = 1, row_of_four(nodes, i)
        total = by_x = by_y = by_z = four(0, 0, 0, 0)
        for tap in range(1, TAPS):
            j = natural(neighbours[i, tap])
            present = -below(j, len(out))
            d = (row_of_four(nodes, j) - own >> four(level, level, level, 0)) * present
            n, total, by_x, by_y, by_z = n + present, total + d, by_x + d * d[0], by_y + d * d[1], by_z + d * d[2]
        x, y, z, gx, gy, gz = total[0], total[1], total[2], by_x[3], by_y[3], by_z[3]
        xx, xy, xz, yy, yz, zz = by_x[0], by_x[1], by_x[2], by_y[1], by_y[2], by_z[2]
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
        unit = quotient(NORMAL_LENGTH << 32, isqrt(nx * nx + ny * ny + nz * nz) + 8)
        out[i, 0], out[i, 1], out[i, 2] = nx * unit >> 32, ny * unit >> 32, nz * unit >> 32
        out[i, 3], out[i, 4], out[i, 5] = slope


def surface(nodes: Tensor, neighbours: Tensor, level: int) -> Tensor:
    """(N, 6) int16 for `samples`: normal, then luma gradient, in `ONE`ths of its residual's sigma per cell."""
    out = nodes.new_empty(len(neighbours), 6, dtype=torch.int16)
    _fit(len(out), nodes, neighbours, level, out)
    return out
