"""A digest of source code, for caches of what that code produces."""

import ast
import functools
import hashlib
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

_PACKAGE = __name__.partition(".")[0]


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
    imported = [other for other in _imports(ast.parse(source), package) if other.partition(".")[0] == _PACKAGE]
    return hashlib.sha256(source).digest(), [other for other in imported if _file(other)]


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        if module.partition(".")[0] == _PACKAGE:
            yield from (name if _file(name := f"{module}.{alias.name}") else module for alias in node.names)
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _imports(child, package)
