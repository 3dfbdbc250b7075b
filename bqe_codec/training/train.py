"""`bqe train`: clips, samples, the quality estimator, then the rest. Each part resumes where it stopped."""

import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import load_file
from torch import Tensor, distributed

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import refuse_overwrite, write_whole
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.frames.sequence import find_frames
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.registry import model_path
from bqe_codec.postfilter.store import build, load_model, save_model, working_dtype
from bqe_codec.progress import progress
from bqe_codec.training.clips import Clip, make_clip
from bqe_codec.training.default1_objective import Default1Objective
from bqe_codec.training.objective import Objective
from bqe_codec.training.optimise import Team, optimise
from bqe_codec.training.paper_objective import PaperObjective
from bqe_codec.training.recipe import Data, Recipe, Stage

_HELD_OUT = 20  # every so-manieth clip from meshes is for validation; from sequences alone, only the last
_VALIDATION_SAMPLES = 96


@contextmanager
def _team(device: torch.device) -> Iterator[tuple[Team, torch.device]]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(), device
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size()), device
    finally:
        distributed.destroy_process_group()


def clip_folder(data: Data, seed: int, codecs: dict[str, Codec], cache: Path) -> Path:
    """Named after all that the clips depend on, so that a changed recipe, source or codec never meets stale ones."""
    files = [*data.meshes, *data.photos, *(file.path for frames in data.sequences for file in find_frames(frames))]
    options = [
        condition(c.condition).with_options(c.options).options_for(codecs[c.codec]) for c in data.codings if c.codec
    ]
    facts = (
        seed,
        data.model_dump_json(exclude={"clips", "harsh", "targets", "estimator_only"}),
        data.clips - data.harsh if data.harsh else None,
        [(file.stat().st_size, file.stat().st_mtime_ns) for file in files],
        {name: codec.sha256 for name, codec in codecs.items()},
        options,
    )
    return cache / hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _samples(recipe: Recipe, group: int, objective: Objective, cache: Path, team: Team) -> list[Path]:
    data, seed = recipe.data[group], recipe.seed + group
    codecs = {name: Codec.at(path) for name, path in recipe.codecs.items()}
    folder = clip_folder(data, seed, codecs, cache)
    paths = [folder / f"{objective.kind}-{data.targets}" / f"{i:06d}.safetensors" for i in range(data.clips)]
    with progress("clips", len(paths), team.rank == 0) as report:
        for index in range(team.rank, len(paths), team.size):
            if not paths[index].exists():
                if not (clip := folder / "clips" / f"{index:06d}.npz").exists():
                    make_clip(data, codecs, seed, index).save(clip)
                objective.prepare(Clip.load(clip), paths[index], data.targets, np.random.default_rng([seed, index, 1]))
            report(index + 1)
    team.wait()
    return paths


def _starting_point(recipe: Recipe, folder: Path) -> tuple[Config, Any]:
    torch.manual_seed(recipe.seed)
    if recipe.start is None:
        config = Config.of(recipe.model)
        return config, build(config)
    if recipe.model:
        raise BqeError("the recipe has both `start` and [model]; a fine-tuned model keeps its configuration")
    refuse_overwrite([model_path(recipe.start)], [folder / "model.safetensors"])
    model = load_model(recipe.start)
    return model.config, model.eager()


def _claim(folder: Path, recipe: Recipe, config: Config, groups: list[list[Path]], team: Team) -> None:
    """A folder's checkpoints belong to one recipe."""
    settings = recipe.model_dump(mode="json", exclude={"data", "codecs", "model"})
    record = json.dumps({**settings, "model": asdict(config), "samples": [paths[-1].parts[-3:] for paths in groups]})
    path = folder / "run.json"
    if path.exists() and path.read_text() != record and any(folder.glob("*.checkpoint")):
        raise BqeError(f"{folder}: holds checkpoints of another recipe, source or codec; choose a new folder")
    team.wait()
    if team.rank == 0:
        write_whole(path, record)


def train(recipe: Recipe, folder: Path, device: torch.device, cache: Path | None = None) -> Path:
    """Train into `folder` and return the weights' path."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")  # room for every bucket of every layer
    config, network = _starting_point(recipe, folder)
    with _team(device) as (team, device):
        objective = (PaperObjective if config.family == "paper" else Default1Objective)(recipe, config, device)
        groups = [_samples(recipe, i, objective, cache or folder / "cache", team) for i in range(len(recipe.data))]
        _claim(folder, recipe, config, groups, team)
        paths, held, spared = [], [], set[Path]()
        for data, group in zip(recipe.data, groups, strict=True):
            paths += group
            held += group[::-_HELD_OUT] if data.meshes else group[-1:]
            spared.update(group if data.estimator_only else ())
        learned = sorted(set(paths) - set(held))
        taught, checked = (
            [path for path in part if path not in spared and objective.teaches(int(load_file(path)["qp"]))]
            for part in (learned, held)
        )
        if not taught:
            raise BqeError("no clip is left to learn from: add a codec, higher QPs, or a group without estimator_only")
        network.to(device).train()
        dtype = working_dtype(device)
        for name, buffer in network.enhancement.named_buffers():
            if buffer.is_floating_point():  # these tell the network its working type
                network.enhancement.register_buffer(name, buffer.to(dtype), persistent=False)
        precision = functools.partial(torch.autocast, device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
        draws = [
            functools.partial(np.random.default_rng, [recipe.seed, i])
            for i in range(min(_VALIDATION_SAMPLES, 2 * len(paths)))
        ]

        def estimator_loss(rng: Generator) -> Tensor:
            with precision():
                return objective.estimator_loss(network, learned, rng)

        def network_loss(rng: Generator) -> Tensor:
            with precision():
                return objective.loss(*objective.errors(network, taught[rng.integers(len(taught))], rng))

        def estimator_score() -> dict[str, float]:
            return {
                "cross_entropy": float(
                    np.mean([float(objective.estimator_loss(network, held, rng())) for rng in draws])
                )
            }

        def network_score() -> dict[str, float]:
            errors = [
                objective.errors(network, path, rng()) for path, rng in zip(checked * len(draws), draws, strict=False)
            ]
            gains = [10 * torch.log10((before + 1e-3) / (after + 1e-3)) for before, after in errors]
            return dict(zip(COMPONENTS, torch.stack(gains).mean(0).tolist(), strict=True)) if gains else {}

        def run(
            name: str, part: Any, stage: Stage, loss: Callable[[Generator], Tensor], score: Callable[[], Any]
        ) -> None:
            def validate(step: int, seconds: float) -> None:
                with torch.no_grad(), precision():
                    figures = {key: round(value, 4) for key, value in score().items()}
                line = json.dumps({"stage": name, "step": step, "cpu_seconds": round(seconds), **figures})
                print(line, file=sys.stderr, flush=True)
                with (folder / "validation.jsonl").open("a") as log:
                    print(line, file=log)

            steps = (
                round(stage.epochs * sum(map(objective.samples_in, taught)) / stage.batch)
                if stage.epochs
                else stage.steps
            )
            optimise(part, stage, steps, loss, validate, folder / f"{name}.checkpoint", (recipe.seed, len(name)), team)

        if config.qe:
            run("estimator", network.estimator, recipe.estimator, estimator_loss, estimator_score)
        run("network", network.enhancement, recipe.network, network_loss, network_score)
        if team.rank == 0:
            save_model(folder / "model.safetensors", config, network)
    return folder / "model.safetensors"
