"""`bqe bdrate`: an anchor's rate tables against a test's."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.frames.sequence import naming
from bqe_codec.metrics.bdrate import Curve, CurveError, Delta, NotMonotoneError, bd_delta
from bqe_codec.metrics.psnr import weighted
from bqe_codec.metrics.rate_tables import GEOMETRY_BITS, RATES, Curves, Points, read_tables

Figures = dict[str, float | None]  # by component, and `ycbcr`; None where there is no figure
_NONE: Figures = dict.fromkeys((*COMPONENTS, "ycbcr"))


def _figures(values: Mapping[str, float | None]) -> Figures:
    known = [value for component in COMPONENTS if (value := values.get(component)) is not None]
    return {**_NONE, **(weighted(known) if len(known) == len(COMPONENTS) else values)}


def _mean(sequences: Iterable[Figures]) -> Figures:
    """Over all the sequences or not at all: a mean of some would be mistaken for it."""
    rows = list(sequences)
    known = {key: [value for row in rows if (value := row[key]) is not None] for key in COMPONENTS}
    return _figures({key: fmean(values) for key, values in known.items() if len(values) == len(rows)})


def _deltas(name: str, pair: tuple[Points, Points], rate: str, flags: list[str]) -> dict[str, Delta]:
    """A component whose curves have no figure is flagged, unless the fault shows that the tables are wrong."""
    deltas, faults = {}, []
    for component in COMPONENTS:
        if not all(component in points for points in pair):
            continue
        curves = [Curve(points[rate], points[component]) for points in pair]
        try:
            with naming(where := f"{name} {component}, {rate}".strip()):
                deltas[component] = delta = bd_delta(*curves)
        except CurveError as error:
            if component == "y" and not isinstance(error, NotMonotoneError):
                raise
            faults.append(str(error))
            continue
        if delta.flag:
            flags.append(f"{where}: {delta.flag}")
    flags += faults
    return deltas


def _compare(pairs: dict[str, tuple[Points, Points]], rate: str, flags: list[str]) -> dict[str, Any]:
    deltas = {name: _deltas(name, pair, rate, flags) for name, pair in pairs.items()}
    if not any(deltas.values()):
        raise CurveError(flags.pop() if flags else "the tables share no column of PSNR")
    rates = {name: _figures({key: delta.rate for key, delta in own.items()}) for name, own in deltas.items()}
    psnrs = {name: _figures({key: delta.psnr for key, delta in own.items()}) for name, own in deltas.items()}

    def entry(bd_rate: Figures, bd_psnr: Figures) -> dict[str, Any]:
        return {**bd_rate, "bd_psnr": None if bd_psnr == _NONE else bd_psnr}

    figures = entry(_mean(rates.values()), _mean(psnrs.values())) | {"rate": rate}
    return figures | ({"sequences": {name: entry(rates[name], psnrs[name]) for name in pairs}} if any(pairs) else {})


def _geometry(pairs: dict[str, tuple[Points, Points]], rate: str, measure: str, flags: list[str]) -> float | None:
    rates = []
    for name, pair in pairs.items():
        try:
            with naming(where := f"{name} {measure}, {rate}".strip()):
                delta = bd_delta(*(Curve(points[rate], points[measure]) for points in pair))
        except BqeError as error:
            flags.append(str(error))
            return None
        flags += [f"{where}: {delta.flag}"] if delta.flag else []
        rates.append(delta.rate)
    return fmean(rates)


def _read(anchor_path: Path, test_path: Path | None) -> list[Curves]:
    anchor = read_tables(anchor_path)
    if test_path is None or test_path.samefile(anchor_path):
        if test_path is None and len(anchor) == 1:
            raise BqeError(f"{anchor_path}: has no anchor and test side by side, so name the test's file too")
        return [anchor[0], anchor[-1]]
    test = read_tables(test_path)
    for path, tables in ((anchor_path, anchor), (test_path, test)):
        if len(tables) > 1:
            raise BqeError(f"{path}: has an anchor and a test side by side, so name it alone")
    return anchor + test


def _pairs(anchor: Curves, test: Curves) -> dict[str, tuple[Points, Points]]:
    if len(anchor) == len(test) == 1 and len({key[1] for key in (*anchor, *test)} - {""}) < 2:
        return {next(iter(test))[1]: (next(iter(anchor.values())), next(iter(test.values())))}
    if all(len({config for config, _ in curves}) == 1 for curves in (anchor, test)):
        anchor, test = ({("", key[1]): points for key, points in curves.items()} for curves in (anchor, test))
    if lacking := set(test) - set(anchor):
        raise BqeError(f"the anchor has no curve for {' '.join(min(lacking)).strip()!r}")
    return {" ".join(key).strip(): (anchor[key], points) for key, points in test.items()}


def compare_files(anchor_path: Path, test_path: Path | None = None) -> dict[str, Any]:
    """Mean BD-rate and BD-PSNR over the sequences, on colour bits and, where both sides have them, on total bits."""
    anchor, test = _read(anchor_path, test_path)
    with naming(both := f"{anchor_path} against {test_path}" if test_path else anchor_path):
        pairs = _pairs(anchor, test)
        curves = [points for pair in pairs.values() for points in pair]
        if not (rates := [rate for rate in RATES if all(rate in points for points in curves)]):
            raise BqeError("the tables have different rate columns, whose units may differ")
    flags: list[str] = []
    try:
        figures = _compare(pairs, rates[0], flags)
    except CurveError as error:
        raise BqeError(f"{both}: {error}") from None
    if rates[:2] == ["colour bits", "total bits"]:
        try:
            figures["total"] = _compare(pairs, rates[1], flags)
        except BqeError as error:
            flags.append(str(error))

    def all_have(kinds: Iterable[str]) -> list[str]:
        return [kind for kind in kinds if all(kind in points for points in curves)]

    if measures := [m for m in all_have(("d1", "d2")) if not curves[0].is_infinite(m)]:
        on = all_have((GEOMETRY_BITS, "total bits"))
        figures["geometry"] = {rate: {m: _geometry(pairs, rate, m, flags) for m in measures} for rate in on}
    return figures | {"flags": flags}
