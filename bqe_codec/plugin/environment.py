"""The variables that tell a patched codec where the plugin is and what to do."""

import functools
import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.plugin.conda import runtime_variables
from bqe_codec.postfilter.registry import NAMES, model_path

ABI_VERSION = 2  # BQE_ABI_VERSION of bqe_abi.h
RESTORE_VARIABLE = "BQE_RESTORE_GEOMETRY"


@dataclass(frozen=True)
class FilterSettings:
    """How the post filter runs."""

    model: str = "default"
    device: str | None = None
    threads: int | None = None
    known_qp: bool = True  # False estimates what the stream could tell, as the paper does
    enhance: bool = True
    plugin: Path | None = None  # another build than the installed one
    delay: int | None = None  # the most frames to hold back
    log: Path | None = None  # gets a line for each frame: what the filter did, and why
    restore_geometry: bool = False
    restoration_model: Path | None = None  # other networks than the shipped ones

    def __post_init__(self) -> None:
        if self.restore_geometry and not self.enhance:
            raise BqeError("restoring geometry needs the post filter, whose motion and colours it uses")
        if self.restoration_model and not self.restore_geometry:
            raise BqeError("a restoration model is for --restore-geometry")

    def variables(self) -> dict[str, str]:
        loading = {
            "BQE_PLUGIN": (self.plugin or plugin_path()).absolute(),
            "BQE_LIBPYTHON": libpython_path(),
            "BQE_PYTHON": sys.executable,
        }
        paths = {name: str(path) for name, path in loading.items()}
        return paths | runtime_variables(Path(sys.base_prefix)) | self.filter_variables()

    def filter_variables(self) -> dict[str, str]:
        """Every one is set, so that none lingers from an earlier `bqe env`. Empty means the default."""
        return {
            "BQE_MODEL": self.model if self.model in NAMES else str(model_path(self.model)),
            "BQE_DEVICE": self.device or "",
            "BQE_THREADS": str(self.threads or ""),
            "BQE_KNOWN_QP": str(int(self.known_qp)),
            "BQE_ENHANCE": str(int(self.enhance)),
            "BQE_DELAY": "" if self.delay is None else str(self.delay),
            "BQE_LOG": str(self.log.absolute()) if self.log else "",
            RESTORE_VARIABLE: str(int(self.restore_geometry)),
            "BQE_RESTORATION_MODEL": str(self.restoration_model.absolute()) if self.restoration_model else "",
        }

    @classmethod
    def from_environment(cls) -> "FilterSettings":
        def number(name: str, default: int) -> int:
            if not (text := os.environ.get(name) or str(default)).isdecimal():
                raise BqeError(f"{name} must be a whole number, not {text!r}")
            return int(text)

        model, device = os.environ.get("BQE_MODEL") or "default", os.environ.get("BQE_DEVICE") or None
        return cls(
            model,
            device,
            number("BQE_THREADS", 0) or None,
            bool(number("BQE_KNOWN_QP", 1)),
            bool(number("BQE_ENHANCE", 1)),
            delay=number("BQE_DELAY", 0) if os.environ.get("BQE_DELAY") else None,
            log=Path(log) if (log := os.environ.get("BQE_LOG")) else None,
            restore_geometry=bool(number(RESTORE_VARIABLE, 0)),
            restoration_model=Path(file) if (file := os.environ.get("BQE_RESTORATION_MODEL")) else None,
        )


def plugin_path() -> Path:
    spec = importlib.util.find_spec("bqe_codec._plugin")
    if spec is None or spec.origin is None:
        raise BqeError("the plugin is not built: install the package with `pip install .`, and run it from there")
    return Path(spec.origin)


@functools.cache
def libpython_path() -> Path:
    from find_libpython import find_libpython

    if (found := find_libpython()) is None or ".so" not in Path(found).name:
        raise BqeError(
            f"{sys.executable} has no shared libpython, which a codec needs to load Python: install your system's"
            " libpython3 package or conda-forge's libpython, or build Python with --enable-shared"
        )
    return Path(found)
