"""Batches for the `default-2` family: samples, varied at random, side by side in one octree."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from safetensors import safe_open
from torch import Tensor

from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.raht import residuals
from bqe_codec.postfilter.default2.features import Scene, slices_by_level
from bqe_codec.postfilter.default2.references import Row
from bqe_codec.postfilter.default2.settings import LEVELS
from bqe_codec.training.misleading import misled
from bqe_codec.training.objective import target_count

_ROOM = 1 << 11  # voxels along each axis for a sample; what lies further from its first voxel is left out
_ACROSS = 8  # samples along each axis

Batch = dict[str, Tensor]


def node_orders(tree: Octree, turned: Octree, order: Tensor, levels: int) -> list[Tensor]:
    """For each level of a mirrored tree, each node's index in the original. `order` is that for the voxels."""
    orders = [order]
    for old, new in zip(tree.levels[:levels], turned.levels[1:], strict=False):
        orders.append(old.slot[orders[-1][new.first[:-1]]].long() >> 3)
    return orders


def _kept_rows(rows: list[Row], rng: Generator) -> np.ndarray:
    """At times only as many references as a short sequence, or a live decoder, has."""
    chance, groups = rng.random(), {-1: 9, 1: 9}
    if chance < 0.08:
        groups = {-1: 0, 1: 0}
    elif chance < 0.16:
        groups[1] = 0
    elif chance < 0.28:
        groups = {side: int(rng.integers(4)) for side in groups}
    return np.array([max(group, 1) <= groups[side] for side, group in rows] + [True])


def draw_sample(path: Path, rng: Generator, points: int, stored: list[Row], rows: list[Row]) -> dict[str, np.ndarray]:
    """A run of one target's voxels, with `rows` of its `stored` references."""
    prefix = f"{rng.integers(target_count(path))}."
    with safe_open(path, "np") as file:
        count = file.get_slice(prefix + "voxels").get_shape()[0]
        size = min(count, points if rng.random() > 0.05 else int(np.exp(rng.uniform(np.log(100), np.log(8000)))))
        start = int(rng.integers(count - size + 1))
        names = ("voxels", "colours", "source", "advice", "differences")
        sample = {name: file.get_slice(prefix + name)[start : start + size] for name in names}
        qp, settings, origin = (
            int(file.get_tensor("qp")),
            file.get_tensor(prefix + "settings"),
            file.get_tensor(prefix + "origin"),
        )
        symmetric = bool(file.get_tensor(prefix + "symmetric"))
    voxels = sample["voxels"] - origin
    voxels += _ROOM // 2 - voxels[0] // 128 * 128
    sample["voxels"] = voxels
    if not 128 <= voxels.min() <= voxels.max() < _ROOM - 128:
        near = ((voxels >= 128) & (voxels < _ROOM - 128)).all(axis=1)
        sample = {name: array[near] for name, array in sample.items()}
    # Codecs treat Cb and Cr, and all signs, alike, unless they code other components.
    swap, inverted, *flips = rng.random(4) < 0.5 * symmetric
    # A coarsely coded clip holds few coefficients, which the network would otherwise learn by heart.
    turned = rng.random() < np.interp(qp, (24, 40), (0.25, 0.9))
    columns = np.array([stored.index(row) for row in rows] + [len(stored)])
    return misled(sample, rng) | {
        "settings": settings[int(rng.random() < 0.15)][None],
        "columns": np.where(_kept_rows(rows, rng), columns, -1)[None],
        "components": np.array([[0, 1 + swap, 2 - swap, 3]]),
        "signs": 1 - 2 * np.array([[inverted and turned, *flips, False]], np.int16),
        "axes": (rng.permutation(3) if turned else np.arange(3))[None],
        "mirrors": (rng.integers(2, size=(1, 3)) * (_ROOM - 1) * turned).astype(np.int32),
        "points": np.array([len(sample["voxels"])]),
    }


def collate(samples: list[dict[str, np.ndarray]]) -> Batch:
    return {name: torch.from_numpy(np.concatenate([sample[name] for sample in samples])) for name in samples[0]}


@dataclass(frozen=True)
class Examples:
    scene: Scene
    error: Tensor  # (V, 3) float32 of the plain output, in levels
    advised: Tensor  # the same against the teacher's output, or else against the source
    points: Tensor  # (S,) in each sample


def assemble(batch: Batch, device: torch.device) -> Examples:
    """RAHT's prediction has a direction, so its residuals are found before a sample is turned, and carried over."""
    given = {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
    index = torch.arange(len(given["points"]), device=device)
    sample_of = index.repeat_interleave(given["points"], output_size=len(given["voxels"]))
    places = torch.stack([index // _ACROSS**2, index // _ACROSS % _ACROSS, index % _ACROSS], 1).int()[sample_of] * _ROOM
    components, signs, columns = given["components"][sample_of], given["signs"][sample_of], given["columns"][sample_of]

    def varied(values: Tensor) -> Tensor:
        return values.gather(1, components[:, :3]) * signs[:, :3]

    plain = given["colours"] - given["differences"][:, -1, :3]
    error, advised = (varied(plain - given[name]) / ONE for name in ("source", "advice"))
    centred, grey = varied(given["colours"] - 128 * ONE), 128 * ONE
    upright = torch.cat([given["colours"][:, :1], (centred[:, 1:] + grey).clamp(max=256 * ONE - 1)], 1)
    tree = Octree(given["voxels"] + places, upright)
    voxels = (given["voxels"].gather(1, given["axes"][sample_of]) ^ given["mirrors"][sample_of]) + places
    turned = Octree(voxels, (centred + grey).clamp(max=256 * ONE - 1))
    order = turned.voxel_of.argsort()
    orders, slice_of = (
        node_orders(tree, turned, tree.voxel_of[order].long(), LEVELS),
        slices_by_level(turned, sample_of[order].int()),
    )
    coded = []
    for level in range(LEVELS):
        residual, energy = residuals(tree, level)
        residual = residual[orders[level]]
        residual[:, 0] *= given["signs"][:, 0][slice_of[level]]
        coded.append((residual, energy[orders[level + 1]]))
    rows = given["differences"].view(torch.int64)[..., 0].gather(1, columns.clamp(min=0)) * (columns >= 0)
    rows = rows[..., None].view(torch.int16)
    rows = rows.gather(2, components[:, None].expand_as(rows)) * signs[:, None]
    return Examples(
        Scene(turned, rows[order], coded, given["settings"], slice_of), error[order], advised[order], given["points"]
    )
