"""docs/decoding-post-filter.md, "References"."""

import functools

import numpy as np

from .conventions import clamp, sqrt, sums_by
from .geometry import chain, motion, recolour, zero_flow

EXPOSURE_NODES = 2048


@functools.lru_cache(32)
def colour_motion(a, b):
    return motion(a, b, use_colour=True)


def group_of(distance):
    return (distance - 1).bit_length() + 1


class Row:
    def __init__(self, tree, group):
        self._tree, self._group, self._found = tree, group, 0
        self._values = np.zeros((len(tree[0]), 4), np.int64)

    def add(self, other, flow):
        self._found += 1
        new, row = np.column_stack(recolour(self._tree, other, flow, 0)), self._values
        weight = np.where(row[:, 3:] > 0, 4096 // self._found, 4096)
        self._values = np.where(new[:, 3:] > 0, row + (((new - row) * weight + 2048) >> 12), row)

    def difference_and_trust(self):
        tree, theirs, confidence = self._tree, self._values[:, :3], self._values[:, 3:]
        node, counts, stride = tree.ancestors(0, 2), confidence > 0, len(tree[2]) // EXPOSURE_NODES + 1
        m = sums_by(node, counts)[::stride, 0]
        n = max(m.sum(), 1)

        def statistics(colours):
            s = sums_by(node, colours * counts)[::stride]
            total = s.sum(0)
            return total, max(0, ((s[:, 0] ** 2 // np.maximum(m, 1)).sum() - int(total[0]) ** 2 // int(n)) // n) + 16384

        (own_total, own_variance), (total, variance) = statistics(tree[0].colour), statistics(theirs)
        gain = min(sqrt((own_variance << 24) // variance), 16384)
        offset = ((own_total << 12) - gain * total) // n + 2048
        difference = counts * clamp(((gain * theirs + offset) >> 12) - tree[0].colour, 16384)
        return np.column_stack([difference, (confidence * ((16 * self._found) >> max(self._group - 2, 0))) >> 4])


def rows_of(trees, reach, moves, rounding):
    """(voxels, rows, 4): each row's difference and trust. `trees` are the held frames', by their signed distance."""
    a, rows = trees[0], []
    for side in (-1, 1):
        groups = [Row(a, group) for group in range(group_of(reach) + 1 if reach else 1)]
        flow = zero_flow(a)
        for d in range(1, reach + 1):
            if side * d not in trees:
                break
            b, before = trees[side * d], trees[side * (d - 1)]
            if d == 1:
                groups[0].add(b, zero_flow(a))
            if moves:
                flow = colour_motion(a, b) if d == 1 else chain(a, before, flow, colour_motion(before, b))
            groups[group_of(d)].add(b, flow)
        rows += [row.difference_and_trust() for row in groups]
    return np.stack([*rows, np.pad(rounding, ((0, 0), (0, 1)))], 1)
