"""`bqe train` for geometry restoration: one network after the other, each resuming where it stopped."""

import hashlib
import json
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.hosts.binary import Codec
from bqe_codec.postfilter.enhancer import Enhancer
from bqe_codec.postfilter.restoration.network import RestorationNetwork
from bqe_codec.postfilter.restoration.restorer import frozen
from bqe_codec.postfilter.restoration.steps import Step
from bqe_codec.postfilter.restoration.weights import save_restoration
from bqe_codec.postfilter.store import working_dtype
from bqe_codec.progress import progress
from bqe_codec.training.optimise import Team, optimise
from bqe_codec.training.restoration_colour import ColourLoss, make_coded_clip
from bqe_codec.training.restoration_geometry import halving_loss, make_shape_clip, uneven_loss
from bqe_codec.training.restoration_recipe import RestorationRecipe

_HELD_OUT = 41  # every so-manieth clip is for validation
_FIRST_THRESHOLDS = (-2, -2, -2)  # an untrained network would keep every child at the model's own
Loss = Callable[[RestorationNetwork, Path, torch.dtype, Generator], Tensor]


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _shape_clips(recipe: RestorationRecipe, cache: Path) -> dict[Path, Fraction]:
    """Each clip's file is named after all that it depends on."""
    sizes, clips = [mesh.stat().st_size for mesh in recipe.meshes], {}
    with progress("shapes", sum(group.clips for group in recipe.shapes)) as report:
        for number, group in enumerate(recipe.shapes):
            for index in range(group.clips):
                scale, seed = group.scales[index % len(group.scales)], [recipe.seed, number, index]
                if not (path := cache / f"{_digest(sizes, scale, group.points, seed)}.safetensors").exists():
                    make_shape_clip(recipe.meshes, scale, group.points, path, np.random.default_rng(seed))
                clips[path] = scale
                report(len(clips))
    return clips


def _coded_clips(recipe: RestorationRecipe, cache: Path) -> list[Path]:
    enhancer, paths = Enhancer(recipe.post_filter, "cpu", torch.get_num_threads()), []
    sizes = [file.stat().st_size for file in (*recipe.meshes, *recipe.photos)]
    with progress("clips", sum(group.clips for group in recipe.coded)) as report:
        for number, group in enumerate(recipe.coded):
            facts = (sizes, Codec.at(recipe.codecs[group.codec]).sha256, enhancer.model.sha256, group.condition)
            for index in range(group.clips):
                rate, seed = group.rates[index % len(group.rates)], [recipe.seed, number, index, 1]
                if not (path := cache / f"{_digest(facts, rate, group.points, seed)}.safetensors").exists():
                    make_coded_clip(recipe, group, rate, enhancer, path, np.random.default_rng(seed))
                paths.append(path)
                report(len(paths))
    return paths


def _teach(
    network: RestorationNetwork, name: str, loss: Loss, paths: list[Path], recipe: RestorationRecipe, folder: Path
) -> None:
    stage, dtype = getattr(recipe, name), working_dtype(torch.device("cpu"))
    if not stage.steps:
        return
    held = paths[::_HELD_OUT]
    if not (taught := [path for path in paths if path not in held]):
        raise BqeError(f"the recipe needs at least two clips for its [{name}] stage")

    def loss_of(among: list[Path], rng: Generator) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            return loss(network, among[rng.integers(len(among))], dtype, rng)

    def losses(steps: range) -> Iterator[Tensor]:
        for step in steps:
            seeds = ([recipe.seed, len(name), step, place] for place in range(stage.batch))
            yield torch.stack([loss_of(taught, np.random.default_rng(seed)) for seed in seeds]).sum()

    def validate(step: int, seconds: float) -> None:
        with torch.no_grad():
            mean = np.mean([float(loss_of([path], np.random.default_rng(i))) for i, path in enumerate(held)])
        line = json.dumps({"stage": name, "step": step, "cpu_seconds": round(seconds), "loss": round(mean, 4)})
        print(line, file=sys.stderr, flush=True)
        with (folder / "validation.jsonl").open("a") as log:
            print(line, file=log)

    part = "halving" if name == "refining" else name
    checkpoint = folder / f"{name}-{_digest(stage, getattr(recipe.model, part), [p.name for p in paths])}.checkpoint"
    optimise(network.get_submodule(part), stage, stage.steps, losses, validate, checkpoint, Team())


def train_restoration(recipe: RestorationRecipe, folder: Path, cache: Path | None = None) -> Path:
    """Train into `folder`, on the CPU, and return the weights' path."""
    torch.manual_seed(recipe.seed)
    network, cache = (
        RestorationNetwork(replace(recipe.model, early_thresholds=_FIRST_THRESHOLDS)),
        cache or folder / "cache",
    )
    folder.mkdir(parents=True, exist_ok=True)
    shapes = _shape_clips(recipe, cache)
    halving = [path for path, scale in shapes.items() if Step(scale).halves]
    _teach(network, "halving", halving_loss, halving, recipe, folder)
    uneven = [path for path, scale in shapes.items() if not math.log2(scale).is_integer()]
    _teach(network, "uneven", uneven_loss, uneven, recipe, folder)
    network.config = recipe.model
    _teach(network, "refining", halving_loss, halving, recipe, folder)
    if recipe.colour.steps:
        loss = ColourLoss(frozen(network, torch.device("cpu")))
        _teach(network, "colour", loss, _coded_clips(recipe, cache), recipe, folder)
    save_restoration(folder / "model.safetensors", network)
    return folder / "model.safetensors"
