"""Teaching the networks which children to keep. Scaling geometry needs no codec, so none is run."""

from fractions import Fraction
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from bqe_codec.geometry.octree import FRACTION, OCTANTS, Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import to_ycbcr
from bqe_codec.network.integer import UNIT, ZERO, to_float
from bqe_codec.postfilter.restoration.cells import CODES_PER_LOGIT, Cells, Split
from bqe_codec.postfilter.restoration.features import geometry_features
from bqe_codec.postfilter.restoration.network import RestorationNetwork
from bqe_codec.postfilter.restoration.sightings import OFFSETS, REACH, sightings
from bqe_codec.postfilter.restoration.steps import MARGIN, Step
from bqe_codec.postfilter.store import write_tensors
from bqe_codec.training.animate import animate
from bqe_codec.training.restoration_shapes import moving_shape
from bqe_codec.training.surfaces import load_mesh, random_piece

_RAGGED = 0.12  # the share of clips that come from `animate`, which has holes and sparse clouds too
_GOING_ON = 0.45  # the chance that a sample takes the next step too, which has four times as many cells
_KEY = np.array([1 << 40, 1 << 20, 1])
_NEARBY = np.array(sorted(product((-1, 0, 1), repeat=3), key=lambda way: sum(map(abs, way)))) @ _KEY
# Which neighbours a frame has: all, only past ones, only future ones, the adjacent ones, or none.
_WINDOWS = torch.tensor([[1, o < 0, o > 0, abs(o) == 1, 0] for o in OFFSETS], dtype=torch.int32).T
_WINDOW_SHARES = (0.5, 0.12, 0.08, 0.1, 0.2)


def make_shape_clip(meshes: list[Path], scale: Fraction, points: int, path: Path, rng: Generator) -> None:
    """Write each frame's source, its cells at `scale` and their sightings."""
    mesh, step = load_mesh(meshes[rng.integers(len(meshes))]), Step(scale)
    count = 2 * REACH + 1 if step.halves else 2
    if rng.random() < _RAGGED:
        frames = animate(random_piece(mesh, min(points, 60_000), rng), count, (), rng)
    else:
        frames = moving_shape(mesh, points, count, rng)
    shot, tensors = Shot(), {"scale": torch.tensor(scale.as_integer_ratio())}
    for time, (positions, rgb) in enumerate(frames):
        shot.add(time, Octree(torch.from_numpy(step.cells_of(positions)).int(), to_ycbcr(rgb)))
        tensors[f"{time}.source"] = torch.from_numpy(positions).short()
    for time, tree in shot.trees.items():
        tensors[f"{time}.cells"] = tree.voxels().short()
        tensors[f"{time}.seen"] = sightings(shot, time) if step.halves else torch.zeros(0, len(OFFSETS)).int()
    write_tensors(path, tensors, "")


def read_frame(path: Path, rng: Generator) -> tuple[Cells, Tensor, np.ndarray]:
    """A random frame of a clip: its decoded cells, their sightings, and the source's positions."""
    with safe_open(path, "pt") as file:
        time = rng.integers(len(file.keys()) // 3)
        source, voxels, seen = (file.get_tensor(f"{time}.{name}") for name in ("source", "cells", "seen"))
        step = Step(Fraction(*file.get_tensor("scale").tolist()))
    seen = seen * _WINDOWS[rng.choice(len(_WINDOWS), p=_WINDOW_SHARES)]
    return Cells.decoded(Octree(voxels.int(), torch.zeros_like(voxels)), step), seen, source.long().numpy()


def _labels(cells: Cells, source: np.ndarray) -> tuple[Tensor, Tensor]:
    """(M, 8) each: whether a child is wanted, and whether it is possible.

    Where an earlier step lost a piece of the surface, the children next to that piece are wanted in its place.
    """
    planes = (cells.tree.levels[0].centre[cells.open] >> FRACTION) + MARGIN
    first = cells.starts.T.gather(0, planes.long()).numpy()
    possible = (cells.possible[cells.open, None] >> torch.arange(8) & 1).bool()
    keys = np.where(possible.numpy(), (first @ _KEY)[:, None] + OCTANTS @ _KEY, -1).ravel()
    order = keys.argsort()
    keys, wanted = keys[order], np.zeros(len(keys), np.float32)
    rest = np.sort((source if cells.step.last else cells.step.next.cells_of(source)) @ _KEY)
    rest = rest[np.diff(rest, prepend=-1) > 0]
    for way in _NEARBY if cells.step.depth and cells.step.halves else _NEARBY[:1]:
        at = keys.searchsorted(rest + way).clip(max=len(keys) - 1)
        found = keys[at] == rest + way
        wanted[order[at[found]]] = 1
        rest = rest[~found]
    return torch.from_numpy(wanted).view(-1, 8), possible


def twin_scores(network: RestorationNetwork, cells: Cells, seen: Tensor, dtype: torch.dtype) -> Tensor:
    return network.scores(cells, to_float(geometry_features(cells, seen), dtype)).float()


def as_bytes(activations: Tensor) -> Tensor:
    return (activations.detach().float() * UNIT + ZERO).round().clamp(0, 255).to(torch.uint8)


def _cross_entropy(cells: Cells, scores: Tensor, source: np.ndarray) -> Tensor:
    wanted, possible = _labels(cells, source)
    errors = functional.binary_cross_entropy_with_logits(scores * (UNIT / CODES_PER_LOGIT), wanted, reduction="none")
    return (errors * possible).sum() / possible.sum()


def halving_loss(network: RestorationNetwork, path: Path, dtype: torch.dtype, rng: Generator) -> Tensor:
    """On a random frame. Later steps start from what the network itself chose, mistakes and all."""
    cells, seen, source = read_frame(path, rng)
    loss = torch.zeros(())
    while True:
        loss = loss + _cross_entropy(cells, scores := twin_scores(network, cells, seen, dtype), source)
        if not cells.step.next.halves or rng.random() > _GOING_ON:
            return loss
        cells = Split(cells, as_bytes(scores), network.config.threshold(cells.step)).onward()


def uneven_loss(network: RestorationNetwork, path: Path, dtype: torch.dtype, rng: Generator) -> Tensor:
    """On a random frame's last step, which does not halve."""
    cells, seen, source = read_frame(path, rng)
    while cells.step.halves:
        with torch.no_grad():
            scores = as_bytes(twin_scores(network, cells, seen, dtype))
        cells = Split(cells, scores, network.config.threshold(cells.step)).onward()
    return _cross_entropy(cells, twin_scores(network, cells, seen, dtype), source)
