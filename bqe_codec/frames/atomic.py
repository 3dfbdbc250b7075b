"""Outputs that appear whole or not at all."""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bqe_codec.errors import BqeError

# Removes a folder once its input closes, which happens even if this process is killed outright.
_SWEEP = "import shutil, sys; sys.stdin.read(); [shutil.rmtree(sys.argv[1], True) for _ in range(3)]"
_PROBE_BYTES = 1 << 16


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write; it becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".bqe-{secrets.token_hex(6)}.part")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def _require_room(folder: Path) -> None:
    """The codecs do not check their writes, so a full disk may show only as some other fault."""
    write_whole(folder / "probe", secrets.token_bytes(_PROBE_BYTES))


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """A hidden folder on `beside`'s file system. Parents made for it go too, if they end up empty.

    A failure to write in it is reported as one to write `beside`, which is the name that the user knows.
    """
    parent = beside.absolute().parent
    made = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    parent.mkdir(parents=True, exist_ok=True)
    folder = parent / f".bqe-{secrets.token_hex(6)}"
    sweeper = [sys.executable, "-I", "-S", "-c", _SWEEP, str(folder)]
    try:
        folder.mkdir(0o700)
        with subprocess.Popen(sweeper, stdin=subprocess.PIPE, start_new_session=True):
            try:
                yield folder
            except (BqeError, OSError) as error:
                if getattr(error, "filename", None) is None:
                    _require_room(folder)
                raise
    except OSError as error:
        if error.filename and Path(str(error.filename)).is_relative_to(folder):
            error.filename, error.filename2 = str(beside), None
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            for empty in made:
                empty.rmdir()


PARTIAL = "%06d.part"


@contextmanager
def publishing(paths: list[Path]) -> Iterator[list[Path]]:
    """Yield stand-ins for `paths`, named by `PARTIAL` in one folder. All take their places if the block succeeds."""
    with scratch_folder(paths[0]) as folder:
        partials = [folder / (PARTIAL % index) for index in range(len(paths))]
        try:
            yield partials
            for partial, path in zip(partials, paths, strict=True):
                partial.replace(path)
        except OSError as error:
            if path_of_it := dict(zip(map(str, partials), paths, strict=True)).get(str(error.filename)):
                error.filename, error.filename2 = str(path_of_it), None
            raise


def write_whole(path: Path, content: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def refuse_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Stop before an output replaces an input, under any name or link, or a folder."""

    def identity(path: Path) -> tuple[int, int]:
        status = os.stat(path)
        return status.st_dev, status.st_ino

    taken = {identity(path) for path in inputs if path.exists()}
    for path in outputs:
        if path.is_dir():
            raise BqeError(f"{path}: is a folder, where a file is to be written")
        if path.exists() and identity(path) in taken:
            raise BqeError(f"{path}: is an input and would be overwritten; choose another output")
