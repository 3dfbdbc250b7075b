"""Content that no camera takes: flat colours, cells, stripes, lettering and noise, on shapes that move rigidly.

A codec often reproduces these almost exactly, and their edges look like its own blocks. The filter must leave them be.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from bqe_codec.training.animate import Frame
from bqe_codec.training.surfaces import SAMPLES_PER_VOXEL_FACE, VOXELS_PER_AREA
from bqe_codec.training.textures import fabric_print, log_uniform, waves

Pattern = Callable[[np.ndarray, int], np.ndarray]  # (N, 3) places on the object, and the time, to (N, 3) RGB
_CENTRE = 512


def _palette(rng: Generator) -> np.ndarray:
    count, kind = int(rng.choice((2, 2, 3, 5, 16, 256))), rng.random()
    if kind < 0.2:
        return rng.integers(2, size=(max(count, 3), 3)) * 255.0
    colours = rng.uniform(0, 255, (count, 1 if kind < 0.4 else 3)) * np.ones(3)
    return colours if rng.random() < 0.6 else colours[0] + (colours - colours[0]) * log_uniform(rng, 0.03, 0.7)


def _scramble(cells: np.ndarray, salt: int) -> np.ndarray:
    """A random whole number for each row of whole numbers."""
    mixed = (cells.astype(np.int64) @ (1 << 42, 1 << 21, 1) + salt).view(np.uint64)
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(40)).astype(np.int64)


def _cells(rng: Generator) -> Pattern:
    """Voxel art, checks and stripes. Many line up with the octree."""
    palette, salt, alternate = _palette(rng), int(rng.integers(1 << 40)), rng.random() < 0.3
    width = np.full(3, 2.0 ** rng.integers(7) if rng.random() < 0.5 else round(log_uniform(rng, 1, 50)))
    width[rng.random(3) < 0.2] *= rng.choice((2, 3, 1000))
    shift = rng.integers(64, size=3) * (rng.random() < 0.5)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0] if rng.random() < 0.25 else np.eye(3)

    def colour(at: np.ndarray, _: int) -> np.ndarray:
        cells = np.floor((at @ turn + shift) / width).astype(np.int64)
        return palette[(cells.sum(axis=1) if alternate else _scramble(cells, salt)) % len(palette)]

    return colour


def _regions(rng: Generator) -> Pattern:
    """Flat areas with curved borders, or one smooth ramp."""
    palette, seed, length = _palette(rng), rng.integers(1 << 30), log_uniform(rng, 10, 600)
    bands, smooth = log_uniform(rng, 0.05, 3), rng.random() < 0.3

    def colour(at: np.ndarray, _: int) -> np.ndarray:
        field = waves(at.astype("f4"), 4, length, 3 * length, np.random.default_rng(seed)).sum(axis=1)
        if smooth:
            return palette[0] + (palette[1] - palette[0]) * (0.5 + field[:, None] / 8)
        return palette[np.floor(field * bands).astype(int) % len(palette)]

    return colour


def _lettering(rng: Generator) -> Pattern:
    image, axes = np.asarray(fabric_print(rng, rng.choice((0.3, rng.random())))), rng.permutation(3)[:2]
    scale = rng.choice((0.5, 1, 1, 2, 3))
    return lambda at, _: image[tuple((np.floor(at[:, axes] * scale).astype(int) % len(image)).T)]


def _noise(rng: Generator) -> Pattern:
    base, size, salt = rng.uniform(0, 255, 3), log_uniform(rng, 2, 256), int(rng.integers(1 << 40))
    shifts, moving = (0, 0, 0) if rng.random() < 0.4 else (0, 8, 16), rng.random() < 0.5
    base = base.clip(size / 2 - 1, 256 - size / 2)
    return lambda at, time: (
        base + ((_scramble(np.floor(at), salt + moving * time * 7919)[:, None] >> shifts & 255) / 255 - 0.5) * size
    )


def _shape(piece: np.ndarray, voxels: int, rng: Generator) -> np.ndarray:
    """Dense samples of the mesh's piece, a box or an ellipsoid."""
    if (kind := rng.random()) < 0.5:
        return piece
    direction = rng.normal(size=(int(voxels / VOXELS_PER_AREA * SAMPLES_PER_VOXEL_FACE * 1.5), 3))
    unit = direction / np.linalg.norm(direction, np.inf if kind < 0.7 else 2, axis=1, keepdims=True)
    return unit * np.sqrt(voxels / (36 if kind < 0.7 else 18)) * rng.uniform(0.7, 1.1, 3)


def graphics(piece: np.ndarray, voxels: int, frames: int, rng: Generator) -> list[Frame]:
    """`piece` holds dense (S, 3) positions on a surface of about so many `voxels`."""
    makers = (_cells, _regions, _lettering, _noise)
    first, second = (makers[rng.choice(4, p=(0.45, 0.22, 0.18, 0.15))](rng) for _ in range(2))
    border, samples = rng.normal(size=3) * (rng.random() < 0.3), _shape(piece, voxels, rng)
    velocity = rng.normal(0, log_uniform(rng, 0.2, 3), 3) * (rng.random() < 0.65)
    velocity, spin = (np.rint(velocity), 0.0) if rng.random() < 0.5 else (velocity, rng.normal(0, 0.01))
    out = []
    for time in range(frames):
        cos, sin, centre = np.cos(spin * time), np.sin(spin * time), _CENTRE + velocity * time
        turn = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
        keys = np.unique(np.floor(samples @ turn + centre).astype(np.int64) @ (1 << 40, 1 << 20, 1))
        positions = keys[:, None] >> (40, 20, 0) & (1 << 20) - 1
        at = (positions + 0.5 - centre) @ turn.T
        rgb = np.where((at @ border > 0)[:, None], second(at, time), first(at, time))
        out.append((positions, np.rint(rgb).clip(0, 255).astype(np.uint8)))
    return out
