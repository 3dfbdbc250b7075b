"""A generated sequence for the demo, the conformance suite and benchmarks: a patterned ball that turns and drifts."""

import numpy as np

from bqe_codec.frames.ply import Cloud


def _shell(radius: float, centre: np.ndarray) -> np.ndarray:
    """The voxels that a sphere passes through, found along each axis in turn."""
    span = np.arange(-int(radius) - 1, int(radius) + 2)
    keys = []
    for axis in range(3):
        cells = np.stack(np.meshgrid(span, span, [0]), -1).reshape(-1, 3) + np.rint(np.roll(centre, axis))
        middle = np.roll(centre, axis)
        height = radius**2 - np.square(cells - middle)[:, :2].sum(axis=1)
        for sign in (-1, 1):
            found = cells[height >= 0]
            found[:, 2] = np.rint(middle[2] + sign * np.sqrt(height[height >= 0]))
            keys.append(np.roll(found, -axis, axis=1).astype(np.int64) @ (1 << 40, 1 << 20, 1))
    return np.unique(np.concatenate(keys))[:, None] >> (40, 20, 0) & (1 << 20) - 1


def ball(time: int, radius: float = 56, seed: int = 0) -> Cloud:
    """Frame `time`, of about 10.5 radius² points with positive coordinates."""
    rng = np.random.default_rng(seed)
    centre = radius + 12 + np.array([1.3, 0.7, 0.4]) * (8 + 8 * np.sin(time / 8 - 1))
    positions = _shell(radius, centre)
    cos, sin = np.cos(1.2 * time / radius), np.sin(1.2 * time / radius)
    rest = ((positions - centre) @ [[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]).astype(np.float32)

    def field(wavelength: float) -> np.ndarray:
        frequencies = rng.normal(0, 3.6 / wavelength, (3, 8)).astype(np.float32)
        return np.sin(rest @ frequencies + rng.uniform(0, 7, 8).astype(np.float32)).sum(axis=1, keepdims=True) / 2

    rgb = np.array([205, 170, 120], np.float32)
    for colour, wavelength, cut in (((60, 110, 160), 60, 0.2), ((190, 70, 60), 34, 0.9), ((245, 240, 225), 22, 1.4)):
        rgb = rgb + (0.5 + 0.5 * np.tanh((field(wavelength) - cut) * wavelength / 5)) * (
            np.array(colour, np.float32) - rgb
        )
    light = (
        0.78 + 0.16 * ((positions - centre) @ (0.4, 0.7, 0.6))[:, None] / radius + 0.04 * field(18) + 0.02 * field(7)
    )
    grain = np.random.default_rng([seed, time]).normal(0, 0.8, (len(positions), 1))
    return Cloud.of(positions, np.rint(rgb * light + grain).clip(0, 255))
