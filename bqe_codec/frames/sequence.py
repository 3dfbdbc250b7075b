"""The FRAMES and OUT arguments: which files, in which order, under which names."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.frames.limits import MAX_FRAMES

# printf's integer conversions. In a folder's name, such as 50%done, a letter after one shows that it is none.
_PATTERN = re.compile(r"%0?\.?(\d{0,2})l{0,2}[diu](?=[^a-z]|$|.*\.(?i:ply)$)")


@dataclass(frozen=True)
class FrameFile:
    path: Path
    number: int


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put a file's name in front of the errors that its content causes."""
    try:
        yield
    except BqeError as error:
        error.args = (f"{subject}: {error}",)
        raise


def find_frames(frames: str | Path) -> list[FrameFile]:
    """A folder, one file, a `%04d` pattern or a glob, in the order of the names' numbers."""
    given = Path(frames)
    if given.is_file():
        paths = [given]
    elif given.is_dir():
        paths = [path for path in given.iterdir() if path.suffix.lower() == ".ply" and not path.name.startswith(".")]
    elif found := _PATTERN.search(given.name):
        name = re.escape(given.name[: found.start()]) + r" *\d+" + re.escape(given.name[found.end() :])
        paths = [path for path in given.parent.glob("*") if re.fullmatch(name, path.name)]
    else:
        paths = [Path(name) for name in glob.glob(str(frames))]
    if not paths:
        raise BqeError(f"{frames}: no PLY frames found")
    if len(paths) > MAX_FRAMES:
        raise BqeError(f"{frames}: {len(paths)} frames are past the limit of {MAX_FRAMES}")
    with naming(frames):
        _require_one_series(paths)
    return _numbered(paths)


def _parts(path: Path) -> list[str]:
    """A name's text and numbers in turn, starting and ending with text."""
    return re.split(r"([0-9]+)", str(path.with_suffix("")))


def _require_one_series(paths: list[Path]) -> None:
    """Refuse a frame that is there under two names, such as with and without its normals."""
    alike = defaultdict(list)
    for path in sorted(paths):
        alike[tuple(_parts(path)[::2])].append(path)
    seen: dict[int, tuple[Path, bool]] = {}
    for group in alike.values():
        columns = list(zip(*(_parts(path)[1::2] for path in group), strict=True))
        numbers = max(reversed(columns), key=lambda column: len(set(column)), default=())
        for path, number in zip(group, map(int, numbers), strict=False):
            other, other_is_series = seen.setdefault(number, (path, len(group) > 1))
            related = path.stem.startswith(other.stem) or other.stem.startswith(path.stem)
            if other != path and ((other_is_series and len(group) > 1) or (related and path.stem != other.stem)):
                raise BqeError(
                    f"holds two series of frames, with {other} and {path}: name one by a pattern such as"
                    f" {other.with_name(_pattern_of(other, number))}"
                )


def _pattern_of(path: Path, number: int) -> str:
    return re.sub(rf"(.*)(?<![0-9])(0*{number})(?![0-9])", lambda m: f"{m[1]}%0{len(m[2])}d", path.name)


def _numbered(paths: list[Path]) -> list[FrameFile]:
    """The frame number is the last number that varies. Names that differ otherwise get a gap between them."""
    parts = {path: _parts(path) for path in paths}
    key = {path: [int(part) if i % 2 else part for i, part in enumerate(split)] for path, split in parts.items()}
    files: list[FrameFile] = []
    for path in sorted(paths, key=lambda path: (key[path], path)):
        own = key[path]
        number = int(own[-2]) if len(own) > 1 and len(paths) == 1 else 0
        if files:
            last = key[files[-1].path]
            changed = [i for i, pair in enumerate(zip(last, own, strict=False)) if pair[0] != pair[1]]
            if len(last) == len(own) and len(changed) == 1 and changed[0] % 2:
                if len(files) == 1:
                    files[0] = FrameFile(files[0].path, int(last[changed[0]]))
                number = files[-1].number + int(own[changed[0]]) - int(last[changed[0]])
            else:
                number = files[-1].number + 2
        files.append(FrameFile(path, number))
    return files


def output_paths(out: str | Path, numbers: list[int], names: list[str] | None = None) -> list[Path]:
    """OUT is a `%04d` pattern, a folder, or one `.ply` name for one frame."""
    target = Path(out)
    if not target.is_dir() and (found := _PATTERN.search(target.name)):
        head, tail = target.name[: found.start()], target.name[found.end() :]
        return [target.with_name(head + str(number).zfill(int(found[1] or 0)) + tail) for number in numbers]
    if not target.is_dir() and target.suffix.lower() == ".ply":
        if len(numbers) > 1:
            raise BqeError(
                f"{out}: one name for {len(numbers)} frames; give a folder or a pattern such as out_%04d.ply"
            )
        return [target]
    if target.is_file():
        raise BqeError(f"{out}: is a file; give a folder or a pattern such as out_%04d.ply")
    if names is None or len(set(names)) < len(names):
        names = [f"{number:0{max(4, len(str(max(numbers))))}d}.ply" for number in numbers]
    return [target / name for name in names]
