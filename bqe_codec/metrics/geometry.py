"""Point-to-point (D1) and point-to-plane (D2) PSNR, as MPEG's pc_error computes them with `--dropdups=2`."""

import math

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.ply import Cloud
from bqe_codec.metrics.matching import Pairing, Points, compiled, inlined, squared_distance
from bqe_codec.metrics.normals import estimate_normals

MEASURES = ("d1", "d2")
NORMALS = ("nx", "ny", "nz")
_Matched = tuple[np.ndarray, np.ndarray, np.ndarray]  # the fields of `Matches`


def has_normals(cloud: Cloud) -> bool:
    """Some programs write zeros where they have none."""
    return set(NORMALS) <= set(cloud.properties) and any(cloud.rows[name].any() for name in NORMALS)


@inlined
def _least(a: np.ndarray, i: int, b: np.ndarray, neighbours: np.ndarray) -> float:
    least = np.inf
    for j in neighbours:
        least = min(least, squared_distance(a, i, b, j))
    return least


@inlined
def _add(sums: np.ndarray, j: int, normals: np.ndarray, i: int, oriented: bool) -> None:
    agreement = sums[j, 0] * normals[i, 0] + sums[j, 1] * normals[i, 1] + sums[j, 2] * normals[i, 2]
    sign = 1 if oriented or agreement >= 0 else -1
    for c in range(3):
        sums[j, c] += sign * normals[i, c]
    sums[j, 3] += 1


@compiled
def _carried_normals(
    a: np.ndarray, b: np.ndarray, forward: _Matched, backward: _Matched, normals: np.ndarray, oriented: bool
) -> np.ndarray:
    """A decoded point has the mean normal of the source points that it is nearest to, or else of its own nearest."""
    sums = np.zeros((len(b), 4), np.float32)
    for i in range(len(a)):
        neighbours = forward[2][forward[0][i] : forward[0][i] + forward[1][i]]
        least = _least(a, i, b, neighbours)
        for j in neighbours:
            if squared_distance(a, i, b, j) == least:
                _add(sums, j, normals, i, oriented)
    for j in range(len(b)):
        if not sums[j, 3]:
            neighbours = backward[2][backward[0][j] : backward[0][j] + backward[1][j]]
            least = _least(b, j, a, neighbours)
            for i in neighbours:
                if squared_distance(b, j, a, i) == least:
                    _add(sums, j, normals, i, oriented)
        for c in range(3):
            sums[j, c] /= sums[j, 3]
    return sums


@compiled
def _mean_squares(a: np.ndarray, b: np.ndarray, matched: _Matched, normals: np.ndarray) -> tuple[float, float]:
    """From `a` to its nearest points in `b`, and to their planes."""
    firsts, counts, found = matched
    to_points = to_planes = 0.0
    for i in range(len(a)):
        to_points += squared_distance(a, i, b, found[firsts[i]])
        total = 0.0
        for k in range(firsts[i], firsts[i] + counts[i]):
            along = 0.0
            for c in range(3):
                along += (a[i, c] - b[found[k], c]) * normals[found[k], c]
            total += along * along
        to_planes += total / counts[i]
    return to_points / len(a), to_planes / len(a)


def _given_normals(pairing: Pairing, source: Cloud, holder: Cloud) -> np.ndarray:
    if not has_normals(holder):
        raise BqeError("the file of normals has none (nx, ny, nz)")
    normals = np.stack([holder.rows[name] for name in NORMALS], axis=1).astype(np.float32)
    if not np.isfinite(normals).all():
        raise BqeError("the normals hold NaN or infinity")
    if holder is source:
        return pairing.source.firsts(normals)
    points = Points.of(holder.positions - pairing.shift)
    matches = points.nearest(pairing.source)
    nearest = matches.found[matches.firsts]
    if not np.array_equal(points.positions[nearest], pairing.source.positions):
        raise BqeError("the file of normals has other points than the source")
    return points.firsts(normals)[nearest]


def geometry_psnr(pairing: Pairing, source: Cloud, peak: float, normals: Cloud | None = None) -> list[float]:
    """D1 and D2 in dB, each the worse of the two directions.

    The normals are those of `normals`, or else the source's own, or else estimated.
    """
    holder = normals or (source if has_normals(source) else None)
    of_source = _given_normals(pairing, source, holder) if holder else estimate_normals(pairing.source)
    a, b = pairing.source.positions, pairing.decoded.positions
    forward, backward = ((m.firsts, m.counts, m.found) for m in (pairing.forward, pairing.backward))
    of_decoded = _carried_normals(a, b, forward, backward, of_source, holder is not None)
    worse = map(max, _mean_squares(a, b, forward, of_decoded), _mean_squares(b, a, backward, of_source))
    return [10 * math.log10(3 * peak**2 / error) if error else math.inf for error in worse]
