"""Frames saved as the hook saw them, side information included, for training and the guided encoder to learn from."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.frames.side_info import SliceInfo, Transform

RECORD_VARIABLE = "BQE_RECORD"  # names the folder
_ARRAYS = ("positions", "coded", "output")


def to_arrays(frame: HostFrame) -> dict[str, np.ndarray]:
    facts = {name: value for name, value in vars(frame).items() if name not in _ARRAYS}
    text = json.dumps(facts | {"slices": [asdict(piece) for piece in frame.slices]})
    return {name: getattr(frame, name) for name in _ARRAYS} | {"facts": np.array(text)}


def from_arrays(arrays: dict[str, Any]) -> HostFrame:
    facts = json.loads(str(arrays["facts"]))
    facts["origin"], slices = tuple(facts.get("origin", (0, 0, 0))), []
    for piece in facts.pop("slices"):
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in piece.items()
        }
        values["transform"] = Transform(values["transform"])
        slices.append(SliceInfo(**values))
    return HostFrame(**{name: arrays[name] for name in _ARRAYS}, slices=tuple(slices), **facts)


def record(frame: HostFrame, folder: Path) -> None:
    np.savez(folder / f"{frame.number:06d}.npz", allow_pickle=False, **to_arrays(frame))


def recorded(folder: Path) -> list[HostFrame]:
    return [from_arrays(dict(np.load(path))) for path in sorted(folder.glob("*.npz"))]


def take_oldest(folder: Path) -> HostFrame:
    """Read and delete the first frame of those that a running decoder has recorded."""
    with np.load(path := min(folder.glob("*.npz"), key=lambda path: int(path.stem))) as arrays:
        frame = from_arrays(dict(arrays))
    path.unlink()
    return frame
