"""From a run's points to the paper's figures and tables."""

from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import Any

from bqe_codec.evaluation.jobs import Result
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.metrics.bdrate import Curve, CurveError, bd_delta
from bqe_codec.metrics.psnr import weighted

Figures = dict[str, Any]  # by group, then by column; None where there is no figure
AVERAGE = "Average"
_HEADINGS = {"y": "Y", "cb": "Cb", "cr": "Cr", "ycbcr": "YCbCr"}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def points_of(results: Result, variant: str) -> dict[str, list[Result]]:
    found: dict[str, list[Result]] = {}
    for point in results["points"]:
        if point["variant"] == variant:
            found.setdefault(point["sequence"], []).append(point)
    return found


def _gain(point: Result, component: str) -> float:
    before, after = (point[side]["psnr"][component] for side in ("anchor", "test"))
    return 0.0 if before == after else float(after - before)


def _bd_rates(points: list[Result], bits: str, where: str, notes: list[str]) -> dict[str, float | None]:
    rates: dict[str, float | None] = dict.fromkeys(_HEADINGS)
    for c in COMPONENTS:
        try:
            sides = ([point[side] for point in points] for side in ("anchor", "test"))
            delta = bd_delta(*(Curve([p[bits] for p in side], [p["psnr"][c] for p in side]) for side in sides))
            rates[c], remark = delta.rate, delta.flag
        except CurveError as error:
            remark = str(error)
        if remark:
            notes.append(f"{where}, {_HEADINGS[c]} on {bits.replace('_', ' ')}: {remark}")
    known = [rate for rate in rates.values() if rate is not None]
    return {**weighted(known)} if len(known) == len(COMPONENTS) else rates


def _figures(points: list[Result], where: str, notes: list[str]) -> Figures:
    def ratio(key: str) -> float:
        return float(sum(p["test"][key] for p in points) / max(sum(p["anchor"][key] for p in points), 1e-3))

    figures = {
        "gain": {c: fmean(_gain(point, c) for point in points) for c in _HEADINGS},
        "bd_rate": _bd_rates(points, "colour_bits", where, notes),
        "bd_rate_total": _bd_rates(points, "total_bits", where, notes),
        "luma_gain": {str(point["qp"]): _gain(point, "y") for point in points},
        "least_gain": {c: min(_gain(point, c) for point in points) for c in COMPONENTS},
        "time": {"encoder": ratio("encode_seconds"), "decoder": ratio("decode_seconds")},
    }
    if "iwssim" in points[0]["test"]:
        figures["iwssim"] = {side: fmean(point[side]["iwssim"] for point in points) for side in ("anchor", "test")}
    return figures


def summarise(results: Result) -> Result:
    """Each variant's figures by sequence, and their average. A sequence that lacks a QP has none."""
    summary: Result = {}
    notes: list[str] = []
    for variant, facts in results["variants"].items():
        sequences = {}
        for name, points in points_of(results, variant).items():
            if len(points) == len(facts["qps"]):
                sequences[name] = _figures(points, f"{variant}, {name}", notes)
            else:
                notes.append(f"{variant}, {name}: left out, since a job failed")
        average: Figures = {}
        for group, columns in next(iter(sequences.values()), {}).items():
            mean: Any = {"time": geometric_mean, "least_gain": min}.get(group, fmean)
            values = {column: [figures[group][column] for figures in sequences.values()] for column in columns}
            average[group] = {column: None if None in found else mean(found) for column, found in values.items()}
        summary[variant] = {"sequences": sequences, "average": average}
    return {"summary": summary, "notes": notes}


def _table(title: str, figures: Result, columns: list[tuple[str, str, str, str]]) -> Table:
    """`columns` are (heading, group, column, format)."""
    rows = [
        [
            name,
            *(
                "n/a" if (value := own[group][column]) is None else f"{value:{form}}"
                for _, group, column, form in columns
            ),
        ]
        for name, own in [*figures["sequences"].items(), (AVERAGE, figures["average"])]
    ]
    return Table(title, ["Sequence", *(column[0] for column in columns)], rows)


def variant_tables(results: Result, variant: str) -> list[Table]:
    figures = results["summary"][variant]
    if not figures["sequences"]:
        return []
    main = [(f"Gain {heading}", "gain", c, "+.3f") for c, heading in _HEADINGS.items()]
    main += [(f"BD {heading}", "bd_rate", c, "+.1f") for c, heading in _HEADINGS.items()]
    rates = [(f"QP {qp}", "luma_gain", qp, "+.3f") for qp in figures["average"]["luma_gain"]]
    rates += [(f"Least {_HEADINGS[c]}", "least_gain", c, "+.3f") for c in COMPONENTS]
    total = [(f"BD {heading}", "bd_rate_total", c, "+.1f") for c, heading in _HEADINGS.items()]
    total += [(f"{side.title()} time", "time", side, ".2f") for side in ("encoder", "decoder")]
    tables = [
        _table("Mean PSNR gain (dB) and BD-rate on colour bits (%)", figures, main),
        _table("Luma gain at each rate point, and each component's least gain (dB)", figures, rates),
        _table("BD-rate on total bits (%), and CPU time over the anchor's", figures, total),
    ]
    if "iwssim" in figures["average"]:
        columns = [(side.title(), "iwssim", side, ".4f") for side in ("anchor", "test")]
        tables.append(_table("IW-SSIM on six projections", figures, columns))
    return tables


def provenance_tables(results: Result) -> list[Table]:
    def settings(facts: Result) -> str:
        post = facts["model"] + (", known QP" if facts["known_qp"] else ", blind") if facts["enhance"] else "none"
        return (
            f"{facts['codec']}; {facts['condition']}; {' '.join([facts['mode'], *facts['tools']])}; post filter: {post}"
        )

    models = [[k, str(m["parameters"]), str(m["kmac_per_point"]), m["sha256"]] for k, m in results["models"].items()]
    software = {**results["software"], "device": results["device"], "threads a job": results["threads"]}
    return [
        Table(
            "Variants",
            ["Variant", "Settings"],
            [[name, settings(facts)] for name, facts in results["variants"].items()],
        ),
        Table("Models", ["Model", "Parameters", "kMAC a point", "SHA-256"], models),
        Table(
            "Codecs",
            ["Codec", "Family", "Version", "SHA-256"],
            [[k, *c.values()] for k, c in results["codecs"].items()],
        ),
        Table(
            "Sequences",
            ["Sequence", "Frames", "SHA-256"],
            [[k, *map(str, s.values())] for k, s in results["sequences"].items()],
        ),
        Table("Software", ["Name", "Version"], [[name, str(value)] for name, value in software.items()]),
    ]
