"""Reading users' text files, and writing JSON that every parser accepts."""

import json
import math
from pathlib import Path
from typing import Any

from bqe_codec.errors import BqeError

_LARGEST_TEXT = 64 << 20


def read_text(path: Path) -> str:
    if path.stat().st_size > _LARGEST_TEXT:
        raise BqeError(f"{path}: is past the limit of {_LARGEST_TEXT >> 20} MiB for a text file")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise BqeError(f"{path}: is not UTF-8 text; save it as UTF-8") from None


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any) -> str:
    """JSON has no infinity, so the PSNR of identical clouds is the string "inf"."""
    return json.dumps(_finite(value), indent=1, ensure_ascii=False, allow_nan=False) + "\n"
