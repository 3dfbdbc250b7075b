"""Looks that the meshes lack: photographs, prints, folds, grain and lighting."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from bqe_codec.frames.colour import RGB_TO_YCBCR, YCBCR_TO_RGB

_VOLUME = 64
_CANVAS = 768


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_image(image: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Bilinear (S, 3) float32 samples of the repeating image at (S, 2) rows and columns."""
    whole = np.floor(at)
    (row, column), (down, right) = whole.astype(np.int64).T, (at - whole).astype("f4").T[:, :, None]
    height, width, _ = image.shape
    pixels = image.reshape(-1, 3)
    a, b, c, d = (
        pixels.take((row + i) % height * width + (column + j) % width, axis=0) for i in (0, 1) for j in (0, 1)
    )
    return (a * (1 - right) + b * right) * (1 - down) + (c * (1 - right) + d * right) * down


@functools.cache
def _noise_volume(blur: float) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    volume = gaussian_filter(np.random.default_rng(int(100 * blur)).normal(size=(_VOLUME,) * 3), blur, mode="wrap")
    return (volume / volume.std()).astype("f4").ravel()


def noise(positions: np.ndarray, blur: float, rng: Generator, size: float = 1.0) -> np.ndarray:
    """(S,) unit-variance noise at `positions`, correlated over `blur` cells that are `size` voxels wide."""
    x, y, z = (
        np.floor(positions / size).astype(np.int32) + rng.integers(_VOLUME, size=3, dtype=np.int32)
    ).T & _VOLUME - 1
    return _noise_volume(blur).take((x * _VOLUME + y) * _VOLUME + z)


def waves(positions: np.ndarray, count: int, shortest: float, longest: float, rng: Generator) -> np.ndarray:
    """(S, count) plane waves of random direction, phase and wavelength: a basis for smooth fields."""
    direction = rng.normal(size=(3, count))
    length = np.exp(rng.uniform(np.log(shortest), np.log(longest), count))
    frequency = 2 * np.pi * direction / np.linalg.norm(direction, axis=0) / length
    return np.sin(positions @ frequency.astype("f4") + rng.uniform(0, 2 * np.pi, count).astype("f4"))


def _field(positions: np.ndarray, shortest: float, longest: float, rng: Generator) -> np.ndarray:
    return waves(positions, 8, shortest, longest, rng) @ rng.normal(0, 0.5, 8).astype("f4")


@functools.cache
def _photo(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def fabric_print(rng: Generator, kind: float | None = None) -> Image.Image:
    """A fabric print or label: overlapping shapes, stripes and checks, or lettering, in a few related colours.

    `kind` is below 0.25 for stripes, and below 0.4 for lettering.
    """
    base = rng.uniform(20, 235) + rng.normal(0, 25, 3)
    colours = base + rng.normal(0, log_uniform(rng, 12, 80), (8, 1)) + rng.normal(0, log_uniform(rng, 3, 60), (8, 3))
    palette = [tuple(colour) for colour in colours[: rng.integers(2, 9)].clip(0, 255).astype(int).tolist()]
    image = Image.new("RGB", (_CANVAS, _CANVAS), palette[0])
    draw, kind, least = ImageDraw.Draw(image, "RGBA"), rng.random() if kind is None else kind, log_uniform(rng, 3, 20)
    if kind < 0.25:
        period = [(least * log_uniform(rng, 0.7, 5), palette[i % len(palette)]) for i in range(rng.integers(2, 7))]
        for across in range(rng.integers(1, 3)):
            at = 0.0
            while at < _CANVAS:
                for width, colour in period:
                    box = (0, at, _CANVAS, at + width) if across else (at, 0, at + width, _CANVAS)
                    draw.rectangle(box, (*colour, 128 if across else 255))
                    at += width
        return image
    for _ in range(int(min(4000, log_uniform(rng, 0.1, 1.5) * (_CANVAS / least) ** 2 / 8)) + 8):
        (x, y), size = rng.uniform(0, _CANVAS, 2), min(least / np.sqrt(rng.random() + 1e-4), 150)
        colour, shape = palette[rng.integers(len(palette))], rng.random()
        points = ((x, y) + rng.normal(0, size, (4, 2))).ravel().tolist()
        if kind < 0.4 and shape < 0.1:
            letters = "".join(map(chr, rng.integers(48, 123, 6)))
            draw.text((x, y), letters, colour, ImageFont.load_default(int(12 + 2 * size)))
        elif shape < 0.45:
            draw.ellipse((x, y, x + 2 * size, y + size * rng.uniform(0.7, 3)), colour)
        elif shape < 0.75:
            draw.polygon(points, colour)
        else:
            draw.line(points, colour, int(1 + size / 5))
    return image


def _projected(positions: np.ndarray, normals: np.ndarray, photos: Sequence[Path], rng: Generator) -> np.ndarray:
    """A photograph or a print, thrown on the surface along the axis that each part faces."""
    if photos and rng.random() < 0.6:
        image, scale = _photo(photos[int(rng.integers(len(photos)))]), log_uniform(rng, 0.6, 2.2)
    else:
        image, scale = (
            fabric_print(rng).filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2.5))),
            log_uniform(rng, 1.2, 2.5),
        )
    pixels = np.asarray(image)
    pixels = np.concatenate([pixels, pixels[::-1]])
    pixels = np.concatenate([pixels, pixels[:, ::-1]], axis=1)
    facing = np.abs(normals).argmax(axis=1)[:, None]
    flat = np.take_along_axis(positions, (facing + (1, 2)) % 3, axis=1)
    turn = np.linalg.qr(rng.normal(size=(2, 2)))[0] * scale
    return sample_image(pixels, flat @ turn + rng.uniform(0, 4096, 2))


def dress(
    positions: np.ndarray, normals: np.ndarray, rgb: np.ndarray, photos: Sequence[Path], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The surface's positions and (S, 3) RGB after random retexturing, folds, lighting and colour changes."""
    if (choice := rng.random()) < 0.55:
        other = _projected(positions, normals, photos, rng)
        cover = np.float32(1) if choice < 0.35 else (_field(positions, 80, 400, rng) * 25).clip(0, 1)[:, None]
        rgb = rgb + cover * (other - rgb)
    light = normals @ rng.normal(0, rng.uniform(0, 0.3), 3).astype("f4") + _field(
        positions, 40, 300, rng
    ) * rng.uniform(0, 0.2)
    if rng.random() < 0.65:  # folds run mostly one way, and come and go
        bent = positions * rng.permutation([1, 0.35, 0.2]).astype("f4") + 6 * waves(positions, 3, 50, 200, rng)
        ridge = np.sqrt(
            _field(bent, (length := log_uniform(rng, 10, 50)), 3 * length, rng) ** 2 + log_uniform(rng, 0.005, 0.3)
        )
        depth = (ridge - 0.8) * (0.5 + 0.5 * _field(positions, 60, 250, rng)).clip(0, 1.5)
        positions = positions + normals * (depth * np.float32(length * rng.uniform(0, 0.08)))[:, None]
        light += depth * log_uniform(rng, 0.04, 0.4)
    if rng.random() < 0.6:  # grain
        strength = log_uniform(rng, 0.005, 0.06)
        for size in (0.5, 1.2, 3.0):
            light += noise(positions, 1.5, rng, size) * np.float32(strength * rng.random())
    rgb = 255 * (rgb.clip(0, 255) / 255) ** np.float32(log_uniform(rng, 0.7, 1.3))
    angle, saturation = rng.uniform(0, 2 * np.pi) * (rng.random() < 0.5), log_uniform(rng, 0.35, 1.3)
    hue = np.eye(3)
    hue[1:, 1:] = saturation * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    mixing = np.exp(rng.normal(0, 0.07, (3, 1))) * (YCBCR_TO_RGB @ hue @ RGB_TO_YCBCR)
    rgb = rgb @ mixing.T.astype("f4") * np.exp(light)[:, None]
    rgb *= np.float32(min(log_uniform(rng, 55, 175) / (rgb.mean() + 1), 2.5))
    tint = waves(positions, 8, 12, 120, rng) @ rng.normal(0, log_uniform(rng, 0.1, 1.2), (8, 2)) @ YCBCR_TO_RGB.T[1:]
    return positions, (rgb + tint.astype("f4") + np.float32(rng.uniform(0, 20))).clip(0, 255)


def roughen(
    positions: np.ndarray, normals: np.ndarray, rgb: np.ndarray, photos: Sequence[Path], rng: Generator
) -> np.ndarray:
    """RGB with strong detail a voxel or two wide: a small print, a weave, grain. Fine quantisation keeps all of it."""
    if rng.random() < 0.6:
        other = _projected(positions * np.float32(rng.uniform(1.3, 2.6)), normals, photos, rng)
        rgb = rgb + (_field(positions, 60, 300, rng) * 10 + 6).clip(0, 1)[:, None] * (other - rgb)
    bent = positions + 3 * waves(positions, 3, 30, 150, rng)
    weave = waves(bent, int(rng.integers(1, 4)), 2.5, 7, rng).mean(axis=1) * log_uniform(rng, 0.02, 0.3)
    grain = noise(positions, 0.7, rng, rng.uniform(0.6, 1.4)) * log_uniform(rng, 0.015, 0.15)
    cover = (_field(positions, 40, 200, rng) + 0.8).clip(0.1, 1)
    return (rgb * (1 + cover * (weave + grain))[:, None]).clip(0, 255)
