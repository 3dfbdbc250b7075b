"""From the estimator's distributions to one QP for a frame.

Smooth content coded finely can look like detail coded coarsely. Too low a QP only gives up some gain, while too high a
one is ruinous, so every doubt is settled downwards.
"""

from dataclasses import dataclass
from statistics import median

import torch
from torch import Tensor

_VERY_LOW = 13
_CLEAR_EDGES = 0.45  # from here on, the estimator has found the codec's own blocks
_COARSE_QP, _COARSE_EDGES = 36, 0.2  # coding this coarse leaves at least such edges
_SMEARED = 0.6
_REMEMBERED_FRAMES = 64
_MARGIN = 4


@dataclass(frozen=True)
class Evidence:
    quality: Tensor  # log-probability of each QP
    edges: float  # of `block_edges`


@dataclass(frozen=True)
class ClearestFrame:
    """The recent frame with the strongest block edges. That is often an intra frame, whose QP is easiest to read."""

    time: int
    edges: float
    qp: int


def _quantile(p: Tensor, share: float = 0.35) -> int:
    return int((p.cumsum(0) < share).sum())


def pooled_qp(own: Tensor, window: list[Tensor]) -> int:
    """One frame's QP from its own log-probabilities and its window's, which count only if it could agree with them.

    A fair chance of a very low QP settles it, unless some frame rules that out.
    """
    low = torch.stack(window).exp()[:, :_VERY_LOW]
    if low.sum().item() > 0.15 * len(window) and low.sum(1).min() > 0.02:
        return int(low.sum(0).argmax())
    together = _quantile((torch.stack(window).exp() + 1e-3).log().sum(0).div(len(window) ** 0.5).softmax(0))
    plausible = own.exp()[max(together - 6, 0) : together + 7].sum() > 0.1
    return together if plausible else _quantile(own.exp())


def blind_qp(time: int, evidence: dict[int, Evidence], clearest: ClearestFrame | None) -> tuple[int, ClearestFrame]:
    """A frame's QP from its window's evidence, or 0 to leave it alone; and the clearest for the next frame."""
    own, window = evidence[time], [other.quality for other in evidence.values()]
    qp, unclear = pooled_qp(own.quality, window), own.edges < _CLEAR_EDGES
    if unclear and (lowest := _quantile(torch.stack(window).exp().mean(0), 0.1)) < qp - 2 * _MARGIN:
        qp = lowest
    if clearest is None or own.edges >= clearest.edges or time - clearest.time >= _REMEMBERED_FRAMES:
        clearest = ClearestFrame(time, own.edges, qp if unclear else _quantile(own.quality.exp()))
    vouched = clearest.edges >= _CLEAR_EDGES
    # Motion compensation smears the blocks, and such frames read as coarser than they are.
    smeared = vouched and median(other.edges for other in evidence.values()) < _SMEARED * clearest.edges
    if smeared or (unclear and qp > clearest.qp + _MARGIN):
        qp = min(qp, clearest.qp)
    return 0 if qp >= _COARSE_QP and own.edges < _COARSE_EDGES and not vouched else qp, clearest
