"""`encode` and `guide`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bqe_codec.cli.options import AsJson, BitDepth, CodecPath, Device, Frames, ModelName, Threads, show
from bqe_codec.errors import BqeError

if TYPE_CHECKING:
    from bqe_codec.stream.units import Survey

Stream = Annotated[Path, Option("-o", "--output", metavar="STREAM")]
Tools = Annotated[
    list[str] | None,
    Option(metavar="predict|filter", help="An in-loop tool. [default: predict in TMC13, filter in GeS-TM]"),
]
AlwaysSignal = Annotated[bool, Option("--always-signal", help="Use the mode even where it does not pay.")]
Precision = Annotated[int | None, Option(min=1, max=24, help="The source's geometry bits. [default: from the frames]")]


def _show_sizes(contents: "Survey", mode: str, as_json: bool) -> None:
    figures = {"frames": len(contents.frames), "points": sum(f.points for f in contents.frames), **contents.bits()}
    text = "{frames} frames: {total_bits} total bits, {colour_bits} colour bits ({side_bits} of them side information)"
    if mode != "plain" and not contents.side_bytes:
        text += f"\n{mode} coding did not pay here, so the stream is plain"
    show(figures, text.format(**figures), as_json)


def encode(
    frames: Frames,
    stream: Stream,
    qp: Annotated[int | None, Option(help="The colour QP. [default: the rate point's]")] = None,
    rate: Annotated[str | None, Option(metavar="r01..", help="One of the condition's rate points.")] = None,
    codec: CodecPath = None,
    mode: Annotated[str, Option(metavar="plain|guided|in-loop")] = "plain",
    recon: Annotated[
        str | None, Option(metavar="OUT", help="Write the reconstruction, before the post filter.")
    ] = None,
    condition: Annotated[
        str, Option(metavar="NAME|FILE.cfg", help="A preset such as c2-octree-inter, a cfg file, or a folder of them.")
    ] = "c1-inter",
    precision: Precision = None,
    bit_depth: BitDepth = None,
    option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="One more option for the encoder.")] = None,
    tool: Tools = None,
    always_signal: AlwaysSignal = False,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Encode frames under a test condition."""
    from bqe_codec.frames.sequence import find_frames
    from bqe_codec.hosts import cfg_files, modes
    from bqe_codec.hosts.binary import Codec
    from bqe_codec.plugin.environment import FilterSettings

    if malformed := [text for text in option or () if "=" not in text]:
        raise BqeError(f"--option takes NAME=VALUE, not {malformed[0]!r}")
    coding, *others = cfg_files.find_conditions(condition)
    if others:
        raise BqeError(
            f"{condition}: holds {len(others) + 1} conditions; name the folder of one, such as {coding.name}"
        )
    coding = coding.with_options(dict(text.lstrip("-").split("=", 1) for text in option or ()))
    settings, tools = FilterSettings(model, device, threads), tuple(tool or ())
    job = modes.Encoding(
        Codec.at(codec), coding, qp, mode, settings, tools, always_signal, rate=rate, bit_depth=bit_depth
    )
    _show_sizes(modes.encode(job, find_frames(frames), stream, recon, precision), mode, as_json)


def guide(
    stream: Path,
    source: Annotated[str, Option(metavar="FRAMES", help="The frames that the stream codes.")],
    out: Stream,
    codec: CodecPath = None,
    period: Annotated[int, Option(min=1, help="Frames between the stream's random access points.")] = 32,
    bit_depth: BitDepth = None,
    always_signal: AlwaysSignal = False,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Add guidance for the post filter to a stream that is already coded."""
    from bqe_codec.frames.sequence import find_frames
    from bqe_codec.hosts import modes
    from bqe_codec.hosts.binary import Codec
    from bqe_codec.plugin.environment import FilterSettings

    settings, files = FilterSettings(model, device, threads), find_frames(source)
    contents = modes.guide(Codec.at(codec), stream, files, out, settings, period, always_signal, bit_depth)
    _show_sizes(contents, "guided", as_json)
