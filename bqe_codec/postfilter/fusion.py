"""The paper's soft labels and adaptive fusion."""

import torch
from torch import Tensor


def soft_label(qp: Tensor, centres: Tensor, sigma: float) -> Tensor:
    """Equation 7: (..., C) Gaussian weights of each QP on the centres, summing to 1."""
    return torch.softmax(-0.5 * ((qp[..., None] - centres) / sigma) ** 2, dim=-1)


def level_label(qp: Tensor) -> Tensor:
    """Equations 6 and 7: (..., 3) weights of low, medium and high distortion."""
    return soft_label(qp, torch.tensor([25.0, 37.0, 48.5], device=qp.device), 5.0)


def fuse(taps: list[Tensor], weights: Tensor) -> Tensor:
    """Equation 5: the shallow, medium and deep features, weighted by the quality vector (3, ...)."""
    p = weights.to(taps[0].dtype)
    return (taps[0] * p[0]).addcmul_(taps[1], p[1]).addcmul_(taps[2], p[2])
