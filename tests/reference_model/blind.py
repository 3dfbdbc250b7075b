"""docs/decoding-blind.md."""

import numpy as np

from .colours import K, inverse
from .conventions import each, rounded
from .geometry import Octree, raht_residuals

LATTICE_SAMPLES, CORNER_SAMPLES = 20000, 120000


def _times(matrix, v):
    return (v @ rounded(2**20 * matrix).T + 2**19) >> 20


def lattice(colours):
    """`reachable` and `tried`."""
    sampled = colours[:: len(colours) // LATTICE_SAMPLES + 1]
    rgb = np.unique(_times(inverse(K) / 64, sampled - (0, 8192, 8192)), axis=0)
    rgb = rgb[((rgb >= 1) & (rgb <= 254)).all(1) & (rgb != rgb[:, :1]).any(1)]
    return (_times(inverse(K), _times(K, rgb)) == rgb).all(1).sum(), len(rgb)


def blind_colours(plain):
    reachable, tried = lattice(plain)
    return np.minimum(((plain + 32) >> 6) << 6, 16320) if tried >= 20 and 10 * reachable > 7 * tried else plain


class CornerSearch:
    """For one shot."""

    def __init__(self):
        self._previous, self._was_low = np.zeros(3, np.int64), False

    def corner(self, points, colours):
        tree = Octree(points, colours, points.min(0) if self._was_low else self._previous)
        fit = np.array([_fit(tree, axis) for axis in range(3)])

        def score(corner):
            return fit[range(3), corner % 32].sum()

        zero, free = np.zeros(3, np.int64), fit.argmax(1)
        usual = tree.low if score(tree.low) > score(zero) else zero
        self._previous = free if 25 * score(free) > 30 * score(usual) + 2**24 else usual
        self._was_low = (self._previous == tree.low).all()
        return self._previous


def _fit(tree, axis):
    voxels, stride = tree[0], len(tree[0]) // CORNER_SAMPLES + 1
    number, total = np.zeros((2, 32), np.int64)
    for voxel in stride * np.arange(len(voxels) // stride):
        if (neighbour := voxels.neighbours[voxel, 1 + axis]) >= 0:
            i = (voxels.cell[voxel, axis] + tree.origin[axis]) % 32
            number[i] += 1
            total[i] += abs(voxels.colour[neighbour, 0] - voxels.colour[voxel, 0])
    excess = (total << 24) // (total.sum() + 1) - (number << 24) // (number.sum() + 1)
    return [excess @ sum((np.arange(32) - a) % size == 0 for size in (1, 2, 4, 8, 16, 32)) for a in range(32)]


def spectrum(tree):
    counts, starts = np.zeros((24, 80), np.int64), 64 * 2 ** ((np.arange(1, 80) - 12.5) / 6)
    for level in range(6):
        for children, (luma, chroma) in zip(tree[level + 1].child_count, raht_residuals(tree, level)[1], strict=True):
            if children >= 2:
                counts[4 * level + (children > 3), (luma >= starts).sum()] += 1
                counts[4 * level + 2 + (children > 3), (chroma >= starts).sum()] += 1
    return counts


def next_history(own, history):
    return own + 31 * history // 32


def _log(counts):
    return each(lambda n: 2 * min(127, ((n + 1) ** 12).bit_length() - 1) // 3, counts)


def estimated_qps(model, own, history, colours):
    counts, (reachable, tried), b = np.concatenate([own, history]), lattice(colours), np.arange(80)
    inputs = np.zeros((80, 104), np.int64)
    inputs[:, :48] = _log(np.minimum(counts, 300)).T
    inputs[:, 48:96] = _log(2000 * counts // (counts.sum(1, keepdims=True) + 20)).T
    inputs[:, 96], inputs[:, 97] = b - 40, 64 * (b == 8)
    inputs[:, 98], inputs[:, 99] = (64 * reachable) // (tried + 4), (64 * (reachable - tried)) // (tried + 4)
    qps = []
    for score in model.estimator(inputs)[8:72, :2].T:
        weight = each(lambda gap: round(2 ** (24 - gap / 8)), score.max() - score)
        qps.append(next(q for q in range(64) if 4 * weight[: q + 1].sum() >= weight.sum()))
    return qps
