"""`bqe decode`: one run of the user's decoder, checked before and after."""

from collections.abc import Callable, Mapping
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import PARTIAL, publishing, refuse_overwrite
from bqe_codec.frames.ply import is_whole
from bqe_codec.frames.sequence import naming, output_paths
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.process import Usage, run_host
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.progress import progress
from bqe_codec.stream.units import Survey, survey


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
        if self() < self._total:
            cut = self._path_of(self._done).exists()
            cause = "was cut short; the disk may be full" if cut else "was not written; the stream may be corrupt"
            raise BqeError(f"frame {self._done} of {self._total} {cause}")


def plugin_variables(codec: Codec, contents: Survey, settings: FilterSettings) -> dict[str, str]:
    """None if the plugin has nothing to do, and then a stock binary will serve."""
    if not (settings.enhance or contents.in_loop):
        return {}
    codec.require_hook()
    return settings.variables()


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
    settings = {"mode": 1, "compressedStreamPath": stream.absolute(), "reconstructedDataPath": PARTIAL}
    settings |= {"convertPlyColourspace": 1, "outputBinaryPly": 1}
    millions = max(frame.points for frame in contents.frames) / 1e6
    patience = 300 + 600 * millions if variables else 15 + 30 * millions  # the plugin compiles on its first run
    arrivals = Arrivals(lambda index: folder / (PARTIAL % index), len(contents.frames), take)
    with naming(stream):
        command: list[str | Path] = [codec.path, *(f"--{name}={value}" for name, value in settings.items())]
        usage = run_host(command, folder, variables, patience, arrivals, pause)
        arrivals.require_all()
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
