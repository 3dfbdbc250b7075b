"""A run's results as Markdown and as MPEG's CSV. Users' names stay text in each."""

import csv
import io
import re

from bqe_codec.evaluation.jobs import Result
from bqe_codec.evaluation.summary import points_of
from bqe_codec.evaluation.tables import AVERAGE, Table, sections

_BD_GROUPS = {"geometry": "bd_rate_geometry", "colour": "bd_rate", "total": "bd_rate_total"}


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|#~$!])", r"\\\1", text.replace("&", "&amp;").replace("<", "&lt;").replace("\n", " "))


def markdown_table(table: Table) -> str:
    rule = ["---"] * table.words + ["---:"] * (len(table.header) - table.words)
    rows = [map(_plain, table.header), rule, *(map(_plain, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def markdown(results: Result) -> str:
    parts = [f"# {_plain(results['title'])}"]
    for section in sections(results):
        parts.append(f"## {_plain(section.heading)}")
        parts += [f"{_plain(table.title)}:\n\n{markdown_table(table)}" for table in section.all_tables]
    for heading in ("failures", "notes"):
        if results[heading]:
            parts += [f"## {heading.title()}", "\n".join(f"- {_plain(line)}" for line in results[heading])]
    return "\n\n".join(parts) + "\n"


def _cell(text: str) -> str:
    """A spreadsheet would take these for formulas."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(rows: list[Result]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), list({name: None for row in rows for name in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def mpeg_csv(results: Result, variant: str, side: str) -> str:
    """The columns of the codecs' `collect-tmc13.pl`, whose `variant` is the rate point."""
    facts, rows = results["variants"][variant], []
    for name, points in points_of(results, variant).items():
        for point in points:
            own, frames = point[side], results["sequences"][name]["frames"]
            row = {f"dec.{measure}-psnr": psnr for measure, psnr in own["psnr"].items() if measure != "ycbcr"} | {
                "dec.enc.match": "ok",  # a mismatch fails its job
                "dec.framecount": frames,
                "dec.numpoints": own["decoded_points"],
                "enc.bits": own["total_bits"],
                "enc.bits.colour": own["colour_bits"],
                "enc.bits.geometry": own["geometry_bits"],
                "enc.ext.bits": own["total_bits"],
                "src.framecount": frames,
                "src.numpoints": own["points"],
            }
            for part in ("enc", "dec"):
                row[f"{part}.ext.utime"] = round(own[f"{part}ode_seconds"], 3)
                row[f"{part}.ext.maxrssk"] = (peak := own[f"{part}ode_peak_bytes"]) and peak // 1024
            key = {"config": _cell(facts["condition"]), "sequence": _cell(name), "variant": _cell(point["rate"])}
            rows.append(key | dict(sorted(row.items())))
    return _csv(rows)


def bd_rate_csv(results: Result) -> str:
    """Every BD-rate in percent, by the bits that it counts and the PSNR that it holds equal."""
    rows = []
    for variant, summary in results["summary"].items():
        for name, figures in [*summary["sequences"].items(), (AVERAGE, summary["average"])]:
            row = {"test": variant, "config": results["variants"][variant]["condition"], "sequence": name}
            rates = {f"{bits}.{m}": r for bits, group in _BD_GROUPS.items() for m, r in figures.get(group, {}).items()}
            rows.append({column: _cell(text) for column, text in row.items()} | rates)
    return _csv(rows)
