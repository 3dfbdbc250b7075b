"""The in-loop units, as docs/syntax.md specifies them."""

from dataclasses import dataclass

from bqe_codec.errors import BqeError
from bqe_codec.stream.bits import BitReader, BitWriter
from bqe_codec.stream.units import LOOP, Unit

VERSION = 1
BLOCK_LEVELS = range(4, 8)
LARGEST_REFINEMENT = 64
_MALFORMED = "the stream has a malformed in-loop unit"


@dataclass(frozen=True)
class Period:
    """Follows the attributes of a random access point, and resets all state."""

    predict: bool
    filter: bool
    qp: int
    network_id: int


@dataclass(frozen=True)
class Slice:
    """Precedes the attributes of a slice that is not simply predicted."""

    predict: bool
    level: int = BLOCK_LEVELS.start
    refinements: tuple[tuple[int, int, int, int], ...] = ()  # block, then half voxels along each axis


@dataclass(frozen=True)
class Switch:
    """Follows a frame's attributes: whether to filter it, and those after it."""

    filter: bool


@dataclass(frozen=True)
class Checksum:
    value: int


Message = Period | Slice | Switch | Checksum
_KINDS = (Period, Slice, Switch, Checksum)


def write_message(message: Message) -> Unit:
    bits = BitWriter()
    bits.write(_KINDS.index(type(message)), 2)
    match message:
        case Period():
            for value, count in ((VERSION, 4), (message.predict, 1), (message.filter, 1), (message.qp, 8)):
                bits.write(value, count)
            bits.write(message.network_id, 16)
        case Slice():
            bits.write(message.predict, 1)
            if message.predict:
                bits.write(message.level - BLOCK_LEVELS.start, 2)
                bits.unsigned(len(message.refinements))
                previous = -1
                for block, *vector in message.refinements:
                    bits.unsigned(block - previous - 1)
                    for component in vector:
                        bits.signed(component)
                    previous = block
        case Switch():
            bits.write(message.filter, 1)
        case Checksum():
            bits.write(message.value, 22)
    return Unit(LOOP, bytes(bits))


def require_version(unit: Unit, known: tuple[int, ...]) -> int:
    """The version of a period unit, which starts alike in every version."""
    bits = BitReader(unit.payload, _MALFORMED)
    if _KINDS[bits.read(2)] is not Period:
        raise BqeError("the stream uses in-loop tools before a random access point")
    if (version := bits.read(4)) not in known:
        raise BqeError(f"the stream's in-loop tools have version {version}, and this release has {max(known)}")
    return version


def read_message(unit: Unit) -> Message:
    bits = BitReader(unit.payload, _MALFORMED)
    kind = _KINDS[bits.read(2)]
    message: Message
    if kind is Period:
        bits.read(4)
        require_version(unit, (VERSION,))
        message = Period(bool(bits.read(1)), bool(bits.read(1)), bits.read(8), bits.read(16))
    elif kind is Slice:
        message = _read_refinements(bits) if bits.read(1) else Slice(False)
    elif kind is Switch:
        message = Switch(bool(bits.read(1)))
    else:
        message = Checksum(bits.read(22))
    bits.finish()
    return message


def _read_refinements(bits: BitReader) -> Slice:
    level, block, refinements = BLOCK_LEVELS.start + bits.read(2), -1, []
    for _ in range(bits.unsigned()):
        block += bits.unsigned() + 1
        refinements.append((block, bits.signed(), bits.signed(), bits.signed()))
        bits.require(max(map(abs, refinements[-1][1:])) <= LARGEST_REFINEMENT)
    return Slice(True, level, tuple(refinements))
