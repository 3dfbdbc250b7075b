"""Writes sequences on which a filter could do harm: `python tools/hard_content.py OUT [--capture FRAMES] [--seed N]`.

Training makes none of these kinds, so they show how the model behaves on what it has never seen.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure_crops import slabs
from numpy.random import Generator

from bqe_codec.frames.ply import Cloud, write_ply

_FRAMES = 4
Colouring = Callable[[np.ndarray, int], np.ndarray]  # (N, 3) places and the time, to (N, 3) RGB


def torus(rng: Generator) -> np.ndarray:
    grid = np.mgrid[-70:71, -70:71, -70:71].reshape(3, -1).T
    x, y, z = (grid @ np.linalg.qr(rng.normal(size=(3, 3)))[0]).T
    voxels: np.ndarray = grid[np.abs(np.hypot(np.hypot(x, y) - 45, z) - 18) < 0.6]
    return voxels


def colourings(rng: Generator) -> dict[str, Colouring]:
    palette, seeds = rng.integers(256, size=(64, 3)), rng.uniform(-70, 70, (300, 3))
    bayer, speckles = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]]), rng.random(1 << 16)

    def escape_time(at: np.ndarray, _: int) -> np.ndarray:
        z = c = (at[:, 0] - 20 + 1j * at[:, 1]) / 55
        count = np.zeros(len(at), int)
        for _ in range(24):
            z, count = np.where(abs(z) < 2, z * z + c, z), count + (abs(z) < 2)
        return palette[count]

    return {
        "voronoi": lambda at, _: palette[np.linalg.norm(at[:, None] - seeds, axis=2).argmin(axis=1) % 64],
        "rings": lambda at, _: palette[(np.linalg.norm(at - seeds[0], axis=1) // 5 % 3).astype(int)],
        "dither": lambda at, _: palette[2 + (at[:, 2] + 70 > 9 * bayer[at[:, 0] % 4, at[:, 1] % 4])],
        "fractal": escape_time,
        "wireframe": lambda at, _: np.where((at % 12 == 0).any(axis=1, keepdims=True), palette[5], palette[6]),
        "speckles": lambda at, _: np.where(speckles[at @ (1, 141, 19881) & 65535, None] < 0.02, 255, palette[7] // 2),
        "chirp": lambda at, _: 128 + 110 * np.sin(np.square(at[:, :1] + 70) / 130 + at[:, 1:2] / 9 + (0, 0, 0)),
        "colour-cycle": lambda at, time: palette[(at[:, 0] // 14 + time) % 8],
        "scrolling": lambda at, time: palette[8 + (at[:, 0] + at[:, 2] + 3 * time) // 9 % 2],
    }


def treatments(count: int) -> dict[str, Callable[[np.ndarray, int], np.ndarray]]:
    """Of a capture's colours, and the time."""
    return {
        "strobe": lambda rgb, time: rgb * ((1.4, 0.5, 0.5), (0.5, 0.5, 1.4))[time % 2],
        "gamma-sweep": lambda rgb, time: 255 * (rgb / 255) ** (0.5 + 1.5 * time / count),
        "solarised": lambda rgb, _: np.abs(4 * rgb % 510 - 255),
        "thresholded": lambda rgb, _: 255 * (rgb[:, [1, 1, 1]] > np.median(rgb[:, 1])),
        "overexposed": lambda rgb, _: 5 * rgb,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--capture", metavar="FRAMES", help="also treat a slab of these frames")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    at, sequences = torus(rng), {}
    for name, colour in colourings(rng).items():
        step = rng.integers(-2, 3, 3) * (rng.random() < 0.5)
        sequences[name] = [(at + 100 + step * time, colour(at, time)) for time in range(_FRAMES)]
    if options.capture:
        clouds = slabs(options.capture, 2 * _FRAMES, 25_000, rng.random())
        for name, treat in treatments(len(clouds)).items():
            sequences[name] = [(c.positions, treat(c.colours.astype(float), time)) for time, c in enumerate(clouds)]
    for name, frames in sequences.items():
        for time, (positions, rgb) in enumerate(frames):
            write_ply(options.out / name / f"{time:04d}.ply", Cloud.of(positions, np.rint(rgb).clip(0, 255)))


if __name__ == "__main__":
    main()
