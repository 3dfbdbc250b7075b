"""The network's input: for each node of five levels, its surroundings as differences from its own colour, in bytes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.octree import ONE, TAPS, Octree
from bqe_codec.geometry.raht import Coded, residuals
from bqe_codec.geometry.solve import isqrt
from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, Kernel, ScratchKernel, Span, inline, natural, wide
from bqe_codec.network.integer import ZERO
from bqe_codec.network.unet import Levels
from bqe_codec.postfilter.default2.settings import CONDITION, CONDITIONS, ERROR_SCALE, LEVELS, SCALE_BITS, STEP_SCALE

_SPATIAL = 53 + CONDITIONS
_RECIPROCALS = 4096 // np.arange(9).clip(1)


def feature_count(rows: int) -> int:
    return _SPATIAL + 4 * (rows + 1)


@dataclass(frozen=True)
class Scene:
    """All that the network and its filter work from. One tree may hold several slices, or a batch of samples."""

    tree: Octree
    differences: Tensor  # (V, rows + 1, 4) from `references.differences`
    coded: list[Coded]  # each level's RAHT residuals
    settings: Tensor  # a `settings_row` for each slice
    slice_of: list[Tensor]  # for each level, each node's slice as int32; or a single 0 for all

    @classmethod
    def of(
        cls, tree: Octree, differences: Tensor, settings: Tensor, slice_of: Tensor, coded: list[Coded] | None = None
    ) -> "Scene":
        coded = coded or [residuals(tree, level) for level in range(LEVELS)]
        return cls(tree, differences, coded, settings, slices_by_level(tree, slice_of))


def slices_by_level(tree: Octree, slice_of: Tensor) -> list[Tensor]:
    """A node belongs to its first voxel's slice."""
    found = [slice_of]
    for nodes in tree.levels[1 : LEVELS + 1]:
        found.append(slice_of if len(slice_of) == 1 else found[-1].index_select(0, nodes.first[:-1]))
    return found


@inline
def slice_at(slice_of: Array, i: int) -> int:
    return natural(slice_of[min(i, len(slice_of) - 1)])


@inline
def _compand(value: int) -> int:
    """Fine steps near zero, where coding error lies, and room for the strongest edges."""
    size = np.int32(abs(value) + (1 << SCALE_BITS - 1) >> SCALE_BITS)
    size = min(min(size, np.int32(size + 32 >> 1)), min(np.int32(size + 144 >> 2), np.int32(size + 1248 >> 4)))
    return wide(min(size, np.int32(127))) * (1 - 2 * (value < 0))


@ScratchKernel
def _features(span: Span, x: Array, neighbours: Array, nodes: Array, given: Array, level: int, out: Array) -> None:
    colour, count, slot, parent_colour = nodes
    differences, residual, energy, settings, slice_of = given
    rows, plain = differences.shape[1], 1 << SCALE_BITS
    for i in range(*span):
        s = slice_at(slice_of, i)
        luma, chroma = settings[s, ERROR_SCALE], settings[s, ERROR_SCALE + 1]
        y, cb, cr = colour[i, 0], colour[i, 1], colour[i, 2]
        present = edge_cb = edge_cr = 0
        for tap in range(1, TAPS):
            there = neighbours[i, tap] < len(colour)
            j = natural(neighbours[i, tap] if there else i)
            present += there
            x[tap - 1] = (colour[j, 0] - y) * luma
            if tap <= 6:
                x[17 + tap], x[23 + tap] = (colour[j, 1] - cb) * chroma, (colour[j, 2] - cr) * chroma
                x[39 + tap] = there * 32 * plain - 24 * plain
            else:
                edge_cb, edge_cr = edge_cb + colour[j, 1] - cb, edge_cr + colour[j, 2] - cr
        x[30], x[31] = (edge_cb >> 3) * chroma, (edge_cr >> 3) * chroma
        parent, root = natural(slot[i] >> 3), isqrt(count[i] * 256) if level else 16
        for k in range(3):
            x[32 + k] = (parent_colour[parent, k] - colour[i, k]) * (chroma if k else luma)
            coefficient = (residual[i, k] * root >> 4) * settings[s, STEP_SCALE + min(k, 1)]
            x[35 + k] = max(min(2 * coefficient, 1 << 28), -1 << 28)
            x[46 + k] = ((slot[i] >> k & 1) * 32 - 16) * plain
            x[49 + k] = (colour[i, k] - 128 * ONE) * (plain // ONE)
        for k in range(2):
            x[38 + k] = min(2 * wide(energy[parent, k]) * settings[s, STEP_SCALE + k], 1 << 28)
        x[52] = ((2 * root >> level) - 32 if level else 8 * (present - 9)) * plain
        for k in range(CONDITIONS):
            x[53 + k] = settings[s, CONDITION + k] * plain
        for r in range(rows):
            at = _SPATIAL + 4 * r
            x[at], x[at + 1], x[at + 2] = (
                differences[i, r, 0] * luma,
                differences[i, r, 1] * chroma,
                differences[i, r, 2] * chroma,
            )
            x[at + 3] = differences[i, r, 3] * (luma if level else plain // 2)
        for k in range(out.shape[1]):
            out[i, k] = ZERO + _compand(x[k])


@Kernel
def _coarser(span: Span, first: Array, finer: Array, of_voxels: int, out: Array) -> None:
    """Each row's mean over the matched children. In place of a confidence, the mean size of the luma differences."""
    for p in range(*span):
        for r in range(finer.shape[1]):
            n = y = cb = cr = size = 0
            for i in range(natural(first[p]), natural(first[p + 1])):
                matched = wide(finer[i, r, 3] > 0)
                n, y = n + matched, y + matched * finer[i, r, 0]
                cb, cr = cb + matched * finer[i, r, 1], cr + matched * finer[i, r, 2]
                size += matched * (abs(wide(finer[i, r, 0])) + 1 if of_voxels else wide(finer[i, r, 3]))
            unit = _RECIPROCALS[n]
            out[p, r, 0], out[p, r, 1], out[p, r, 2] = (
                y * unit + 2048 >> 12,
                cb * unit + 2048 >> 12,
                cr * unit + 2048 >> 12,
            )
            out[p, r, 3] = size * unit + 2048 >> 12


def network_inputs(scene: Scene, coarse_references: bool = True) -> Levels:
    tree, differences, features = scene.tree, scene.differences, []
    for level, nodes in enumerate(tree.levels[:LEVELS]):
        if level:
            finer, differences = differences, recycled(differences, len(nodes), *differences.shape[1:])
            _coarser(len(nodes), nodes.first, finer, int(level == 1), differences)
            differences = differences if coarse_references else differences.zero_()
        out = recycled(nodes.colour, len(nodes), feature_count(differences.shape[1] - 1), dtype=torch.uint8)
        own = (nodes.colour, nodes.count, nodes.slot, tree.levels[level + 1].colour)
        given = (differences, *scene.coded[level], scene.settings, scene.slice_of[level])
        _features(len(nodes), tree.neighbours(level), own, given, level, out)
        features.append(out)
    return {
        "features": features,
        "neighbours": [tree.neighbours(level) for level in range(LEVELS)],
        "slots": [nodes.slot for nodes in tree.levels[: LEVELS - 1]],
        "children": [nodes.children[:-1] for nodes in tree.levels[1:LEVELS]],
    }
