"""`psnr` and `bdrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bqe_codec.cli.options import AsJson, BitDepth, components, show
from bqe_codec.errors import BqeError


def psnr(
    source: str,
    decoded: str,
    iwssim: Annotated[bool, Option("--iwssim", help="Also IW-SSIM on six projections.")] = False,
    geometry: Annotated[bool, Option("--geometry", help="Also D1 and D2.")] = False,
    peak: Annotated[float | None, Option(help="Of D1 and D2. [default: 1023 for a 10-bit source, and so on]")] = None,
    normals: Annotated[
        str | None, Option(metavar="FRAMES", help="The source with normals. [default: its own, or estimated]")
    ] = None,
    bit_depth: BitDepth = None,
    as_json: AsJson = False,
) -> None:
    """Colour PSNR as pc_error gives it: the mean of the frames' dB. Both arguments are FRAMES."""
    from bqe_codec.frames.sequence import find_frames
    from bqe_codec.metrics.sequences import Geometry, compare_frames

    if peak is not None and not 0 < peak < float("inf"):
        raise BqeError(f"--peak must be a positive number, not {peak:g}")
    how = Geometry(peak, find_frames(normals) if normals else None) if geometry or peak or normals else None
    figures = compare_frames(find_frames(source), find_frames(decoded), iwssim, bit_depth, how)
    parts = [components(figures, ".4f", " dB")] if "y" in figures else []
    parts += [f"IW-SSIM {figures['iwssim']:.5f}"] if iwssim else []
    parts += ["D1 {d1:.4f} dB  D2 {d2:.4f} dB  (peak: {peak:g})".format(**figures)] if how else []
    show(figures, "  ".join([*parts, f"(frames: {figures['frames']})"]), as_json)


def bdrate(
    anchor: Path,
    test: Annotated[Path | None, Argument(help="Not needed if ANCHOR has both side by side.")] = None,
    as_json: AsJson = False,
) -> None:
    """BD-rate and BD-PSNR between the rate tables in CSV files, by MPEG's PCHIP method."""
    from bqe_codec.metrics.comparison import compare_files

    figures, lines = compare_files(anchor, test), []
    for part in filter(None, (figures, figures.get("total"))):
        on = "" if part["rate"] == "rate" else f" on {part['rate']}"
        lines.append(f"BD-rate{on}:  {components(part, '+.2f', ' %')}")
        if len(sequences := part.get("sequences", {})) > 1:
            lines += [f"  {name}:  {components(own, '+.2f', ' %')}" for name, own in sequences.items()]
        lines.append(f"BD-PSNR{on}:  {components(part['bd_psnr'], '+.3f', ' dB') if part['bd_psnr'] else 'none'}")
    for rate, found in figures.get("geometry", {}).items():
        shown = (f"{key.upper()} {'none' if value is None else f'{value:+.2f} %'}" for key, value in found.items())
        lines.append(f"BD-rate on {rate}:  {'  '.join(shown)}")
    show(figures, "\n".join(lines + [f"flagged: {flag}" for flag in figures["flags"]]), as_json)
