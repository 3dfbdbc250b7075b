"""Guided mode's decoding process: scaling the filter's change by the strengths in the stream."""

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import ColourSpace
from bqe_codec.stream.guide import BLIND, FULL_STRENGTH, Activation, Guide, Strengths, model_id

_BITS = 14


def blend(plain: np.ndarray, filtered: np.ndarray, strengths: Strengths, space: ColourSpace) -> np.ndarray:
    """(N, 3) integer colours, with each YCbCr component of `filtered - plain` scaled."""
    if strengths == BLIND:
        return filtered
    matrix = np.linalg.inv(space.matrix) @ np.diag(strengths) @ space.matrix / FULL_STRENGTH
    # Whole numbers in float64: exact on any machine, and quicker than an integer product.
    change = (filtered.astype(np.float64) - plain) @ np.rint(matrix.T * 2**_BITS)
    blended = plain + np.floor(change / 2**_BITS + 0.5)
    return blended.clip(0, np.maximum(space.peak, plain)).astype(plain.dtype)


class Guidance:
    """Follows a stream's guidance units, and gives each output frame its strengths."""

    def __init__(self) -> None:
        self.model_id: int | None = None
        self._activation: Activation | None = None
        self._place = 0

    def read(self, guide: Guide) -> None:
        if guide.model_id is not None:
            self.model_id = guide.model_id
        if guide.activation:
            if self.model_id is None:
                raise BqeError("the stream switches on a filter that it has not described")
            self._activation, self._place = guide.activation, 0

    def next_frame(self, sha256: str) -> Strengths:
        """The strengths of the next frame, for a decoder whose model has this hash."""
        active, place = self._activation, self._place
        self._place += 1
        if active is None or place >= active.frames:
            return BLIND
        if self.model_id != model_id(sha256):
            raise BqeError(
                f"the stream is guided for model {self.model_id:04x} and this decoder has {model_id(sha256):04x}:"
                " name that model with --model, or decode with --no-enhance"
            )
        return active.exceptions.get(place, active.strengths)
