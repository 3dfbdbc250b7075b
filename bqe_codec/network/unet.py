"""A U-Net on the octree, made of `Dense` layers. The same wiring runs in integers and as their twin."""

import torch
from torch import Tensor, nn

from bqe_codec.geometry.octree import OPPOSITE, TAPS
from bqe_codec.network.integer import Dense, tiles

# For each level from the voxels up: (N, C) "features" and (N, TAPS) "neighbours". Between each level and the next:
# (N,) "slots" and (P, 8) "children", as an octree's `Level` has them.
Levels = dict[str, list[Tensor]]
_START = 0.3  # of what a layer adds, beside what it is added to


class Block(nn.Module):
    """x += convolution of a narrow projection of x; then x += MLP(x)."""

    def __init__(self, width: int, gathered: int, taps: int = TAPS) -> None:
        super().__init__()
        hidden = (width * 3 // 2 + 7) // 8 * 8
        self.project, self.convolve = (
            Dense(width, gathered, relu=True),
            Dense(gathered, width, adds=True, taps=taps, gain=_START),
        )
        self.expand, self.contract = Dense(width, hidden, relu=True), Dense(hidden, width, adds=True, gain=_START)

    def forward(self, x: Tensor, neighbours: Tensor, opposite: Tensor) -> Tensor:
        source, parts = self.project.whole(x, True), []
        for rows, around in zip(tiles(x, x), tiles(neighbours, x)):  # noqa: B905 (TorchScript has no `strict`)
            mixed = self.convolve.gathered(source, around, opposite, rows)
            parts.append(self.contract(self.expand(mixed), mixed))
        return parts[0] if x.is_floating_point() else x


class Blocks(nn.Module):
    def __init__(self, count: int, width: int, gathered: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Block(width, gathered) for _ in range(count))

    def forward(self, x: Tensor, neighbours: Tensor, opposite: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, neighbours, opposite)
        return x


class Regroup(nn.Module):
    """Moves features between children and parents, through `narrow` channels for each octant."""

    def __init__(self, source: int, target: int, narrow: int, up: bool) -> None:
        super().__init__()
        self.narrow = narrow
        self.before = Dense(source, narrow * (8 if up else 1), relu=True)
        self.after = Dense(narrow * (1 if up else 8), target, adds=True, gain=2 * _START)

    def forward(self, x: Tensor, onto: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        source, parts = self.before.whole(x, True).view(-1, self.narrow), []
        for rows, part in zip(tiles(onto, x), tiles(index, x)):  # noqa: B905
            parts.append(self.after.gathered(source, part, inverse, rows))
        return parts[0] if x.is_floating_point() else onto


class Stage(nn.Module):
    """One level above the voxels, and all above it: the way down into it, and the way back up."""

    def __init__(
        self, level: int, inputs: int, widths: tuple[int, ...], gathered: tuple[int, ...], blocks: tuple[int, ...]
    ) -> None:
        super().__init__()
        width, finer, narrow = widths[level], widths[level - 1], min(gathered[level - 1], 16)
        self.level = level
        self.entry, self.down = Dense(inputs, width), Regroup(finer, width, narrow, up=False)
        self.encode = Block(width, gathered[level])
        self.coarser = Stage(level + 1, inputs, widths, gathered, blocks) if level + 1 < len(widths) else None
        self.decode, self.up = Blocks(blocks[level], width, gathered[level]), Regroup(width, finer, narrow, up=True)

    def forward(self, finer: Tensor, levels: dict[str, list[Tensor]], opposite: Tensor) -> Tensor:
        slots, children = levels["slots"][self.level - 1], levels["children"][self.level - 1]
        neighbours = levels["neighbours"][self.level]
        x = self.down(finer, self.entry.whole(levels["features"][self.level]), children, slots)
        x = self.encode(x, neighbours, opposite)
        if self.coarser is not None:
            x = self.coarser(x, levels, opposite)
        out: Tensor = self.up(self.decode(x, neighbours, opposite), finer, slots, children)
        return out


class UNet(nn.Module):
    """`Levels` to (V, outputs) signed activations. It starts at zero."""

    def __init__(
        self, inputs: int, outputs: int, widths: tuple[int, ...], gathered: tuple[int, ...], blocks: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.entry, self.coarser = Dense(inputs, widths[0]), Stage(1, inputs, widths, gathered, blocks)
        self.decode, self.exit = Blocks(blocks[0], widths[0], gathered[0]), Dense(widths[0], outputs, gain=0)
        self.opposite: Tensor
        self.register_buffer("opposite", torch.tensor(OPPOSITE), persistent=False)

    def forward(self, levels: dict[str, list[Tensor]]) -> Tensor:
        x = self.coarser(self.entry.whole(levels["features"][0]), levels, self.opposite)
        return self.exit.whole(self.decode(x, levels["neighbours"][0], self.opposite))
