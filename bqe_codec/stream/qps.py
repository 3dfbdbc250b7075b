"""The luma QP in an attribute's headers, whose syntax differs between the codecs and says nowhere which it is."""

from contextlib import suppress
from dataclasses import dataclass

from bqe_codec.errors import BqeError
from bqe_codec.stream.bits import BitReader
from bqe_codec.stream.units import Unit

_LEAST_QP = 4
_SHORT = "corrupt: an attribute header is too short"


@dataclass(frozen=True)
class AttributeQps:
    """From an attribute parameter set."""

    base: int
    slice_offsets: bool
    offsets_come_first: bool  # in a slice's header, so that they can be read without knowing the release

    def of_slice(self, unit: Unit) -> int | None:
        """None if only a decoder of the same release could tell."""
        if not self.slice_offsets:
            return self.base
        if not self.offsets_come_first:
            return None
        bits = BitReader(unit.payload, _SHORT)
        bits.read(7), bits.unsigned(), bits.unsigned()
        return self.base + bits.signed()


def _quantiser(bits: BitReader) -> tuple[int, bool]:
    base, _, offsets = bits.unsigned() + _LEAST_QP, bits.signed(), bits.read(1)
    return base, bool(offsets)


def _as_gestm_12(bits: BitReader) -> AttributeQps:
    """Raises unless the whole set has this release's syntax."""
    lossless = bits.read(1)
    base, offsets = (_LEAST_QP, False) if lossless else _quantiser(bits)
    inter, intra, cross_chroma, cross_component = (bits.read(1) for _ in range(4))
    if cross_component and (inter or cross_chroma):
        bits.unsigned()
    if inter:
        if bits.read(1):  # a motion field of its own
            bits.unsigned(), bits.unsigned()
        bits.read(not lossless), bits.unsigned()
    if intra:
        weighted, _ = bits.read(1), bits.read(inter)
        for _ in range(5 * weighted):
            bits.unsigned()
    bits.require(not bits.read(1))  # no extension
    bits.finish()
    return AttributeQps(base, offsets, True)


def read_attribute_qps(unit: Unit) -> AttributeQps:
    with suppress(BqeError):
        return _as_gestm_12(BitReader(unit.payload[1:], _SHORT))
    bits = BitReader(unit.payload[1:], _SHORT)
    bits.unsigned()  # the transform
    return AttributeQps(*_quantiser(bits), False)
