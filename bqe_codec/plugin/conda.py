"""conda's packages rely on a search path that is built into its `python`. A codec that embeds that Python lacks it."""

import ctypes
import importlib.util
import os
import re
import subprocess
from pathlib import Path

_RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")


def _revision(text: str) -> int:
    found = re.search(r"libstdc\+\+\.so\.6\.0\.(\d+)", text)
    return int(found[1]) if found else 0


def runtime_variables(prefix: Path) -> dict[str, str]:
    """Has a codec start with the C++ runtime under `prefix`, if that is newer than the one it would otherwise get."""
    libraries = [prefix / "lib" / name for name in _RUNTIME]
    if not (prefix / "conda-meta").is_dir() or not all(library.exists() for library in libraries):
        return {}
    probe = os.environ | {"LD_PRELOAD": _RUNTIME[0]}
    usual = subprocess.run(["cat", "/proc/self/maps"], env=probe, capture_output=True, text=True, errors="replace")
    if _revision(libraries[0].resolve().name) <= _revision(usual.stdout):
        return {}
    return {"LD_PRELOAD": " ".join(dict.fromkeys([*os.environ.get("LD_PRELOAD", "").split(), *map(str, libraries)]))}


def load_linked_torch() -> None:
    """conda's torch opens its libraries through symbolic links, beside which their own dependencies are not."""
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin and (link := Path(torch.origin).parent / "lib" / "libtorch_global_deps.so").is_symlink():
        ctypes.CDLL(str(link.resolve()), ctypes.RTLD_GLOBAL)
