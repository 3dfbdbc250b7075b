"""A recipe's samples: where they are cached, and making those that are not, on several cores."""

import hashlib
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bqe_codec.frames.sequence import find_frames
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.kernels.sources import source_digest
from bqe_codec.progress import progress
from bqe_codec.training.clips import Clip, make_clip
from bqe_codec.training.objective import Objective
from bqe_codec.training.optimise import Team
from bqe_codec.training.recipe import Data, Recipe

_HELD_OUT = 20  # every so-manieth clip from meshes is for validation; from sequences alone, only the last


def clip_folder(data: Data, seed: int, codecs: dict[str, Codec], cache: Path) -> Path:
    """Named after the recipe, sources and codecs that the clips come from, so that a change never meets stale ones."""
    sequences = [*data.sequences, *(frames for pair in data.pairs for frames in (pair.source, pair.decoded))]
    files = [*data.meshes, *data.photos, *(file.path for frames in sequences for file in find_frames(frames))]
    facts = (
        seed,
        data.model_dump_json(exclude={"clips", "harsh", "targets", "estimator_only"}),
        data.clips - data.harsh if data.harsh else None,
        [(file.stat().st_size, file.stat().st_mtime_ns) for file in files],
        {name: codec.sha256 for name, codec in codecs.items()},
        [condition(coding.condition) for coding in data.codings],
    )
    return cache / hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def clip_path(folder: Path, index: int) -> Path:
    """Within a `clip_folder`, clips and samples are named after the code that makes them."""
    return folder / f"clips-{source_digest(make_clip.__module__)[:12]}" / f"{index:06d}.npz"


@dataclass(frozen=True)
class Entry:
    """One clip of a recipe."""

    data: Data
    seed: int
    index: int
    folder: Path
    path: Path  # of its samples
    held_out: bool

    def make(self, objective: Objective, codecs: dict[str, Codec]) -> None:
        if self.path.exists():  # another run may share the cache
            return
        cached = clip_path(self.folder, self.index)
        clip = Clip.load(cached) if cached.exists() else make_clip(self.data, codecs, self.seed, self.index)
        if objective.keeps_clips and not cached.exists():
            clip.save(cached)
        targets = 0 if self.data.estimator_only else self.data.targets
        objective.prepare(clip, self.path, targets, np.random.default_rng([self.seed, self.index, 1]))


def entries_of(recipe: Recipe, objective: Objective, codecs: dict[str, Codec], cache: Path) -> list[Entry]:
    """In the order of their making: any start of the list holds all the groups that the network learns from."""
    entries, code = [], source_digest(type(objective).__module__)[:12]
    for seed, data in enumerate(recipe.data, recipe.seed):
        folder = clip_folder(data, seed, codecs, cache)
        samples = folder / f"{objective.kind}-{0 if data.estimator_only else data.targets}-{code}"
        for index in range(data.clips):
            from_last = data.clips - 1 - index
            held = from_last % _HELD_OUT == 0 if data.meshes else from_last == 0
            entries.append(Entry(data, seed, index, folder, samples / f"{index:06d}.safetensors", held))
    entries = [entry for entry in entries if _rank(entry) < recipe.subset or entry.data.estimator_only]
    return sorted(entries, key=lambda entry: (entry.data.estimator_only, _rank(entry))) if recipe.overlap else entries


def _rank(entry: Entry) -> float:
    """From 0 to 1. The golden ratio spreads any range of ranks evenly over a group."""
    return entry.index * 0.6180339887 % 1


class Samples:
    """Those of a recipe's clips that exist so far."""

    def __init__(self, entries: list[Entry], pending: dict[int, Future[None]], team: Team) -> None:
        self.entries, self._pending, self._team, self._ready = entries, pending, team, 0

    def first(self, count: int) -> list[Entry]:
        """Waits for them."""
        if count > self._ready:
            with progress("clips", count, self._team.rank == 0 and count > self._ready + 50) as report:
                for index in range(self._ready, count):
                    if index in self._pending:
                        self._pending.pop(index).result()
                    report(index + 1)
            self._team.wait()
            self._ready = count
        return self.entries[:count]


@contextmanager
def making(
    entries: list[Entry], objective: Objective, codecs: dict[str, Codec], team: Team, cores: int
) -> Iterator[Samples]:
    """Each process of the team makes its share, in the background."""
    missing = [index for index in range(team.rank, len(entries), team.size) if not entries[index].path.exists()]
    workers = min(cores, len(missing) // 8)  # a process takes a while to start
    pool: Executor = ThreadPoolExecutor(1)
    if workers > 1:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield Samples(entries, {index: pool.submit(entries[index].make, objective, codecs) for index in missing}, team)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    torch.set_num_threads(1)
    os.nice(10)  # the training loop comes first
