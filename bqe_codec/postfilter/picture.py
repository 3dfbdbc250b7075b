"""A decoded frame on the device that works on it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.colour import ColourSpace
from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.frames.side_info import SideInfo
from bqe_codec.frames.source_grid import SourceGrid
from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.ycbcr import as_decoded, as_words, corrected, to_ycbcr
from bqe_codec.kernels.fallback import falling_back
from bqe_codec.kernels.kernel import Array, Kernel, Span


@dataclass
class Picture:
    tree: Octree  # of the colours as coded
    voxel_of: Tensor  # each point's
    rounding: Tensor  # (V, 3) int16: each voxel's colour as coded, less as output
    output: Tensor  # (N, 3) `as_words`
    space: ColourSpace
    side: SideInfo | None
    source_grid: SourceGrid | None = None

    @classmethod
    def of(cls, frame: DecodedFrame, origins: OriginSearch, device: torch.device) -> "Picture":
        """What the decoder has not told is read from the colours."""
        voxels, output = torch.from_numpy(frame.voxels).to(device), as_words(frame.output.values).to(device)
        plain = to_ycbcr(output, frame.output.space)
        if frame.coded:
            colours = to_ycbcr(as_words(frame.coded.values).to(device), frame.coded.space)
        else:
            colours = as_decoded(plain)
        origin = frame.side.largest.raht_origin if frame.side else None
        tree = Octree(voxels, colours, origin) if origin else origins.tree(voxels, colours)
        rounding = voxel_means(tree, colours - plain)
        return cls(tree, tree.voxel_of, rounding, output, frame.output.space, frame.side, frame.source_grid)

    @property
    def plain(self) -> np.ndarray:
        """(N, 3) uint16: the output colours as they came."""
        return self.output.cpu().numpy().view(np.uint16)

    def corrected(self, correction: Tensor) -> np.ndarray:
        """(N, 3) uint16: the output colours plus a (V, 3) int16 change in YCbCr."""
        output, voxel_of = (part if correction.is_cuda else part.cpu() for part in (self.output, self.voxel_of))
        correction = correction if output.is_cuda else correction.cpu()
        return falling_back(corrected, output, self.space, correction, voxel_of)


@Kernel
def _scatter(span: Span, values: Array, voxel_of: Array, out: Array) -> None:
    for i in range(*span):
        for k in range(3):
            out[voxel_of[i], k] = values[i, k]


def voxel_means(tree: Octree, values: Tensor) -> Tensor:
    """The points' (N, 3) int16 `values` for the voxels. Duplicates are averaged, rounding down."""
    if len(values) == len(tree):
        _scatter(len(values), values, tree.voxel_of, out := torch.empty_like(values))
        return out
    rows = torch.nn.functional.pad(values.long(), (0, 1), value=1)
    sums = rows.new_zeros(len(tree), 4).index_add_(0, tree.voxel_of, rows)
    return (sums[:, :3] // sums[:, 3:]).short()
