"""Samples and losses of the `default-1` family."""

import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import load_file
from torch import Tensor

from bqe_codec.geometry.octree import FRACTION, ONE, Octree
from bqe_codec.geometry.raht import BINS, Coded, all_residuals, residuals, spectrum
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import from_whole_ycbcr
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default1.estimator import QPS
from bqe_codec.postfilter.default1.inputs import LEVELS, network_inputs
from bqe_codec.postfilter.default1.references import aligned_frames
from bqe_codec.postfilter.default1.tiles import descendants, part
from bqe_codec.postfilter.default2.twin import bucket
from bqe_codec.postfilter.driver import Inputs, moved_to
from bqe_codec.postfilter.fusion import soft_label
from bqe_codec.postfilter.picture import Picture
from bqe_codec.training.batches import node_orders
from bqe_codec.training.clips import UNCODED, Clip
from bqe_codec.training.objective import OneByOne, Sample

_FINEST_QP = 10  # up to here the estimator is all that learns from a clip
_SPECTRA_PER_SAMPLE = 16
_LOSS_WEIGHTS = (1.0, 0.3, 0.3)
_LEAST_ERROR = 0.3  # about what rounding to 8 bits leaves
_LARGEST_TARGET = 100_000
_HARM = 3  # what making a component worse costs, beyond the error itself

_Label = tuple[tuple[Path, int], int]  # a clip's group and coding, and its QP


def _crop(tree: Octree, inputs: Inputs, points: int, rng: Generator) -> tuple[Inputs, Tensor]:
    """The inputs of a run of top-level nodes that holds about `points` voxels, and which voxels those are."""
    ends = np.concatenate([[0], tree.levels[LEVELS - 1].count.cumsum(0).numpy()])
    start = np.clip(rng.uniform(0, ends[-1]) - points / 2, 0, max(0, ends[-1] - points))
    first = ends[np.searchsorted(ends, start, "right") - 1]
    masks = descendants(inputs, torch.from_numpy((first <= ends[:-1]) & (ends[:-1] < first + points)))
    return part(inputs, masks, bucket), masks[0]


def _turned(tree: Octree, coded: list[Coded], inverted: bool, rng: Generator) -> tuple[Octree, Tensor, list[Coded]]:
    """The tree mirrored, with its axes exchanged and perhaps its luma inverted; also each new voxel's old index.

    A coarsely coded clip holds few coefficients, which the network would otherwise learn by heart. RAHT's prediction
    has a direction, so its residuals are carried over and not worked out again.
    """
    voxels = (tree.levels[0].centre >> FRACTION)[:, rng.permutation(3)] ^ torch.tensor(-rng.integers(2, size=3)).int()
    colours = tree.levels[0].colour.clone()
    if inverted:
        colours[:, 0].neg_().add_(255 * ONE).clamp_(min=0)
    turned, sign = Octree(voxels, colours), colours.new_tensor([1 - 2 * inverted, 1, 1])
    orders = node_orders(tree, turned, turned.voxel_of.argsort(), LEVELS)
    carried = [(residual[orders[i]] * sign, energy[orders[i + 1]]) for i, (residual, energy) in enumerate(coded)]
    return turned, orders[0], carried


@functools.cache
def _spectra(paths: tuple[Path, ...]) -> tuple[list[_Label], dict[_Label, list[Tensor]]]:
    """Each clip's coding and QP, and the clips' spectra under those."""
    labels, groups = [], defaultdict(list)
    for path in paths:
        tensors = load_file(path)
        labels.append(((path.parent, int(tensors["coding"])), int(tensors["qp"])))
        groups[labels[-1]].append(tensors["spectra"].clone())
    return labels, groups


class Default1Objective(OneByOne):
    @functools.cached_property
    def _stored(self) -> Config:
        """Narrower windows are cut from the usual one, so that they share its samples."""
        return Config("default-1", radius=max(self.config.radius, Config.radius)) if self.config.motion else self.config

    @property
    def kind(self) -> str:
        return f"default-1-r{self._stored.radius}-{'moved' if self._stored.motion else 'unmoved'}"

    def of_clip(self, clip: Clip, blind: list[Picture], rng: Generator) -> Sample:
        return {"spectra": torch.stack([spectrum(p.tree, all_residuals(p.tree)) for p in blind]).float()}

    def of_target(self, clip: Clip, shot: Shot, time: int, picture: Picture) -> Sample:
        tree = shot.trees[time]
        aligned = aligned_frames(shot, time, self._stored.moved, self._stored.unmoved)
        return {"decoded": tree.levels[0].colour, "aligned": aligned, "origin": torch.tensor(tree.origin)}

    def samples_in(self, path: Path) -> float:
        return sum(len(t) for name, t in load_file(path).items() if name.endswith(".source")) / self.recipe.crop

    def teaches(self, qp: int) -> bool:
        return qp > _FINEST_QP

    def sample_entropy(self, network: Any, paths: list[Path], rng: Generator) -> Tensor:
        labels, groups = _spectra(tuple(paths))
        spectra, qps = [], []
        for index in rng.integers(len(labels), size=_SPECTRA_PER_SAMPLE):
            # A real frame is larger and more varied than a clip: add up several, each slid to the same QP.
            coding, qp = labels[index]
            slides = [s for s in range(-2, 3) if (coding, qp - s) in groups and (qp > _FINEST_QP or not s)]
            extra = int(rng.integers(-2, 3)) if qp > _FINEST_QP + 6 else 0
            time, total = rng.integers(1 << 30), torch.zeros(())
            for slide in rng.choice(slides, rng.choice((1, 1, 2, 4, 8))).tolist():
                clips = groups[coding, qp - slide]
                frames = clips[rng.integers(len(clips))]
                counts = frames[time % len(frames)]
                to = (torch.arange(BINS) + (slide + extra) * (torch.arange(BINS) > 20)).clamp(max=BINS - 1)
                total = total + torch.zeros_like(counts).index_add_(2, to, counts) * 2 ** rng.uniform(0, 1)
            spectra.append(total)
            qps.append(qp + extra if qp != UNCODED else 0)
        label = soft_label(torch.tensor(qps).float(), torch.arange(QPS), 1.0).to(self.device)
        with torch.autocast(self.device.type, enabled=False):
            loss: Tensor = -(label * network.estimate(torch.stack(spectra).to(self.device))).sum(1).mean()
        return loss

    def _references(self, aligned: Tensor, rng: Generator) -> Tensor:
        """This configuration's references, at times as few as a short sequence has."""
        stored, config = self._stored, self.config
        rows = [stored.moved.index(o) for o in config.moved]
        rows += [len(stored.moved) + stored.unmoved.index(o) for o in config.unmoved]
        reach = (config.radius, config.radius)
        if (chance := rng.random()) < 0.35:
            reach = (0, 0) if chance < 0.17 else tuple(rng.integers(3, size=2).clip(max=config.radius))
        aligned = torch.stack([aligned[row] for row in rows])
        for row, offset in enumerate(config.moved + config.unmoved):
            if not -reach[0] <= offset <= reach[1]:
                aligned[row] = 0
        return aligned

    def sample_errors(self, network: Any, path: Path, rng: Generator) -> tuple[Tensor, Tensor]:
        qp, sample = self.target(path, rng)
        start = rng.integers(max(1, len(sample["source"]) - _LARGEST_TARGET))
        rows = slice(start, start + _LARGEST_TARGET)
        voxels, aligned = sample["voxels"][rows], self._references(sample["aligned"][:, rows], rng)
        decoded, source = sample["decoded"][rows].clone(), sample["source"][rows].clone()
        # Codecs treat Cb and Cr, and all signs, alike, unless they code G, B, R.
        swap, inverted, *flips = (rng.random(4) < 0.5 * from_whole_ycbcr(decoded)).tolist()
        for colours in (decoded, source, aligned):
            if swap:
                colours[..., 1], colours[..., 2] = colours[..., 2].clone(), colours[..., 1].clone()
            for k in np.flatnonzero(flips):
                colours[..., 1 + k].neg_().add_(256 * ONE)
        tree = Octree(voxels, decoded, tuple(sample["origin"].tolist()))
        coded = [residuals(tree, level) for level in range(LEVELS)]
        if rng.random() < np.interp(qp, (26, 40), (0, 0.9)):
            tree, order, coded = _turned(tree, coded, inverted, rng)
            decoded, source, aligned = tree.levels[0].colour, source[order], aligned.index_select(1, order)
            for colours in (source, aligned) * inverted:
                colours[..., 0].neg_().add_(255 * ONE)
        points = int(self.recipe.crop * np.interp(qp, (22, 51), (0.6, 1.5)))
        inputs, kept = _crop(tree, network_inputs(tree, aligned, coded), points, rng)
        error = (decoded[kept] - source[kept]).to(self.device) / ONE
        corrected = error + network(moved_to(inputs, self.device), qp + float(rng.normal(0, 0.7)))[: len(error)]
        return error.square().mean(0), corrected.square().mean(0)

    def loss(self, before: Tensor, after: Tensor) -> Tensor:
        """Equation 9 over the decoded error, so that every QP counts alike."""
        change = (after - before) / (before + _LEAST_ERROR)
        return ((change + _HARM * change.relu()) * before.new_tensor(_LOSS_WEIGHTS)).sum()
