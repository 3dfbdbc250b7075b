"""Restoring one frame: which frames qualify, the steps to the source grid, and the result."""

import functools
from collections.abc import Callable
from copy import copy, deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.colour import ColourSpace
from bqe_codec.frames.limits import MAX_COORDINATE, MAX_EXTENT, MAX_RESTORED_POINTS
from bqe_codec.frames.source_grid import SourceGrid
from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import as_words, corrected, to_ycbcr
from bqe_codec.kernels.fallback import falling_back
from bqe_codec.network.integer import dense_layers
from bqe_codec.postfilter.picture import Picture, voxel_means
from bqe_codec.postfilter.restoration.cells import Cells, Split
from bqe_codec.postfilter.restoration.colours import colour_features, open_neighbours, spread
from bqe_codec.postfilter.restoration.features import geometry_features
from bqe_codec.postfilter.restoration.network import RestorationNetwork
from bqe_codec.postfilter.restoration.sightings import sightings
from bqe_codec.postfilter.restoration.steps import Step
from bqe_codec.postfilter.restoration.weights import load_restoration

_LEAST_DENSITY = 2.0  # voxels for each node above them: a surface has nearly 4, and scattered points 1


class Restored(NamedTuple):
    positions: Any  # (M, 3) on the source's grid
    colours: Any  # (M, 3)
    parents: Any  # (M,) the decoded point that each came from, whose other attributes it takes


# Given the decoded points' (N, 3) uint16 output colours, and any correction that is still to be added to their voxels:
# the restored frame, if there is one, and what was done. Rounding colours twice would cost chroma its gain.
Restoration = Callable[[np.ndarray, Tensor | None], tuple[Restored | None, str]]


def _obstacle(tree: Octree, grid: SourceGrid) -> str | None:
    if len(tree) < _LEAST_DENSITY * len(tree.levels[1]):
        return "it is sparse"
    width, corner = 2 ** (len(tree.levels) - 1), max(abs(a + b) for a, b in zip(tree.origin, grid.shift, strict=True))
    if width / grid.scale > MAX_EXTENT or (corner + width) / grid.scale > MAX_COORDINATE:
        return "its source grid would be too large"
    return None


def splits_of(network: RestorationNetwork, cells: Cells, seen: Tensor) -> list[Split] | None:
    """Every step to the source grid, by a frozen network. None if the points would be too many."""
    splits: list[Split] = []
    while len(cells.tree) * (4 if cells.step.halves else 1) <= MAX_RESTORED_POINTS:
        scores = network.scores(cells, geometry_features(cells, seen))
        splits.append(split := Split(cells, scores, network.config.threshold(cells.step)))
        if len(split) > MAX_RESTORED_POINTS:
            break
        if cells.step.last:
            return splits
        cells = split.onward()
    return None


def frozen(network: RestorationNetwork, device: torch.device) -> RestorationNetwork:
    """A copy that runs in integers."""
    network = deepcopy(network)
    for layer in dense_layers(network):
        layer.freeze(device)
    return network


def _not_negative(frame: Restored, axes: list[bool]) -> Restored:
    """The cells at 0 reach below it, where a source has no points if no cell has."""
    positions = frame.positions
    if not any(floored and column.min() < 0 for floored, column in zip(axes, positions.T, strict=True)):
        return frame
    positions[:, axes] = positions[:, axes].clip(min=0)
    edge = np.flatnonzero((positions[:, axes] == 0).any(axis=1))
    copies = np.delete(edge, np.unique(positions[edge], axis=0, return_index=True)[1])
    return Restored(*(np.delete(array, copies, axis=0) for array in frame))


class Restorer:
    def __init__(self, network: RestorationNetwork) -> None:
        self._on = functools.cache(functools.partial(frozen, network))

    @classmethod
    def load(cls, path: Path | None = None) -> "Restorer":
        return cls(load_restoration(path).network)

    def prepare(self, shot: Shot, time: int, picture: Picture) -> Restoration:
        """Do what needs the other frames, and leave the rest for when the colours are final."""
        if (grid := picture.source_grid) is None:
            return lambda *_: (None, "not restored: its geometry is not a scaled octree")
        if obstacle := _obstacle(picture.tree, grid):
            return lambda *_: (None, f"not restored: {obstacle}")
        step = Step(grid.scale)
        seen = sightings(shot, time) if step.halves else picture.voxel_of.new_empty(0, 0)
        cells = Cells.decoded(copy(picture.tree), step, grid.shift)
        return functools.partial(falling_back, self._restore, cells, seen, picture.space)

    def _restore(
        self, cells: Cells, seen: Tensor, space: ColourSpace, output: np.ndarray, correction: Tensor | None
    ) -> tuple[Restored | None, str]:
        network, tree = self._on(seen.device), cells.tree
        if (splits := splits_of(network, cells, seen)) is None:
            return None, f"not restored: it would have more than {MAX_RESTORED_POINTS} points"
        words = as_words(output).to(seen.device)
        colours = voxel_means(tree, decoded := to_ycbcr(words, space))
        colours = colours if correction is None else colours + correction.to(colours.device)
        for split in splits:
            neighbours = open_neighbours(split)
            shares = network.colour(colour_features(split, colours, neighbours))
            colours = split.as_next_cells(spread(split, colours, neighbours, shares))
        points = torch.arange(len(words), dtype=torch.int32, device=words.device)
        firsts = points.new_full((len(tree),), len(words)).scatter_reduce_(0, tree.voxel_of.long(), points, "amin")
        positions, slots = splits[-1].children
        parents = firsts.index_select(0, splits[-1].cells.roots).index_select(0, slots >> 3)
        # As a change to the parent's colour, so that a point that did not split gets just what the filter gives it.
        changes, each = colours - decoded.index_select(0, parents), torch.arange(len(slots), device=slots.device).int()
        final = corrected(words.index_select(0, parents), space, changes, each)
        axes = [low + shift >= 0 for low, shift in zip(tree.low, cells.shift, strict=True)]
        frame = _not_negative(Restored(positions.cpu().numpy(), final, parents.cpu().numpy()), axes)
        return frame, f"restored {len(frame.parents)} points from {len(words)} at scale {cells.step.scale}"
