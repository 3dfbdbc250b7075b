"""Layers on the octree. In inference they go through a level tile by tile, in place, which leaves no seams.

`room` is working memory that all layers share, since fresh pages are slow.
"""

import torch
from torch import Tensor, nn

from bqe_codec.geometry.octree import OPPOSITE, TAPS
from bqe_codec.network.dense import dense, zeroed
from bqe_codec.network.gather import Convolve, Rearrange, take, tile_rows
from bqe_codec.network.script import eager_only

LABELS = 6  # length of the quality label that conditions each layer


def projected(x: Tensor, weight: Tensor, bias: Tensor, room: Tensor) -> Tensor:
    """A linear layer's output, `padded`, in `room`, which grows to fit. For inference."""
    out = room.resize_(len(x) + 1, len(weight))
    for rows, part in zip(out[:-1].split(tile_rows(x)), x.split(tile_rows(x))):  # noqa: B905
        rows.copy_(dense(part, weight, bias))
    out[-1] = 0
    return out


class Block(nn.Module):
    """x + MLP(x, stencil convolution of a projection of x), biased by the quality label."""

    def __init__(self, width: int, gathered: int, hidden: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, gathered)
        self.stencil = nn.Linear(TAPS * gathered, gathered, bias=False)
        self.mix = nn.Linear(gathered + width, hidden, bias=False)
        self.quality = zeroed(nn.Linear(LABELS, hidden))
        self.out = zeroed(nn.Linear(hidden, width, bias=False))
        for layer in (self.project, self.stencil, self.mix):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)

    def _finish(self, x: Tensor, around: Tensor, bias: Tensor) -> Tensor:
        hidden = dense(torch.cat([around, x], 1), self.mix.weight, bias, "relu")
        return dense(hidden, self.out.weight, None, "add", x)

    @eager_only
    def _convolve(self, rows: Tensor, neighbours: Tensor) -> Tensor:
        opposite = neighbours.new_tensor(OPPOSITE)
        out: Tensor = Convolve.apply(rows, self.stencil.weight.to(rows.dtype), neighbours, opposite)
        return out

    def forward(self, x: Tensor, neighbours: Tensor, label: Tensor, room: Tensor) -> Tensor:
        bias = self.quality(label)
        if self.training:
            return self._finish(x, self._convolve(self.project(x), neighbours), bias)
        source, tile = projected(x, self.project.weight, self.project.bias, room), tile_rows(x)
        for rows, part in zip(x.split(tile), neighbours.split(tile)):  # noqa: B905 (TorchScript has no `strict`)
            rows.copy_(self._finish(rows, dense(take(source, part), self.stencil.weight), bias))
        return x


class Blocks(nn.Module):
    def __init__(self, count: int, width: int, gathered: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Block(width, gathered, width * 3 // 2) for _ in range(count))

    def forward(self, x: Tensor, neighbours: Tensor, label: Tensor, room: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, neighbours, label, room)
        return x


class Regroup(nn.Module):
    """Moves features between children and parents through `narrow` channels for each octant."""

    def __init__(self, source: int, target: int, narrow: int, up: bool) -> None:
        super().__init__()
        self.narrow = narrow
        self.before = nn.Linear(source, narrow * (8 if up else 1))
        self.after = nn.Linear(narrow * (1 if up else 8), target, bias=False)

    @eager_only
    def _rearrange(self, rows: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        out: Tensor = Rearrange.apply(rows, index, inverse)
        return out

    def _onto(self, onto: Tensor, brought: Tensor) -> Tensor:
        return dense(brought, self.after.weight, None, "add", onto)

    def forward(self, x: Tensor, onto: Tensor, index: Tensor, inverse: Tensor, room: Tensor) -> Tensor:
        """`onto` plus what `index` brings from `x`."""
        if self.training:
            rows = self.before(x).view(-1, self.narrow)
            return self._onto(onto, self._rearrange(rows, index, inverse))
        tile = tile_rows(x)
        if index.dim() > 1:
            source = projected(x, self.before.weight, self.before.bias, room)
            for own, part in zip(onto.split(tile), index.split(tile)):  # noqa: B905
                own.copy_(self._onto(own, take(source, part)))
            return onto
        tile *= 2  # children follow their parents' order, so a tile of them needs only a run of `x`
        first: list[int] = (torch.cat([index[::tile], index[-1:]]) >> 3).long().tolist()
        for at, own in enumerate(onto.split(tile)):
            source = dense(x[first[at] : first[at + 1] + 1], self.before.weight, self.before.bias).view(-1, self.narrow)
            own.copy_(self._onto(own, take(source, index[at * tile : (at + 1) * tile] - 8 * first[at])))
        return onto
