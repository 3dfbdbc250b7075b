"""Samples and losses of the `paper` family."""

from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from safetensors.torch import load_file
from torch import Tensor

from bqe_codec.geometry.octree import ONE
from bqe_codec.geometry.shot import Shot
from bqe_codec.postfilter.fusion import level_label
from bqe_codec.postfilter.paper.driver import UNIT, patch_inputs, recoloured
from bqe_codec.postfilter.paper.patches import patches
from bqe_codec.postfilter.picture import Picture
from bqe_codec.training.clips import Clip
from bqe_codec.training.objective import OneByOne, Sample, target_count

_LOWEST_QP = 18  # the soft labels cannot tell lower QPs from 22
_LEAST_ERROR = 1.0


class PaperObjective(OneByOne):
    @property
    def kind(self) -> str:
        return f"paper-r{self.config.radius}"

    def of_target(self, clip: Clip, shot: Shot, time: int, picture: Picture) -> Sample:
        return {"frames": recoloured(shot, time, self.config.radius), "patches": patches(shot.trees[time]).int()}

    def samples_in(self, path: Path) -> float:
        return sum(len(t) for name, t in load_file(path).items() if name.endswith(".patches"))

    def teaches(self, qp: int) -> bool:
        return qp >= _LOWEST_QP

    def _patch(self, path: Path, rng: Generator) -> tuple[Tensor, list[Tensor], Tensor]:
        """One patch's soft label, inputs and decoded error."""
        qp, sample = self.target(path, rng)
        index = sample["patches"][rng.integers(len(sample["patches"]))][None]
        frames = sample["frames"][index]
        error = (frames[..., self.config.radius] - sample["source"][index]) / ONE
        inputs = [tensor.to(self.device) for tensor in patch_inputs(sample["voxels"][index], frames)]
        return level_label(torch.tensor(float(qp), device=self.device)), inputs, error[0].to(self.device)

    def sample_entropy(self, network: Any, paths: list[Path], rng: Generator) -> Tensor:
        path = next((p for p in map(paths.__getitem__, rng.permutation(len(paths))) if target_count(p)), None)
        if path is None:
            return torch.zeros(())
        label, (frames, *graph), _ = self._patch(path, rng)
        logits: Tensor = network.estimate(frames[..., self.config.radius], *graph)
        return -(label * logits.float().log_softmax(2)).sum(2).mean()

    def sample_errors(self, network: Any, path: Path, rng: Generator) -> tuple[Tensor, Tensor]:
        _, (frames, *graph), error = self._patch(path, rng)
        with torch.no_grad():
            quality = network.estimate(frames[..., self.config.radius], *graph)[0].float().softmax(1)
        corrected = error + network(frames, *graph, quality)[0] * UNIT.to(self.device)
        return error.square().mean(0), corrected.square().mean(0)

    def loss(self, before: Tensor, after: Tensor) -> Tensor:
        """Equation 9; the three networks share no weights, so the sum trains each on its own."""
        return (after / (before + _LEAST_ERROR) if self.recipe.relative_loss else after).sum()
