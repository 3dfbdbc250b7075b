"""The way from the coding grid back to the source's, in steps that split each cell into at most two on each axis.

The encoder sends source position x to cell Round(x * scale). Grid k has 2 ** k times as many cells, nested in those.
Steps halve the cells until they are one or two source voxels wide, and the last step lands on the source's voxels.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from bqe_codec.geometry.octree import Octree

MARGIN = 2  # cells on each side of a cell that the network sees


@dataclass(frozen=True)
class Step:
    scale: Fraction  # of the coding grid
    depth: int = 0  # the grid that this step starts from

    @property
    def halves(self) -> bool:
        """Whether every cell has eight children. Otherwise, most planes of cells are already one voxel thick."""
        return self.scale * 2**self.depth <= Fraction(1, 2)

    @property
    def last(self) -> bool:
        return self.scale * 2**self.depth >= Fraction(1, 2)

    @property
    def next(self) -> "Step":
        return Step(self.scale, self.depth + 1)

    @property
    def conditions(self) -> tuple[int, int]:
        """As the networks' inputs: how fine the grid is already, and how many steps it is from the decoded one."""
        return int(128 * (self.scale * 2**self.depth - Fraction(1, 2))), 32 * min(self.depth, 2) - 16

    def cells_of(self, positions: Any) -> Any:
        """The cell of each int64 source coordinate. The codecs round ties away from zero."""
        top, bottom = self.scale.as_integer_ratio()
        return ((2 * top * positions + bottom) * 2**self.depth - 1 * (positions < 0)) // (2 * bottom)

    def first_voxels(self, cells: Tensor) -> Tensor:
        """The least source coordinate in each int64 cell."""
        top, bottom = self.scale.as_integer_ratio()
        edge = bottom * (2 * cells - 2**self.depth)
        return -(-(edge + (edge < 0)) // (2 * top * 2**self.depth))

    def first_children(self, tree: Octree, shift: tuple[int, ...]) -> Tensor:
        """(3, planes) int32: where each plane of `tree` starts on the next grid, from `MARGIN` before its origin.

        The tree's voxels plus `shift` are this grid's cells.
        """
        planes = torch.arange(-MARGIN, 2 ** (len(tree.levels) - 1) + MARGIN + 1)
        cells = planes + (torch.tensor(tree.origin) + torch.tensor(shift))[:, None]
        return (self.first_voxels(cells) if self.last else 2 * cells).int().to(tree.levels[0].slot.device)
