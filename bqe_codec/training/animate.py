"""Moving a surface and voxelising it anew each frame, with a capture rig's faults."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from bqe_codec.frames.colour import YCBCR_TO_RGB
from bqe_codec.frames.grid import bounds
from bqe_codec.training.surfaces import Surface
from bqe_codec.training.textures import dress, log_uniform, noise, roughen, waves

Frame = tuple[np.ndarray, np.ndarray]  # (N, 3) integer positions and (N, 3) uint8 RGB
_MARGIN = 512


def _voxelise(positions: np.ndarray, rgb: np.ndarray, thinning: float) -> Frame:
    """Mean colour of each voxel, less those whose samples only clip it, further than `thinning` from its centre."""
    cells = np.floor(positions).astype(np.int64)
    keys, voxel_of, count = np.unique(cells @ (1 << 40, 1 << 20, 1), return_inverse=True, return_counts=True)
    columns = (*rgb.T, *(positions - cells - 0.5).T)
    means = np.stack([np.bincount(voxel_of, column) / count for column in columns], axis=1)
    kept = (np.linalg.norm(means[:, 3:], axis=1) < thinning) | (count > 3)
    return keys[kept, None] >> (40, 20, 0) & (1 << 20) - 1, means[kept, :3]


def _blotches(rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Noise at several scales that is new in each frame, as cameras, view blending and image coding leave it."""
    sigma = np.array([log_uniform(rng, 0.3, 2.2), *log_uniform(rng, 0.3, 1.8) * np.exp(rng.normal(0, 0.25, 2))])
    blurs = (0.7, 1.5, 3.0, 6.0)
    mix = np.sqrt(rng.dirichlet((1.0, 2.0, 1.5, 0.7), 2))[[0, 1, 1]] * sigma[:, None]
    leak = np.eye(3) + rng.normal(0, 0.3, (3, 3)) * (1, 0, 0) * ((0,), (1,), (1,))  # luma noise shows in chroma

    def draw(positions: np.ndarray) -> np.ndarray:
        fields = [sum(w * noise(positions, blur, rng) for w, blur in zip(row, blurs, strict=True)) for row in mix]
        return np.stack(fields, axis=1) @ leak.T

    return draw


def animate(
    surface: Surface,
    frames: int,
    photos: Sequence[Path],
    rng: Generator,
    blotches: Generator | None = None,
    harsh: bool = False,
) -> Iterator[Frame]:
    blotch = _blotches(blotches) if blotches else None
    rest, rgb = dress(surface.positions, surface.normals, surface.rgb, photos, rng)
    if harsh:
        rgb = roughen(rest, surface.normals, rgb, photos, rng)
    if (sampling := rng.random()) < 0.12:  # a depth camera's holes, or a sparse cloud
        kept = rng.random(len(rest)) < (rng.uniform(0.25, 0.6) if sampling > 0.04 else log_uniform(rng, 0.02, 0.25))
        rest, rgb = rest[kept], rgb[kept]
    # Motion is a sum of fields: translation, rotation, bending, and a limb that moves on its own.
    limb = np.tanh(rest @ rng.normal(0, log_uniform(rng, 0.01, 0.3), 3).astype("f4") + rng.normal())[:, None]
    fields = np.hstack([np.ones_like(limb), waves(rest, 6, 150, 900, rng), limb * np.float32(rng.random() < 0.5)])
    weights = np.array([1.0, *[0.22] * 6, 0.3])[:, None] * log_uniform(rng, 0.05, 4.5) * (rng.random() > 0.04)
    velocity, acceleration = weights * rng.normal(size=(8, 3)), weights * rng.normal(0, 0.1, (8, 3))
    ripples = waves(rest, 12, 12, 90, rng)
    jitter, flicker, tint = log_uniform(rng, 0.01, 0.25), log_uniform(rng, 0.001, 0.015), log_uniform(rng, 0.03, 0.5)
    roughness = log_uniform(rng, 0.05, 0.5) * (rng.random() < 0.25)
    luma_noise, luma_blur = log_uniform(rng, 0.2, 4) * (rng.random() < 0.8), rng.choice((0.0, 0.5, 0.7, 1.0))
    chroma_noise, chroma_blur = log_uniform(rng, 0.15, 2.2) * (rng.random() < 0.8), rng.choice((0.0, 0.7, 1.0, 1.5))
    if harsh:
        luma_noise, jitter = log_uniform(rng, 0.8, 5), log_uniform(rng, 0.05, 0.6)
    thinning = rng.choice((0.56, 0.62, 0.7, 1.0))
    place = _MARGIN - bounds(rest)[0] + rng.uniform(0, 128, 3)
    for time in np.arange(frames) - frames // 2:
        moved = rest + fields @ (velocity * time + acceleration * time**2 / 2).astype("f4") + place.astype("f4")
        moved += ripples @ rng.normal(0, jitter / 2.5, (12, 3)).astype("f4")
        if roughness:
            moved[:, 2] += roughness * noise(rest, 1.0, rng)
        positions, colours = _voxelise(moved, rgb, thinning)
        drift = waves(positions.astype("f4"), 8, 20, 300, rng) @ rng.normal(0, 0.5, (8, 3))
        errors = [luma_noise * noise(positions, luma_blur, rng)]
        errors += [chroma_noise * noise(positions, chroma_blur, rng) + tint * drift[:, k] for k in (1, 2)]
        colours = colours * (1 + flicker * drift[:, :1]) + np.stack(errors, axis=1) @ YCBCR_TO_RGB.T
        if blotch:
            colours += blotch(positions) @ YCBCR_TO_RGB.T
        yield positions, np.rint(colours).clip(0, 255).astype(np.uint8)
