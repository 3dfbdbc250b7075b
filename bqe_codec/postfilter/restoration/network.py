"""The three networks: one chooses children where a step halves, one where it does not, and one colours them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bqe_codec.geometry.octree import OPPOSITE
from bqe_codec.network.integer import Dense, tiles
from bqe_codec.network.unet import Blocks
from bqe_codec.postfilter.restoration.cells import Cells
from bqe_codec.postfilter.restoration.colours import COLOUR_FEATURES, TERMS
from bqe_codec.postfilter.restoration.features import HALVING_FEATURES, UNEVEN_FEATURES
from bqe_codec.postfilter.restoration.steps import Step

Thresholds = tuple[int, int, int]  # for a step from the decoded grid, from the next one, and from any later one


@dataclass(frozen=True)
class RestorationConfig:
    halving: tuple[int, int, int] = (96, 16, 3)  # width, gathered channels, blocks
    uneven: tuple[int, int] = (96, 2)  # width, layers
    colour: tuple[int, int] = (64, 1)
    # The least score of a child that is kept, in 16ths of a logit. A later step can drop a cell but not bring one back,
    # so early steps keep many. Far from the decoded grid no child is likely, and even odds would leave holes.
    early_thresholds: Thresholds = (-15, -14, -14)
    last_thresholds: Thresholds = (1, -1, -8)
    uneven_threshold: int = 1

    def threshold(self, step: Step) -> int:
        thresholds = self.last_thresholds if step.last else self.early_thresholds
        return thresholds[min(step.depth, 2)] if step.halves else self.uneven_threshold


class Perceptron(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int, layers: int) -> None:
        super().__init__()
        hidden = width * 3 // 2
        self.entry, self.exit = Dense(inputs, width), Dense(width, outputs, gain=0)
        self.expand = nn.ModuleList(Dense(width, hidden, relu=True) for _ in range(layers))
        self.contract = nn.ModuleList(Dense(hidden, width, adds=True, gain=0.5) for _ in range(layers))

    def _tile(self, features: Tensor) -> Tensor:
        x = self.entry(features)
        for expand, contract in zip(self.expand, self.contract, strict=True):
            x = contract(expand(x), x)
        out: Tensor = self.exit(x)
        return out

    def forward(self, features: Tensor) -> Tensor:
        if not len(features):
            return features.new_empty(0, len(self.exit.bias))
        return torch.cat([self._tile(part) for part in tiles(features, features)])


class Convolutional(nn.Module):
    def __init__(self, width: int, gathered: int, blocks: int) -> None:
        super().__init__()
        self.entry, self.blocks = Dense(HALVING_FEATURES, width), Blocks(blocks, width, gathered)
        self.exit = Dense(width, 8, gain=0)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        opposite = neighbours.new_tensor(OPPOSITE)
        return self.exit.whole(self.blocks(self.entry.whole(features), neighbours, opposite))


class RestorationNetwork(nn.Module):
    def __init__(self, config: RestorationConfig) -> None:
        super().__init__()
        self.config = config
        self.halving = Convolutional(*config.halving)
        self.uneven = Perceptron(UNEVEN_FEATURES, 8, *config.uneven)
        self.colour = Perceptron(COLOUR_FEATURES, 8 * 2 * TERMS, *config.colour)

    def scores(self, cells: Cells, features: Tensor) -> Tensor:
        """(M, 8): how likely each child is."""
        out: Tensor = self.halving(features, cells.tree.neighbours(0)) if cells.step.halves else self.uneven(features)
        return out
