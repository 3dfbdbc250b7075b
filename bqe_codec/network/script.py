"""Every use of `torch.jit`, which is deprecated."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

exported = torch.jit.export  # a method to script beside `forward`
eager_only = torch.jit.unused  # a method that only training calls
_DESCRIPTION = "bqe.json"


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*torch.jit.*")
        yield


@contextmanager
def running() -> Iterator[None]:
    """Run as scripted. The profiling optimiser changes the rounding between calls, and gains nothing here."""
    with torch.inference_mode(), torch.jit.optimized_execution(False):
        yield


def script(module: torch.nn.Module) -> Any:
    with _quietly():
        return torch.jit.script(module)


def save(module: Any, path: Path, description: str) -> None:
    with _quietly(), path.open("wb") as file:
        torch.jit.save(module, file, _extra_files={_DESCRIPTION: description})


def load(path: Path) -> tuple[Any, str]:
    extra: dict[str, Any] = {_DESCRIPTION: ""}
    with _quietly(), path.open("rb") as file:
        module = torch.jit.load(file, map_location="cpu", _extra_files=extra)
    return module, extra[_DESCRIPTION].decode()
