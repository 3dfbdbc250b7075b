"""docs/decoding-post-filter.md, "Each slice's settings", and from "Slices with different origins" to "The guard"."""

from dataclasses import dataclass

import numpy as np

from .conventions import clamp, rounded, sqrt, sums_by
from .geometry import Octree, raht_residuals

RAHT, PREDICTING = 0, 1
COMPONENTS = [0, 1, 1]  # Y takes luma's value, and Cb and Cr take chroma's


@dataclass
class Slice:
    """None is unknown."""

    points: int
    qps: np.ndarray  # (layers, 2)
    origin: tuple | None = None
    transform: int | None = None
    inter: bool | None = None
    frame_conditions: tuple = (None, None, None)
    depth: int = 0


def step(q):
    return rounded(64 * 2 ** ((q - 4) / 6))


def _settings(piece):
    qps = np.array([piece.qps[np.clip(piece.depth - level, 0, len(piece.qps) - 1)] for level in range(6)])
    nominal = np.clip((qps[:4].sum(0) + 2) >> 2, 4, 57)
    error = rounded((192, 96) * 2 ** ((nominal - 22) / 13))
    answers = (None if piece.transform is None else piece.transform != RAHT, piece.inter, *piece.frame_conditions)
    return {
        "nominal": nominal,
        "error": error[COMPONENTS],
        "errorScale": (98304 // error)[COMPONENTS],
        "stepScale": (98304 // step(nominal))[COMPONENTS],
        "bound": np.full((6, 3), 2**24) if piece.transform == PREDICTING else step(qps)[:, COMPONENTS],
        "conditions": [*4 * (nominal - 32), *({True: 32, False: -32, None: 0}[answer] for answer in answers)],
    }


def settings_of(slices):
    """Each setting, with a row for each slice."""
    found = [_settings(piece) for piece in slices]
    return {name: np.array([settings[name] for settings in found]) for name in found[0]}


def correction(model, tree, rows, slices, settings):
    slice_of, start = np.zeros(len(tree[0]), np.int64), 0
    for number, piece in enumerate(slices):
        slice_of[tree.voxel_of[start : start + piece.points]] = number
        start += piece.points
    origins = np.array([tree.origin if piece.origin is None else piece.origin for piece in slices]) % 32
    if (origins == origins[0]).all():
        return _on_one_tree(model, tree, rows, slice_of, settings)
    out = np.zeros((len(tree[0]), 3), np.int64)
    for origin in np.unique(origins[slice_of], axis=0):
        own = np.flatnonzero((origins[slice_of] == origin).all(1))
        part = Octree(tree[0].cell[own] + tree.origin, tree[0].colour[own], origin)
        own = own[part.voxel_of.argsort()]
        out[own] = _on_one_tree(model, part, rows[own], slice_of[own], settings)
    return out


def _on_one_tree(model, tree, rows, slice_of, settings):
    by_level = []
    for level in range(6):
        slice_of = slice_of[tree[level].first_child] if level else slice_of
        by_level.append({name: values[slice_of] for name, values in settings.items()})
    inputs, level_rows = [], rows
    for level in range(5):
        if level:
            level_rows = coarser_rows(tree, level, level_rows) * model.config["tcca"]
        inputs.append(features(tree, level, level_rows, by_level[level]))
    return guard(tree, raw_change(tree, rows, by_level[0]["error"], model.u_net(tree, inputs)), by_level)


def coarser_rows(tree, level, rows):
    parent, difference, trust = tree[level - 1].parent, rows[:, :, :3], rows[:, :, 3:]
    m = sums_by(parent, trust > 0)
    m = np.maximum(m, 1)
    size = abs(difference[:, :, :1]) + 1 if level == 1 else trust

    def mean(values):
        return (sums_by(parent, values) * (4096 // m) + 2048) >> 12

    return np.concatenate([mean(difference * (trust > 0)), mean(size * (trust > 0))], 2)


def features(tree, level, rows, settings):
    nodes, error_scale, step_scale = tree[level], settings["errorScale"], settings["stepScale"]
    root, (residual, norms) = sqrt(256 * nodes.count), raht_residuals(tree, level)
    surroundings, components = nodes.surroundings()
    row_scale = np.column_stack([error_scale, error_scale[:, 0] if level else np.full(len(nodes), 2048)])
    table = [
        surroundings * error_scale[:, components],
        tree.parent_difference(level) * error_scale,
        2 * ((residual * root[:, None]) >> 4) * step_scale,
        norms[nodes.parent] * 2 * step_scale[:, :2],
        4096 * np.where(nodes.present[:, :6], 8, -24),
        4096 * np.where(nodes.cell[:, ::-1] & 1, 16, -16),
        64 * (nodes.colour - 8192),
        4096 * (((2 * root) >> level) - 32 if level else 8 * (nodes.present.sum(1) - 9)),
        4096 * settings["conditions"],
        (rows * row_scale[:, None]).reshape(len(nodes), -1),
    ]
    v = np.column_stack(table)
    a = (abs(v) + 2048) >> 12
    return np.sign(v) * np.min([a, (a + 32) >> 1, (a + 144) >> 2, (a + 1248) >> 4], 0).clip(max=127)


def raw_change(tree, rows, error, outputs):
    voxels, error = tree[0], error[:, None]
    table = [
        tree.parent_difference(0)[:, None],
        voxels.around(voxels.colour),
        4 * error * (1, 1, 0),
        raht_residuals(tree, 0)[0][:, None] * (1, 0, 0) + 4 * error * (0, 0, 1),
        2 * rows[:, :, :3],
    ]
    weight = np.stack(np.split(outputs, 2, axis=1), 2)[:, :, COMPONENTS]
    return clamp(((weight * clamp(np.concatenate(table, 1), 8 * error)).sum(1) + 128) >> 8, 16383)


def guard(tree, raw, by_level):
    mean = [raw << 4]
    for level in range(5):
        mean.append(tree[level].mean(mean[level]))
    kept = clamp(mean[5], (by_level[5]["bound"][:, 5] << 7) // sqrt(256 * tree[5].count)[:, None])
    for level in range(4, -1, -1):
        p = tree[level].parent
        apart = mean[level] - mean[level + 1][p]
        energy = sums_by(p, tree[level].count[:, None] * apart**2)
        allowed = (8 * by_level[level + 1]["bound"][:, level]) ** 2 * (tree[level + 1].child_count[:, None] - 1)
        share = np.where(energy > allowed, (sqrt(allowed) << 12) // np.maximum(sqrt(energy), 1), 4096)
        kept = kept[p] + ((apart * share[p] + 2048) >> 12)
    return clamp((kept + 8) >> 4, 16383)
