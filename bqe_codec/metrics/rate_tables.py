"""Rate and PSNR points from CSV, under the headings of MPEG's scripts, of pc_error and of published results."""

import csv
import io
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.frames.sequence import naming
from bqe_codec.text import read_text

# What a column holds, and its headings as `_heading` spells them. Where a file has several, the earlier one counts:
# beside a column of bits, `rate` is often the rate point's number.
RATES = {
    "colour bits": ("encbitscolour", "colourbits", "colorbits"),
    "total bits": ("encbits", "totalbits"),
    "bpp": ("bppatt", "bppattr", "bppcolour", "bppcolor", "colourbpp", "colorbpp", "bpp", "bpip", "bpov"),
    **{unit: (unit,) for unit in ("bits", "bytes", "kbps", "mbps")},
    "rate": ("rate", "bitrate"),
}
_PSNRS = {"y": ("y", "luma", "c0psnrf", "psnr"), "cb": ("cb", "u", "c1psnrf"), "cr": ("cr", "v", "c2psnrf")}
_PSNRS |= {"d1": ("d1",), "d2": ("d2",)}
GEOMETRY_BITS = "geometry bits"
_OTHER_RATES = {GEOMETRY_BITS: ("encbitsgeometry", "geometrybits")}
_LABELS = {"config": ("config",), "sequence": ("sequence",), "name": ("seq", "name", "filename")}
_SIDES = dict.fromkeys(("a", "anchor", "ref", "reference", "baseline"), 0)
_SIDES |= dict.fromkeys(("b", "test", "tested", "proposed", "ours"), 1)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?")  # such as #N/A

Row = tuple[int, list[str]]  # a line's number and its cells
Columns = dict[str, int]


def _heading(cell: str) -> tuple[int | None, str]:
    """The side that a heading names, if any, and the rest of it without case, punctuation or idle words."""
    words, side = re.findall(r"[a-z0-9]+", cell.lower()), None
    for at in (0, -1):
        if len(words) > 1 and side is None and words[at] in _SIDES:
            side = _SIDES[words.pop(at)]
    for idle in ("dec", "db", "psnr", "bitrate", "rate"):
        words = [word for word in words if word != idle] or words
    return side, re.sub(r"^psnr(?=.)|(?<=.)psnr$", "", "".join(words))


def _columns(header: list[str], above: list[str]) -> list[Columns]:
    """Where each quantity stands: for one table, for an anchor and a test side by side, or not at all."""
    places: dict[str, list[tuple[int | None, int]]] = defaultdict(list)
    for at, (side, name) in enumerate(map(_heading, header)):
        places[name].append((side, at))
    # Without a side in the headings, the left is the anchor unless the row above says otherwise.
    left = next((_SIDES[word] for word in re.findall(r"[a-z]{2,}", " ".join(above).lower()) if word in _SIDES), 0)
    sides: list[Columns] = [{}, {}]
    for kind, names in (RATES | _OTHER_RATES | _PSNRS | _LABELS).items():
        found = next((places[name] for name in names if name in places), [])
        if len(found) > 2 and kind not in _LABELS:
            raise BqeError(f"has {len(found)} columns of {kind}, and an anchor and a test make two")
        for order, (side, at) in enumerate(found[:2]):
            for own in (side,) if side is not None else (order ^ left,) if len(found) > 1 else (0, 1):
                sides[own][kind] = at
    sides = [side for side in sides if "y" in side and set(side) & set(RATES)]
    if len(sides) == 2 and sides[0]["y"] == sides[1]["y"]:
        if any(sides[0].get(kind) != sides[1].get(kind) for kind in RATES | _PSNRS):
            raise BqeError("has the same column twice")
        return sides[:1]
    return sides


def _data(header: list[str], rows: list[Row]) -> list[Row]:
    """The rows without blanks, comments, repeats of the header, and a row of units below it."""
    data: list[Row] = []
    for line, cells in rows:
        comment = cells and cells[0].startswith("#") and not (_SPREADSHEET_ERROR.fullmatch(cells[0]) and any(cells[1:]))
        units = not data and not re.search(r"\d", "".join(cells)) and any(cells[1:])
        if any(cells) and cells != header and not comment and not units:
            if any(cells[len(header) :]):
                raise BqeError(f"line {line}: has more cells than the header")
            data.append((line, cells + [""] * len(header)))
    return data


def _tables(text: str) -> tuple[list[Columns], list[Row]]:
    """The header, wherever it stands and whatever separates it, and the rows below."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise BqeError(f"line {reader.line_num}: {error}") from None
        for at, (_, header) in enumerate(rows):
            if sides := _columns(header, rows[at - 1][1] if at else []):
                return sides, _data(header, rows[at + 1 :])
    raise BqeError("has no header with a rate and a luma PSNR, such as rate,y,cb,cr or enc.bits.colour,dec.y-psnr")


@dataclass(frozen=True)
class Points:
    """One curve's rows. Only the columns that a comparison asks for need to hold numbers."""

    path: Path
    columns: Columns
    rows: list[Row]
    comma_is_decimal: bool

    def __contains__(self, kind: str) -> bool:
        return kind in self.columns and any(cells[self.columns[kind]] for _, cells in self.rows)

    def is_infinite(self, kind: str) -> bool:
        """As D1 is where geometry is lossless."""
        return all(cells[self.columns[kind]].lower() == "inf" for _, cells in self.rows)

    def __getitem__(self, kind: str) -> list[float]:
        mark, other = ",." if self.comma_is_decimal else ".,"
        cells = [(line, re.sub(r"(?<=\d)[\s'](?=\d{3})", "", row[self.columns[kind]])) for line, row in self.rows]
        grouped = re.compile(rf"[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d+)?")
        # 1,234 may be a thousand or one, unless it counts bits, or its column also has 1,234.5 or 1,234,567.
        settled = kind.endswith(("bits", "bytes"))
        settled |= any(grouped.fullmatch(cell) and (mark in cell or cell.count(other) > 1) for _, cell in cells)
        values = []
        for line, cell in cells:
            plain = cell.replace(other, "") if settled and grouped.fullmatch(cell) else cell
            try:
                if "_" in plain or (other in plain and kind not in _PSNRS):
                    raise ValueError
                values.append(float(plain.replace(",", ".")))
            except ValueError:
                raise BqeError(
                    f"{self.path}: line {line}: {kind} is {cell!r};"
                    " write a plain number, without units or thousands separators"
                ) from None
        return values


Curves = dict[tuple[str, str], Points]  # by config and sequence, which are empty if the file has no such columns


def _labels(rows: list[Row], column: int | None) -> list[str]:
    """A spreadsheet saves merged cells as one label and then blanks."""
    labels = [""]
    for _, cells in rows:
        labels.append(("" if column is None else cells[column]) or labels[-1])
    return labels[1:]


def _curves(path: Path, columns: Columns, rows: list[Row]) -> Curves:
    rows = [row for row in rows if any(row[1][at] for kind, at in columns.items() if kind not in _LABELS)]
    if not rows:
        raise BqeError("has no rows below its header")
    configs, sequences, names = (_labels(rows, columns.get(kind)) for kind in _LABELS)
    if "sequence" not in columns and 1 < len(set(names)) < len(names):  # or else they name the file, or its rows
        sequences = names
    # A PSNR is never in the thousands, so it shows which mark is the decimal one.
    comma = any("," in cells[at] for _, cells in rows for kind, at in columns.items() if kind in _PSNRS)
    curves: Curves = {}
    for key, row in zip(zip(configs, sequences, strict=True), rows, strict=True):
        curves.setdefault(key, Points(path, columns, [], comma)).rows.append(row)
    return curves


def read_tables(path: Path) -> list[Curves]:
    """The file's one table, or its anchor and its test."""
    text = read_text(path)
    with naming(path):
        sides, rows = _tables(text)
        return [_curves(path, columns, rows) for columns in sides]
