"""u(n), ue(v) and se(v), most significant bit first, as in G-PCC's own syntax."""

from bqe_codec.errors import BqeError

_LONGEST_PREFIX = 31


class BitReader:
    def __init__(self, data: bytes, complaint: str) -> None:
        self._data, self._at, self._complaint = data, 0, complaint

    def require(self, condition: bool) -> None:
        if not condition:
            raise BqeError(self._complaint)

    @property
    def left(self) -> int:
        return 8 * len(self._data) - self._at

    def read(self, count: int) -> int:
        self.require(count <= self.left)
        first, self._at = self._at // 8, self._at + count
        return int.from_bytes(self._data[first : (self._at + 7) // 8], "big") >> -self._at % 8 & (1 << count) - 1

    def unsigned(self) -> int:
        zeros = 0
        while not self.read(1):
            zeros += 1
            self.require(zeros <= _LONGEST_PREFIX)
        return (1 << zeros) - 1 + self.read(zeros)

    def signed(self) -> int:
        code = self.unsigned()
        return (code + 1) // 2 if code % 2 else -(code // 2)

    def finish(self) -> None:
        """Only zero bits up to the end of this byte may remain."""
        self.require(self.left < 8 and not self.read(self.left))


class BitWriter:
    def __init__(self) -> None:
        self._parts: list[str] = []

    def write(self, value: int, count: int) -> None:
        if not 0 <= value < 1 << count:
            raise ValueError(f"{value} does not fit in {count} bits")
        self._parts.append(f"{value:0{count}b}")

    def unsigned(self, value: int) -> None:
        self.write(value + 1, 2 * (value + 1).bit_length() - 1)

    def signed(self, value: int) -> None:
        self.unsigned(2 * value - 1 if value > 0 else -2 * value)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __bytes__(self) -> bytes:
        text = "".join(self._parts)
        return (int(text, 2) << -len(text) % 8).to_bytes((len(text) + 7) // 8, "big")
