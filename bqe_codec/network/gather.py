"""Gathers whose gradients are gathers too, so that training needs no scatter.

An index one past the last row reads zeros.
"""

from typing import Any

import torch
from torch import Tensor


def padded(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_zeros(1, rows.shape[1])])


def take(rows: Tensor, index: Tensor) -> Tensor:
    """(N, K * C): for each of `index`'s N rows, its K `rows` side by side."""
    return rows.index_select(0, index.reshape(-1)).view(index.shape[0], -1)


def reinterpreted(x: Tensor, dtype: torch.dtype, count: int) -> Tensor:
    """`x.view(dtype).flatten()`, which TorchScript cannot spell. `x` is contiguous from the start of its storage."""
    return torch.empty(0, dtype=dtype, device=x.device).set_(x, 0, [count], [1])  # type: ignore[call-overload]


def take_wide(rows: Tensor, index: Tensor) -> Tensor:
    """`take`, moving 8 or 16 bytes as one element, since torch spends more on a short row than on its bytes."""
    size = rows.shape[1] * rows.element_size()
    word = 8 if size % 16 else 16
    words, flat = size // word, index.reshape(-1)
    if size % 8 or rows.storage_offset() or not rows.is_contiguous() or (words > 1 and not rows.is_cuda):
        return take(rows, index)
    if words > 1:
        flat = torch.add(torch.arange(words, dtype=flat.dtype, device=flat.device), flat[:, None], alpha=words).view(-1)
    taken = reinterpreted(rows, torch.int64 if word == 8 else torch.complex128, len(rows) * words).index_select(0, flat)
    return reinterpreted(taken, rows.dtype, index.numel() * rows.shape[1]).view(index.shape[0], -1)


def tile_rows(like: Tensor) -> int:
    """Rows to work on at a time: what stays in the CPU's cache, or enough to fill a GPU."""
    return 1 << 20 if like.is_cuda else 8192


class Rearrange(torch.autograd.Function):
    """`take` for an index that reads each row at most once; `inverse` says where each row went."""

    @staticmethod
    def forward(context: Any, rows: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        context.inverse, context.width = inverse, rows.shape[1]
        return take_wide(padded(rows), index)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return (
            take_wide(padded(gradients[0].reshape(-1, context.width)), context.inverse).view(-1, context.width),
            None,
            None,
        )


class Convolve(torch.autograd.Function):
    """`take(rows, neighbours) @ weight.T`. One gather of the gradient, stencil reversed, serves both gradients.

    `opposite` holds, for each tap of the stencil, the tap that points back.
    """

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, neighbours: Tensor, opposite: Tensor) -> Tensor:
        context.save_for_backward(rows, weight, neighbours, opposite)
        source = padded(rows)
        return torch.cat([take_wide(source, part) @ weight.T for part in neighbours.split(tile_rows(rows))])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        rows, weight, neighbours, opposite = context.saved_tensors

        def reversed_of(matrix: Tensor) -> Tensor:
            by_tap = matrix.view(len(matrix), len(opposite), -1).index_select(1, opposite)
            return by_tap.permute(2, 1, 0).flatten(1)

        source, tile, reverse = padded(gradients[0]), tile_rows(rows), reversed_of(weight)
        of_rows, of_reverse = [], torch.zeros_like(reverse, dtype=torch.float32)
        for own, part in zip(rows.split(tile), neighbours.split(tile), strict=True):
            around = take_wide(source, part)
            of_rows.append(around @ reverse.T)
            if context.needs_input_grad[1]:
                of_reverse += own.T @ around
        return torch.cat(of_rows), reversed_of(of_reverse).to(weight.dtype), None, None
