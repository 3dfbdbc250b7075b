"""A run's results as tables of text, which each format then sets in its own way."""

from collections.abc import Iterator
from dataclasses import dataclass

from bqe_codec.evaluation.jobs import Result
from bqe_codec.evaluation.stored import SIDES
from bqe_codec.evaluation.summary import COLOURS, HEADINGS, Figures, loses_geometry, points_of
from bqe_codec.frames.colour import COMPONENTS
from bqe_codec.metrics.geometry import MEASURES

AVERAGE = "Average"
OVERVIEW = "All variants"
_TOOL_NAMES = {"predict": "virtual reference", "filter": "reference filter"}
_Column = tuple[str, str, str, str]  # heading, group, column, format


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    words: int = 1  # so many columns hold words, and the rest figures
    sums_up: bool = False  # in its last row


def _shown(value: object, form: str = "") -> str:
    return "n/a" if value is None else f"{value:{form}}"


def _cells(figures: Figures, columns: list[_Column]) -> list[str]:
    return [_shown(figures.get(group, {}).get(column), form) for _, group, column, form in columns]


def _bd(prefix: str, group: str, measures: tuple[str, ...]) -> list[_Column]:
    return [(f"{prefix} {HEADINGS[measure]}", group, measure, "+.1f") for measure in measures]


def _by_sequence(title: str, summary: Result, columns: list[_Column], last: tuple[str, Figures] | None = None) -> Table:
    named = [*summary["sequences"].items(), last or (AVERAGE, summary["average"])]
    rows = [[name, *_cells(figures, columns)] for name, figures in named]
    return Table(title, ["Sequence", *(column[0] for column in columns)], rows, sums_up=True)


def comparison_table(results: Result) -> Table:
    columns = [("Gain Y", "gain", "y", "+.3f"), *_bd("Colour", "bd_rate", COMPONENTS)]
    columns += _bd("Total", "bd_rate_total", ("y",))
    if loses_geometry(results["points"]):
        columns += _bd("Geometry", "bd_rate_geometry", MEASURES)
    rows = [
        [name, results["variants"][name]["condition"], str(len(own["sequences"])), *_cells(own["average"], columns)]
        for name, own in results["summary"].items()
    ]
    title = "Averages over the sequences: PSNR gain (dB), and BD-rate (%) on colour, total and geometry bits"
    return Table(title, ["Variant", "Condition", "Sequences", *(column[0] for column in columns)], rows, words=2)


def _tool_table(results: Result) -> Table:
    tools = {f"post filter {name}": facts for name, facts in results["models"].items()}
    tools |= {f"in-loop {_TOOL_NAMES[name]}": facts for name, facts in results["tools"].items()}
    rows = []
    for name, facts in tools.items():
        network, geometry = facts["kmac_per_point"], facts.get("geometry_kmac_per_point")
        counts = [_shown(kmac, ".1f") for kmac in (network, geometry, None if geometry is None else network + geometry)]
        rows.append(
            [name, _shown(facts.get("precision")), f"{facts['parameters']:,}", *counts, _shown(facts.get("delay"))]
        )
    header = ["Tool", "Precision", "Parameters", "Network", "Motion, recolouring", "In all", "Delay (frames)"]
    return Table("Complexity of each tool, with arithmetic in kMAC a point", header, rows, words=2)


def _cost_table(results: Result) -> Table:
    columns: list[_Column] = [
        (f"{part.title()} {cost}", cost, part, ".2f") for cost in ("time", "memory") for part in ("encoder", "decoder")
    ]
    rows = []
    for name, own in results["summary"].items():
        tests = [point["test"] for points in points_of(results, name).values() for point in points]
        peaks = [max((test[f"{part}_peak_bytes"] or 0 for test in tests), default=0) for part in ("encode", "decode")]
        rows.append([name, *_cells(own["average"], columns), *(_shown(peak / 1e6 or None, ".0f") for peak in peaks)])
    cpus = sorted({point[side].get("cpu", "a CPU not recorded") for point in results["points"] for side in SIDES})
    machine = f"{' and '.join(cpus)} (device {results['device']}, threads a job: {results['threads']})"
    header = ["Variant", *(column[0] for column in columns), "Encoder MB", "Decoder MB"]
    return Table(f"CPU time and peak memory over the anchor's, and the largest peak, on {machine}", header, rows)


def variant_tables(results: Result, variant: str) -> list[Table]:
    summary = results["summary"][variant]
    if not summary["sequences"]:
        return []
    average = summary["average"]
    main = [(f"Gain {HEADINGS[c]}", "gain", c, "+.3f") for c in COLOURS] + _bd("BD", "bd_rate", COLOURS)
    total = _bd("BD", "bd_rate_total", tuple(average["bd_rate_total"]))
    total += [(f"{side.title()} time", "time", side, ".2f") for side in ("encoder", "decoder")]
    rates = [(rate, "luma_gain_by_rate", rate, "+.3f") for rate in average["luma_gain_by_rate"]]
    least = [(HEADINGS[c], "least_gain", c, "+.3f") for c in summary["least_gain"]]
    tables = [
        _by_sequence("Mean PSNR gain (dB) and BD-rate on colour bits (%)", summary, main),
        _by_sequence("BD-rate on total bits (%), and CPU time over the anchor's", summary, total),
        _by_sequence("Luma gain at each rate point (dB)", summary, rates),
        _by_sequence("Least gain at any rate point (dB)", summary, least, ("Least", summary)),
    ]
    if "d1_gain_by_rate" in average:  # the geometry was restored
        columns = _bd("BD", "bd_rate_geometry", MEASURES)
        columns += [(f"Overlap {HEADINGS[m]}", "overlap_geometry", m, ".0f") for m in MEASURES]
        columns += [(f"BD-PSNR {HEADINGS[m]}", "bd_psnr_geometry", m, "+.2f") for m in MEASURES]
        gains = [(rate, "d1_gain_by_rate", rate, "+.2f") for rate in average["d1_gain_by_rate"]]
        tables[1:1] = [
            _by_sequence("BD-rate on geometry bits (%), the curves' overlap (%) and BD-PSNR (dB)", summary, columns),
            _by_sequence("D1 gain at each rate point (dB)", summary, gains),
        ]
    elif "bd_rate_geometry" in average:
        tables.insert(1, _by_sequence("BD-rate on geometry bits (%)", summary, _bd("BD", "bd_rate_geometry", MEASURES)))
    if "iwssim" in average:
        columns = [(side.title(), "iwssim", side, ".4f") for side in SIDES]
        tables.append(_by_sequence("IW-SSIM on six projections", summary, columns))
    return tables


def point_table(name: str, points: list[Result]) -> Table:
    """Absolute figures, which a mode that fell back to plain shows by having no side bits."""
    measures = [*COMPONENTS, *(MEASURES if loses_geometry(points) else ())]
    rows = [
        [
            *(point["rate"], side, str(point["qp"])),
            *(f"{point[side][f'{kind}_bits']:,}" for kind in ("geometry", "colour", "side", "total")),
            f"{point[side]['colour_bits'] / point[side]['points']:.4f}",
            *(f"{point[side]['psnr'][measure]:.3f}" for measure in measures),
        ]
        for point in points
        for side in SIDES
    ]
    header = ["Rate", "Coding", "QP", "Geometry", "Colour", "Side", "Total", "Colour bpp"]
    return Table(f"{name}: bits and PSNR (dB)", header + [HEADINGS[measure] for measure in measures], rows, words=2)


def _settings(facts: Result) -> list[str]:
    post = [facts["model"], "told the QP" if facts["known_qp"] else "blind"] if facts["enhance"] else ["none"]
    post += [f"delay {facts['delay']}"] if facts["enhance"] and facts.get("delay") is not None else []
    post += ["restores geometry"] if facts.get("restore_geometry") else []
    return [facts["codec"], facts["condition"], " ".join([facts["mode"], *facts["tools"]]), ", ".join(post)]


def _provenance_tables(results: Result) -> list[Table]:
    def listing(title: str, header: list[str], rows: Result) -> Table:
        cells = [[name, *(_shown(cell) for cell in row)] for name, row in rows.items()]
        return Table(title, header, cells, words=len(header))

    variants: Result = {name: _settings(facts) for name, facts in results["variants"].items()}
    keys = {"Frames": "frames", "Bits": "precision", "Normals": "normals", "As MPEG's": "mpeg_name"}
    sequences = {name: [facts.get(key) for key in keys.values()] for name, facts in results["sequences"].items()}
    hashes = {
        f"{kind.removesuffix('s')} {name}": [facts["sha256"]]
        for kind in ("codecs", "models", "sequences")
        for name, facts in results[kind].items()
    }
    versions = {name: [f"{facts['name']}: {facts['banner']}"] for name, facts in results["codecs"].items()}
    return [
        listing("Variants", ["Variant", "Codec", "Condition", "Mode", "Post filter"], variants),
        listing("Sequences", ["Sequence", *keys], sequences),
        listing("Software", ["Name", "Version"], versions | {k: [v] for k, v in results["software"].items()}),
        listing("Inputs", ["Input", "SHA-256"], hashes),
    ]


@dataclass(frozen=True)
class Section:
    heading: str
    tables: list[Table]
    sequences: dict[str, list[Result]]  # a variant's points

    @property
    def all_tables(self) -> list[Table]:
        return self.tables + [point_table(name, points) for name, points in self.sequences.items()]


def sections(results: Result) -> Iterator[Section]:
    overview = [comparison_table(results), _tool_table(results), _cost_table(results)]
    yield Section(OVERVIEW, [table for table in overview if table.rows], {})
    for variant in results["variants"]:
        yield Section(variant, variant_tables(results, variant), points_of(results, variant))
    yield Section("What produced these results", _provenance_tables(results), {})
