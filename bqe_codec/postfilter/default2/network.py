"""The `default-2` network: a U-Net on the octree that gives each voxel its filter, and the blind estimator."""

from torch import Tensor, nn

from bqe_codec.network.script import exported
from bqe_codec.network.unet import UNet
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default2.estimator import Estimator
from bqe_codec.postfilter.default2.features import feature_count
from bqe_codec.postfilter.default2.filtering import term_count
from bqe_codec.postfilter.default2.references import rows_of


class Default2Bqe(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        rows = len(rows_of(config))
        self.estimator = Estimator()
        self.enhancement = UNet(
            feature_count(rows), 2 * term_count(rows), config.widths, config.gathered, config.blocks
        )

    @exported
    def estimate(self, inputs: Tensor) -> Tensor:
        out: Tensor = self.estimator(inputs)
        return out

    def forward(self, levels: dict[str, list[Tensor]]) -> Tensor:
        """`network_inputs` to (V, 2 * terms) taps."""
        out: Tensor = self.enhancement(levels)
        return out
