"""Samples and losses of the `default-2` family."""

import functools
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from safetensors import safe_open
from torch import Tensor, nn

from bqe_codec.frames.side_info import SideInfo
from bqe_codec.geometry.octree import ONE
from bqe_codec.geometry.shot import Shot
from bqe_codec.network.integer import UNIT, dense_layers, to_float
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default2.driver import FINEST_QP, FIXED_QP
from bqe_codec.postfilter.default2.features import network_inputs
from bqe_codec.postfilter.default2.filtering import TAP_BITS, terms_of
from bqe_codec.postfilter.default2.references import differences, rows_of
from bqe_codec.postfilter.default2.settings import nominal_qps, settings_row
from bqe_codec.postfilter.picture import Picture
from bqe_codec.training import spectra
from bqe_codec.training.batches import Batch, assemble, collate, draw_sample
from bqe_codec.training.clips import Clip
from bqe_codec.training.objective import Objective, Sample, target_count

_CHROMA_WEIGHT = 0.3
_LEAST_ERROR = 0.1  # so that frames that are decoded exactly count sensibly
_ROUNDING_ERROR = 1 / 24  # about what rounding a corrected colour to 8 bits adds
_HARM = 8  # what making a component worse costs, beyond the error itself
_ROUNDED_STEPS = 0.08  # the last share of a stage, in which the twin rounds as the integers do


class Default2Objective(Objective):
    keeps_clips, blind_share, estimator_first, loaders = False, 0.15, False, 2
    _harm = 0.0

    @functools.cached_property
    def _stored(self) -> Config:
        """Windows whose groups of references are whole are cut from the usual one, so that they share its samples."""
        return Config(motion=self.config.motion) if self.config.reach in (0, 1, 2, 4, 8) else self.config

    @property
    def kind(self) -> str:
        return f"default-2-r{self._stored.reach}-motion{self._stored.motion:d}-qe{self.config.qe:d}"

    @property
    def dtype(self) -> torch.dtype:
        """On the CPU, bfloat16 would have oneDNN compile each layer anew for each batch's size."""
        return super().dtype if self.device.type == "cuda" else torch.float32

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
            "colours": tree.levels[0].colour,
            "differences": differences(shot, time, self._stored, picture.rounding),
            "origin": torch.tensor(tree.origin, dtype=torch.int32),
            "settings": torch.tensor([settings_row(s.largest, s) for s in (known, estimated)], dtype=torch.int32),
            "symmetric": torch.tensor(side.matrix in (1, None)),
        }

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
        for layer in dense_layers(part):
            layer.rounding = done >= 1 - _ROUNDED_STEPS

    def estimator_loss(self, network: Any, paths: list[Path], rngs: list[Generator]) -> Tensor:
        return spectra.loss(network, tuple(paths), rngs, self.device) if rngs else torch.zeros(())

    def errors(self, network: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        examples = assemble(batch, self.device)
        scene, levels = examples.scene, network_inputs(examples.scene, self.config.tcca)
        levels["features"] = [to_float(rows, self.dtype) for rows in levels["features"]]
        luma, chroma = network(levels).float().chunk(2, 1)
        terms = terms_of(scene)
        change = torch.cat([(luma * terms[:, 0]).sum(1, True), (chroma[:, None] * terms[:, 1:]).sum(2)], 1)
        change = change * (UNIT / ONE / 2**TAP_BITS)
        after = (examples.error + change).square() + change.square().clamp(max=_ROUNDING_ERROR)
        members = scene.slice_of[0] == torch.arange(len(examples.points), device=self.device)[:, None]
        with torch.autocast(self.device.type, enabled=False):
            means = members.float() @ torch.cat([examples.error.square(), after], 1) / examples.points[:, None]
        return means[:, :3], means[:, 3:]

    def loss(self, before: Tensor, after: Tensor) -> Tensor:
        """Over the decoded error, so that every QP counts alike."""
        ratio = (after + _LEAST_ERROR) / (before + _LEAST_ERROR)
        each = torch.where(ratio < 1, ratio - 1, (1 + self._harm) * ratio.log())
        return each[:, 0].sum() + each[:, 1:].sum() * _CHROMA_WEIGHT
