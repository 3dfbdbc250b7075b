"""Scaled frames, and the hash of their restoration, which no post filter's colours enter."""

import hashlib
from dataclasses import replace
from fractions import Fraction

import numpy as np
import torch

from bqe_codec.cli.demo import demo_clip
from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.frames.ply import Cloud
from bqe_codec.frames.source_grid import SourceGrid
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.shot import Shot
from bqe_codec.kernels.device import use_threads
from bqe_codec.postfilter.picture import Picture
from bqe_codec.postfilter.restoration.restorer import Restorer

GOLDEN = "18a988388e284d9d"


def scaled(cloud, scale):
    """As a decoder writes it, but for the colour coding: each cell with its points' mean colour."""
    top, bottom = scale.as_integer_ratio()
    cells = (2 * top * cloud.positions.astype(np.int64) + bottom) // (2 * bottom)
    cells, cell_of, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    colours = np.stack([np.bincount(cell_of.ravel(), column) // counts for column in cloud.colours.T], axis=1)
    return Cloud.of(cells * bottom / top, colours)


def restore(clouds, time, device="cpu"):
    shot, pictures = Shot(), []
    for index, cloud in enumerate(clouds):
        frame = DecodedFrame.of_rgb(cloud.positions, cloud.colours, 255, None, index)
        frame = replace(frame, source_grid=SourceGrid.of_positions(frame.voxels, cloud.positions, frame.step))
        pictures.append(Picture.of(frame, OriginSearch(), torch.device(device)))
        shot.add(index, pictures[-1].tree)
    return Restorer.load().prepare(shot, time, pictures[time])(pictures[time].plain, None)[0]


def digest(device, threads=1):
    """Of three stored frames at a scale that takes a halving and an uneven step, and at one that takes two halvings."""
    before, found = torch.get_num_threads(), hashlib.sha256()
    use_threads(threads)
    for scale in (Fraction(3, 8), Fraction(1, 4)):
        for array in restore([scaled(cloud, scale) for cloud in demo_clip()[1][:3]], 1, device):
            found.update(np.ascontiguousarray(array).tobytes())
    use_threads(before)
    return found.hexdigest()[:16]
