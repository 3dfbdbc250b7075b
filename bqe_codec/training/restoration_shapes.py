"""Moving shapes for geometry restoration: pieces of meshes, creased, deformed and voxelised as capture rigs do it.

`animate` voxelises random samples, which leaves ragged contours. Studio captures have clean ones, so this casts rays.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from bqe_codec.metrics.matching import compiled
from bqe_codec.training.animate import Frame
from bqe_codec.training.surfaces import VOXELS_PER_AREA, Mesh
from bqe_codec.training.textures import log_uniform, noise, waves

_LONGEST_EDGE = 4  # voxels
_CENTRE = 2048
_BODY = 800_000  # voxels of a person at 10 bits


def _subdivided(corners: np.ndarray, radius: float) -> np.ndarray:
    """Triangles within `radius` of 0, cut across their longest edge until that is short."""
    done = []
    while len(corners):
        edges = np.linalg.norm(corners - np.roll(corners, -1, axis=1), axis=2)
        longest = edges.max(axis=1)
        near = np.linalg.norm(corners[:, 0], axis=1) < radius + np.where(longest > _LONGEST_EDGE, longest, 0)
        done.append(corners[near & (longest <= _LONGEST_EDGE)])
        cut = np.flatnonzero(near & (longest > _LONGEST_EDGE))
        a, b, c = (corners[cut, (edges[cut].argmax(axis=1) + k) % 3] for k in range(3))
        corners = np.concatenate([np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)])
    return np.concatenate(done)


def _piece(mesh: Mesh, voxels: int, rng: Generator) -> np.ndarray:
    """(F, 3, 3) corners of about `voxels` voxels of surface, randomly turned."""
    whole = max(voxels, _BODY * log_uniform(rng, 0.15, 2))
    voxel = np.sqrt(mesh.area.sum() * VOXELS_PER_AREA / whole)
    spots = mesh.corners[rng.choice(len(mesh.area), 2000, p=mesh.area / mesh.area.sum())]
    spots = np.einsum("sc,scd->sd", rng.dirichlet((1, 1, 1), len(spots)), spots)
    radius = np.quantile(np.linalg.norm(spots - spots[0], axis=1), voxels / whole) / voxel
    turn = np.linalg.qr(np.eye(3) * rng.choice((0, 6), p=(0.6, 0.4)) + rng.normal(size=(3, 3)))[0]
    return _subdivided(((mesh.corners - spots[0]) @ turn / voxel).astype("f4"), radius)


def _creased(rest: np.ndarray, rng: Generator) -> np.ndarray:
    """Swellings, which also round a mesh's flat faces, and folds that come and go."""
    for length in (120, 45, 18):
        size = length * log_uniform(rng, 0.002, 0.018)
        rest = rest + waves(rest, 10, 0.7 * length, 1.6 * length, rng) @ rng.normal(0, size / 2, (10, 3)).astype("f4")
    for _ in range(rng.integers(4)):
        width = log_uniform(rng, 14, 70)
        across = waves(rest * rng.permutation([1, 0.4, 0.2]).astype("f4"), 5, width, 3 * width, rng).sum(axis=1)
        where = (0.3 + 0.4 * waves(rest, 4, 70, 300, rng).sum(axis=1)).clip(0, 1)
        depth = (np.sqrt(across**2 / 2.5 + log_uniform(rng, 0.03, 1)) - 1) * where * width * rng.uniform(0, 0.06)
        rest = rest + depth[:, None].astype("f4") * rng.normal(0, 0.8, 3).astype("f4")
    return rest


@compiled
def _cast(corners: np.ndarray, grey: np.ndarray, spread: float, hits: np.ndarray) -> int:
    """Four rays along each axis through every voxel, `spread` from its centre. A hit is its voxel, then its grey."""
    count = 0
    for f in range(len(corners)):
        for w in range(3):
            u, v = (w + 1) % 3, (w + 2) % 3
            a, b, c = corners[f, 0], corners[f, 1], corners[f, 2]
            bu, bv, cu, cv = b[u] - a[u], b[v] - a[v], c[u] - a[u], c[v] - a[v]
            area = bu * cv - bv * cu
            if abs(area) < 1e-6:
                continue
            for i in range(int(2 * min(a[u], b[u], c[u])), int(2 * max(a[u], b[u], c[u])) + 1):
                du = (i >> 1) + 0.5 + spread * (2 * (i & 1) - 1) - a[u]
                for j in range(int(2 * min(a[v], b[v], c[v])), int(2 * max(a[v], b[v], c[v])) + 1):
                    dv = (j >> 1) + 0.5 + spread * (2 * (j & 1) - 1) - a[v]
                    s, t = (du * cv - dv * cu) / area, (dv * bu - du * bv) / area
                    if min(s, t, 1 - s - t) > -0.01 and count < len(hits):
                        depth = int(a[w] + s * (b[w] - a[w]) + t * (c[w] - a[w]))
                        hits[count] = (i >> 1) << 8 + 16 * u | (j >> 1) << 8 + 16 * v | depth << 8 + 16 * w | grey[f]
                        count += 1
    return count


def _voxelised(corners: np.ndarray, grey: np.ndarray, spread: float) -> Frame:
    hits = np.empty(60 * len(corners), np.int64)
    hits = np.sort(hits[: _cast(corners, grey.clip(0, 255).astype(np.int64), spread, hits)])
    hits = hits[np.diff(hits >> 8, prepend=-1) > 0, None]
    return hits >> (8, 24, 40) & 0xFFFF, hits.astype(np.uint8).repeat(3, axis=1)


def moving_shape(mesh: Mesh, voxels: int, frames: int, rng: Generator) -> Iterator[Frame]:
    """Grey frames. The shading is there only for motion estimation, and is as faint as coarse coding leaves it."""
    corners = _piece(mesh, voxels, rng).reshape(-1, 3)
    keys = np.rint(corners * 64).astype(np.int64) @ (1 << 42, 1 << 21, 1)
    _, first, vertex_of = np.unique(keys, return_index=True, return_inverse=True)
    rest, faces = _creased(corners[first], rng), vertex_of.reshape(-1, 3)
    fields = np.hstack([np.ones((len(rest), 1), "f4"), waves(rest, 8, 120, 900, rng)])
    weights = np.array([1.0, *[0.2] * 8])[:, None] * log_uniform(rng, 0.15, 4) * (rng.random() > 0.04)
    velocity, acceleration = weights * rng.normal(size=(9, 3)), weights * rng.normal(0, 0.1, (9, 3))
    # A rig reconstructs each frame anew, and cloth shifts: the first ripples are new in each frame, the others drift.
    ripples, jitter = waves(rest, 24, 14, 110, rng), log_uniform(rng, 0.03, 0.5) / 3.5
    drift = rng.normal(0, log_uniform(rng, 0.02, 0.3) / 3.5, (24, 3))
    roughness = log_uniform(rng, 0.1, 0.9) * (rng.random() < 0.15) * np.eye(3, dtype="f4")[rng.integers(3)]
    spread = rng.uniform(0.22, 0.5) if rng.random() < 0.92 else rng.uniform(0.02, 0.22)
    shading, contrast = waves(rest, 16, 20, 200, rng)[faces[:, 0]], log_uniform(rng, 0.5, 10)
    look, place = rng.normal(0, contrast, 16), _CENTRE + rng.uniform(0, 128, 3)
    for time in np.arange(frames) - frames // 2:
        moved = rest + fields @ (velocity * time + acceleration * time**2 / 2).astype("f4") + place.astype("f4")
        moved += ripples @ (drift * time + rng.normal(0, jitter, drift.shape)).astype("f4")
        if roughness.any():
            moved += noise(rest, 0.7, rng, 2.0)[:, None] * roughness
        yield _voxelised(moved[faces], 128 + shading @ (look + rng.normal(0, 0.7, 16)), spread)
