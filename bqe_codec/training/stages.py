"""The two stages of a run, the estimator's and the network's: their batches, losses and validation."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import DataLoader

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.postfilter.store import working_dtype
from bqe_codec.training.objective import Objective, target_count
from bqe_codec.training.optimise import Losses, Team, optimise
from bqe_codec.training.recipe import Stage
from bqe_codec.training.samples import Samples

_VALIDATION_SAMPLES, _VALIDATION_BATCH = 96, 8
_FIRST_SHARE = 0.03  # of the clips, with which an overlapped run starts

Picks = list[tuple[Path, Generator]]


class _Drawn(torch.utils.data.Dataset[Any]):
    """A step's samples: in one batch, or each in its own."""

    def __init__(self, objective: Objective, apart: bool) -> None:
        self._objective, self._apart = objective, apart

    def __getitem__(self, picks: Any) -> Any:
        return [self._objective.draw(part) for part in ([[pick] for pick in picks] if self._apart else [picks]) if part]


class Stages:
    """Each sample depends only on the seed, its step and its place in the batch."""

    def __init__(self, network: Any, objective: Objective, samples: Samples, folder: Path, team: Team) -> None:
        self._network, self._objective, self._samples, self._folder, self._team = (
            network,
            objective,
            samples,
            folder,
            team,
        )
        self._recipe, self._device = objective.recipe, objective.device
        self._with_targets: dict[bool, list[Path]] = {False: [], True: []}  # by whether they are held out
        self._looked_at = 0
        self._counts: dict[int, int] = {0: 0}  # how many of the first so many clips are learned from

    def _precision(self) -> Any:
        """Cached casts would add up the samples' gradients in bfloat16."""
        wanted = working_dtype(self._device) == torch.bfloat16
        return torch.autocast(self._device.type, torch.bfloat16, enabled=wanted, cache_enabled=False)

    def _taught(self, done: float = 1) -> list[Path]:
        """The clips that the network learns from, once this share of its steps is done."""
        total, overlap = sum(not entry.data.estimator_only for entry in self._samples.entries), self._recipe.overlap
        share = _FIRST_SHARE + (1 - _FIRST_SHARE) * done / overlap if done < overlap else 1
        count = min(total, max(math.ceil(total * share), 40)) if overlap else len(self._samples.entries)
        for entry in self._samples.first(count)[self._looked_at :]:
            if target_count(entry.path):
                self._with_targets[entry.held_out].append(entry.path)
            self._looked_at += 1
            self._counts[self._looked_at] = len(self._with_targets[False])
        if not self._counts[count]:
            raise BqeError("no clip is left to learn from: add a codec, higher QPs, or a group without estimator_only")
        return self._with_targets[False][: self._counts[count]]

    def _steps(self, stage: Stage) -> int:
        if stage.epochs is None:
            return stage.steps
        return round(stage.epochs * sum(map(self._objective.samples_in, self._taught())) / stage.batch)

    def _generators(self, name: str, stage: Stage, step: int) -> list[Generator]:
        places = range(self._team.rank, stage.batch, self._team.size)
        return [np.random.default_rng([self._recipe.seed, len(name), step, place]) for place in places]

    def _validation_generators(self) -> list[Generator]:
        count = min(_VALIDATION_SAMPLES, 2 * len(self._samples.entries))
        return [np.random.default_rng([self._recipe.seed, index]) for index in range(count)]

    def _run(self, name: str, part: Any, stage: Stage, losses: Losses, score: Callable[[], Any]) -> None:
        def validate(step: int, seconds: float) -> None:
            with torch.no_grad(), self._precision():
                figures = {key: round(value, 4) for key, value in score().items()}
            line = json.dumps({"stage": name, "step": step, "cpu_seconds": round(seconds), **figures})
            print(line, file=sys.stderr, flush=True)
            with (self._folder / "validation.jsonl").open("a") as log:
                print(line, file=log)

        optimise(part, stage, self._steps(stage), losses, validate, self._folder / f"{name}.checkpoint", self._team)

    def estimator(self) -> None:
        stage, objective, network = self._recipe.estimator, self._objective, self._network
        if not (objective.config.qe and self._steps(stage)):
            return
        entries = self._samples.first(len(self._samples.entries))
        learned, held = ([entry.path for entry in entries if entry.held_out == side] for side in (False, True))

        def losses(steps: range) -> Iterator[Tensor]:
            for step in steps:
                objective.before_step(network.estimator, step / steps.stop)
                with self._precision():
                    loss = objective.estimator_loss(network, learned, self._generators("estimator", stage, step))
                yield loss

        def score() -> dict[str, float]:
            rngs = self._validation_generators()
            return {"cross_entropy": float(objective.estimator_loss(network, held, rngs)) / len(rngs)}

        self._run("estimator", network.estimator, stage, losses, score)

    def enhancement(self) -> None:
        stage, objective, network = self._recipe.network, self._objective, self._network
        self._taught(0)

        def picks(steps: range) -> Iterator[Picks]:
            for step in steps:
                taught = self._taught(step / steps.stop)
                yield [(taught[rng.integers(len(taught))], rng) for rng in self._generators("network", stage, step)]

        def loss_of(batch: Any) -> Tensor:
            with self._precision():
                return objective.loss(*objective.errors(network, batch))

        def losses(steps: range) -> Iterator[Tensor | Iterator[Tensor]]:
            workers = objective.loaders if self._device.type == "cuda" else 0
            drawn = _Drawn(objective, bool(stage.clip))
            loader = DataLoader(drawn, None, sampler=picks(steps), num_workers=workers, pin_memory=workers > 0)
            for step, batches in zip(steps, loader, strict=True):
                objective.before_step(network.enhancement, step / steps.stop)
                yield map(loss_of, batches) if stage.clip else sum(map(loss_of, batches), torch.zeros(()))

        def score() -> dict[str, float]:
            rngs = self._validation_generators()
            chosen = list(zip(self._with_targets[True] * len(rngs), rngs, strict=False))
            gains = []
            for at in range(0, len(chosen), _VALIDATION_BATCH):
                before, after = objective.errors(network, objective.draw(chosen[at : at + _VALIDATION_BATCH]))
                gains.append(10 * torch.log10((before + 0.1) / (after + 0.1)))
            if not gains:
                return {}
            return dict(zip(COMPONENTS, torch.cat(gains).mean(0).tolist(), strict=True)) | {
                "least": float(torch.cat(gains).min())
            }

        self._run("network", network.enhancement, stage, losses, score)
