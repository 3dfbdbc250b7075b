"""The in-loop tools' interface, and the choice among their versions. Importing this does not bring torch."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.stream.loop import require_version
from bqe_codec.stream.units import Unit

if TYPE_CHECKING:
    import torch


class LoopTools(ABC):
    """One version of the in-loop decoding process. Streams depend on it, so its results never change."""

    @abstractmethod
    def read(self, unit: Unit) -> None:
        """Take one of the stream's in-loop units."""

    @abstractmethod
    def filter_reference(self, frame: HostFrame) -> None:
        """`frame` has become the reference. Its coded colours may be changed in place."""

    @abstractmethod
    def predict_slice(self, frame: HostFrame, prediction: np.ndarray) -> bool:
        """Fill `prediction` and return True, or leave the codec its own reference."""


def tools_for(first: Unit, device: "torch.device") -> LoopTools:
    """The version that a stream's first in-loop unit names."""
    from bqe_codec.inloop.v1.decoder import LoopDecoder

    versions = {1: LoopDecoder}
    return versions[require_version(first, tuple(versions))](device)
