"""`decode` and `enhance`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bqe_codec.cli.options import (
    AsJson,
    BitDepth,
    CodecPath,
    Delay,
    Device,
    Frames,
    KnownQp,
    Log,
    ModelName,
    Out,
    RestorationModel,
    RestoreGeometry,
    Threads,
    show,
)


def _written(paths: list[Path], as_json: bool) -> None:
    text = f"wrote {paths[0]}" if len(paths) == 1 else f"wrote {len(paths)} frames, {paths[0]} to {paths[-1].name}"
    show({"frames": len(paths), "files": [str(path) for path in paths]}, text, as_json)


def decode(
    stream: Path,
    out: Out,
    codec: CodecPath = None,
    no_enhance: Annotated[
        bool, Option("--no-enhance", help="Turn off the post filter; in-loop tools still run.")
    ] = False,
    known_qp: KnownQp = True,
    delay: Delay = None,
    log: Log = None,
    restore_geometry: RestoreGeometry = False,
    restoration_model: RestorationModel = None,
    first_frame: Annotated[int, Option(min=0, help="The first output frame's number.")] = 0,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Decode and enhance a stream, in the codec's own process."""
    from bqe_codec.frames.atomic import refuse_overwrite
    from bqe_codec.hosts import decoder
    from bqe_codec.hosts.binary import Codec
    from bqe_codec.plugin.environment import FilterSettings

    settings = FilterSettings(
        model,
        device,
        threads,
        known_qp,
        not no_enhance,
        delay=delay,
        log=log,
        restore_geometry=restore_geometry,
        restoration_model=restoration_model,
    )
    refuse_overwrite([stream], [log] if log else [])
    _written(decoder.decode(Codec.at(codec), stream, out, settings, first_frame)[0], as_json)


def enhance(
    frames: Frames,
    out: Out,
    delay: Delay = None,
    bit_depth: BitDepth = None,
    restore_geometry: RestoreGeometry = False,
    restoration_model: RestorationModel = None,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Enhance frames that are already decoded."""
    from bqe_codec.frames.sequence import find_frames

    files = find_frames(frames)
    from bqe_codec.postfilter.enhancer import Enhancer
    from bqe_codec.postfilter.files import enhance_files

    enhancer = Enhancer(
        model,
        device,
        threads,
        delay=delay,
        bit_depth=bit_depth,
        restore_geometry=restore_geometry,
        restoration_model=restoration_model,
    )
    _written(enhance_files(files, out, enhancer), as_json)
