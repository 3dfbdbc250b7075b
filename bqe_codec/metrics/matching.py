"""Each point's nearest neighbours in another cloud, as MPEG's pc_error finds them.

Like pc_error, this holds coordinates as float32, merges duplicates, and keeps up to 30 equally near neighbours.
Points are sorted into square columns over x and y, and by z within each. A search takes a block of points at a time,
gathers the few candidates around it, and tries them all in vector loops.
"""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from bqe_codec.frames.ply import Cloud

MOST_NEIGHBOURS = 30
_EQUAL_DISTANCE = 1e-8  # squared distances this close are a tie
SPACINGS = 4  # a column's width, in distances between neighbouring points
CANDIDATES = 8192  # the most for one block; a k-d tree serves the points that need more
LANES = 32  # candidates are padded to a multiple of this, so that a vector loop has no remainder
_NOWHERE = 1e15  # the padding's coordinate
_FAR_OUT = 1 << 16  # clouds beyond this move to the origin first, or float32 would merge their points

compiled: Any = numba.njit(nogil=True, cache=True, error_model="numpy")
_HELPER: dict[str, Any] = {"error_model": "numpy", "_nrt": False}  # allocates nothing, so counts no references
vectorised: Any = numba.njit(cache=True, fastmath=True, **_HELPER)
inlined: Any = numba.njit(forceinline=True, **_HELPER)
Grid = tuple[float, float, float, int, int]  # the first column's corner in x and y, the columns' width, their counts
Sorted = tuple[np.ndarray, np.ndarray, Grid]  # (N, 3) points, where each column starts among them, and the grid


@inlined
def _column_of(grid: Grid, x: float, y: float) -> tuple[int, int]:
    """Points outside the grid belong to its rim."""
    u, v = (x - grid[0]) / grid[2], (y - grid[1]) / grid[2]
    return int(min(max(u, 0.0), grid[3] - 1.0)), int(min(max(v, 0.0), grid[4] - 1.0))


@vectorised
def block_from(points: np.ndarray, start: int, column_end: int, height: float, box: np.ndarray) -> int:
    """Where the block that begins at `start` ends. Its two corners are written to `box`."""
    end = start
    for c in range(3):
        box[0, c] = box[1, c] = points[start, c]
    while end < column_end and points[end, 2] - points[start, 2] < height:
        for c in range(3):
            box[0, c], box[1, c] = min(box[0, c], points[end, c]), max(box[1, c], points[end, c])
        end += 1
    return end


@vectorised
def gather(cloud: Sorted, box: np.ndarray, margin: float, near: np.ndarray, which: np.ndarray) -> int:
    """Puts the points within `margin` of `box` into `near`, axis by axis. Their padded count, or -1 if too many."""
    points, starts, grid = cloud
    x0, y0, z0 = box[0, 0] - margin, box[0, 1] - margin, box[0, 2] - margin
    x1, y1, z1 = box[1, 0] + margin, box[1, 1] + margin, box[1, 2] + margin
    (u0, v0), (u1, v1), size = _column_of(grid, x0, y0), _column_of(grid, x1, y1), 0
    if (u1 - u0) * (v1 - v0) > CANDIDATES:
        return -1
    for u in range(u0, u1 + 1):
        for column in range(u * grid[4] + v0, u * grid[4] + v1 + 1):
            j, span = np.int64(starts[column]), starts[column + 1] - starts[column]
            while span > 0:  # a binary search without branches
                half = span >> 1
                j += (span - half) * (points[j + half, 2] < z0)
                span = half
            while j < starts[column + 1] and points[j, 2] <= z1:
                x, y = points[j, 0], points[j, 1]
                near[0, size], near[1, size], near[2, size], which[size] = x, y, points[j, 2], j
                size += (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1)
                j += 1
                if size > CANDIDATES - LANES:
                    return -1
    padded = (size + LANES - 1) // LANES * LANES
    for k in range(size, padded):
        near[0, k], near[1, k], near[2, k] = _NOWHERE, 0, 0
    return padded


@inlined
def squared_distance(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    x, y, z = np.float64(a[i, 0] - b[j, 0]), np.float64(a[i, 1] - b[j, 1]), np.float64(a[i, 2] - b[j, 2])
    return x * x + y * y + z * z


@compiled
def _sort(positions: np.ndarray, by_z: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct points in search order, where each column starts among them, and each row's point."""
    count, ends = len(positions), np.zeros(grid[3] * grid[4] + 1, np.int32)
    columns, order = np.empty(count, np.int32), np.empty(count, np.int32)
    for row in range(count):
        u, v = _column_of(grid, positions[row, 0], positions[row, 1])
        columns[row] = u * grid[4] + v
        ends[columns[row] + 1] += 1
    for column in range(1, len(ends)):
        ends[column] += ends[column - 1]
    for row in by_z:
        order[ends[columns[row]]] = row
        ends[columns[row]] += 1
    points, starts, point_of = np.empty((count, 3), np.float32), np.zeros(len(ends), np.int32), columns
    size = at = 0
    for column in range(len(ends) - 1):
        for row in order[at : ends[column]]:
            x, y, z = positions[row, 0], positions[row, 1], positions[row, 2]
            point_of[row] = size
            for other in range(size - 1, starts[column] - 1, -1):
                if points[other, 2] != z:
                    break
                if points[other, 0] == x and points[other, 1] == y:
                    point_of[row] = other
            if point_of[row] == size:
                points[size, 0], points[size, 1], points[size, 2] = x, y, z
                size += 1
        at, starts[column + 1] = ends[column], size
    return points[:size], starts, point_of


@vectorised
def _closest(
    near: np.ndarray, size: int, x: float, y: float, z: float, distances: np.ndarray, bits: np.ndarray
) -> tuple[np.float32, np.int32, np.int32, np.int32]:
    """The least squared distance, and how many candidates are about that near, with the first and the last of them.

    `bits` is `distances` as integers, which have the same order and whose minimum the compiler can vectorise.
    """
    for k in range(size):
        dx, dy, dz = near[0, k] - x, near[1, k] - y, near[2, k] - z
        distances[k] = dx * dx + dy * dy + dz * dz
    least = np.int32(0x7E000000)  # further than any point
    for k in range(size):
        least = min(least, bits[k])
    limit = np.float32(np.int32(least).view(np.float32) * 1.00001 + 2 * _EQUAL_DISTANCE)
    count, first, last = np.int32(0), np.int32(CANDIDATES), np.int32(0)
    for k in range(size):
        close = distances[k] <= limit
        count = np.int32(count + close)
        first, last = min(first, np.int32(k if close else CANDIDATES)), max(last, np.int32(k if close else 0))
    return limit, count, first, last


@inlined
def _consider(
    a: np.ndarray, i: int, b: np.ndarray, j: int, best: float, ties: int, found: np.ndarray, first: int
) -> tuple[float, int]:
    """Decides in double precision whether `j` starts the list of `i`'s nearest anew, joins it, or neither."""
    distance = squared_distance(a, i, b, j)
    if distance <= best - _EQUAL_DISTANCE:
        best, ties = distance, 0
    if distance < best + _EQUAL_DISTANCE and ties < MOST_NEIGHBOURS:
        found[first + ties] = j
        ties += 1
    return best, ties


@compiled
def _search(cloud: Sorted, other: Sorted, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fills `found`, and returns where each point's neighbours start in it, and how many there are: 0 if too far."""
    (queries, starts, grid), points = cloud, other[0]
    firsts, counts = np.empty(len(queries), np.int64), np.zeros(len(queries), np.int32)
    near, distances = np.empty((3, CANDIDATES), np.float32), np.empty(CANDIDATES, np.float32)
    which, box, bits = np.empty(CANDIDATES, np.int32), np.empty((2, 3)), distances.view(np.int32)
    spacing = other[2][2] / SPACINGS
    used, start, usual = 0, 0, spacing
    for column_end in starts:
        while start < column_end:
            end = block_from(queries, start, column_end, grid[2], box)
            margin, furthest, needed = 1.2 * usual, 0.0, np.inf
            while needed:  # the squared margin that would settle the block's remaining points
                size, needed = gather(other, box, margin, near, which), 0.0
                if size < 0:
                    break
                for i in range(start, end):
                    if counts[i]:
                        continue
                    x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
                    limit, count, first, last = _closest(near, size, x, y, z, distances, bits)
                    if limit > margin * margin:
                        needed = max(needed, limit)
                        continue
                    best, ties, step = np.inf, 0, max((last - first) * (count == 2), 1)
                    for k in range(first, last + 1, step):
                        if distances[k] <= limit:
                            best, ties = _consider(queries, i, points, which[k], best, ties, found, used)
                    firsts[i], counts[i] = used, ties
                    used, furthest = used + ties, max(furthest, limit)
                margin = min(1.001 * np.sqrt(needed), 2 * margin + spacing)
            start, usual = end, max(0.7 * usual + 0.3 * np.sqrt(furthest), spacing / 2)
    return firsts, counts


@compiled
def _means(firsts: np.ndarray, counts: np.ndarray, found: np.ndarray, values: np.ndarray) -> np.ndarray:
    means = np.empty((len(firsts), 3), np.float32)
    for i in range(len(firsts)):
        for c in range(3):
            total = 0.0
            for k in range(firsts[i], firsts[i] + counts[i]):
                total += values[found[k], c]
            means[i, c] = np.floor(total / counts[i] + 0.5)
    return means


@dataclass(frozen=True)
class Matches:
    """Point `i`'s equally near neighbours are `found[firsts[i] : firsts[i] + counts[i]]`."""

    firsts: np.ndarray
    counts: np.ndarray
    found: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Of (N, 3) values of the other cloud, over each point's neighbours, rounded."""
        return _means(self.firsts, self.counts, self.found, np.ascontiguousarray(values, np.float32))


@dataclass(frozen=True)
class Points:
    """A cloud's distinct points, ready to be searched."""

    positions: np.ndarray  # (N, 3) float32
    starts: np.ndarray  # of each column
    grid: Grid
    point_of: np.ndarray  # for each of the cloud's rows

    @classmethod
    def of(cls, positions: np.ndarray) -> "Points":
        positions = np.ascontiguousarray(positions, np.float32)
        sample = positions[:: max(1, len(positions) // 20_000), :2].astype(np.float64)
        low, high = np.quantile(sample, [0.001, 0.999], axis=0, method="nearest")  # stray points must not widen it
        span = high - low
        spacing = max(np.sqrt(2 * span.prod() / len(positions)), span.max() / len(positions)) or 1
        width = SPACINGS * 2.0 ** np.rint(np.log2(spacing))
        (x, y), (across, up) = (low - width / SPACINGS / 2).tolist(), (span // width + 2).astype(int).tolist()
        grid = (x, y, float(width), across, up)
        points, starts, point_of = _sort(positions, np.argsort(positions[:, 2]), grid)
        return cls(points, starts, grid, point_of)

    @property
    def sorted(self) -> Sorted:
        return self.positions, self.starts, self.grid

    def merged(self, values: np.ndarray) -> np.ndarray:
        """The rows' (N, 3) whole numbers, point by point. Duplicates get their truncated mean."""
        if len(values) == len(self.positions):
            return self.firsts(values)
        sums = np.stack([np.bincount(self.point_of, column) for column in values.T], axis=1)
        return sums // np.bincount(self.point_of)[:, None]

    def firsts(self, values: np.ndarray) -> np.ndarray:
        """The rows' values, point by point. Duplicates get that of the first."""
        rows = np.empty(len(self.positions), np.int32)
        rows[self.point_of[::-1]] = np.arange(len(values) - 1, -1, -1, dtype=np.int32)
        return values.take(rows, axis=0)

    def nearest(self, to: "Points") -> Matches:
        queries = to.positions
        found = np.empty(MOST_NEIGHBOURS * len(queries), np.int32)  # memory is taken only where it is written
        firsts, counts = _search(to.sorted, self.sorted, found)
        if len(far := np.flatnonzero(counts == 0)):
            from scipy.spatial import KDTree

            ranks = list(range(1, min(MOST_NEIGHBOURS, len(self.positions)) + 1))
            distance, index = KDTree(self.positions, balanced_tree=False).query(queries[far], ranks)
            tied, size = distance**2 - distance[:, :1] ** 2 < _EQUAL_DISTANCE, counts.sum()
            counts[far] = tied.sum(axis=1)
            firsts[far] = size + counts[far].cumsum() - counts[far]
            found[size : size + tied.sum()] = index[tied]
        return Matches(firsts, counts, found)


@dataclass(frozen=True)
class Pairing:
    """A source frame and its decoded version, matched in both directions."""

    source: Points
    decoded: Points
    forward: Matches  # of the source's points
    backward: Matches
    shift: np.ndarray  # taken off both clouds' coordinates

    @classmethod
    def of(cls, source: Cloud, decoded: Cloud) -> "Pairing":
        first = np.floor([float(source.rows[axis][0]) for axis in "xyz"])
        shift = first if np.abs(first).max() > _FAR_OUT else np.zeros(3)
        a, b = (Points.of(cloud.positions - shift if shift.any() else cloud.positions) for cloud in (source, decoded))
        return cls(a, b, b.nearest(a), a.nearest(b), shift)
