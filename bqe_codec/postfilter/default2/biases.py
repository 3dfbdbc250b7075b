"""A stream's update, applied to the biases of a frozen network."""

from typing import Any

import torch
from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.network.integer import LARGEST_BIAS
from bqe_codec.stream.update import Update


def biased_layers(network: Any) -> list[Any]:
    """The layers that an update changes, in its order. The network may be scripted."""
    return [layer for _, layer in sorted(network.enhancement.named_modules()) if hasattr(layer, "bias")]


def changes_of(update: Update | None, count: int) -> Tensor:
    """For each of a model's `count` biases, in codes."""
    changes = torch.zeros(count)
    if update:
        indices, levels = torch.tensor(update.levels).T
        if indices[-1] >= count:
            raise BqeError(f"the stream's update changes bias {indices[-1]}, and the model has {count}")
        changes[indices] = (levels * update.step).float()
    return changes


class Updatable:
    """Changes the offsets in place, so that a new update costs neither packing nor scripting."""

    def __init__(self, network: Any) -> None:
        self.network = network
        self._update: Update | None = None

    def with_update(self, update: Update | None) -> Any:
        if update != self._update:
            layers = biased_layers(self.network)
            codes, sizes = torch.cat([layer.codes for layer in layers]), [len(layer.codes) for layer in layers]
            old, new = (
                (codes + changes_of(which, len(codes)).to(codes)).clamp(-LARGEST_BIAS, LARGEST_BIAS)
                for which in (self._update, update)
            )
            for layer, change in zip(layers, (new - old).split(sizes), strict=True):  # all exact in float32
                layer.offset.add_(change)
                layer.centred_offset.add_(change)
            self._update = update
        return self.network
