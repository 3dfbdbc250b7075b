"""What sources have been through before G-PCC: compression, a loss of contrast or levels, changing light, cuts."""

import io

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from bqe_codec.geometry.octree import Octree
from bqe_codec.training.animate import Frame
from bqe_codec.training.textures import log_uniform, waves

_BLOCK, _BLOCKS_ACROSS = 8, 32


def _through_jpeg(rgb: np.ndarray, quality: int, subsampling: str) -> np.ndarray:
    """Lay a run of colours to and fro in the blocks of a picture, code that, and read them back."""
    row, column = np.divmod(np.arange(len(rgb) + -len(rgb) % (_BLOCK**2 * _BLOCKS_ACROSS)), _BLOCK)
    block, row = np.divmod(row, _BLOCK)
    column = np.where(row % 2, _BLOCK - 1 - column, column)
    at = (block // _BLOCKS_ACROSS * _BLOCK + row, block % _BLOCKS_ACROSS * _BLOCK + column)
    picture = np.empty((at[0].max() + 1, _BLOCK * _BLOCKS_ACROSS, 3), np.uint8)
    picture[at] = np.pad(rgb, ((0, len(row) - len(rgb)), (0, 0)), "edge")
    Image.fromarray(picture).save(file := io.BytesIO(), "jpeg", quality=quality, subsampling=subsampling)
    return np.asarray(Image.open(file))[at][: len(rgb)]


def compressed(frames: list[Frame], rng: Generator) -> list[Frame]:
    """The frames after JPEG in octree order, which is how earlier point cloud codecs carried colour."""
    quality, subsampling = int(rng.integers(65, 97)), "4:2:0" if rng.random() < 0.7 else "4:4:4"
    axes, aligned, out = rng.permutation(3), rng.random() < 0.5, []
    for positions, rgb in frames:
        corner = (0, 0, 0) if aligned else tuple(rng.integers(128, size=3).tolist())
        voxels = torch.from_numpy(np.ascontiguousarray(positions[:, axes], np.int32))
        order = Octree(voxels, torch.zeros_like(voxels, dtype=torch.int16), corner).voxel_of.argsort().numpy()
        out.append((positions[order], _through_jpeg(rgb[order], quality, subsampling)))
    return out


def faint(frames: list[Frame], rng: Generator) -> list[Frame]:
    """Plain cloth and skin. Coded finely, they look much like detail that was coded coarsely."""
    kept, mean = log_uniform(rng, 0.06, 0.6), frames[0][1].mean(axis=0)
    base = rng.uniform(20, 235) + (mean - mean.mean()) * rng.random()
    return [(positions, np.rint(base + kept * (rgb - mean)).clip(0, 255).astype(np.uint8)) for positions, rgb in frames]


def posterised(frames: list[Frame], rng: Generator) -> list[Frame]:
    step = int(log_uniform(rng, 6, 100))
    lift = int(rng.choice((0, step // 2)))
    return [
        (positions, np.minimum(rgb // step * step + np.int16(lift), 255).astype(np.uint8)) for positions, rgb in frames
    ]


def relit(frames: list[Frame], rng: Generator) -> list[Frame]:
    """A fade to or from a colour, a flash, flicker, or a shadow that moves over the surface."""
    kind, count = rng.random(), len(frames)
    towards, tint = rng.choice((0, 0, 0, 255, rng.uniform(0, 255))), 1 + rng.normal(0, 0.15, 3) * (rng.random() < 0.3)
    if kind < 0.4:
        gains = (1 - np.arange(count) / (count * log_uniform(rng, 0.8, 5))).clip(0)[:: rng.choice((1, -1))]
    elif kind < 0.55:
        gains, towards = np.where(np.arange(count) == rng.integers(count), log_uniform(rng, 0.3, 3), 1), 0
    elif kind < 0.65:
        gains, towards = np.exp(rng.normal(0, log_uniform(rng, 0.02, 0.3), count)), 0
    else:
        gains, towards = np.ones(count), 0
    seed, length, edge = rng.integers(1 << 30), log_uniform(rng, 40, 400), log_uniform(rng, 1, 40)
    depth, velocity, out = rng.uniform(0.1, 0.8) * (kind >= 0.65), rng.normal(0, log_uniform(rng, 1, 12), 3), []
    for time, (positions, rgb) in enumerate(frames):
        field = waves((positions + velocity * time).astype("f4"), 3, length, 2 * length, np.random.default_rng(seed))
        light = gains[time] ** tint * (1 - depth * (0.5 + 0.5 * np.tanh(edge * field.sum(axis=1, keepdims=True))))
        out.append((positions, np.rint(towards + (rgb - np.float32(towards)) * light).clip(0, 255).astype(np.uint8)))
    return out


def cut(frames: list[Frame], rng: Generator) -> list[Frame]:
    """From some frame on, the colours are those of other places, and the surface may be elsewhere."""
    at, jump = rng.integers(1, max(len(frames), 2)), rng.integers(40, size=3) * (rng.random() < 0.5)
    order, negative = rng.permutation(3), rng.random() < 0.4

    def other(rgb: np.ndarray) -> np.ndarray:
        return 255 - rgb[:, order] if negative else rgb[::-1, order]

    return frames[:at] + [(positions + jump, other(rgb)) for positions, rgb in frames[at:]]
