"""`conformance`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from bqe_codec.cli.options import AsJson, CodecPath, Device, ModelName, Threads, show
from bqe_codec.errors import BqeError


def conformance(
    codec: CodecPath = None,
    stock: Annotated[str | None, Option(metavar="BIN", help="The same codec, unpatched.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    case: Annotated[list[str] | None, Option(metavar="NAME", help="Only this case.")] = None,
    plugin: Annotated[Path | None, Option(metavar="FILE", help="Test another build of the plugin.")] = None,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Run generated sequences through a patched binary, and print a pass/fail table."""
    from bqe_codec.conformance import cases, suite, table
    from bqe_codec.frames.atomic import refuse_overwrite, write_whole
    from bqe_codec.hosts.binary import Codec
    from bqe_codec.plugin.environment import FilterSettings

    patched, original = Codec.at(codec), Codec.at(stock) if stock else None
    refuse_overwrite([binary.path for binary in (patched, original) if binary], [junit] if junit else [])
    results = suite.Suite(patched, original, FilterSettings(model, device, threads), plugin).run(
        cases.chosen(case or [])
    )
    if junit:
        write_whole(junit, table.junit(results))
    show([vars(result) for result in results], table.text(results), as_json)
    if failed := sum(result.status == "fail" for result in results):
        sys.stdout.flush()
        raise BqeError(f"{failed} conformance checks failed")
