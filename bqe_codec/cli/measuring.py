"""`psnr` and `bdrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bqe_codec.cli.options import AsJson, BitDepth, components, show


def psnr(
    source: str,
    decoded: str,
    iwssim: Annotated[bool, Option("--iwssim", help="Also IW-SSIM on six projections.")] = False,
    bit_depth: BitDepth = None,
    as_json: AsJson = False,
) -> None:
    """Colour PSNR as pc_error gives it: the mean of the frames' dB. Both arguments are FRAMES."""
    from bqe_codec.frames.sequence import find_frames
    from bqe_codec.metrics.sequences import compare_frames

    figures = compare_frames(find_frames(source), find_frames(decoded), iwssim, bit_depth)
    extra = f"  IW-SSIM {figures['iwssim']:.5f}" if iwssim else ""
    show(figures, f"{components(figures, '.4f', ' dB')}{extra}  (frames: {figures['frames']})", as_json)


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
    show(figures, "\n".join(lines + [f"flagged: {flag}" for flag in figures["flags"]]), as_json)
