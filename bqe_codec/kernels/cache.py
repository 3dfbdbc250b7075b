"""Compiled kernels on disk, shared by all of a user's processes. An entry's name covers all that it was made from."""

import fcntl
import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

_CHECK = hashlib.sha256().digest_size


def cache_folder() -> Path:
    base = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "bqe-codec")


def cached(label: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gives for `key`. Of several processes that miss at once, one makes it and the others wait."""
    path = cache_folder() / f"{label}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
    if data := _read(path):
        return data
    with ExitStack() as stack:
        with suppress(OSError):  # a folder that cannot be written or locked only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.lockf(stack.enter_context(path.with_suffix(".lock").open("w")), fcntl.LOCK_EX)
        if not (data := _read(path)):
            data = make()
            with suppress(OSError):
                path.write_bytes(hashlib.sha256(data).digest() + data)
        with suppress(OSError):
            path.with_suffix(".lock").unlink()
        return data


def _read(path: Path) -> bytes | None:
    """None if the entry is absent, or not whole: it is being written, or its writer was killed."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return stored[_CHECK:] if hashlib.sha256(stored[_CHECK:]).digest() == stored[:_CHECK] else None
