"""`bqe decode`: one run of the user's decoder, checked before and after."""

import errno
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from bqe_codec.frames.atomic import PARTIAL, publishing, refuse_overwrite
from bqe_codec.frames.ply import is_whole, point_count
from bqe_codec.frames.sequence import naming, output_paths
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.process import HostError, Usage, run_host
from bqe_codec.plugin.environment import RESTORE_VARIABLE, FilterSettings
from bqe_codec.postfilter.registry import shipped_with_id
from bqe_codec.progress import progress
from bqe_codec.stream.guide import read_guide
from bqe_codec.stream.units import LOOP, CodedFrame, Survey, read_units, survey

_AT_THE_START = "the stream may start away from a random access point, be from another release or codec, or be corrupt"
_LATER = "the stream may be corrupt, or come from another release of the codec"


class _UnstartableError(HostError):
    """The codec fails on the stream's first frame."""


class Arrivals:
    """Watches a host write numbered frames, and hands over each one when it is whole."""

    def __init__(self, path_of: Callable[[int], Path], total: int, take: Callable[[int, Path], object]) -> None:
        self._path_of, self._total, self._take = path_of, total, take
        self._done = 0

    def __call__(self) -> int:
        while self._done < self._total and is_whole(path := self._path_of(self._done)):
            self._take(self._done, path)
            self._done += 1
        return self._done

    def require_all(self) -> None:
        if self() == self._total:
            return
        if (path := self._path_of(self._done)).exists():
            raise OSError(errno.ENOSPC, "was cut short; the disk may be full", str(path))
        raise HostError(f"frame {self._done} was not written")


def plugin_variables(codec: Codec, contents: Survey, settings: FilterSettings) -> dict[str, str]:
    """None if the plugin has nothing to do, and then a stock binary will serve."""
    if not (settings.enhance or contents.in_loop):
        return {}
    codec.require_hook()
    # The encoder measured its model from the first frame on, also where it then sent nothing.
    guides = (read_guide(unit) for unit in contents.user_data if settings.enhance and settings.model == "default")
    named = next((guide.model_id for guide in guides if guide and guide.model_id is not None), None)
    if named is not None and (spec := shipped_with_id(named)):
        settings = replace(settings, model=spec.name, known_qp=spec.exact)
    return settings.variables()


def _command(codec: Codec, stream: Path, contents: Survey) -> list[str | Path]:
    settings = {"mode": 1, "compressedStreamPath": stream.absolute(), "reconstructedDataPath": PARTIAL}
    settings |= {"convertPlyColourspace": 1, "outputBinaryPly": 1}
    if first := contents.frames[0].number:  # cut from a longer stream
        settings["firstFrameNum"] = -first
    return [codec.path, *(f"--{name}={value}" for name, value in settings.items())]


def _patience(contents: Survey) -> float:
    """Seconds that a frame may take without the plugin."""
    return 15 + 30 * max(frame.points for frame in contents.frames) / 1e6


def _check_points(index: int, path: Path, frame: CodedFrame) -> None:
    """Given another release's stream, a decoder may write a few points and call it a frame."""
    points = point_count(path)
    if points < frame.points or (points > frame.points and not frame.layered):
        raise HostError(f"frame {index} was decoded to {points} points, and the stream declares {frame.points}")


def _try_first_frame(codec: Codec, stream: Path, contents: Survey, folder: Path) -> None:
    """Decode the first frame alone and without the plugin, to tell a stream that the codec cannot start on."""
    units = islice(read_units(stream), contents.frames[0].last_unit + 1)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        (start := Path(name, "start.bin")).write_bytes(b"".join(bytes(unit) for unit in units if unit.type != LOOP))
        try:
            run_host(_command(codec, start, contents), start.parent, {}, _patience(contents))
            path = start.with_name(PARTIAL % 0)
            Arrivals(lambda _: path, 1, lambda *_: _check_points(0, path, contents.frames[0])).require_all()
        except HostError as error:
            raise _UnstartableError(f"{error}; {_AT_THE_START}", error.command, error.log) from None


def run_decoder(
    codec: Codec,
    stream: Path,
    contents: Survey,
    folder: Path,
    variables: Mapping[str, str],
    take: Callable[[int, Path], object],
    pause: bool = False,
) -> Usage:
    """Decode into `folder`, calling `take` with each frame's index and file."""
    patience, started, first_is_good = _patience(contents), time.monotonic(), False

    def checked(index: int, path: Path) -> None:
        nonlocal first_is_good
        if variables.get(RESTORE_VARIABLE) != "1":
            _check_points(index, path, contents.frames[index])
        elif not first_is_good and point_count(path) < contents.frames[index].points:
            # Restoring adds points, but it also merges duplicates. The codec alone tells that from a failure.
            _try_first_frame(codec, stream, contents, folder)
        first_is_good = True
        take(index, path)

    def watch() -> int:
        """The plugin may be compiling, and is given long. A host that hangs on the stream must not be."""
        nonlocal first_is_good
        if not (done := arrivals()) and variables and not first_is_good and time.monotonic() > started + patience:
            _try_first_frame(codec, stream, contents, folder)
            first_is_good = True
        return done

    arrivals = Arrivals(lambda index: folder / (PARTIAL % index), len(contents.frames), checked)
    with naming(stream):
        try:
            command = _command(codec, stream, contents)
            usage = run_host(command, folder, variables, patience * (20 if variables else 1), watch, pause)
            arrivals.require_all()
        except _UnstartableError:
            raise
        except HostError as error:
            if variables and not first_is_good:  # the plugin holds frames back, so the first may have been fine
                _try_first_frame(codec, stream, contents, folder)
            causes = _LATER if variables or first_is_good else _AT_THE_START
            raise HostError(f"{error}; {causes}", error.command, error.log) from None
    return usage


def decode(
    codec: Codec, stream: Path, out: str | Path, settings: FilterSettings, first_number: int = 0
) -> tuple[list[Path], Usage]:
    contents = survey(stream)
    variables = plugin_variables(codec, contents, settings)
    outputs = output_paths(out, [first_number + index for index in range(len(contents.frames))])
    refuse_overwrite([stream, codec.path], outputs)
    with publishing(outputs) as partial, progress("decoding", len(outputs)) as report:
        return outputs, run_decoder(codec, stream, contents, partial[0].parent, variables, lambda i, _: report(i + 1))
