"""What a test condition needs to know of a source: its precision, and whether it is one of MPEG's sequences."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bqe_codec.frames.grid import precision_of


@dataclass(frozen=True)
class MpegSequence:
    name: str
    word: str  # what users call it
    precision: int
    origin: tuple[int, int, int]
    size: tuple[int, int, int]


MPEG_SEQUENCES = {
    sequence.name: sequence
    for sequence in (
        MpegSequence("8ivfbv2_longdress_vox10", "longdress", 10, (0, 0, 0), (482, 1024, 661)),
        MpegSequence("8ivfbv2_loot_vox10", "loot", 10, (0, 0, 0), (415, 1024, 497)),
        MpegSequence("8ivfbv2_redandblack_vox10", "redandblack", 10, (0, 0, 0), (617, 1024, 516)),
        MpegSequence("8ivfbv2_soldier_vox10", "soldier", 10, (0, 0, 0), (510, 1024, 639)),
        MpegSequence("basketball_player_vox11", "basketball", 11, (31, 2, 88), (1362, 1878, 1028)),
        MpegSequence("dancer_player_vox11", "dancer", 11, (390, 2, 171), (928, 1845, 1072)),
        MpegSequence("queen", "queen", 10, (0, 271, 146), (1011, 424, 518)),
    )
}


@dataclass(frozen=True)
class Content:
    precision: int  # geometry bits
    sequence: str | None = None  # a key of MPEG_SEQUENCES
    names: tuple[str, ...] = field(default=(), compare=False)  # what the user calls it

    @classmethod
    def of(cls, names: Sequence[str], low: np.ndarray, high: np.ndarray, precision: int | None = None) -> "Content":
        """Frames between the corners `low` and `high` are MPEG's if name, precision and bounding box all agree."""
        precision = precision or precision_of(low, high)
        words = {word for name in names for word in re.findall(r"[a-z]+", name.lower())}
        for known in MPEG_SEQUENCES.values():
            inside = (low >= known.origin).all() and (high < np.add(known.origin, known.size)).all()
            if known.word in words and known.precision == precision and inside:
                return cls(precision, known.name, tuple(names))
        return cls(precision, None, tuple(names))


ANY_CONTENT = Content(10)


def names_of(frame: Path) -> list[str]:
    return [frame.stem, frame.absolute().parent.name]
