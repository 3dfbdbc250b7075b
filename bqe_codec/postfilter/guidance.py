"""Guided mode's decoding process: which update and strengths each frame has, and scaling its change by them."""

from dataclasses import dataclass

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import ColourSpace
from bqe_codec.stream.guide import BLIND, FULL_STRENGTH, VERSION, Guide, Strengths, model_id
from bqe_codec.stream.update import Update

_BITS = 14


@dataclass(frozen=True)
class Steering:
    """What guidance says about one frame."""

    strengths: Strengths = BLIND
    update: Update | None = None
    version: int = VERSION


UNGUIDED = Steering()


def blend(
    plain: np.ndarray, filtered: np.ndarray, strengths: Strengths, space: ColourSpace, version: int = VERSION
) -> np.ndarray:
    """(N, 3) integer colours, with each YCbCr component of `filtered - plain` scaled."""
    if strengths == BLIND:
        return filtered
    matrix = np.linalg.inv(space.matrix) @ np.diag(strengths) @ space.matrix / FULL_STRENGTH
    # Whole numbers in float64: exact on any machine, and quicker than an integer product.
    change = (filtered.astype(np.float64) - plain) @ np.rint(matrix.T * 2**_BITS)
    blended = plain + np.floor(change / 2**_BITS + 0.5)
    clipped = blended.clip(0, np.maximum(space.peak, plain))
    if version > 1 and not any(strengths[1:]):  # clipping would change the chroma that was to stay
        clipped = np.where((clipped != blended).any(axis=1, keepdims=True), plain, clipped)
    return clipped.astype(plain.dtype)


class Guidance:
    """Follows a stream's guidance units, and gives each output frame its `Steering`."""

    def __init__(self) -> None:
        self.model_id: int | None = None
        self._active: Guide | None = None
        self._update: Update | None = None  # None too in a decoder that started after it was sent
        self._place = 0

    def read(self, guide: Guide) -> None:
        if guide.model_id not in (None, self.model_id):
            self.model_id, self._update = guide.model_id, None
        if (guide.activation or guide.update) and self.model_id is None:
            raise BqeError("the stream guides a filter that it has not described")
        self._update = guide.update or self._update
        if guide.activation:
            self._active, self._place = guide, 0

    def next_frame(self, sha256: str) -> Steering:
        """For a decoder whose model has this hash."""
        guide, place = self._active, self._place
        self._place += 1
        if guide is None or (active := guide.activation) is None or place >= active.frames:
            return UNGUIDED
        if self.model_id != model_id(sha256):
            raise BqeError(
                f"the stream is guided for model {self.model_id:04x} and this decoder has {model_id(sha256):04x}:"
                " name that model with --model, or decode with --no-enhance"
            )
        strengths = active.exceptions.get(place, active.strengths)
        return Steering(strengths, self._update if active.updated else None, guide.version)
