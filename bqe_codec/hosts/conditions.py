"""Named test conditions, and the encoder's options at each of their rate points."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

import tomli

from bqe_codec.errors import BqeError
from bqe_codec.hosts.binary import FAMILIES, Codec
from bqe_codec.hosts.content import ANY_CONTENT, MPEG_SEQUENCES, Content

Options = Mapping[str, str | int | float]
_Table = dict[str, Any]  # options as conditions.toml spells them
_Lines = tuple[tuple[str, str], ...]
_SET_BY_BQE = {
    *("mode", "frameCount", "firstFrameNum", "config", "outputBinaryPly", "convertPlyColourspace"),
    *("autoSeqBbox", "qp", "attribute"),
}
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
class Setup:
    """One rate point, as the encoder is to be told."""

    rate: str  # MPEG's label, or one that names the QP where the condition has no such point
    options: dict[str, str]
    qp: int
    before: _Lines = ()  # a cfg file's lines up to the attribute that precedes colour
    after: _Lines = ()  # and those that follow colour
    peak: float | None = None  # of D1 and D2, where the condition says

    @property
    def known(self) -> dict[str, str]:
        """The options, wherever they stand."""
        return dict(self.after) | self.options

    def same_but_for_qp(self, other: "Setup") -> bool:
        return (self.options, self.before, self.after) == (other.options, other.before, other.after)


def offered[Value](options: Mapping[str, Value], codec: Codec) -> dict[str, Value]:
    """An option whose name ends in `?` is only for the releases that have it."""
    return {name.rstrip("?"): v for name, v in options.items() if name[-1] != "?" or name[:-1] in codec.options}


@dataclass(frozen=True)
class Condition:
    name: str
    by_family: Mapping[str, _Table] = field(default_factory=dict)
    by_sequence: Mapping[tuple[str, str], _Table] = field(default_factory=dict)  # for a family and an MPEG sequence
    changes: Mapping[str, str] = field(default_factory=dict)  # the user's own options

    @property
    def keeps_points(self) -> bool:
        return bool(self.by_family) and self.name.startswith("c1") and not self.changes

    @property
    def label(self) -> str:
        """With changed options it is another condition, and must not pass for MPEG's."""
        return "+".join([self.name, *(f"{name}={value}" for name, value in self.changes.items())])

    def with_options(self, options: Options) -> "Condition":
        if taken := [name for name in options if name in _SET_BY_BQE or name.endswith("Path")]:
            raise BqeError(f"option {taken[0]} is set by bqe and cannot be given")
        return replace(self, changes={**self.changes, **{name: _spelled(value) for name, value in options.items()}})

    def covers(self, content: Content) -> bool:
        return True

    def _setups(self, codec: Codec, content: Content) -> list[Setup]:
        if codec.family not in self.by_family:
            raise BqeError(f"{codec.path}: {codec.name} cannot code condition {self.name}")
        table = self.by_family[codec.family]
        if content.sequence:
            known = MPEG_SEQUENCES[content.sequence]
            box = {"seqOrigin": ",".join(map(str, known.origin)), "seqSizeWhd": ",".join(map(str, known.size))}
            table = box | table | self.by_sequence.get((codec.family, content.sequence), {})
        table = offered(table, codec)
        qps, table = table.pop("qp"), {name: value for name, value in table.items() if value != "default"}
        return [
            Setup(f"r{at + 1:02d}", {name: _spelled(_value(v, at, content.precision)) for name, v in table.items()}, qp)
            for at, qp in enumerate(qps)
        ]

    def setups(self, codec: Codec, content: Content) -> list[Setup]:
        """Every rate point."""
        setups = [replace(setup, options={**setup.options, **self.changes}) for setup in self._setups(codec, content)]
        codec.require_options(list({name: 0 for setup in setups for name in setup.known}))
        return setups

    def setup(self, codec: Codec, content: Content, rate: str | None = None, qp: int | None = None) -> Setup:
        """A rate point by its label or its QP. Given both, it is that point with another QP."""
        setups = self.setups(codec, content)
        rates = ", ".join(setup.rate for setup in setups)
        if rate is not None:
            if not (setups := [setup for setup in setups if setup.rate == rate]):
                raise BqeError(f"condition {self.name} has no rate point {rate!r} in {codec.name}, only {rates}")
        elif qp is None and len(setups) > 1:
            raise BqeError(f"give a QP with --qp, or with --rate one of {self.name}'s rate points: {rates}")
        if len(same := [setup for setup in setups if qp in (None, setup.qp)]) == 1:
            return same[0]
        if qp is None or not all(map(setups[0].same_but_for_qp, setups)):
            raise BqeError(f"condition {self.name} needs a rate point, since more than the QP varies: {rates}")
        return replace(setups[0], rate=f"{rate}-qp{qp}" if rate else f"qp{qp}", qp=qp)

    def rates(self, codec: Codec) -> tuple[str, ...]:
        return tuple(setup.rate for setup in self._setups(codec, ANY_CONTENT))

    def at(self, codec: Codec, rate: str, precision: int) -> tuple[dict[str, str], int]:
        """The encoder's options and the colour QP at a rate point, for a source of `precision` geometry bits."""
        setup = self.setup(codec, Content(precision), rate)
        return setup.options, setup.qp

    def options_for(self, codec: Codec) -> dict[str, str]:
        """The options of a condition whose rate points differ only in QP."""
        return self.setup(codec, ANY_CONTENT, qp=0).options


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
        raise BqeError(f"no condition or cfg file named {name!r}; the conditions are {', '.join(preset_names())}")
    return _assemble(name)
