"""What sources have been through before they reach G-PCC: earlier compression, or a loss of contrast."""

import io

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from bqe_codec.geometry.octree import Octree
from bqe_codec.training.animate import Frame
from bqe_codec.training.textures import log_uniform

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
