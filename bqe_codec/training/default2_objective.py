"""Samples and losses of the `default-2` family."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from safetensors import safe_open
from torch import Tensor, nn

from bqe_codec.frames.side_info import SideInfo
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import to_ycbcr
from bqe_codec.network import script
from bqe_codec.network.integer import dense_layers
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default2.driver import FINEST_QP, FIXED_QP
from bqe_codec.postfilter.default2.references import differences, rows_of
from bqe_codec.postfilter.default2.settings import nominal_qps, settings_row
from bqe_codec.postfilter.default2.twin import TwinInputs
from bqe_codec.postfilter.driver import Driver
from bqe_codec.postfilter.picture import Picture, voxel_means
from bqe_codec.postfilter.store import load_model, working_dtype
from bqe_codec.training import spectra
from bqe_codec.training.batches import Batch, assemble, collate, draw_sample
from bqe_codec.training.clips import Clip
from bqe_codec.training.objective import Objective, Sample, target_count

_CHROMA_WEIGHT = 0.3
_LEAST_ERROR = 0.1  # so that frames that are decoded exactly count sensibly
_HARM = 6  # what making a component worse costs, beyond the error itself
_TRUST = 0.9  # the teacher's share of the target at first; it falls to nothing once the rate is low
_ROUNDED_STEPS = 0.08  # the last share of a stage, in which the twin rounds as the integers do


@functools.cache
def _teacher(name: str) -> tuple[str, Driver]:
    model = load_model(name)
    return model.sha256, model.driver(torch.device("cpu"))


class Default2Objective(Objective):
    keeps_clips, blind_share, estimator_first, loaders = False, 0.15, False, 2
    _harm, _trust = 0.0, 0.0

    @functools.cached_property
    def _stored(self) -> Config:
        """Windows whose groups of references are whole are cut from the usual one, so that they share its samples."""
        return Config(motion=self.config.motion) if self.config.reach in (0, 1, 2, 4, 8) else self.config

    @property
    def kind(self) -> str:
        teacher = f"-{_teacher(self.recipe.teacher)[0][:8]}" if self.recipe.teacher else ""
        return f"default-2-r{self._stored.reach}-motion{self._stored.motion:d}-qe{self.config.qe:d}{teacher}"

    def of_clip(self, clip: Clip, blind: list[Picture], rng: Generator) -> Sample:
        return spectra.of_clip(clip, blind, rng)

    def of_target(self, clip: Clip, shot: Shot, time: int, picture: Picture) -> Sample:
        tree, side = picture.tree, clip.frames[time].decoded().side or SideInfo.of_qps(1, clip.qp, clip.qp)
        luma, chroma = nominal_qps(side.largest)
        estimated = SideInfo.of_qps(1, luma, chroma)
        known = estimated if picture.side is None else side
        if not self.config.qe:
            known = estimated = SideInfo.of_qps(1, FIXED_QP, FIXED_QP)
        return {
            "advice": self._advice(clip, shot, time, replace(picture, side=estimated)),
            "colours": tree.levels[0].colour,
            "differences": differences(shot, time, self._stored, picture.rounding),
            "origin": torch.tensor(tree.origin, dtype=torch.int32),
            "settings": torch.tensor([settings_row(s.largest, s) for s in (known, estimated)], dtype=torch.int32),
            "symmetric": torch.tensor(side.matrix in (1, None)),
        }

    def _advice(self, clip: Clip, shot: Shot, time: int, picture: Picture) -> Tensor:
        """(V, 3) int16: the teacher's output, for each component that it improves; otherwise the source."""
        source = voxel_means(picture.tree, to_ycbcr(clip.source[time]))
        if self.recipe.teacher is None:
            return source
        driver, plain = _teacher(self.recipe.teacher)[1], picture.tree.levels[0].colour - picture.rounding
        with script.running():
            correction = driver.decide(shot, time, {time: driver.observe(picture, None)}, picture).correction
            advice = plain + (correction() if correction else 0)
        before, after = ((colours - source).float().square().sum(0) for colours in (plain, advice))
        return torch.where(after < 0.97 * before, advice, source)

    def samples_in(self, path: Path) -> float:
        with safe_open(path, "np") as file:
            sizes = [file.get_slice(f"{index}.source").get_shape()[0] for index in range(target_count(path))]
        return sum(max(1, size / self.recipe.crop) for size in sizes)

    def teaches(self, qp: int) -> bool:
        return qp >= FINEST_QP - 2

    def draw(self, picks: list[tuple[Path, Generator]]) -> Batch:
        return collate(
            [draw_sample(*pick, self.recipe.crop, rows_of(self._stored), rows_of(self.config)) for pick in picks]
        )

    def before_step(self, part: nn.Module, done: float) -> None:
        self._harm = _HARM * done  # at full price from the start, doing nothing would be hard to leave
        self._trust = _TRUST * (1 - done**6)
        for layer in dense_layers(part):
            layer.rounding = done >= 1 - _ROUNDED_STEPS

    def estimator_loss(self, network: Any, paths: list[Path], rngs: list[Generator]) -> Tensor:
        return spectra.loss(network, tuple(paths), rngs, self.device) if rngs else torch.zeros(())

    def errors(self, network: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        examples = assemble(batch, self.device)
        scene = examples.scene
        error = examples.error.lerp(examples.advised, self._trust if torch.is_grad_enabled() else 0)
        added = TwinInputs.of(scene, self.config.tcca).added_error(network, error, working_dtype(self.device))
        after = examples.error.square() + added
        members = scene.slice_of[0] == torch.arange(len(examples.points), device=self.device)[:, None]
        with torch.autocast(self.device.type, enabled=False):
            means = members.float() @ torch.cat([examples.error.square(), after], 1) / examples.points[:, None]
        return means[:, :3], means[:, 3:]

    def loss(self, before: Tensor, after: Tensor) -> Tensor:
        """Over the decoded error, so that every QP counts alike."""
        ratio = (after + _LEAST_ERROR) / (before + _LEAST_ERROR)
        each = torch.where(ratio < 1, ratio - 1, (1 + self._harm) * ratio.clamp(min=1).log())
        return each[:, 0].sum() + each[:, 1:].sum() * _CHROMA_WEIGHT
