"""Symmetric 3 x 3 systems in 64-bit integers. A matrix is (xx, xy, xz, yy, yz, zz)."""

import math

import numpy as np

from bqe_codec.kernels.kernel import inline, quotient, wide

Symmetric = tuple[int, int, int, int, int, int]
Vector = tuple[int, int, int]


@inline
def clamp(value: int, limit: int) -> int:
    return max(-limit, min(limit, value))


@inline
def isqrt(value: int) -> int:
    """Exact below 2**52: IEEE 754 rounds a square root correctly on every device."""
    return wide(math.sqrt(np.float64(value)))


@inline
def excess_bits(value: int, bits: int) -> int:
    """How far `value` must be shifted down to fit in `bits` bits."""
    shift = 0
    for step in (32, 16, 8, 4, 2, 1):
        shift += step * (value >> shift >> step - 1 >> bits != 0)
    return shift


@inline
def adjugate(m: Symmetric) -> Symmetric:
    xx, xy, xz, yy, yz, zz = m
    return (
        yy * zz - yz * yz,
        xz * yz - xy * zz,
        xy * yz - xz * yy,
        xx * zz - xz * xz,
        xy * xz - xx * yz,
        xx * yy - xy * xy,
    )


@inline
def times(m: Symmetric, v: Vector) -> Vector:
    xx, xy, xz, yy, yz, zz = m
    return xx * v[0] + xy * v[1] + xz * v[2], xy * v[0] + yy * v[1] + yz * v[2], xz * v[0] + yz * v[1] + zz * v[2]


@inline
def solve(m: Symmetric, v: Vector, damping: int, limit: int) -> Vector:
    """(m + damping I)^-1 v, rounded, each component within `limit`."""
    s = excess_bits(m[0] + m[3] + m[5] + 3 * damping, 16)
    ridge = (damping >> s) + 2
    small = ((m[0] >> s) + ridge, m[1] >> s, m[2] >> s, (m[3] >> s) + ridge, m[4] >> s, (m[5] >> s) + ridge)
    inverse = adjugate(small)
    det = max(1, small[0] * inverse[0] + small[1] * inverse[1] + small[2] * inverse[2])
    x, y, z = times(inverse, (clamp(v[0] >> s, 1 << 28), clamp(v[1] >> s, 1 << 28), clamp(v[2] >> s, 1 << 28)))
    half = det >> 1
    x, y, z = quotient(x + half, det), quotient(y + half, det), quotient(z + half, det)
    return clamp(x, limit), clamp(y, limit), clamp(z, limit)
