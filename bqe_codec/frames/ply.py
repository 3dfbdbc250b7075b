"""PLY point clouds, read by property name and written back with everything else they held."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import replacing
from bqe_codec.frames.limits import MAX_POINTS
from bqe_codec.frames.ply_header import Element, Lists, property_lines, read_header

_COLOUR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))


@dataclass(frozen=True)
class Cloud:
    """A PLY file's vertices, with the comments and the other elements that came with them."""

    rows: np.ndarray
    layout: str = "binary_little_endian"
    comments: tuple[str, ...] = ()
    later_elements: tuple[str, ...] = ()  # header lines
    later_data: bytes = b""
    plain_header: bool = False  # binary, with only the words and line ends that every reader knows
    earlier_elements: tuple[str, ...] = ()
    earlier_data: bytes = b""
    lists: Lists = field(default_factory=dict)  # the vertices' list properties, which `rows` holds as arrays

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
            cloud = _read(file)
        if not set("xyz") <= set(cloud.properties) - set(cloud.lists):
            raise ValueError("its vertices have no x, y and z")
        if need_colour and not cloud.colour_names and len(cloud.rows):
            raise ValueError("its vertices have no colours (red, green, blue)")
        for name in (*"xyz", *cloud.colour_names):
            if cloud.rows.dtype[name].kind == "f" and not np.isfinite(cloud.rows[name]).all():
                raise ValueError(f"property {name} holds NaN or infinity")
    except ValueError as error:
        raise BqeError(f"{path}: {error}") from None
    return cloud


def point_count(path: Path) -> int:
    with path.open("rb") as file:
        return read_header(file).vertex.count


def is_whole(path: Path) -> bool:
    """Whether a binary PLY that a host is writing has all its vertices yet."""
    try:
        with path.open("rb") as file:
            vertex = read_header(file).vertex
            return _bytes_left(file) >= vertex.count * vertex.dtype.itemsize
    except (FileNotFoundError, ValueError):
        return False


def _bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def _read(file: BinaryIO) -> Cloud:
    header = read_header(file)
    text, start = header.layout == "ascii", file.tell()
    for element in header.earlier:
        _read_element(file, element, text)
    length = file.tell() - start
    file.seek(start)
    earlier_data, rows, later_data = file.read(length), _read_element(file, header.vertex, text), file.read()
    if not any(element.count for element in header.later):
        if later_data.strip():
            raise ValueError(f"holds more data than the {len(rows)} points that its header counts")
        later_data = b""
    earlier, later = (tuple(line for e in side for line in e.lines) for side in (header.earlier, header.later))
    lists = header.vertex.lists
    return Cloud(rows, header.layout, header.comments, later, later_data, header.plain, earlier, earlier_data, lists)


def _read_element(file: BinaryIO, element: Element, text: bool) -> np.ndarray:
    count, dtype = element.count, element.dtype
    counted = f"{count} points" if element.name == "vertex" else f"{count} rows of {element.name}"
    if not element.fields:
        return np.empty(0, dtype)
    least_row_bytes = len(element.fields) if text or element.lists else dtype.itemsize
    if count * least_row_bytes > _bytes_left(file):
        raise ValueError(f"truncated: the header counts {counted}, more than the file holds")
    if count > MAX_POINTS:
        raise ValueError(f"{counted} are past the limit of {MAX_POINTS}")
    try:
        if element.lists:
            rows = np.fromiter(_rows_with_lists(file, element, text), dtype)
        elif text:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # numpy remarks on no rows
                rows = np.loadtxt(islice(filter(bytes.strip, file), count), dtype, ndmin=1, encoding="latin-1")
        else:
            rows = np.fromfile(file, dtype, count)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"truncated or malformed: {str(error).split(';')[0]}") from None
    if len(rows) < count:
        raise ValueError(f"truncated: the header counts {counted} and the file holds {len(rows)}")
    return rows


def _rows_with_lists(file: BinaryIO, element: Element, text: bool) -> Iterator[tuple[object, ...]]:
    """Each row has its own length, so they are read one by one."""
    words, size = (word.decode("latin-1") for line in file for word in line.split()), _bytes_left(file)

    def values(dtype: np.dtype, count: int) -> np.ndarray:
        if not 0 <= count <= size:
            raise ValueError(f"a list of {element.name} has {count} items")
        if text:
            found = np.array(list(islice(words, count)), dtype)
        else:
            found = np.frombuffer(file.read(count * dtype.itemsize), dtype)
        if len(found) < count:
            raise ValueError(f"the file ends inside {element.name}")
        return found

    for _ in range(element.count):
        yield tuple(
            values(kinds[1], int(values(kinds[0], 1)[0])) if (kinds := element.lists.get(name)) else values(dtype, 1)[0]
            for name, dtype in element.fields
        )


def _write_rows_with_lists(file: BinaryIO, cloud: Cloud, text: bool) -> None:
    for row in cloud.rows:
        parts: list[np.ndarray] = []
        for name in cloud.properties:
            if name in cloud.lists:
                parts += np.array([len(row[name])], cloud.lists[name][0]), row[name]
            else:
                parts.append(np.array([row[name]], row.dtype[name]))
        if text:
            file.write(" ".join(str(value) for part in parts for value in part).encode() + b"\n")
        else:
            file.writelines(part.tobytes() for part in parts)


def write_ply(path: Path, cloud: Cloud) -> None:
    """Write binary, unless the cloud came as text with other elements, which are kept as they were."""
    text = cloud.layout == "ascii" and bool(cloud.earlier_data or cloud.later_data)
    layout = "binary_little_endian" if cloud.layout == "ascii" and not text else cloud.layout
    header = ["ply", f"format {layout} 1.0", *cloud.comments, *cloud.earlier_elements]
    header += [f"element vertex {len(cloud.rows)}", *property_lines(cloud.rows.dtype, cloud.lists)]
    header += [*cloud.later_elements, "end_header", ""]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode("latin-1") + cloud.earlier_data)
        if cloud.lists:
            _write_rows_with_lists(file, cloud, text)
        elif text:
            np.savetxt(file, cloud.rows, fmt="%s")
        else:
            file.write(np.ascontiguousarray(cloud.rows).view("u1").data)
        file.write(cloud.later_data)
