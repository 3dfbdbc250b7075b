"""`bqe train`: samples, the quality estimator and the network. Each part resumes where it stopped."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import refuse_overwrite, write_whole
from bqe_codec.hosts.binary import Codec
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.registry import model_path
from bqe_codec.postfilter.store import build, load_model, save_model, stored_config, working_dtype
from bqe_codec.training.default1_objective import Default1Objective
from bqe_codec.training.default2_objective import Default2Objective
from bqe_codec.training.objective import Objective
from bqe_codec.training.optimise import Team
from bqe_codec.training.paper_objective import PaperObjective
from bqe_codec.training.recipe import Recipe, Stage
from bqe_codec.training.samples import Entry, entries_of, making
from bqe_codec.training.stages import Stages

OBJECTIVES: dict[str, type[Objective]] = {
    "default-2": Default2Objective,
    "default-1": Default1Objective,
    "paper": PaperObjective,
}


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


def _starting_point(recipe: Recipe, folder: Path) -> tuple[Config, Any]:
    """A run that has checkpoints keeps its family and its start, even once `default` has come to mean a newer one."""
    torch.manual_seed(recipe.seed)
    claimed = _claimed(folder)
    family = stored_config(claimed["model"]).family if claimed else None
    if recipe.start is None:
        open_family = family and recipe.model.get("family", "default") == "default"
        config = Config.of(recipe.model | ({"family": family} if open_family else {}))
        return config, build(config)
    if recipe.model:
        raise BqeError("the recipe has both `start` and [model]; a fine-tuned model keeps its configuration")
    refuse_overwrite([model_path(recipe.start)], [folder / "model.safetensors"])
    model = load_model("default-1" if (recipe.start, family) == ("default", "default-1") else recipe.start)
    return model.config, model.eager()


def _claimed(folder: Path) -> dict[str, Any] | None:
    path = folder / "run.json"
    if not path.exists() or not any(folder.glob("*.checkpoint")):
        return None
    claimed: dict[str, Any] = json.loads(path.read_text())
    return claimed | {name: Stage(**claimed[name]).model_dump() for name in ("estimator", "network")}  # with newer keys


def _claim(folder: Path, recipe: Recipe, config: Config, entries: list[Entry], team: Team) -> None:
    """A folder's checkpoints belong to one recipe. Release 0.1 recorded its clips in a way that no longer matches."""
    clips = Counter(entry.folder.name for entry in entries)
    record = {**recipe.model_dump(mode="json", exclude={"data", "codecs", "model"}), "clips": clips}
    if (claimed := _claimed(folder)) and (
        stored_config(claimed["model"]) != config
        or any(claimed.get(key, value) != value for key, value in record.items())
    ):
        raise BqeError(f"{folder}: holds checkpoints of another recipe, source or codec; choose a new folder")
    team.wait()
    if team.rank == 0:
        write_whole(folder / "run.json", json.dumps(record | {"model": asdict(config)}))


def train(recipe: Recipe, folder: Path, device: torch.device, cache: Path | None = None) -> Path:
    """Train into `folder` and return the weights' path."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")  # room for every bucket of every layer
    config, network = _starting_point(recipe, folder)
    codecs = {name: Codec.at(path) for name, path in recipe.codecs.items()}
    with _team(device) as (team, device):
        objective = OBJECTIVES[config.family](recipe, config, device)
        entries = entries_of(recipe, objective, codecs, cache or folder / "cache")
        _claim(folder, recipe, config, entries, team)
        network.to(device).train()
        for name, buffer in network.enhancement.named_buffers():
            if buffer.is_floating_point():  # these tell the network its working type
                network.enhancement.register_buffer(name, buffer.to(working_dtype(device)), persistent=False)
        with making(entries, objective, codecs, team, torch.get_num_threads()) as samples:
            stages = Stages(network, objective, samples, folder, team)
            for stage in (stages.estimator, stages.enhancement)[:: 1 if objective.estimator_first else -1]:
                stage()
        if team.rank == 0:
            save_model(folder / "model.safetensors", config, network)
    return folder / "model.safetensors"
