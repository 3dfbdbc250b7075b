"""A PLY file's header: its layout, its comments, and the elements that follow it."""

import re
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

_NAMES = {
    "i1": ("char", "int8"),
    "u1": ("uchar", "uint8"),
    "i2": ("short", "int16"),
    "u2": ("ushort", "uint16"),
    "i4": ("int", "int32"),
    "u4": ("uint", "uint32"),
    "i8": ("int64",),  # not in the format's description, but NumPy's writers use them
    "u8": ("uint64",),
    "f4": ("float", "float32"),
    "f8": ("double", "float64"),
}
_TYPES = {name: code for code, names in _NAMES.items() for name in names}
_BYTE_ORDER = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}
_MAX_HEADER_BYTES = 1 << 20
_PLAIN_HEADER = re.compile(
    rb"ply\nformat binary_little_endian 1.0\n(comment [ -~]{1,200}\n)*element vertex \d+\n"
    rb"(property (float|uchar) \w+\n)+end_header\n"
)

Lists = dict[str, tuple[np.dtype, np.dtype]]  # for each list property, the types of its length and of its items


@dataclass
class Element:
    name: str
    count: int
    lines: list[str]
    fields: list[tuple[str, np.dtype]] = field(default_factory=list)  # a list property is an object
    lists: Lists = field(default_factory=dict)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.fields)


@dataclass(frozen=True)
class Header:
    layout: str
    comments: tuple[str, ...]
    earlier: list[Element]
    vertex: Element
    later: list[Element]
    plain: bool  # binary, with only the words and line ends that every reader knows


def _lines(file: BinaryIO) -> list[bytes]:
    lines = [file.readline(16)]
    if lines[0].decode("utf-8-sig", "replace").strip() != "ply":
        raise ValueError("not a PLY file")
    while lines[-1].strip() != b"end_header":
        lines.append(file.readline(_MAX_HEADER_BYTES))
        if not lines[-1] or file.tell() > _MAX_HEADER_BYTES:
            raise ValueError("truncated: the header has no end_header")
    return lines


def read_header(file: BinaryIO) -> Header:
    lines, layout, comments, elements = _lines(file), "", [], list[Element]()

    def dtype(name: str) -> np.dtype:
        return np.dtype(_BYTE_ORDER[layout] + _TYPES[name])

    for line in (line.strip().decode("latin-1") for line in lines[1:-1]):
        match line.split():
            case []:
                pass
            case ["comment" | "obj_info", *_]:
                comments.append(line)
            case ["format", name, _] if name in _BYTE_ORDER:
                layout = name
            case ["element", name, count] if count.isdecimal() and layout:
                elements.append(Element(name, int(count), [line]))
            case ["property", kind, name] if kind in _TYPES and elements:
                elements[-1].lines.append(line)
                elements[-1].fields.append((name, dtype(kind)))
            case ["property", "list", length, kind, name] if {length, kind} <= set(_TYPES) and elements:
                elements[-1].lines.append(line)
                elements[-1].fields.append((name, np.dtype(object)))
                elements[-1].lists[name] = dtype(length), dtype(kind)
            case _:
                raise ValueError(f"header line {line[:60]!r} is malformed or out of place")
    at = next((at for at, element in enumerate(elements) if element.name == "vertex" and element.fields), None)
    if at is None:
        raise ValueError("the header declares no vertex properties")
    plain = _PLAIN_HEADER.fullmatch(b"".join(lines)) is not None
    return Header(layout, tuple(comments), elements[:at], elements[at], elements[at + 1 :], plain)


def property_lines(dtype: np.dtype, lists: Lists) -> list[str]:
    def word(kind: np.dtype) -> str:
        return _NAMES[kind.str[1:]][0]

    return [
        f"property list {' '.join(map(word, lists[name]))} {name}"
        if name in lists
        else f"property {word(dtype[name])} {name}"
        for name in dtype.names or ()
    ]
