"""docs/decoding-geometry.md. An absent node has the number -1."""

from functools import cached_property
from itertools import product

import numpy as np

from .conventions import adjugate, bit_length, clamp, determinant, divide, dot, outer, sqrt, sums_by, take, times

TAPS = np.array([
    (0, 0, 0),
    (-1, 0, 0), (0, -1, 0), (0, 0, -1), (0, 0, 1), (0, 1, 0), (1, 0, 0),
    (-1, -1, 0), (-1, 0, -1), (-1, 0, 1), (-1, 1, 0), (0, -1, -1), (0, -1, 1),
    (0, 1, -1), (0, 1, 1), (1, -1, 0), (1, 0, -1), (1, 0, 1), (1, 1, 0),
])  # fmt: skip
CUBE = np.array(list(product((0, 1), repeat=3)))
# Level, iterations of ColourMotion and of GeometryMotion, and damping.
SCHEDULE = ((5, 4, 4, 3072), (4, 4, 4, 3072), (3, 3, 3, 3072), (2, 3, 3, 3072), (1, 2, 4, 12288))


class Level:
    def __init__(self, cells, above):
        """The distinct `cells` in Morton order, below the level `above`."""
        cells = np.unique(cells, axis=0)
        parent = above.find(cells >> 1) if above else np.zeros(1, np.int64)
        octant = (cells & 1) @ (4, 2, 1)
        order = np.lexsort((octant, parent))
        self.cell, self.parent, self.octant = cells[order], parent[order], octant[order]
        self._numbers = {tuple(cell): number for number, cell in enumerate(self.cell.tolist())}
        if above:
            above.first_child = np.unique(self.parent, return_index=True)[1]
            above.child_count = np.bincount(self.parent)

    def __len__(self):
        return len(self.cell)

    def find(self, cells):
        found = [self._numbers.get(cell, -1) for cell in map(tuple, cells.reshape(-1, 3).tolist())]
        return np.array(found).reshape(cells.shape[:-1])

    @cached_property
    def neighbours(self):
        return self.find(self.cell[:, None] + TAPS)

    @property
    def present(self):
        """For taps 1 to 18."""
        return self.neighbours[:, 1:] >= 0

    def around(self, values):
        """For taps 1 to 18, the neighbour's `values` less the node's, or 0."""
        return (values[self.neighbours[:, 1:]] - values[:, None]) * self.present[:, :, None]

    def surroundings(self):
        """The 32 values, and the component that each is of."""
        d = self.around(self.colour)
        values = np.column_stack([d[:, :, 0], d[:, :6, 1], d[:, :6, 2], d[:, 6:, 1:].sum(1) >> 3])
        return values, [0] * 18 + [1] * 6 + [2] * 6 + [1, 2]

    def mean(self, values):
        """For each parent of this level's nodes."""
        count = self.count[:, None]
        return divide(sums_by(self.parent, count * values), sums_by(self.parent, count))


class Octree:
    def __init__(self, points, colours, corner=(0, 0, 0)):
        points = points.astype(np.int64)
        self.low = points.min(0)
        self.origin = self.low - (self.low - corner) % 128
        self.depth = max(7, int((points - self.origin).max()).bit_length())
        self.levels = []
        for level in range(self.depth, -1, -1):
            self.levels.insert(0, Level((points - self.origin) >> level, self.levels[0] if self.levels else None))
        voxels = self[0]
        self.voxel_of = voxels.find(points - self.origin)
        voxels.count, voxels.centre = np.ones(len(voxels), np.int64), 64 * voxels.cell + 32
        voxels.colour = self.voxel_means(colours)
        for below, above in zip(self.levels, self.levels[1:], strict=False):
            above.count = sums_by(below.parent, below.count)
            above.centre, above.colour = below.mean(below.centre), below.mean(below.colour)

    def __getitem__(self, level):
        return self.levels[level]

    def voxel_means(self, values):
        return sums_by(self.voxel_of, values) // np.bincount(self.voxel_of)[:, None]

    def ancestors(self, level, higher):
        return self[higher].find(self[level].cell >> (higher - level))

    def parent_difference(self, level):
        return self[level + 1].colour[self[level].parent] - self[level].colour


def shift(a, b):
    return 64 * (a.origin - b.origin)


def zero_flow(tree):
    return np.zeros((len(tree[2]), 3), np.int64)


def corners(tree, level, position):
    f = position[:, None] & 63
    return tree[level].find((position[:, None] >> 6) + CUBE), np.where(CUBE, f, 64 - f).prod(-1)


def moved(a, b, flow, level):
    move = flow[a.ancestors(level, level + 2)] + shift(a, b)
    return move, *corners(b, level, 64 * a[level].cell + (move >> level))


def weighted(w, values):
    return (w[:, :, None] * values).sum(1)


def recolour(a, b, flow, level):
    _, nodes, t = moved(a, b, flow, level)
    w = ((t >> 6) + 1) * (nodes >= 0)
    unit = 2**31 // np.maximum(w.sum(1, keepdims=True), 1)
    return (weighted(w, b[level].colour[nodes]) * unit + 2**30) >> 31, (w.sum(1) + 63) >> 6


def solve(m, v, damping, limit):
    s = np.maximum(0, bit_length(np.trace(m, axis1=1, axis2=2) + 3 * damping) - 16)[:, None]
    n = (m >> s[:, None]) + ((damping >> s[:, None]) + 2) * np.eye(3, dtype=np.int64)
    return clamp(divide(times(adjugate(n), clamp(v >> s, 2**28)), np.maximum(1, determinant(n))[:, None]), limit)


def surface(tree, level):
    nodes = tree[level]
    d, n = nodes.around(nodes.centre) >> level, nodes.present.sum(1) + 1
    m = outer(d, d).sum(1)
    slope = solve(m, 16 * (d * nodes.around(nodes.colour)[:, :, :1]).sum(1), 4096, 2047)
    c = adjugate((n[:, None, None] * m - outer(d.sum(1), d.sum(1))) >> 8)
    r = c[np.arange(len(c)), c.diagonal(axis1=1, axis2=2).argmax(1)] >> 6
    return (r * ((165 << 32) // (sqrt(dot(r, r)) + 8))[:, None]) >> 32, slope


def iteration(a, b, flow, level, fit, use_colour, damping):
    (normal, slope), own, theirs = fit, a[level], b[level]
    move, nodes, t = moved(a, b, flow, level)
    w = ((t >> 8) + 1) * (nodes >= 0)
    gives = w.any(1)
    unit = 2**30 // np.maximum(w.sum(1), 1)
    gap = (weighted(w, theirs.centre[nodes] - (own.centre + move)[:, None]) * unit[:, None]) >> (30 + level)
    equations = [(normal, dot(normal, gap) >> 6)]
    if use_colour:
        change = (dot(w, theirs.colour[nodes, 0] - own.colour[:, :1]) * unit) >> 32
        equations.append((slope, (dot(slope, gap) >> 6) - change))

    block, m, v = a.ancestors(level, level + 2), 0, 0
    for r, e in equations:
        u = gives * (2**20 // (4096 + np.minimum(e * e, 2**28)))
        m, v = m + sums_by(block, outer(u[:, None] * r, r)), v + sums_by(block, (u * e)[:, None] * r)
    m >>= 12
    v = times(m, flow) + ((v << (6 + level)) >> 12)
    n = 4 * sums_by(block, gives)[:, None] + 1

    def pooled(values):
        around = take(values, a[level + 2].neighbours)
        return 3 * values + 2 * around[:, 1:7].sum(1) + around[:, 7:].sum(1)

    m, v, n, g = map(pooled, (m, v, n, n * flow))
    mean = divide(g, n)
    return clamp(mean + solve(m, v - times(m, mean), damping, 64 << level), 65536)


def motion(a, b, use_colour):
    flow = np.zeros((len(a[7]), 3), np.int64)
    for level, with_colour, without, damping in SCHEDULE:
        fit = surface(a, level)
        for _ in range(with_colour if use_colour else without):
            flow = iteration(a, b, flow, level, fit, use_colour, damping)
        flow = flow[a[level + 1].parent]
    return flow


def chain(a, b, flow, onward):
    nodes, t = corners(b, 2, (a[2].centre + flow + shift(a, b) - 128) >> 2)
    w = (t + 256) * (nodes >= 0)
    return flow + divide(weighted(w, onward[nodes]), w.sum(1, keepdims=True) + 1)


def raht_residuals(tree, level):
    """Each node's residual, and each parent's luma and chroma norm."""
    nodes, parents = tree[level], tree[level + 1]
    p = nodes.parent
    total, weighted_sum = np.full(len(nodes), 9), 9 * parents.colour[p]
    predicts = (parents.neighbours[p] >= 0).sum(1) >= 6
    for tap in range(1, 19):
        offset, q, j = TAPS[tap], parents.neighbours[p, tap], nodes.neighbours[:, tap]
        touches = np.where(nodes.cell & 1, offset >= 0, offset <= 0).all(1)
        own, theirs = parents.colour[p, 0], parents.colour[q, 0]
        adds = predicts & touches & (q >= 0) & (2 * own < 10 * theirs) & (10 * theirs < 25 * own)
        child = (offset[offset != 0][0] == -1) & (q < p) & (j >= 0)
        weight = adds * (np.where(child, 5, 3) if tap <= 6 else np.where(child, 2, 1))
        total += weight
        weighted_sum += weight[:, None] * np.where(child[:, None], nodes.colour[j], parents.colour[q])
    error = nodes.colour - ((weighted_sum * (2**24 // total)[:, None]) >> 24)
    residual = error - nodes.mean(error)[p]
    energy = sums_by(p, nodes.count[:, None] * residual**2)
    return residual, sqrt(np.column_stack([energy[:, 0], energy[:, 1] + energy[:, 2]]))
