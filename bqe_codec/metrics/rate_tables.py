"""Rate and PSNR points from CSV: MPEG's columns, which `bqe ctc` writes too, or `rate,y,cb,cr`."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.frames.sequence import naming
from bqe_codec.metrics.bdrate import Curve, bd_delta
from bqe_codec.metrics.psnr import weighted
from bqe_codec.text import read_text

_RATES = {"colour bits": "enc.bits.colour", "total bits": "enc.bits", "rate": "rate"}
_COLUMNS = {f"dec.{c}-psnr": c for c in COMPONENTS} | {c: c for c in COMPONENTS} | {v: k for k, v in _RATES.items()}
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand or one?

Points = dict[str, list[float]]  # by component, or by a key of _RATES


def _table(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, wherever it stands and whatever separates it, and the numbered rows below."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise BqeError(f"line {reader.line_num}: {error}") from None
        for at, (_, row) in enumerate(rows):
            header = [_COLUMNS.get(cell.lower(), cell.lower()) for cell in row]
            if set(COMPONENTS) <= set(header) and set(_RATES) & set(header):
                return header, [(n, cells) for n, cells in rows[at + 1 :] if any(cells) and cells != row]
    raise BqeError(
        "has no header with rate,y,cb,cr, nor with MPEG's enc.bits.colour and dec.y-psnr, dec.cb-psnr, dec.cr-psnr"
    )


def _numbers(name: str, cells: list[tuple[int, str]], comma_is_decimal: bool) -> list[float]:
    values = []
    for line, cell in cells:
        other_mark = ("." if comma_is_decimal else ",") in cell
        try:
            if "_" in cell or (other_mark and (name in _RATES or not _GROUPED.fullmatch(cell))):
                raise ValueError
            values.append(float(cell.replace(",", ".")))
        except ValueError:
            raise BqeError(
                f"line {line}: {name} is {cell!r}; write a plain number, without units or thousands separators"
            ) from None
    return values


def read_points(path: Path) -> dict[tuple[str, str], Points]:
    """Each curve's points, under its `config` and `sequence` if the file has such columns."""
    text = read_text(path)
    with naming(path):
        header, rows = _table(text)
        wanted = [name for name in header if name in (*COMPONENTS, *_RATES)]
        if len(set(wanted)) < len(wanted):
            raise BqeError("has the same column twice")
        groups: dict[tuple[str, str], list[tuple[int, dict[str, str]]]] = defaultdict(list)
        for line, cells in rows:
            if cells[0].startswith("#"):
                continue
            if any(cells[len(header) :]):
                raise BqeError(f"line {line}: has more cells than the header")
            row = dict(zip(header, cells, strict=False))
            groups[row.get("config", ""), row.get("sequence", "")].append((line, row))
        if not groups:
            raise BqeError("has no rows below its header")
        # A PSNR is never in the thousands, so it shows which mark is the decimal one.
        comma = any("," in row.get(c, "") for group in groups.values() for _, row in group for c in COMPONENTS)
        return {
            key: {name: _numbers(name, [(line, row.get(name, "")) for line, row in group], comma) for name in wanted}
            for key, group in groups.items()
        }


def _compare(pairs: dict[str, tuple[Points, Points]], rate: str, flags: list[str]) -> dict[str, Any]:
    sequences: dict[str, Any] = {}
    for name, (anchor, test) in pairs.items():
        deltas = []
        for component in COMPONENTS:
            with naming(where := f"{name} {component}".strip()):
                deltas.append(bd_delta(*(Curve(points[rate], points[component]) for points in (anchor, test))))
            if deltas[-1].flag:
                flags.append(f"{where}, {rate}: {deltas[-1].flag}")
        psnrs = [delta.psnr for delta in deltas if delta.psnr is not None]
        sequences[name] = weighted(delta.rate for delta in deltas) | {
            "bd_psnr": weighted(psnrs) if len(psnrs) == 3 else None
        }
    psnr = [figures["bd_psnr"] for figures in sequences.values()]
    return {
        **weighted(fmean(figures[c] for figures in sequences.values()) for c in COMPONENTS),
        "bd_psnr": weighted(fmean(figures[c] for figures in psnr) for c in COMPONENTS) if all(psnr) else None,
        "rate": rate,
        **({"sequences": sequences} if any(sequences) else {}),
    }


def compare_files(anchor_path: Path, test_path: Path) -> dict[str, Any]:
    """Mean BD-rate and BD-PSNR over the files' sequences, on colour bits and, where both have them, on total bits."""
    anchor, test = read_points(anchor_path), read_points(test_path)
    with naming(f"{anchor_path} against {test_path}"):
        if len(anchor) == len(test) == 1 and len({key[1] for key in (*anchor, *test)} - {""}) < 2:
            pairs = {next(iter(test))[1]: (next(iter(anchor.values())), next(iter(test.values())))}
        else:
            if all(len({config for config, _ in curves}) == 1 for curves in (anchor, test)):
                anchor, test = ({("", key[1]): points for key, points in curves.items()} for curves in (anchor, test))
            if lacking := set(test) - set(anchor):
                raise BqeError(f"the anchor has no curve for {' '.join(min(lacking)).strip()!r}")
            pairs = {" ".join(key).strip(): (anchor[key], points) for key, points in test.items()}
        first = next(iter(pairs.values()))
        if not (rates := [rate for rate in _RATES if all(rate in points for points in first)]):
            raise BqeError("the files have different rate columns, whose units may differ")
        flags: list[str] = []
        figures = _compare(pairs, rates[0], flags)
        if rates[:2] == ["colour bits", "total bits"]:
            try:
                figures["total"] = _compare(pairs, rates[1], flags)
            except BqeError as error:
                flags.append(f"total bits: {error}")
        return figures | {"flags": flags}
