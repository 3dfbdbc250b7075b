"""The report's plots, as PNG in base 64."""

import base64
import io
import textwrap
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from bqe_codec.evaluation.jobs import Result
from bqe_codec.evaluation.summary import HEADINGS, loses_geometry
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.metrics.geometry import MEASURES

_WIDTH = 10
_STYLES: Result = {
    "anchor": {"color": "#777", "marker": "s", "markersize": 4, "linestyle": "--"},
    "test": {"color": "#0b62c4", "marker": "o", "markersize": 4},
}
_BARS = {"y": "#0b62c4", "cb": "#5fb3a1", "cr": "#d9822b"}


def _png(figure: Figure) -> str:
    with warnings.catch_warnings(action="ignore"):  # lossless points are off the chart, and fonts lack some letters
        figure.savefig(file := io.BytesIO(), format="png", dpi=120)
    return base64.b64encode(file.getvalue()).decode()


def comparison_plot(results: Result) -> str | None:
    """Each variant's average BD-rates on colour bits."""
    rates = {name: own["average"].get("bd_rate", {}) for name, own in results["summary"].items()}
    if not (rates := {name: own for name, own in rates.items() if any(own.get(c) is not None for c in COMPONENTS)}):
        return None
    figure = Figure(figsize=(_WIDTH, 1.1 + 0.55 * len(rates)), layout="constrained")
    axes = figure.subplots()
    for place, (component, colour) in enumerate(_BARS.items()):
        values = np.array([own[component] for own in rates.values()], float)
        bars = axes.barh(
            np.arange(len(rates)) + (place - 1) * 0.28, values, 0.28, color=colour, label=HEADINGS[component]
        )
        axes.bar_label(bars, fmt="%+.1f", padding=3, fontsize=8)
    axes.set_yticks(range(len(rates)), [textwrap.fill(name, 44, max_lines=2) for name in rates], parse_math=False)
    axes.set(xlabel="BD-rate on colour bits (%); negative is a saving", ylim=(len(rates) - 0.5, -0.5), xmargin=0.08)
    axes.axvline(0, color="#333", linewidth=0.8)
    axes.set_axisbelow(True)
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return _png(figure)


def _rate_curves(axes: Axes, points: list[Result], kind: str, measure: str) -> None:
    for side, style in _STYLES.items():
        rates = [point[side][f"{kind}_bits"] / point[side]["points"] for point in points]
        axes.semilogx(rates, [point[side]["psnr"][measure] for point in points], label=side, **style)
    decades = np.log10(max(rates) / min(rates))
    axes.xaxis.set_major_locator(
        MaxNLocator(4)
        if decades < 0.7
        else LogLocator(subs=(1, 2, 5) if decades < 1.6 else (1, 3) if decades < 2.6 else (1,))
    )
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel=f"{kind} bits a source point", ylabel=f"{HEADINGS[measure]} PSNR (dB)")
    axes.grid(alpha=0.3)


def rate_plot(points: list[Result]) -> str:
    panels = [("colour", component) for component in COMPONENTS]
    if loses_geometry(points):
        panels += [("total", "y"), *(("geometry", measure) for measure in MEASURES)]
    figure = Figure(figsize=(_WIDTH, len(panels) * 0.95), layout="constrained")
    for axes, panel in zip(figure.subplots(len(panels) // 3, 3, squeeze=False).flat, panels, strict=True):
        _rate_curves(axes, points, *panel)
    figure.axes[0].legend()
    return _png(figure)


def frame_plot(points: list[Result]) -> str:
    """Luma PSNR, frame by frame, at each rate point."""
    figure = Figure(figsize=(_WIDTH, 3.2), layout="constrained")
    axes = figure.subplots()
    for point in points:
        for side, style in _STYLES.items():
            lumas = [frame[0] for frame in point[side]["frame_psnr"]]
            axes.plot(
                lumas, label=side if point is points[0] else None, **style | {"markersize": 3 * (len(lumas) < 65)}
            )
        place: Result = {"xytext": (6, 0), "textcoords": "offset points", "va": "center", "parse_math": False}
        axes.annotate(point["rate"], (len(lumas) - 1, lumas[-1]), **place)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="frame", ylabel="Y PSNR (dB)")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return _png(figure)
