"""Guided mode's user-data unit, as docs/syntax.md specifies it."""

from dataclasses import dataclass, field

from bqe_codec.errors import BqeError
from bqe_codec.frames.limits import MAX_FRAMES
from bqe_codec.stream.bits import BitReader, BitWriter
from bqe_codec.stream.units import USER_DATA, Unit
from bqe_codec.stream.update import Update, read_update, write_update

VERSION = 2  # version 1 has no updates
OID = bytes([3, 0x88, 0x37, 66])  # its length, then 2.999.66
FULL_STRENGTH = 8
STRENGTH_BITS = 4

Strengths = tuple[int, ...]  # Y, Cb, Cr in eighths
BLIND: Strengths = (FULL_STRENGTH,) * 3


@dataclass(frozen=True)
class Activation:
    """Switches the described filter on for the next `frames` frames."""

    frames: int
    strengths: Strengths
    exceptions: dict[int, Strengths] = field(default_factory=dict)  # by a frame's place among them
    updated: bool = False  # whether the model takes the stream's latest update


@dataclass(frozen=True)
class Guide:
    model_id: int | None  # describes the filter
    activation: Activation | None
    update: Update | None = None
    version: int = VERSION


def model_id(sha256: str) -> int:
    return int(sha256[:4], 16)


def write_guide(guide: Guide) -> Unit:
    bits = BitWriter()
    bits.write(guide.version, 4)
    bits.write(guide.model_id is not None, 1)
    bits.write(guide.activation is not None, 1)
    if guide.version > 1:
        bits.write(guide.update is not None, 1)
    if guide.model_id is not None:
        bits.write(guide.model_id, 16)
    if activation := guide.activation:
        if guide.version > 1:
            bits.write(activation.updated, 1)
        bits.unsigned(activation.frames - 1)
        bits.unsigned(len(activation.exceptions))
        previous = -1
        for place, strengths in [(-1, activation.strengths), *sorted(activation.exceptions.items())]:
            if place >= 0:
                bits.unsigned(place - previous - 1)
            for strength in strengths:
                bits.write(strength, STRENGTH_BITS)
            previous = place
    if guide.update:
        write_update(bits, guide.update)
    return Unit(USER_DATA, OID + bytes(bits))


def read_guide(unit: Unit) -> Guide | None:
    """None for any unit that is not ours."""
    if unit.type != USER_DATA or not unit.payload.startswith(OID):
        return None
    bits = BitReader(unit.payload[len(OID) :], "the stream's guidance unit is malformed")
    if (version := bits.read(4)) not in range(1, VERSION + 1):
        raise BqeError(f"the stream's guidance has version {version}, and this release reads up to {VERSION}")
    describes, activates, updates = bits.read(1), bits.read(1), version > 1 and bits.read(1)
    model, activation = bits.read(16) if describes else None, None

    def strengths() -> Strengths:
        return tuple(bits.read(STRENGTH_BITS) for _ in range(3))

    if activates:
        updated = version > 1 and bool(bits.read(1))
        frames, count, place = bits.unsigned() + 1, bits.unsigned(), -1
        bits.require(count <= frames <= MAX_FRAMES)
        activation = Activation(frames, strengths(), updated=updated)
        for _ in range(count):
            place += bits.unsigned() + 1
            bits.require(place < frames)
            activation.exceptions[place] = strengths()
    update = read_update(bits) if updates else None
    bits.finish()
    return Guide(model, activation, update, version)
