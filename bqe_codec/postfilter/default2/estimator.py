"""The blind estimator: a frame's QPs, from the lattice that the quantiser left in its RAHT coefficients.

A change of QP slides the spectrum of those coefficients along its bins, so the network convolves over the bins and
scores each as the step. Smooth content coded finely can look like detail coded coarsely. Too low a QP only gives up
some gain while too high a one is ruinous, so the answer is a low quantile, and "not coded" counts as the lowest QP.
"""

import numpy as np
import torch
from torch import Tensor, nn

from bqe_codec.geometry.raht import BIN_OF_QP_0, BINS, SPECTRUM_LEVELS
from bqe_codec.network.integer import ZERO, Dense
from bqe_codec.network.unet import Block

QPS = 64  # 0 stands for a frame that no codec has touched, or that has been enhanced since
CODES_PER_BIT = 8  # of a score
INPUTS = 16 * SPECTRUM_LEVELS + 8
_WIDTH, _DILATIONS = 48, (1, 2, 4, 8, 16, 32, 1)
_QUANTILE = (1, 4)
# 12 log2(1 + n) by look-up, and 2 ** 24 times a score's probability beside the best one's.
_LOG_STARTS = np.ceil(2 ** (np.arange(1, 128) / 12) - 1 - 1e-9).astype(np.int64)
_WEIGHTS = np.rint(2 ** (24 - np.arange(256) / CODES_PER_BIT)).astype(np.int64)


def estimator_inputs(own: np.ndarray, shot: np.ndarray, lattice: tuple[int, int]) -> np.ndarray:
    """(BINS, INPUTS) uint8 from the frame's `spectrum`, the sum of its shot's, and its `lattice_counts`."""
    counts = np.concatenate([own, shot]).reshape(-1, BINS).astype(np.int64)
    shares = 2000 * counts // (counts.sum(axis=1, keepdims=True) + 20)
    out = np.zeros((BINS, INPUTS), np.int64)
    out[:, :-8] = _LOG_STARTS.searchsorted(np.concatenate([counts.clip(max=300), shares]), "right").T * 2 // 3
    bins, (reachable, tried) = np.arange(BINS), lattice
    out[:, -8], out[:, -7] = bins - BINS // 2, 64 * (bins == BIN_OF_QP_0)
    out[:, -6], out[:, -5] = 64 * reachable // (tried + 4), -64 * (tried - reachable) // (tried + 4)
    return (out + ZERO).astype(np.uint8)


class Estimator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bins, self.first, self.last = BINS, BIN_OF_QP_0, BIN_OF_QP_0 + QPS
        self.entry, self.exit = Dense(INPUTS, _WIDTH), Dense(_WIDTH, 8, gain=0)
        self.layers = nn.ModuleList(Block(_WIDTH, 32, taps=3) for _ in _DILATIONS)
        self.dilations = list(_DILATIONS)

    def forward(self, inputs: Tensor) -> Tensor:
        """(B, BINS, INPUTS) to (B, QPS, 2) scores of the luma QP and the chroma QP."""
        x = self.entry(inputs.flatten(0, 1))
        rows, taps = torch.arange(len(x), device=x.device)[:, None], torch.arange(-1, 2, device=x.device)
        for index, layer in enumerate(self.layers):
            offsets = taps * self.dilations[index]
            inside = (rows % self.bins + offsets >= 0) & (rows % self.bins + offsets < self.bins)
            x = layer(x, torch.where(inside, rows + offsets, len(x)), 1 - taps)
        out: Tensor = self.exit(x).view(len(inputs), self.bins, -1)[:, self.first : self.last, :2]
        return out


def cautious_qp(scores: np.ndarray) -> tuple[int, int]:
    """From (QPS,) bytes: the QP to filter for, and the likeliest one. They differ where the estimator is unsure."""
    totals = _WEIGHTS[scores.max() - scores].cumsum()
    return int(np.argmax(totals * _QUANTILE[1] >= totals[-1] * _QUANTILE[0])), int(scores.argmax())
