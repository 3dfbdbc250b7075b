"""The codecs' own configuration files as test conditions: one file, or folders as `gen-cfg.sh` makes them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.frames.sequence import naming
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import Condition, Setup, condition, preset_names
from bqe_codec.hosts.content import Content
from bqe_codec.text import read_text

_ENCODER, _METRIC = "encoder.cfg", "pcerror.cfg"
_RATE = re.compile(r"r\d+")
_LINE = re.compile(r"(\w+)\s*:\s*(.*)")
_DEFAULT_QP = "4"
# What to read and write is for the command line to say.
_NOT_CODING = re.compile(r"mode|frameCount|firstFrameNum|outputBinaryPly|(?!motionVector)\w+Path")
_Line = tuple[str, str]


def _lines(path: Path, including: tuple[Path, ...] = ()) -> Iterator[_Line]:
    """As the codecs parse them, which is `name: value`, with comments from a `#` that starts a word."""
    if path.resolve() in including:
        raise BqeError(f"{path}: includes itself")
    for number, text in enumerate(read_text(path).splitlines(), 1):
        if not (text := re.sub(r"(^|\s)#.*", "", text).strip()):
            continue
        if not (line := _LINE.fullmatch(text)) or not line[2]:
            raise BqeError(f"{path}: line {number} is not of the form `name: value`")
        beside = path.absolute().parent / line[2]
        if line[1] == "config":
            yield from _lines(beside if beside.exists() else Path(line[2]), (*including, path.resolve()))
        else:
            yield line[1], str(beside) if line[1].endswith("Path") and beside.is_file() else line[2]


def _peak(path: Path) -> float | None:
    found = re.search(r"(?m)^\s*resolution\s*:\s*(\d+(\.\d*)?)", read_text(path)) if path.exists() else None
    return float(found[1]) if found else None


def read_cfg(path: Path, rate: str | None) -> Setup:
    """The encoder takes an attribute's options as they stand at its `attribute` line, so the order is kept."""
    lines = list(_lines(path))
    with naming(path):
        if dict(lines).get("mode", "0") != "0":
            raise BqeError("configures a decoder; give the encoder's file")
        lines = [line for line in lines if not _NOT_CODING.fullmatch(line[0])]
        attributes = [at for at, (name, _) in enumerate(lines) if name == "attribute"]
        if not (colours := [at for at in attributes if lines[at][1] == "color"]):
            raise BqeError("codes no colour: it has no line `attribute: color`")
        earlier = max((at + 1 for at in attributes if at < colours[-1]), default=0)
        options = {"autoSeqBbox": "1"} | dict(lines[: colours[-1]])
        options.pop("attribute", None)
        if not (qp := options.pop("qp", _DEFAULT_QP)).isdecimal():
            raise BqeError(f"qp is {qp!r}, which is not a whole number")
        before, after = tuple(lines[:earlier]), tuple(lines[colours[-1] + 1 :])
        setup = Setup(rate or f"qp{qp}", options, int(qp), before, after, _peak(path.with_name(_METRIC)))
        if setup.known.get("convertPlyColourspace") == "0" and options.get("colourMatrix") != "0":
            raise BqeError("convertPlyColourspace: 0 would code RGB frames as if they held YCbCr; add colourMatrix: 0")
    return setup


@dataclass(frozen=True)
class CfgCondition(Condition):
    files: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)  # by sequence ("" for any), then rate point

    def _sequence(self, content: Content) -> str | None:
        by_name = {name.lower(): name for name in self.files}
        wanted = (*content.names, content.sequence or "", "")
        return next((by_name[name.lower()] for name in wanted if name.lower() in by_name), None)

    def covers(self, content: Content) -> bool:
        return self._sequence(content) is not None

    def _setups(self, codec: Codec, content: Content) -> list[Setup]:
        if (sequence := self._sequence(content)) is None:
            raise BqeError(f"{self.name} has no folder for {content.names[0]!r}, only for {', '.join(self.files)}")
        setups = [read_cfg(path, rate) for rate, path in self.files[sequence].items()]
        return [replace(s, after=tuple(line for line in s.after if line[0] not in self.changes)) for s in setups]


def _name(folder: Path) -> str:
    return "/".join(folder.resolve().parts[-2:]).lstrip("/")


def _in_folder(root: Path) -> list[Condition]:
    """Folders are CONDITION/SEQUENCE/RATE, and `root` may be at any of those levels or above them."""
    trees: dict[Path, dict[str, dict[str, Path]]] = {}
    for path in sorted((root := root.resolve()).rglob(_ENCODER)):
        rate = path.parent.name if _RATE.fullmatch(path.parent.name) else ""
        sequence = path.parents[bool(rate)]
        chosen = root.is_relative_to(sequence)
        trees.setdefault(sequence.parent, {}).setdefault("" if chosen else sequence.name, {})[rate] = path
    if not trees and (files := sorted(set(root.glob("*.cfg")) - {root / "decoder.cfg", root / _METRIC})):
        return [CfgCondition(root.name, files={"": {path.stem: path for path in files}})]
    if not trees:
        raise BqeError(f"{root}: holds no {_ENCODER}; the codec's scripts/gen-cfg.sh makes them")
    return [CfgCondition(_name(folder), files=files) for folder, files in trees.items()]


def find_conditions(given: str) -> list[Condition]:
    """A preset by its name, or all the conditions in a file or under a folder."""
    path = Path(given)
    if given in preset_names() or not path.exists():
        return [condition(given)]
    if path.is_dir():
        return _in_folder(path)
    folder = path.absolute().parent
    rate = folder.name if _RATE.fullmatch(folder.name) else ""
    name = _name(folder.parents[1]) if rate and path.name == _ENCODER and len(folder.parents) > 1 else path.name
    return [CfgCondition(name, files={"": {rate: path.absolute()}})]
