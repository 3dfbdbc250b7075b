"""A G-PCC bytestream's data units, and the checks that the hosts do not make."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.frames.limits import MAX_FRAMES, MAX_POINTS
from bqe_codec.frames.sequence import naming
from bqe_codec.stream.bits import BitReader

SPS, GPS, GEOMETRY, APS, ATTRIBUTE, CONSTANT_ATTRIBUTE, USER_DATA = 0, 1, 2, 3, 4, 7, 9
LOOP = 0x42  # ours; a stock decoder stops at it
_GEOMETRY_TYPES, _ATTRIBUTE_TYPES = (GEOMETRY, 10), (ATTRIBUTE, CONSTANT_ATTRIBUTE, 11)
_DEPENDENT_GEOMETRY, _DEPENDENT_ATTRIBUTE, _LAST_TYPE = 12, 13, 14
_HEADER_BYTES = 5


@dataclass(frozen=True)
class Unit:
    type: int
    payload: bytes

    def __len__(self) -> int:
        return _HEADER_BYTES + len(self.payload)

    def __bytes__(self) -> bytes:
        return bytes([self.type]) + len(self.payload).to_bytes(4, "big") + self.payload


@dataclass
class CodedFrame:
    number: int  # as the decoder counts: the first frame's need not be 0
    points: int = 0  # as its slices declare
    last_unit: int = 0  # index of its last geometry or attribute unit
    slices: set[tuple[int, int]] = field(default_factory=set)  # tag and id: the ids restart in each tile
    layered: bool = False  # in layer groups, whose units declare their nodes, so that `points` is a lower bound


@dataclass
class Survey:
    """What a stream holds. Attribute and geometry bytes are payloads, as the codecs count them."""

    frames: list[CodedFrame] = field(default_factory=list)  # in output order
    total_bytes: int = 0
    geometry_bytes: int = 0
    attribute_bytes: int = 0
    side_bytes: int = 0  # user data and in-loop units, with their headers
    in_loop: bool = False
    user_data: list[Unit] = field(default_factory=list)

    def bits(self) -> dict[str, int]:
        """Side information counts as colour."""
        sizes = {"total": self.total_bytes, "colour": self.attribute_bytes + self.side_bytes}
        sizes |= {"side": self.side_bytes, "geometry": self.geometry_bytes}
        return {f"{name}_bits": 8 * size for name, size in sizes.items()}


def read_units(path: Path) -> Iterator[Unit]:
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(_HEADER_BYTES):
            at, length = file.tell() - len(header), int.from_bytes(header[1:], "big")
            if header[0] > _LAST_TYPE and header[0] != LOOP:
                raise BqeError(
                    f"corrupt: unknown unit type {header[0]} at byte {at}" if at else "not a G-PCC bitstream"
                )
            if len(header) < _HEADER_BYTES or length > size - file.tell():
                raise BqeError(f"cut short: the unit at byte {at} runs past the end of the file")
            yield Unit(header[0], file.read(length))


def survey(path: Path) -> Survey:
    """Count a stream's frames and bytes, and refuse one whose structure is broken."""
    with naming(path):
        return survey_units(read_units(path))


def _frame_number(previous: int, low_bits: int, width: int) -> int:
    """The number nearest to the previous one that ends in these bits; the later one at a tie."""
    ahead = (low_bits - previous) % (1 << width)
    return previous + ahead - (1 << width if 2 * ahead > 1 << width else 0)


def survey_units(units: Iterable[Unit]) -> Survey:
    found, parameter_sets = Survey(), dict[tuple[int, int], bytes]()
    counter_bits, tag_bits, owed, last_type = 0, 0, 0, -1
    for index, unit in enumerate(units):
        found.total_bytes += len(unit)
        bits = BitReader(unit.payload, f"corrupt: unit {index} is too short")
        if unit.type in (SPS, GPS, APS):
            bits.read(32 if unit.type == SPS else 0)
            if parameter_sets.setdefault((unit.type, bits.read(4)), unit.payload) != unit.payload:
                raise BqeError(
                    f"corrupt, or two streams joined: a parameter set changes after frame {len(found.frames)}"
                )
            if unit.type == SPS:
                counter_bits, tag_bits = bits.read(5), bits.read(5)
        elif unit.type in _GEOMETRY_TYPES:
            if not {SPS, GPS} <= {kind for kind, _ in parameter_sets}:
                raise BqeError("corrupt: geometry comes before its parameter sets")
            if owed:
                raise BqeError(f"corrupt: frame {len(found.frames) - 1} lacks an attribute unit")
            _, slice_id, tag, counter = bits.read(7), bits.unsigned(), bits.read(tag_bits), bits.read(counter_bits)
            number = _frame_number(found.frames[-1].number if found.frames else 0, counter, counter_bits)
            if not found.frames or number != found.frames[-1].number:
                found.frames.append(CodedFrame(number))
            if (tag, slice_id) in (frame := found.frames[-1]).slices:
                raise _missing_after(len(found.frames) - 1)
            frame.slices.add((tag, slice_id))
            frame.points += int.from_bytes(unit.payload[-3:], "big") + 1
            if frame.points > MAX_POINTS or len(found.frames) > MAX_FRAMES:
                raise BqeError(f"is past the limit of {MAX_POINTS} points a frame or {MAX_FRAMES} frames")
            frame.last_unit, owed = index, sum(kind == APS for kind, _ in parameter_sets)
            found.geometry_bytes += len(unit.payload)
        elif unit.type == _DEPENDENT_GEOMETRY:
            if not found.frames:
                raise BqeError(f"corrupt: geometry unit {index} depends on one that is missing")
            found.frames[-1].last_unit, found.frames[-1].layered = index, True
            found.geometry_bytes += len(unit.payload)
        elif unit.type in (*_ATTRIBUTE_TYPES, _DEPENDENT_ATTRIBUTE):
            if (unit.type != _DEPENDENT_ATTRIBUTE and (owed := owed - 1) < 0) or not found.frames:
                raise BqeError(f"corrupt: attribute unit {index} has no geometry")
            found.frames[-1].last_unit = index
            found.attribute_bytes += len(unit.payload)
        elif unit.type in (USER_DATA, LOOP):
            found.side_bytes += len(unit)
            found.in_loop |= unit.type == LOOP
            found.user_data += [unit] if unit.type == USER_DATA else []
            continue
        last_type = unit.type
    if not found.frames:
        raise BqeError("holds no frames" if found.total_bytes else "is empty")
    if owed or last_type in (SPS, GPS, APS):
        raise BqeError(f"cut short: frame {len(found.frames) - bool(owed)} is incomplete")
    found.frames.sort(key=lambda frame: frame.number)  # bi-prediction codes them in another order
    for index, (frame, following) in enumerate(pairwise(found.frames)):
        if following.number != frame.number + 1:
            raise _missing_after(index)
    return found


def _missing_after(index: int) -> BqeError:
    return BqeError(f"corrupt: a frame is missing after frame {index}, or two streams are joined")
