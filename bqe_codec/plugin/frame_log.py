"""The decode log: for each frame, what the post filter did and why."""

import csv
from pathlib import Path

import numpy as np

from bqe_codec.frames.colour import COMPONENTS, ColourSpace
from bqe_codec.postfilter.guidance import Steering


class FrameLog:
    """Rows are written as the frames finish, so a decode that fails still leaves those before the failure."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.write_text("")
        changes, strengths = ([f"{kind}_{name}" for name in COMPONENTS] for kind in ("rms_change", "strength"))
        self._write(["frame", "model", "action", "reason", *strengths, *changes])

    def _write(self, row: list[object]) -> None:
        with self._path.open("a", newline="") as file:
            csv.writer(file).writerow(row)

    def add(
        self, number: int, model: str, reason: str, steering: Steering, change: np.ndarray, space: ColourSpace
    ) -> None:
        """`change` is (N, 3) in the output's own colours."""
        sizes = np.sqrt(np.square(change @ space.matrix.T).sum(axis=0) / max(len(change), 1))
        action = "filtered" if change.any() else "unchanged"
        reason += "; with the stream's update" if steering.update else ""
        self._write([number, model, action, reason, *steering.strengths, *(f"{size:.3f}" for size in sizes)])
