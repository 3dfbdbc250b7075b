"""`encode`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bqe_codec.cli.options import AsJson, CodecPath, Device, Frames, ModelName, Threads, show
from bqe_codec.errors import BqeError


def encode(
    frames: Frames,
    stream: Annotated[Path, Option("-o", "--output", metavar="STREAM")],
    qp: Annotated[int, Option(help="The colour QP.")],
    codec: CodecPath = None,
    mode: Annotated[str, Option(metavar="plain|guided|in-loop")] = "plain",
    recon: Annotated[
        str | None, Option(metavar="OUT", help="Write the reconstruction, before the post filter.")
    ] = None,
    condition: Annotated[str, Option(help="c1-inter, c1-intra or c1-lifting.")] = "c1-inter",
    option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="One more option for the encoder.")] = None,
    tool: Annotated[
        list[str] | None,
        Option(metavar="predict|filter", help="An in-loop tool. [default: predict in TMC13, filter in GeS-TM]"),
    ] = None,
    always_signal: Annotated[bool, Option("--always-signal", help="Use the mode even where it does not pay.")] = False,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Encode frames under a test condition."""
    from bqe_codec.frames.sequence import find_frames
    from bqe_codec.hosts import conditions, modes
    from bqe_codec.hosts.binary import Codec
    from bqe_codec.plugin.environment import FilterSettings

    if malformed := [text for text in option or () if "=" not in text]:
        raise BqeError(f"--option takes NAME=VALUE, not {malformed[0]!r}")
    coding = conditions.condition(condition).with_options(dict(text.lstrip("-").split("=", 1) for text in option or ()))
    settings = FilterSettings(model, device, threads)
    job = modes.Encoding(Codec.at(codec), coding, qp, mode, settings, tuple(tool or ()), always_signal)
    contents = modes.encode(job, find_frames(frames), stream, recon)
    figures = {
        "frames": len(contents.frames),
        "points": sum(frame.points for frame in contents.frames),
        **contents.bits(),
    }
    text = "{frames} frames: {total_bits} total bits, {colour_bits} colour bits ({side_bits} of them side information)"
    unused = (
        f"\n{mode} coding did not pay here, so the stream is plain"
        if mode != "plain" and not contents.side_bytes
        else ""
    )
    show(figures, text.format(**figures) + unused, as_json)
