"""What a model family learns from: the interface between its samples and the training loop."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from safetensors.torch import load_file
from torch import Tensor

from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import as_decoded, to_ycbcr
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.store import write_tensors
from bqe_codec.training.clips import Clip
from bqe_codec.training.recipe import Recipe

Sample = dict[str, Tensor]


class Objective(ABC):
    """Samples are kept as one file for each clip, in which target `i`'s tensors are named `i.name`."""

    def __init__(self, recipe: Recipe, config: Config, device: torch.device) -> None:
        self.recipe, self.config, self.device = recipe, config, device

    def prepare(self, clip: Clip, path: Path, targets: int, rng: Generator) -> None:
        shot, origins, count = Shot(), OriginSearch(), len(clip.positions)
        for time, (positions, rgb) in enumerate(zip(clip.positions, clip.decoded, strict=True)):
            shot.add(time, origins.tree(torch.from_numpy(positions), as_decoded(to_ycbcr(rgb))))
        # The middle frame has the full window; the first is the intra frame.
        others = [time for time in rng.permutation(count).tolist() if time != count // 2]
        tensors = {"qp": torch.tensor(clip.qp), "coding": torch.tensor(clip.coding), **self.of_clip(shot)}
        for index, time in enumerate([count // 2, *others][:targets]):
            tree = shot.trees[time]
            source = torch.empty_like(tree.levels[0].colour)
            source[tree.voxel_of] = to_ycbcr(clip.source[time])
            sample = {"voxels": tree.voxels(), "source": source, **self.of_target(shot, time)}
            tensors |= {f"{index}.{name}": tensor for name, tensor in sample.items()}
        write_tensors(path, tensors, "")

    def target(self, path: Path, rng: Generator) -> tuple[int, Sample]:
        """The clip's QP and one of its targets."""
        tensors = load_file(path)
        prefix = f"{rng.integers(sum(name.endswith('.source') for name in tensors))}."
        return int(tensors["qp"]), {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}

    def of_clip(self, shot: Shot) -> Sample:
        return {}

    @property
    @abstractmethod
    def kind(self) -> str:
        """Names everything in the configuration that the prepared samples depend on."""

    @abstractmethod
    def of_target(self, shot: Shot, time: int) -> Sample: ...

    @abstractmethod
    def samples_in(self, path: Path) -> float:
        """How many samples of this clip make one pass over it."""

    @abstractmethod
    def teaches(self, qp: int) -> bool:
        """Whether the enhancement is trained on clips of this QP."""

    @abstractmethod
    def estimator_loss(self, network: Any, paths: list[Path], rng: Generator) -> Tensor:
        """Equation 8 on one random sample."""

    @abstractmethod
    def errors(self, network: Any, path: Path, rng: Generator) -> tuple[Tensor, Tensor]:
        """(3,) mean squared errors of YCbCr on one random sample of a clip: decoded, and enhanced."""

    @abstractmethod
    def loss(self, before: Tensor, after: Tensor) -> Tensor: ...
