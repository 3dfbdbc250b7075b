"""`bqe verify`: decodes a run's streams again, and compares every frame's MD5."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from bqe_codec.errors import BqeError, describe
from bqe_codec.evaluation.manifest import STREAMS, Decode, Filter, Stream, read_manifest
from bqe_codec.evaluation.threads import stoppable_threads
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.decoder import plugin_variables, run_decoder
from bqe_codec.hosts.modes import frame_md5
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.registry import RESTORATION, SHIPPED
from bqe_codec.progress import progress
from bqe_codec.stream.units import survey
from bqe_codec.text import read_text


@dataclass(frozen=True)
class Outcome:
    stream: str
    md5s: str
    frames: int  # that matched
    fault: str | None


def _model(folder: Path, used: Filter) -> str:
    if used.model_file:
        return str(folder / used.model_file)
    if not (spec := next((spec for spec in SHIPPED if used.model_sha256.startswith(spec.id)), None)):
        raise BqeError(f"needs model {used.model_sha256[:16]}, which this release of bqe does not have")
    return spec.name


def _codec(stream: Stream, codecs: list[Codec]) -> Codec:
    """The same binary, or else a build of the same version, or else the same codec."""
    if not (same := [codec for codec in codecs if codec.name == stream.codec.name]):
        raise BqeError(f"not checked, since it needs {stream.codec.name}: give one more --codec")
    return max(same, key=lambda codec: (codec.sha256 == stream.codec.sha256, codec.banner == stream.codec.banner))


def _check(folder: Path, stream: Stream, decode: Decode, codecs: list[Codec], settings: FilterSettings) -> Outcome:
    path, matched, faults = folder / stream.file, list[int](), []

    def compare(index: int, frame: Path) -> None:
        if frame_md5(frame) != md5s[index]:
            raise BqeError(f"frame {index} differs from {decode.md5s}")
        matched.append(index)
        frame.unlink()

    try:
        if frame_md5(path) != stream.md5:
            faults.append("the file is not the one that the run wrote")
        codec, contents = _codec(stream, codecs), survey(path)
        md5s = [line.split()[0].lower() for line in read_text(folder / decode.md5s).splitlines() if line.strip()]
        if len(md5s) != len(contents.frames):
            raise BqeError(f"has {len(contents.frames)} frames, and {decode.md5s} lists {len(md5s)}")
        settings = replace(settings, enhance=False)
        if used := decode.filter:
            model = _model(folder, used)
            settings = replace(settings, enhance=True, model=model, known_qp=used.known_qp, delay=used.delay)
            if used.restoration not in (None, RESTORATION.id):
                raise BqeError(f"needs restoration model {used.restoration}, which this release of bqe does not have")
            settings = replace(settings, restore_geometry=used.restoration is not None)
        with tempfile.TemporaryDirectory(prefix="bqe-") as scratch:
            variables = plugin_variables(codec, contents, settings)
            run_decoder(codec, path, contents, Path(scratch), variables, compare)
    except (BqeError, OSError) as error:
        faults.insert(0, describe(error).removeprefix(f"{path}: "))
    return Outcome(stream.file, decode.md5s, len(matched), "; ".join(faults) or None)


def verify(run: Path, codecs: list[Codec], settings: FilterSettings, jobs: int) -> list[Outcome]:
    decodes = [(stream, decode) for stream in read_manifest(run).streams for decode in stream.decodes]
    if not decodes:
        raise BqeError(f"{run}: holds no streams")
    outcomes = []
    with stoppable_threads(jobs) as pool, progress("decodes", len(decodes)) as report:
        for outcome in pool.map(lambda pair: _check(run / STREAMS, pair[0], pair[1], codecs, settings), decodes):
            outcomes.append(outcome)
            report(len(outcomes))
    return outcomes
