"""A run's results as Markdown, LaTeX, JSON and MPEG's CSV. Users' names stay text in each."""

import csv
import io
import re
from collections.abc import Iterator

from bqe_codec.evaluation.jobs import Result
from bqe_codec.evaluation.summary import Table, points_of, provenance_tables, variant_tables
from bqe_codec.frames.colour import COMPONENTS

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def sections(results: Result) -> Iterator[tuple[str, list[Table]]]:
    for variant in results["variants"]:
        yield variant, variant_tables(results, variant)
    yield "What produced these results", provenance_tables(results)


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|#~$!])", r"\\\1", text.replace("&", "&amp;").replace("<", "&lt;").replace("\n", " "))


def markdown_table(table: Table) -> str:
    rows = [
        map(_plain, table.header),
        ["---", *["---:"] * (len(table.header) - 1)],
        *(map(_plain, row) for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def markdown(results: Result) -> str:
    parts = [f"# {_plain(results['title'])}"]
    for heading, tables in sections(results):
        parts += [f"## {_plain(heading)}", *(f"{table.title}:\n\n{markdown_table(table)}" for table in tables)]
    for heading in ("failures", "notes"):
        if results[heading]:
            parts += [f"## {heading.title()}", "\n".join(f"- {_plain(line)}" for line in results[heading])]
    return "\n\n".join(parts) + "\n"


def latex(results: Result) -> str:
    escapes, lines = str.maketrans(_LATEX), []
    for heading, tables in sections(results):
        for table in tables:
            header, *rows = (
                " & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in (table.header, *table.rows)
            )
            lines += [
                r"\begin{table*}",
                r"\centering",
                rf"\caption{{{f'{heading}: {table.title}'.translate(escapes)}}}",
            ]
            lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\hline", header, r"\hline", *rows]
            lines += [r"\hline", r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join(lines)


def _cell(text: str) -> str:
    """A spreadsheet would take these for formulas."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def mpeg_csv(results: Result, variant: str, side: str) -> str:
    """The columns of the codecs' `collect-tmc13.pl`, whose `variant` is the rate point."""
    facts, rows = results["variants"][variant], []
    for name, points in points_of(results, variant).items():
        for point in points:
            own, frames = point[side], results["sequences"][name]["frames"]
            row = {f"dec.{c}-psnr": own["psnr"][c] for c in COMPONENTS} | {
                "dec.enc.match": "ok",  # a mismatch fails its job
                "dec.ext.maxrssk": own["decode_peak_bytes"] // 1024,
                "dec.ext.utime": round(own["decode_seconds"], 3),
                "dec.framecount": frames,
                "dec.numpoints": own["decoded_points"],
                "enc.bits": own["total_bits"],
                "enc.bits.colour": own["colour_bits"],
                "enc.bits.geometry": own["geometry_bits"],
                "enc.ext.bits": own["total_bits"],
                "enc.ext.maxrssk": own["encode_peak_bytes"] // 1024,
                "enc.ext.utime": round(own["encode_seconds"], 3),
                "src.framecount": frames,
                "src.numpoints": own["points"],
            }
            key = {
                "config": facts["condition"],
                "sequence": _cell(name),
                "variant": f"r{facts['qps'].index(point['qp']) + 1:02d}",
            }
            rows.append(key | dict(sorted(row.items())))
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]) if rows else [])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
