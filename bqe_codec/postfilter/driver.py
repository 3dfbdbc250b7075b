"""The interface through which the window runs any model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.postfilter.config import Config

Inputs = dict[str, list[Tensor]]
Correction = Callable[[], Tensor]  # called once; gives (V, 3) float32 to add to YCbCr, 0..255


def moved_to(inputs: Inputs, device: torch.device) -> Inputs:
    return {name: [tensor.to(device) for tensor in tensors] for name, tensors in inputs.items()}


class Driver(ABC):
    """Feeds a family's network, eager or scripted, from the frames of a shot."""

    network_share = 0.5  # of the work on the CPU; geometry is the rest

    def __init__(self, config: Config, network: Any, device: torch.device) -> None:
        self.config, self.network, self.device = config, network, device

    @abstractmethod
    def observe(self, tree: Octree) -> Any:
        """What is worked out once for each frame, on arrival."""

    @abstractmethod
    def correct(self, shot: Shot, time: int, seen: dict[int, Any], qp: float | None) -> Correction | None:
        """Do the geometry for frame `time` and return the network's part, or None to leave the frame alone.

        `seen` holds `observe`'s result for the frames of the window; `qp` replaces the estimated quality.
        """

    def release(self, tree: Octree) -> None:
        """Free what a corrected frame no longer needs, now that it serves only as a reference."""
        tree.trim()
