"""The update that guidance carries: changes to a few of an integer model's biases, in Exp-Golomb codes."""

from dataclasses import dataclass
from itertools import pairwise

from bqe_codec.stream.bits import BitReader, BitWriter

MAX_CHANGES, MAX_INDEX, MAX_LEVEL, MAX_STEP = 1 << 14, 1 << 20, 15, 16
_ORDER_BITS = 3


@dataclass(frozen=True)
class Update:
    step: int  # of the levels, in codes of a layer's output
    levels: tuple[tuple[int, int], ...]  # a bias's index and its level, which is not 0; by rising index
    order: int  # of the code for the gaps between the indices

    @classmethod
    def of(cls, step: int, levels: dict[int, int]) -> "Update":
        """With the order that makes it shortest."""
        pairs = tuple(sorted(levels.items()))
        return min((cls(step, pairs, order) for order in range(1 << _ORDER_BITS)), key=cls.bits)

    def bits(self) -> int:
        write_update(writer := BitWriter(), self)
        return len(writer)


def write_update(bits: BitWriter, update: Update) -> None:
    bits.write(update.step - 1, 4)
    bits.write(update.order, _ORDER_BITS)
    bits.unsigned(len(update.levels) - 1)
    for (previous, _), (index, level) in pairwise([(-1, 0), *update.levels]):
        high, low = divmod(index - previous - 1, 1 << update.order)
        bits.unsigned(high)
        bits.write(2 * low + (level < 0), update.order + 1)
        bits.unsigned(abs(level) - 1)


def read_update(bits: BitReader) -> Update:
    step, order, count = bits.read(4) + 1, bits.read(_ORDER_BITS), bits.unsigned() + 1
    bits.require(count <= MAX_CHANGES)
    levels, index = [], -1
    for _ in range(count):
        index += (bits.unsigned() << order) + bits.read(order) + 1
        negative, size = bits.read(1), bits.unsigned() + 1
        bits.require(index < MAX_INDEX and size <= MAX_LEVEL)
        levels.append((index, -size if negative else size))
    return Update(step, tuple(levels), order)
