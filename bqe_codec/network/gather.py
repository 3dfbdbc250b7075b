"""Gathers whose gradients are gathers too, so that training needs no scatter.

An index one past the last row reads zeros.
"""

from typing import Any

import torch
from torch import Tensor

from bqe_codec.geometry.octree import OPPOSITE, TAPS
from bqe_codec.network.dense import dense


def padded(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_zeros(1, rows.shape[1])])


def projected(x: Tensor, weight: Tensor, bias: Tensor, room: Tensor) -> Tensor:
    """A linear layer's output, `padded`, in `room`, which grows to fit. For inference."""
    out = room.resize_(len(x) + 1, len(weight))
    for rows, part in zip(out[:-1].split(tile_rows(x)), x.split(tile_rows(x))):  # noqa: B905
        rows.copy_(dense(part, weight, bias))
    out[-1] = 0
    return out


def take(rows: Tensor, index: Tensor) -> Tensor:
    """(N, K * C): for each of `index`'s N rows, its K `rows` side by side."""
    return rows.index_select(0, index.reshape(-1)).view(index.shape[0], -1)


def tile_rows(like: Tensor) -> int:
    """Rows to work on at a time: what stays in the CPU's cache, or enough to fill a GPU."""
    return 262144 if like.is_cuda else 8192


class Rearrange(torch.autograd.Function):
    """`take` for an index that reads each row at most once; `inverse` says where each row went."""

    @staticmethod
    def forward(context: Any, rows: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        context.inverse, context.width = inverse, rows.shape[1]
        return take(padded(rows), index)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return (
            take(padded(gradients[0].reshape(-1, context.width)), context.inverse).view(-1, context.width),
            None,
            None,
        )


class Convolve(torch.autograd.Function):
    """`take(rows, neighbours) @ weight.T`. One gather of the gradient, stencil reversed, serves both gradients."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
        context.save_for_backward(rows, weight, neighbours)
        source = padded(rows)
        return torch.cat([take(source, part) @ weight.T for part in neighbours.split(tile_rows(rows))])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        rows, weight, neighbours = context.saved_tensors
        width, source, tile = rows.shape[1], padded(gradients[0]), tile_rows(rows)
        reverse = weight.view(width, TAPS, width)[:, OPPOSITE].permute(2, 1, 0).reshape(width, -1)
        of_rows, of_reverse = [], torch.zeros_like(reverse, dtype=torch.float32)
        for own, part in zip(rows.split(tile), neighbours.split(tile), strict=True):
            around = take(source, part)
            of_rows.append(around @ reverse.T)
            of_reverse += own.T @ around
        of_weight = of_reverse.view(width, TAPS, width)[:, OPPOSITE].permute(2, 1, 0).reshape(width, -1)
        return torch.cat(of_rows), of_weight.to(weight.dtype), None
