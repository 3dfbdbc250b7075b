"""A digest of source code, for caches of what that code produces."""

import functools
import hashlib
import re
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

_PACKAGE = __name__.partition(".")[0]
_IMPORT = re.compile(r"^ *(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)
_COMMENT_OR_ALIAS = re.compile(r"#.*| as \w+")


def source_digest(*modules: str) -> str:
    """Changes with the source of the named modules, and of all that they import from this package, however indirectly.

    Each file is read once in a process. Call this on import, so that the digest is that of the code that runs.
    """
    found: dict[str, bytes] = {}
    waiting = list(modules)
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name], imported = _read(name)
            waiting += imported
    return hashlib.sha256(b"".join(name.encode() + found[name] for name in sorted(found))).hexdigest()


@functools.cache
def _file(name: str) -> Path | None:
    """None for a name that is no module, such as a function imported from one."""
    top, *parts = name.split(".")
    if top != _PACKAGE:
        return Path(str(sys.modules[name].__file__))
    stem = Path(__file__).parent.parent.joinpath(*parts)
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


@functools.cache
def _read(name: str) -> tuple[bytes, list[str]]:
    if (path := _file(name)) is None:
        raise ModuleNotFoundError(f"{name} has no source file")
    source, package = path.read_bytes(), name if path.stem == "__init__" else name.rpartition(".")[0]
    imported = [other for other in _imports(source.decode(), package) if other.partition(".")[0] == _PACKAGE]
    return hashlib.sha256(source).digest(), [other for other in imported if _file(other)]


def _imports(source: str, package: str) -> Iterator[str]:
    """By pattern, since parsing the sources would add a tenth of a second to every start."""
    for origin, listed in _IMPORT.findall(_COMMENT_OR_ALIAS.sub("", source)):
        names = re.findall(r"[\w.]+", listed)
        if not origin:
            yield from names
        elif (module := resolve_name(origin, package)).partition(".")[0] == _PACKAGE:
            yield from (f"{module}.{name}" if _file(f"{module}.{name}") else module for name in names)
