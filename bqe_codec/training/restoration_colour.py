"""Teaching the network that colours the children, on clips that went through a real codec and the post filter."""

import functools
import tempfile
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import load_file
from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.frames.grid import bounds, to_voxels
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.source_grid import SourceGrid
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.ycbcr import to_ycbcr
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.encoder import run_encoder, stage
from bqe_codec.network.integer import UNIT, to_float
from bqe_codec.postfilter.enhancer import Enhancer
from bqe_codec.postfilter.restoration.cells import Cells, Split
from bqe_codec.postfilter.restoration.colours import (
    SHARE_BITS,
    TAPS_OF,
    TERMS,
    colour_features,
    open_neighbours,
    spread,
)
from bqe_codec.postfilter.restoration.network import RestorationNetwork
from bqe_codec.postfilter.restoration.restorer import splits_of
from bqe_codec.postfilter.restoration.sightings import OFFSETS
from bqe_codec.postfilter.restoration.steps import Step
from bqe_codec.postfilter.store import write_tensors
from bqe_codec.training.animate import animate
from bqe_codec.training.restoration_geometry import as_bytes
from bqe_codec.training.restoration_recipe import Coded, RestorationRecipe
from bqe_codec.training.surfaces import load_mesh, random_piece

_FRAMES, _PRECISION = 3, 10
_SAMPLED = 5000  # children of one step in a sample


def make_coded_clip(
    recipe: RestorationRecipe, group: Coded, rate: str, enhancer: Enhancer, path: Path, rng: Generator
) -> None:
    """Write one frame of a new clip: its source, and its cells with their filtered colours."""
    piece = random_piece(load_mesh(recipe.meshes[rng.integers(len(recipe.meshes))]), group.points, rng)
    frames = list(animate(piece, _FRAMES, recipe.photos, rng))
    corner = np.min([bounds(positions)[0] for positions, _ in frames], axis=0) - rng.integers(128, size=3)
    sources, codec = [Cloud.of(at - corner, rgb) for at, rgb in frames], Codec.at(recipe.codecs[group.codec])
    with tempfile.TemporaryDirectory(prefix="bqe-") as folder:
        staged = stage(((path.name, cloud) for cloud in sources), Path(folder), codec)
        run_encoder(codec, staged, *condition(group.condition).at(codec, rate, _PRECISION), recon=True)
        decoded = [read_ply(staged.recon(index)) for index in range(_FRAMES)]
    filtered = [c for cloud in decoded for c in enhancer.push(cloud.positions, cloud.colours)] + enhancer.flush()
    time = rng.integers(_FRAMES)
    voxels, step = to_voxels(positions := decoded[time].positions)
    if (grid := SourceGrid.of_positions(voxels, positions, step)) is None:
        raise BqeError(f"condition {group.condition} does not scale the geometry at {rate}")
    tensors = {
        "scale": torch.tensor(grid.scale.as_integer_ratio()),
        "cells": torch.from_numpy(voxels + grid.shift).int(),
        "colours": to_ycbcr(filtered[time]),
        "source": torch.from_numpy(sources[time].positions).long(),
        "source_colours": to_ycbcr(sources[time].colours),
    }
    write_tensors(path, tensors, "")


@dataclass(frozen=True)
class _Targets:
    colours: Tensor  # of the decoded voxels
    splits: list[Split]
    wanted: list[Tensor]  # for each split's children: the colour of the source's nearest cell on their grid


class ColourLoss:
    """`geometry` is frozen, so each clip's children are found once."""

    def __init__(self, geometry: RestorationNetwork) -> None:
        self._targets = functools.cache(functools.partial(_targets_of, geometry))

    def __call__(self, network: RestorationNetwork, path: Path, dtype: torch.dtype, rng: Generator) -> Tensor:
        """The logarithm of how much of the error is left, beside the parents' own colours, at one random step."""
        clip = self._targets(path)
        colours, last = clip.colours, rng.integers(len(clip.splits))
        for split in clip.splits[:last]:
            neighbours = open_neighbours(split)
            with torch.no_grad():
                shares = as_bytes(network.colour(to_float(colour_features(split, colours, neighbours), dtype)))
            colours = split.as_next_cells(spread(split, colours, neighbours, shares))
        split = clip.splits[last]
        slots, neighbours = split.children[1].long(), open_neighbours(split)
        children = (split.cells.rows[slots >> 3] >= 0).nonzero()[:, 0]
        children = children[rng.integers(max(len(children) - _SAMPLED, 1)) :][:_SAMPLED]
        parents, octants = slots[children] >> 3, slots[children] & 7
        rows = split.cells.rows[parents].long()
        features = colour_features(split, colours, neighbours)[rows[0] : rows[-1] + 1]
        shares = network.colour(to_float(features, dtype)).view(-1, 2, TERMS)
        shares = shares.index_select(0, 8 * (rows - rows[0]) + octants).float() * (UNIT / 2**SHARE_BITS)
        others = neighbours[rows[:, None], torch.from_numpy(TAPS_OF)[octants]].long()
        terms = colours[torch.where(others < len(colours), others, parents[:, None])] - colours[parents, None]
        change = (torch.cat([shares, shares[:, 1:]], 1) * terms.transpose(1, 2)).sum(2)
        error = (clip.wanted[last][children] - colours[parents]).float()
        before, after = (e.square().mean(0) + ONE**2 / 16 for e in (error, error - change))
        return ((after / before).log() * torch.tensor([0.5, 0.25, 0.25])).sum()


def _targets_of(geometry: RestorationNetwork, path: Path) -> _Targets:
    clip = load_file(path)
    tree, step = Octree(clip["cells"], clip["colours"]), Step(Fraction(*clip["scale"].tolist()))
    seen, targets = torch.zeros(len(tree), len(OFFSETS), dtype=torch.int32), []
    with torch.no_grad():
        splits = splits_of(geometry, Cells.decoded(tree, step), seen) or []
    for split in splits:
        step = split.cells.step
        true = Octree(
            (clip["source"] if step.last else step.next.cells_of(clip["source"])).int(), clip["source_colours"]
        )
        targets.append(true.levels[0].colour[_nearest(split.children[0].numpy(), true.voxels().numpy())])
    return _Targets(tree.levels[0].colour, splits, targets)


def _nearest(points: np.ndarray, among: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    found: np.ndarray = KDTree(among, balanced_tree=False).query(points)[1]
    return found
