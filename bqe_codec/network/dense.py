"""A linear layer and what follows it, in one pass over the rows where the device can do that."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def _in_steps(x: Tensor, weight: Tensor, bias: Tensor | None, then: str, other: Tensor | None) -> Tensor:
    out = functional.linear(x, weight, bias)
    if other is not None:
        return out.add_(other) if then == "add" else out.mul_(other)
    return out.relu_() if then == "relu" else out


def _rounded(x: Tensor) -> Tensor:
    """oneDNN compiles and keeps code for each shape that it meets, so it is shown only a few."""
    return functional.pad(x, [0, 0, 0, -len(x) % 1024]) if len(x) % 1024 else x


def _fused(x: Tensor, weight: Tensor, bias: Tensor | None, then: str, other: Tensor | None) -> Tensor:
    """By the oneDNN operator that `torch.compile` uses, which has no gradient."""
    if x.is_cuda or torch.is_grad_enabled() or x.dtype != weight.dtype:
        return _in_steps(x, weight, bias, then, other)
    if other is not None:
        out: Tensor = torch.ops.mkldnn._linear_pointwise(_rounded(x), _rounded(other), weight, bias, then)
    else:
        out = torch.ops.mkldnn._linear_pointwise(_rounded(x), weight, bias, then, (), "")
    return out[: len(x)]


_run = _fused if torch.backends.mkldnn.is_available() else _in_steps


def dense(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none", other: Tensor | None = None
) -> Tensor:
    """`x @ weight.T + bias`, and `then` either `relu`, or `add` or `mul` with `other`."""
    return _run(x, weight, bias, then, other)


def zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
