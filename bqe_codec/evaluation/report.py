"""Writing a run's outputs, among them one self-contained HTML page."""

from pathlib import Path

from jinja2 import Environment, PackageLoader

from bqe_codec.evaluation import plots
from bqe_codec.evaluation.formats import bd_rate_csv, markdown, mpeg_csv
from bqe_codec.evaluation.jobs import Result
from bqe_codec.evaluation.latex import latex
from bqe_codec.evaluation.names import FileNames
from bqe_codec.evaluation.stored import SIDES
from bqe_codec.evaluation.tables import point_table, sections
from bqe_codec.frames.atomic import write_whole


def _page(results: Result) -> str:
    templates = Environment(loader=PackageLoader("bqe_codec", "evaluation"), autoescape=True)
    template = templates.get_template("report.html.jinja")
    return template.render(results=results, sections=list(sections(results)), plots=plots, point_table=point_table)


def without_pictures(results: Result) -> Result:
    def bare(point: Result) -> Result:
        return point | {side: {k: v for k, v in point[side].items() if k != "pictures"} for side in SIDES}

    return results | {"points": [bare(point) for point in results["points"]]}


def write_reports(results: Result, folder: Path) -> None:
    texts = {"results.md": markdown(results), "results.tex": latex(results), "report.html": _page(results)}
    texts["csv/bd-rates.csv"], names = bd_rate_csv(results), FileNames()
    for variant in results["variants"]:
        texts |= {f"csv/{names.of(variant, variant)}.{side}.csv": mpeg_csv(results, variant, side) for side in SIDES}
    for name, text in texts.items():
        write_whole(folder / name, text)
