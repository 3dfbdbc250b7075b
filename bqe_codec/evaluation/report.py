"""Writing a run's outputs, among them one self-contained HTML page."""

import base64
import io
import re
import warnings
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from bqe_codec.evaluation.formats import latex, markdown, mpeg_csv, sections
from bqe_codec.evaluation.jobs import Result
from bqe_codec.evaluation.summary import points_of
from bqe_codec.frames.atomic import write_whole
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.text import to_json

OUTPUTS = ("results.json", "results.md", "results.tex", "report.html")


def _plot(points: list[Result]) -> str:
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, component in zip(figure.subplots(1, 3), COMPONENTS, strict=True):
        for side, style in (
            ("anchor", {"color": "#777", "marker": "s"}),
            ("test", {"color": "#0b62c4", "marker": "o"}),
        ):
            rates = [point[side]["colour_bits"] / point[side]["points"] for point in points]
            axes.semilogx(
                rates, [point[side]["psnr"][component] for point in points], label=side, markersize=4, **style
            )
        axes.set(xlabel="colour bits a point", ylabel=f"{component.title()} PSNR (dB)")
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(alpha=0.3)
        axes.legend()
    with warnings.catch_warnings(action="ignore"):  # lossless points are off the chart
        figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return base64.b64encode(file.getvalue()).decode()


def _page(results: Result) -> str:
    views = {
        variant: [
            {"name": name, "plot": _plot(points), "point": points[(len(points) - 1) // 2]}
            for name, points in points_of(results, variant).items()
        ]
        for variant in results["variants"]
    }
    templates = Environment(loader=PackageLoader("bqe_codec", "evaluation"), autoescape=True)
    parts = list(zip(sections(results), [*views.values(), []], strict=True))
    return templates.get_template("report.html.jinja").render(results=results, parts=parts)


def without_pictures(results: Result) -> Result:
    def bare(point: Result) -> Result:
        return point | {side: {k: v for k, v in point[side].items() if k != "pictures"} for side in ("anchor", "test")}

    return results | {"points": [bare(point) for point in results["points"]]}


def write_reports(results: Result, folder: Path) -> None:
    texts = (to_json(without_pictures(results)), markdown(results), latex(results), _page(results))
    for name, text in zip(OUTPUTS, texts, strict=True):
        write_whole(folder / name, text)
    taken: set[str] = set()
    for variant in results["variants"]:
        stem = re.sub(r"[^\w-]+", "-", variant).strip("-")[:50] or "variant"
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        for side in ("anchor", "test"):
            write_whole(folder / "csv" / f"{stem}.{side}.csv", mpeg_csv(results, variant, side))
