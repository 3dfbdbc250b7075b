"""What a model family learns from: the interface between its samples and the training loop."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import to_ycbcr
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.picture import Picture, voxel_means
from bqe_codec.postfilter.store import write_tensors
from bqe_codec.training.clips import Clip
from bqe_codec.training.recipe import Recipe

Sample = dict[str, Tensor]


def pictures_of(clip: Clip, blind: bool) -> list[Picture]:
    origins = OriginSearch()
    return [Picture.of(frame.decoded(blind), origins, torch.device("cpu")) for frame in clip.frames]


def target_count(path: Path) -> int:
    with safe_open(path, "np") as file:
        return sum(name.endswith(".source") for name in file.keys())  # noqa: SIM118 (it is not a dict)


class Objective(ABC):
    """Samples are kept as one file for each clip, in which target `i`'s tensors are named `i.name`."""

    keeps_clips = True  # for other configurations to make their samples from
    blind_share = 1.0  # of the clips, whose samples are made without the decoder's side information
    estimator_first = True  # as in the paper, whose network learns from the estimator's output
    loaders = 0  # processes that `draw` batches for a GPU

    def __init__(self, recipe: Recipe, config: Config, device: torch.device) -> None:
        self.recipe, self.config, self.device = recipe, config, device

    def prepare(self, clip: Clip, path: Path, targets: int, rng: Generator) -> None:
        count, shot = len(clip.frames), Shot()
        others = [time for time in rng.permutation(count).tolist() if time != count // 2]
        pictures = blind = pictures_of(clip, True)
        if targets and rng.random() >= self.blind_share:
            pictures = pictures_of(clip, False)
        for time, picture in enumerate(pictures):
            shot.add(time, picture.tree)
        tensors = {"qp": torch.tensor(clip.qp), "coding": torch.tensor(clip.coding), **self.of_clip(clip, blind, rng)}
        # The middle frame has the widest window.
        for index, time in enumerate([count // 2, *others][: targets * self.teaches(clip.qp)]):
            tree = shot.trees[time]
            source = voxel_means(tree, to_ycbcr(clip.source[time]))
            sample = {"voxels": tree.voxels(), "source": source, **self.of_target(clip, shot, time, pictures[time])}
            tensors |= {f"{index}.{name}": tensor for name, tensor in sample.items()}
        write_tensors(path, tensors, "")

    def target(self, path: Path, rng: Generator) -> tuple[int, Sample]:
        """The clip's QP and one of its targets."""
        tensors, prefix = load_file(path), f"{rng.integers(target_count(path))}."
        return int(tensors["qp"]), {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}

    def of_clip(self, clip: Clip, blind: list[Picture], rng: Generator) -> Sample:
        """What the estimator learns from."""
        return {}

    def draw(self, picks: list[tuple[Path, Generator]]) -> Any:
        """The part of making a batch that needs no device."""
        return picks

    def before_step(self, part: torch.nn.Module, done: float) -> None:  # noqa: B027 (most families need nothing)
        """`done` is the share of the stage's steps that lies behind."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """Names everything in the configuration that the prepared samples depend on."""

    @abstractmethod
    def of_target(self, clip: Clip, shot: Shot, time: int, picture: Picture) -> Sample: ...

    @abstractmethod
    def samples_in(self, path: Path) -> float:
        """How many samples of this clip make one pass over it."""

    @abstractmethod
    def teaches(self, qp: int) -> bool:
        """Whether the enhancement is trained on clips of this QP."""

    @abstractmethod
    def estimator_loss(self, network: Any, paths: list[Path], rngs: list[Generator]) -> Tensor:
        """Equation 8, summed over one random sample for each generator."""

    @abstractmethod
    def errors(self, network: Any, batch: Any) -> tuple[Tensor, Tensor]:
        """(S, 3) mean squared errors of YCbCr on each sample of a drawn batch: decoded, and enhanced."""

    @abstractmethod
    def loss(self, before: Tensor, after: Tensor) -> Tensor:
        """Summed over the samples."""


class OneByOne(Objective):
    """For networks that take one QP at a time."""

    @abstractmethod
    def sample_errors(self, network: Any, path: Path, rng: Generator) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def sample_entropy(self, network: Any, paths: list[Path], rng: Generator) -> Tensor: ...

    def estimator_loss(self, network: Any, paths: list[Path], rngs: list[Generator]) -> Tensor:
        return sum((self.sample_entropy(network, paths, rng) for rng in rngs), torch.zeros(()))

    def errors(self, network: Any, batch: list[tuple[Path, Generator]]) -> tuple[Tensor, Tensor]:
        before, after = zip(*(self.sample_errors(network, *pick) for pick in batch), strict=True)
        return torch.stack(before), torch.stack(after)
