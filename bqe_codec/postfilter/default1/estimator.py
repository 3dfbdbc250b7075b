"""The default family's quality estimator (QE): a distribution over QPs from a frame's RAHT spectrum.

A change of QP slides the spectrum along its bins, so the estimator convolves over them.
"""

import torch
from torch import Tensor, nn

from bqe_codec.geometry.raht import BIN_OF_QP_0, BINS, SPECTRUM_LEVELS

QPS = 64  # 0 stands for uncoded
_WIDTH = 40


class SpectrumEstimator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = BIN_OF_QP_0, BIN_OF_QP_0 + QPS
        self.entry = nn.Conv1d(8 * SPECTRUM_LEVELS + 2, _WIDTH, 3, padding=1)
        self.layers = nn.ModuleList(nn.Conv1d(_WIDTH, _WIDTH, 3, padding=d, dilation=d) for d in (1, 2, 4, 8, 16, 1))
        self.overall = nn.Linear(_WIDTH, _WIDTH)
        self.exit = nn.Conv1d(_WIDTH, 1, 1)
        self.ramp: Tensor
        self.register_buffer("ramp", torch.linspace(-1, 1, BINS), persistent=False)

    def forward(self, spectrum: Tensor) -> Tensor:
        """(B, SPECTRUM_LEVELS, 4, BINS) counts to (B, QPS) log-probabilities."""
        counts = spectrum.flatten(1, 2)
        share = counts / (counts.sum(2, keepdim=True) + 20)
        place = torch.stack([self.ramp, torch.exp(-12 * (self.ramp + 0.8).abs())]).expand(len(counts), -1, -1)
        x = self.entry(torch.cat([torch.log1p(counts.clamp(max=300)) / 3, torch.log1p(2000 * share) / 3, place], 1))
        for index, layer in enumerate(self.layers):
            x = x + layer(x.relu())
            if index == 2:
                x = x + self.overall(x.relu().mean(2))[:, :, None]
        return torch.log_softmax(self.exit(x.relu())[:, 0, self.first : self.last], 1)
