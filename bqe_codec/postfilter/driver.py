"""The interface through which the window runs any model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.picture import Picture
from bqe_codec.stream.update import Update

Inputs = dict[str, list[Tensor]]


@dataclass(frozen=True)
class Decision:
    """What is to be done with one frame, and why."""

    reason: str
    correction: Callable[[], Tensor] | None = None  # called once; gives (V, 3) int16 `ONE`ths to add to the output


def moved_to(inputs: Inputs, device: torch.device) -> Inputs:
    return {name: [tensor.to(device) for tensor in tensors] for name, tensors in inputs.items()}


class Driver(ABC):
    """Feeds a family's network, eager or scripted, from the frames of a shot."""

    network_share = 0.5  # of the work on the CPU; geometry is the rest
    window_points = 12_000_000  # on each side of a frame: the window of very large frames narrows, to bound memory

    def __init__(self, config: Config, network: Any, device: torch.device) -> None:
        self.config, self.network, self.device = config, network, device

    @abstractmethod
    def observe(self, picture: Picture, previous: Any) -> Any:
        """What is worked out once for each frame, on arrival. `previous` is this for the frame before, or None."""

    @abstractmethod
    def decide(self, shot: Shot, time: int, seen: dict[int, Any], picture: Picture) -> Decision:
        """Do the geometry for frame `time`, and leave the network's part for another thread.

        `seen` holds `observe`'s result for the frames of the window.
        """

    def use_update(self, update: Update | None) -> None:
        """For the corrections that run from now on."""
        if update:
            raise BqeError("the stream updates its model, which only an integer model allows")

    def release(self, tree: Octree) -> None:
        """Free what a corrected frame no longer needs, now that it serves only as a reference."""
        tree.trim()
