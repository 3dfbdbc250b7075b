"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Frames = Annotated[str, Argument(metavar="FRAMES", help="A folder, a quoted glob, a %04d pattern or one PLY file.")]
Out = Annotated[str, Option("-o", "--output", metavar="OUT", help="A folder or a %04d pattern.")]
CodecPath = Annotated[str | None, Option("--codec", envvar="BQE_CODEC", metavar="BIN", help="The tmc3 binary.")]
ModelName = Annotated[
    str, Option("--model", metavar="NAME|FILE", help="default, paper, or a trained or exported file.")
]
Device = Annotated[str | None, Option("--device", help="cpu, cuda or cuda:N. [default: CUDA if present]")]
Threads = Annotated[int | None, Option("--threads", min=1, max=1024, help="CPU threads. [default: one for each core]")]
KnownQp = Annotated[
    bool, Option("--known-qp/--blind", help="Use what the stream tells, or estimate it as the paper does.")
]
Delay = Annotated[int | None, Option("--delay", min=0, help="The most frames to hold back. [default: the model's]")]
Log = Annotated[Path | None, Option("--log", metavar="CSV", help="Record what the filter did to each frame, and why.")]
BitDepth = Annotated[
    int | None, Option("--bit-depth", min=8, max=16, help="The depth of colours that are stored in more than 8 bits.")
]
RestoreGeometry = Annotated[
    bool, Option("--restore-geometry", help="Also restore the points that scaled octree geometry lost.")
]
RestorationModel = Annotated[
    Path | None,
    Option(
        "--restoration-model", metavar="FILE", exists=True, dir_okay=False, help="Restore with networks from bqe train."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def show(figures: object, text: str, as_json: bool) -> None:
    from bqe_codec.text import to_json

    try:
        print(to_json(figures) if as_json else text + "\n", end="", flush=True)
    except OSError as error:
        error.filename = "standard output"
        raise


def components(figures: dict[str, float], form: str, unit: str) -> str:
    names = {"y": "Y", "cb": "Cb", "cr": "Cr", "ycbcr": "YCbCr"}
    cells = {key: "none" if figures[key] is None else f"{figures[key]:{form}}{unit}" for key in names}
    return "  ".join(f"{name} {cells[key]}" for key, name in names.items())
