"""From a run's points to its gains, BD-rates and costs."""

import math
from collections.abc import Iterable
from statistics import fmean, geometric_mean
from typing import Any

from bqe_codec.evaluation.jobs import Result
from bqe_codec.evaluation.stored import SIDES
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.metrics.bdrate import Curve, CurveError, Delta, bd_delta
from bqe_codec.metrics.geometry import MEASURES
from bqe_codec.metrics.psnr import weighted

Figures = dict[str, Any]  # by group, then by column; None where there is no figure
COLOURS = (*COMPONENTS, "ycbcr")
HEADINGS = {"y": "Y", "cb": "Cb", "cr": "Cr", "ycbcr": "YCbCr", "d1": "D1", "d2": "D2"}
_PARTS = {"encoder": "encode", "decoder": "decode"}


def points_of(results: Result, variant: str) -> dict[str, list[Result]]:
    found: dict[str, list[Result]] = {}
    for point in results["points"]:
        if point["variant"] == variant:
            found.setdefault(point["sequence"], []).append(point)
    return found


def loses_geometry(points: Iterable[Result]) -> bool:
    return any(math.isfinite(point["anchor"]["psnr"].get("d1", math.inf)) for point in points)


def _gain(point: Result, component: str) -> float:
    before, after = (point[side]["psnr"][component] for side in SIDES)
    return 0.0 if before == after else float(after - before)


def _figures(points: list[Result], where: str, notes: list[str]) -> Figures:
    deltas: dict[tuple[str, str], Delta] = {}

    def bd_rate(bits: str, measure: str) -> float | None:
        anchor, test = (Curve([p[s][bits] for p in points], [p[s]["psnr"][measure] for p in points]) for s in SIDES)
        if anchor == test:  # as geometry's are, whatever their shape
            return 0.0
        try:
            delta = deltas[bits, measure] = bd_delta(anchor, test)
            rate, remark = delta.rate, delta.flag
        except CurveError as error:
            rate, remark = None, str(error)
        if remark:
            notes.append(f"{where}, {HEADINGS[measure]} on {bits.replace('_', ' ')}: {remark}")
        return rate

    def colour_rates(bits: str) -> Figures:
        rates = {c: bd_rate(bits, c) for c in COMPONENTS}
        known = [rate for rate in rates.values() if rate is not None]
        return weighted(known) if len(known) == len(COMPONENTS) else rates | {"ycbcr": None}

    def ratio(key: str, total: Any) -> float | None:
        if points[0]["anchor"][key] is None:
            return None
        return float(total(p["test"][key] for p in points) / max(total(p["anchor"][key] for p in points), 1e-3))

    figures: Figures = {
        "gain": {c: fmean(_gain(point, c) for point in points) for c in COLOURS},
        "bd_rate": colour_rates("colour_bits"),
        "bd_rate_total": colour_rates("total_bits"),
        "luma_gain": {str(point["qp"]): _gain(point, "y") for point in points},
        "luma_gain_by_rate": {point["rate"]: _gain(point, "y") for point in points},
        "least_gain": {c: min(_gain(point, c) for point in points) for c in COMPONENTS},
        "time": {name: ratio(f"{part}_seconds", sum) for name, part in _PARTS.items()},
        "memory": {name: ratio(f"{part}_peak_bytes", max) for name, part in _PARTS.items()},
    }
    if loses_geometry(points):
        figures["bd_rate_geometry"] = {measure: bd_rate("geometry_bits", measure) for measure in MEASURES}
        figures["bd_rate_total"] |= {measure: bd_rate("total_bits", measure) for measure in MEASURES}
        if any(_gain(point, measure) for point in points for measure in MEASURES):
            found = {measure: deltas.get(("geometry_bits", measure)) for measure in MEASURES}
            figures["bd_psnr_geometry"] = {measure: delta and delta.psnr for measure, delta in found.items()}
            figures["overlap_geometry"] = {measure: delta and 100 * delta.overlap for measure, delta in found.items()}
            figures["d1_gain_by_rate"] = {point["rate"]: _gain(point, "d1") for point in points}
            figures["least_gain"] |= {m: min(_gain(point, m) for point in points) for m in MEASURES}
    if "iwssim" in points[0]["test"]:
        figures["iwssim"] = {side: fmean(point[side]["iwssim"] for point in points) for side in SIDES}
    return figures


def _over(sequences: list[Figures], group: str, combine: Any) -> Figures:
    """A column that one sequence lacks has no figure."""
    columns = {column: None for figures in sequences for column in figures.get(group, ())}
    values = {column: [figures.get(group, {}).get(column) for figures in sequences] for column in columns}
    return {column: None if None in found else combine(found) for column, found in values.items()}


def summarise(results: Result) -> Result:
    """Each variant's figures by sequence, their average, and the least gains. An unfinished sequence has none."""
    summary: Result = {}
    notes: list[str] = []
    for variant, facts in results["variants"].items():
        sequences = {}
        for name, points in points_of(results, variant).items():
            if len(points) == len(facts["rates"][name]):
                sequences[name] = _figures(points, f"{variant}, {name}", notes)
            else:
                notes.append(f"{variant}, {name}: left out, since a job failed")
        found = list(sequences.values())
        groups = {group: None for figures in found for group in figures if group != "least_gain"}
        average = {g: _over(found, g, geometric_mean if g in ("time", "memory") else fmean) for g in groups}
        summary[variant] = {"sequences": sequences, "average": average, "least_gain": _over(found, "least_gain", min)}
    return {"summary": summary, "notes": notes}
