"""The filter in floating point, with gradients: what training and the guided encoder minimise."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bqe_codec.geometry.octree import ONE
from bqe_codec.network.integer import UNIT, ZERO, to_float
from bqe_codec.network.unet import Levels
from bqe_codec.postfilter.default2.features import Scene, network_inputs
from bqe_codec.postfilter.default2.filtering import TAP_BITS, terms_of

_ROUNDING_ERROR = 1 / 24  # about what rounding a corrected colour to 8 bits adds


@dataclass(frozen=True)
class TwinInputs:
    levels: Levels
    terms: Tensor

    @classmethod
    def of(cls, scene: Scene, coarse_references: bool) -> "TwinInputs":
        levels = network_inputs(scene, coarse_references)
        return cls(levels if scene.differences.is_cuda else in_buckets(levels), terms_of(scene))

    def added_error(self, network: Any, error: Tensor, dtype: torch.dtype) -> Tensor:
        """(V, 3): what the filter adds to the square of each voxel's `error`, which is in levels."""
        features = [to_float(rows, dtype) for rows in self.levels["features"]]
        luma, chroma = network(self.levels | {"features": features})[: len(error)].float().chunk(2, 1)
        terms = self.terms.float()
        change = torch.cat([(luma * terms[:, 0]).sum(1, True), (chroma[:, None] * terms[:, 1:]).sum(2)], 1)
        change = change * (UNIT / ONE / 2**TAP_BITS)
        return change * (2 * error + change) + change.square().clamp(max=_ROUNDING_ERROR)


def bucket(count: int) -> int:
    """The next of a few row counts. oneDNN compiles each new matrix shape, which takes longer than the step itself."""
    grain = max(64, 1 << max(count.bit_length() - (4 if count > 8192 else 3), 0))
    return (count // grain + 1) * grain


def in_buckets(levels: Levels) -> Levels:
    """Each level filled up to its `bucket` with nodes that touch nothing."""
    counts = [len(rows) for rows in levels["features"]]
    sizes = list(map(bucket, counts))

    def filled(rows: Tensor, level: int, fill: int) -> Tensor:
        return torch.cat([rows, rows.new_full((sizes[level] - len(rows), *rows.shape[1:]), fill)])

    def links(index: Tensor, level: int, to: int) -> Tensor:
        return filled(index.masked_fill(index == counts[to], sizes[to]), level, sizes[to])

    return {
        "features": [filled(rows, level, ZERO) for level, rows in enumerate(levels["features"])],
        "neighbours": [links(index, level, level) for level, index in enumerate(levels["neighbours"])],
        "slots": [filled(slots, level, 8 * (sizes[level + 1] - 1)) for level, slots in enumerate(levels["slots"])],
        "children": [links(index, level + 1, level) for level, index in enumerate(levels["children"])],
    }
