"""Samples whose inputs mislead, as real ones can, so that the network learns when not to trust them."""

import numpy as np
from numpy.random import Generator

from bqe_codec.geometry.octree import ONE
from bqe_codec.training.textures import log_uniform

_FLAT = 0.5  # the share of a source's voxels that repeat the one before, from which it counts as graphics
_CRISP = 0.3  # the share of the graphics
_TINTED, _CUT = 0.06, 0.04  # shares of all samples


def _crisper(sample: dict[str, np.ndarray], rng: Generator) -> dict[str, np.ndarray]:
    """Graphics with little or no coding error: a codec can hit them exactly, and their QP can be misread."""
    kept, source, differences = max(rng.uniform(-0.3, 0.3), 0), sample["source"], sample["differences"].copy()
    differences[:, :, :3] = differences[:, :, :3] * kept
    colours = (source + kept * (sample["colours"] - source)).astype(np.int16)
    return sample | {"colours": colours, "advice": source, "differences": differences}


def _tinted(sample: dict[str, np.ndarray], rng: Generator) -> dict[str, np.ndarray]:
    """References under another light, which no gain and offset can match."""
    differences, colours = sample["differences"].copy(), sample["colours"] - sample["colours"].mean(axis=0)
    cast = colours @ rng.normal(0, log_uniform(rng, 0.02, 0.4), (3, 3)) + rng.normal(0, ONE, 3)
    for row in np.flatnonzero(rng.random(differences.shape[1] - 1) < rng.uniform(0.4, 1)):
        change = cast * rng.uniform(0.3, 1) * (differences[:, row, 3:] > 0)
        differences[:, row, :3] = (differences[:, row, :3] + change).clip(-256 * ONE, 256 * ONE)
    return sample | {"differences": differences}


def _across_a_cut(sample: dict[str, np.ndarray], rng: Generator) -> dict[str, np.ndarray]:
    """References from some distance on that show another picture: this one's negative, or other places of it."""
    differences, colours = sample["differences"].copy(), sample["colours"] - sample["colours"].mean(axis=0)
    other = np.roll(colours, rng.integers(len(colours)), axis=0) if rng.random() < 0.6 else -colours
    rows = np.arange(differences.shape[1] - 1).reshape(2, -1)  # by side, and then by distance
    sides, nearest = ([0], [1], [0, 1])[rng.integers(3)], rng.choice([0, 0, 2, 3])
    for row in rows[sides, nearest:].flat:
        changed = (differences[:, row, :3] + other - colours) * (differences[:, row, 3:] > 0)
        differences[:, row, :3] = changed.clip(-256 * ONE, 256 * ONE)
    return sample | {"differences": differences, "advice": sample["source"]}


def misled(sample: dict[str, np.ndarray], rng: Generator) -> dict[str, np.ndarray]:
    source = sample["source"]
    if rng.random() < _CRISP and (source[1:] == source[:-1]).all(axis=1).sum() > _FLAT * len(source):
        return _crisper(sample, rng)
    if (chance := rng.random()) < _TINTED:
        return _tinted(sample, rng)
    return _across_a_cut(sample, rng) if chance < _TINTED + _CUT else sample
