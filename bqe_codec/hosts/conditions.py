"""Named test conditions, and the encoder's options at each of their rate points."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

import tomli

from bqe_codec.errors import BqeError
from bqe_codec.hosts.binary import FAMILIES, Codec
from bqe_codec.hosts.content import MPEG_SEQUENCES

Options = Mapping[str, str | int | float]
_Table = dict[str, Any]  # options as conditions.toml spells them
_TRISOUP_BITS = 11  # finer sources are scaled down to this


def _octree_scale(index: int, precision: int) -> float:
    """MPEG's ladder ... 1/8, 1/4, 1/2, 3/4, 7/8 ..., entered lower and taken in longer strides by finer sources."""
    stride = max(1, (min(precision - 1, 14) - 7) / 5)
    rung = min(1, precision - 13) + int((5 - index) * stride + 0.5)
    return 0.5 ** (rung + 1) if rung >= 0 else 1 - 0.5 ** (1 - rung)


def _value(value: Any, index: int, precision: int) -> Any:
    if value == "octree":
        return _octree_scale(index, precision)
    if value == "trisoup":
        return 0.5 ** max(0, precision - _TRISOUP_BITS)
    return value[index] if isinstance(value, list) else value


def _spelled(value: str | int | float) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


@dataclass(frozen=True)
class Condition:
    name: str
    by_family: Mapping[str, _Table]
    by_sequence: Mapping[tuple[str, str], _Table]  # for a family and one of MPEG's sequences
    changes: Options = field(default_factory=dict)  # the user's own options
    sequence: str | None = None

    @property
    def keeps_points(self) -> bool:
        return self.name.startswith("c1") and not self.changes

    def with_options(self, options: Options) -> "Condition":
        return replace(self, changes={**self.changes, **options})

    def for_sequence(self, name: str | None) -> "Condition":
        """With the bounding box and the tuning that MPEG gives one of its own sequences."""
        return replace(self, sequence=name)

    def _table(self, codec: Codec) -> _Table:
        if codec.family not in self.by_family:
            raise BqeError(f"{codec.path}: {codec.name} cannot code condition {self.name}")
        table = self.by_family[codec.family]
        if self.sequence:
            known = MPEG_SEQUENCES[self.sequence]
            box = {"seqOrigin": ",".join(map(str, known.origin)), "seqSizeWhd": ",".join(map(str, known.size))}
            table = box | table | self.by_sequence.get((codec.family, self.sequence), {})
        table = {
            name.removesuffix("?"): v for name, v in table.items() if name[-1] != "?" or name[:-1] in codec.options
        }
        return {name: value for name, value in table.items() if value != "default"}

    def rates(self, codec: Codec) -> tuple[str, ...]:
        return tuple(f"r{index + 1:02d}" for index in range(len(self._table(codec)["qp"])))

    def at(self, codec: Codec, rate: str, precision: int) -> tuple[dict[str, str], int]:
        """The encoder's options and the colour QP at a rate point, for a source of `precision` geometry bits."""
        if rate not in (rates := self.rates(codec)):
            raise BqeError(f"condition {self.name} has no rate point {rate!r} in {codec.name}, only {', '.join(rates)}")
        options = {name: _value(value, rates.index(rate), precision) for name, value in self._table(codec).items()}
        qp = options.pop("qp")
        codec.require_options([*options, *self.changes])
        return {name: _spelled(value) for name, value in {**options, **self.changes}.items()}, qp

    def options_for(self, codec: Codec) -> dict[str, str]:
        """The options of a condition whose rate points differ only in QP."""
        first, *others = (self.at(codec, rate, _TRISOUP_BITS)[0] for rate in self.rates(codec))
        if any(options != first for options in others):
            raise BqeError(f"condition {self.name} needs a rate point, since its geometry varies with the rate")
        return first


@functools.cache
def _tables() -> dict[str, Any]:
    return tomli.loads(resources.files(__package__).joinpath("conditions.toml").read_text())


def _assemble(name: str) -> Condition:
    """A condition has the families that all of its bases have."""
    table = _tables()[name]
    bases = [_assemble(base) for base in table.get("base", ())]
    families = [f for f in FAMILIES if (all(f in base.by_family for base in bases) if bases else f in table)]
    own = {(f, sequence): row for f, rows in table.get("sequences", {}).items() for sequence, row in rows.items()}
    by_family: dict[str, _Table] = {family: {} for family in families}
    by_sequence: dict[tuple[str, str], _Table] = {}
    for layer in (*bases, Condition(name, table, own)):
        for family in families:
            by_family[family] |= layer.by_family.get(family, {})
        for key, row in layer.by_sequence.items():
            by_sequence[key] = by_sequence.get(key, {}) | row
    return Condition(name, by_family, by_sequence)


def preset_names() -> list[str]:
    return [name for name in _tables() if not name.startswith("_")]


def condition(name: str) -> Condition:
    if name not in preset_names():
        raise BqeError(f"no condition named {name!r}; there are {', '.join(preset_names())}")
    return _assemble(name)
