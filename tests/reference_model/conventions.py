"""docs/syntax.md, "Conventions"."""

import math

import numpy as np


def each(function, values):
    """`function` on every element, as a Python number, which cannot overflow."""
    values = np.asarray(values)
    return np.array([function(value) for value in values.ravel().tolist()], np.int64).reshape(values.shape)


def divide(a, b):
    return (a + (b >> 1)) // b


def rounded(x):
    return each(round, x)


def sqrt(a):
    return each(math.isqrt, a)


def bit_length(a):
    return each(int.bit_length, a)


def clamp(a, limit):
    return np.clip(a, -limit, limit)


def dot(a, b):
    return (a * b).sum(-1)


def times(matrices, vectors):
    return dot(matrices, vectors[..., None, :])


def outer(a, b):
    return a[..., :, None] * b[..., None, :]


def adjugate(m):
    first, second, third = (m[..., :, k] for k in range(3))
    return np.stack([np.cross(second, third), np.cross(third, first), np.cross(first, second)], -2)


def determinant(m):
    return dot(adjugate(m)[..., 0, :], m[..., :, 0])


def sums_by(group, values):
    """The sum of the rows of `values` in each group, for groups numbered from 0."""
    out = np.zeros((group.max() + 1, *values.shape[1:]), np.int64)
    np.add.at(out, group, values)
    return out


def take(values, nodes):
    """The rows of `values` at `nodes`, and zeros where a node is absent (-1)."""
    return np.concatenate([values, np.zeros_like(values[:1])])[nodes]
