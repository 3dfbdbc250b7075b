"""PLY point clouds, read by property name and written back with everything else they held."""

import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import replacing
from bqe_codec.frames.limits import MAX_POINTS

_NAMES = {
    "i1": ("char", "int8"),
    "u1": ("uchar", "uint8"),
    "i2": ("short", "int16"),
    "u2": ("ushort", "uint16"),
    "i4": ("int", "int32"),
    "u4": ("uint", "uint32"),
    "f4": ("float", "float32"),
    "f8": ("double", "float64"),
}
_TYPES = {name: code for code, names in _NAMES.items() for name in names}
_BYTE_ORDER = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}
_COLOUR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
_MAX_HEADER_BYTES = 1 << 20
_PLAIN_HEADER = re.compile(
    rb"ply\nformat binary_little_endian 1.0\n(comment [ -~]{1,200}\n)*element vertex \d+\n"
    rb"(property (float|uchar) \w+\n)+end_header\n"
)


@dataclass(frozen=True)
class Cloud:
    """A PLY file's vertices, with the header lines and the later elements that came with them."""

    rows: np.ndarray
    layout: str = "binary_little_endian"
    comments: tuple[str, ...] = ()
    later_elements: tuple[str, ...] = ()
    later_data: bytes = b""
    plain_header: bool = False  # binary, with only the words and line ends that every reader knows

    @classmethod
    def of(cls, positions: np.ndarray, rgb: np.ndarray | None, **others: np.ndarray) -> "Cloud":
        """The spelling that every codec reads: float32 x, y, z and 8-bit red, green, blue."""
        columns = dict(zip("xyz", positions.astype("<f4").T, strict=True))
        if rgb is not None:
            columns |= dict(zip(_COLOUR_NAMES[0], rgb.astype("u1").T, strict=True))
        columns |= others
        rows = np.empty(len(positions), [(name, column.dtype) for name, column in columns.items()])
        for name, column in columns.items():
            rows[name] = column
        return cls(rows)

    @property
    def properties(self) -> tuple[str, ...]:
        return self.rows.dtype.names or ()

    @property
    def colour_names(self) -> tuple[str, ...]:
        return next((names for names in _COLOUR_NAMES if set(names) <= set(self.properties)), ())

    def _columns(self, names: tuple[str, ...]) -> np.ndarray:
        return np.stack([self.rows[name] for name in names], axis=1)

    @property
    def positions(self) -> np.ndarray:
        """(N, 3) x, y, z in the file's type."""
        return self._columns(("x", "y", "z"))

    @property
    def colours(self) -> np.ndarray:
        """(N, 3) R, G, B in the file's type."""
        return self._columns(self.colour_names)

    def with_colours(self, rgb: np.ndarray) -> "Cloud":
        rows = self.rows.copy()
        for name, column in zip(self.colour_names, rgb.T, strict=True):
            rows[name] = column
        return replace(self, rows=rows)


def read_ply(path: Path, need_colour: bool = True) -> Cloud:
    try:
        with path.open("rb") as file:
            cloud = _read(file, path.stat().st_size)
        if not set("xyz") <= set(cloud.properties):
            raise ValueError("its vertices have no x, y and z")
        if need_colour and not cloud.colour_names and len(cloud.rows):
            raise ValueError("its vertices have no colours (red, green, blue)")
        for name in (*"xyz", *cloud.colour_names):
            if cloud.rows.dtype[name].kind == "f" and not np.isfinite(cloud.rows[name]).all():
                raise ValueError(f"property {name} holds NaN or infinity")
    except ValueError as error:
        raise BqeError(f"{path}: {error}") from None
    return cloud


def _read_header(file: BinaryIO) -> list[str]:
    if file.readline(16).decode("utf-8-sig", "replace").strip() != "ply":
        raise ValueError("not a PLY file")
    lines = []
    while (line := file.readline(_MAX_HEADER_BYTES)).strip() != b"end_header":
        if not line or file.tell() > _MAX_HEADER_BYTES:
            raise ValueError("truncated: the header has no end_header")
        lines.append(line.decode("latin-1").strip())
    return lines


def _parse_header(file: BinaryIO) -> tuple[Cloud, int]:
    """A cloud that has no rows yet, and how many it is to have."""
    layout, count = "", -1
    fields: list[tuple[str, str]] = []
    comments: list[str] = []
    later: list[str] = []
    for line in _read_header(file):
        match line.split():
            case []:
                pass
            case ["comment" | "obj_info", *_]:
                comments.append(line)
            case ["format", name, _] if name in _BYTE_ORDER:
                layout = name
            case ["element", "vertex", number] if number.isdecimal() and count < 0:
                count = int(number)
            case ["element" | "property", *_] if count >= 0 and (later or line.startswith("element")):
                later.append(line)
            case ["property", kind, name] if kind in _TYPES and layout and count >= 0:
                fields.append((name, _BYTE_ORDER[layout] + _TYPES[kind]))
            case _:
                raise ValueError(f"header line {line[:60]!r} is not supported: scalar vertices must come first")
    if not fields:
        raise ValueError("the header declares no vertex properties")
    return Cloud(np.empty(0, fields), layout, tuple(comments), tuple(later)), count


def is_whole(path: Path) -> bool:
    """Whether a binary PLY that a host is writing has all its vertices yet."""
    try:
        with path.open("rb") as file:
            empty, count = _parse_header(file)
            return path.stat().st_size - file.tell() >= count * empty.rows.itemsize
    except (FileNotFoundError, ValueError):
        return False


def _read(file: BinaryIO, size: int) -> Cloud:
    empty, count = _parse_header(file)
    dtype, layout, later = empty.rows.dtype, empty.layout, empty.later_elements
    least_row_bytes = 2 * len(empty.properties) - 1 if layout == "ascii" else dtype.itemsize
    if count * least_row_bytes > size - file.tell():
        raise ValueError(f"truncated: the header counts {count} points, more than the file holds")
    if count > MAX_POINTS:
        raise ValueError(f"{count} points are past the limit of {MAX_POINTS}")
    header_bytes = file.tell()
    file.seek(0)
    plain = _PLAIN_HEADER.fullmatch(file.read(header_bytes)) is not None
    rows = _read_text(file, dtype, count) if layout == "ascii" else np.fromfile(file, dtype, count)
    later_data = file.read()
    if not later and later_data.strip():
        raise ValueError(f"holds more data than the {count} points that its header counts")
    return replace(empty, rows=rows, later_data=later_data if later_data.strip() else b"", plain_header=plain)


def _read_text(file: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # numpy remarks on blank lines and on no rows
        try:
            rows = np.loadtxt(iter(file), dtype, max_rows=count, ndmin=1, encoding="latin-1")
        except ValueError as error:
            raise ValueError(f"truncated or malformed: {str(error).split(';')[0]}") from None
    if len(rows) < count:
        raise ValueError(f"truncated: the header counts {count} points and the file holds {len(rows)}")
    return rows


def write_ply(path: Path, cloud: Cloud) -> None:
    """Write binary, unless the cloud came as text with further elements, which are kept as they were."""
    as_text = cloud.layout == "ascii" and bool(cloud.later_data)
    layout = "binary_little_endian" if cloud.layout == "ascii" and not as_text else cloud.layout
    header = ["ply", f"format {layout} 1.0", *cloud.comments, f"element vertex {len(cloud.rows)}"]
    header += [f"property {_NAMES[cloud.rows.dtype[name].str[1:]][0]} {name}" for name in cloud.properties]
    header += [*cloud.later_elements, "end_header", ""]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode("latin-1"))
        if as_text:
            np.savetxt(file, cloud.rows, fmt="%s")
        else:
            file.write(np.ascontiguousarray(cloud.rows).view("u1").data)
        file.write(cloud.later_data)
