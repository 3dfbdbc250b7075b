"""A plan's sequences, found and hashed."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.evaluation.jobs import Result, fingerprint, read_result
from bqe_codec.evaluation.plan import Sequence
from bqe_codec.frames.atomic import write_whole
from bqe_codec.frames.colour import ColourScale
from bqe_codec.frames.grid import bounds
from bqe_codec.frames.ply import read_ply
from bqe_codec.frames.sequence import find_frames, naming
from bqe_codec.hosts.content import Content, names_of
from bqe_codec.metrics.geometry import has_normals


def hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _first(frames: Path, count: int | None) -> tuple[Path, ...]:
    files = find_frames(frames)
    if count and len(files) < count:
        raise BqeError(f"{frames}: has {len(files)} frames, and the plan asks for {count}")
    return tuple(file.path.absolute() for file in files[:count])


def _look_through(frames: tuple[Path, ...], bit_depth: int | None) -> Result:
    corners, normals, scale = list[np.ndarray](), True, ColourScale(bit_depth)
    for path in frames:
        cloud = read_ply(path)
        with naming(path):
            if not len(cloud.rows):
                raise BqeError("has no points, and the codec cannot code an empty frame")
            scale.peak_of(cloud.colours)
        corners += bounds(cloud.positions)
        normals &= has_normals(cloud)
    return {"low": np.min(corners, axis=0).tolist(), "high": np.max(corners, axis=0).tolist(), "normals": normals}


@dataclass(frozen=True)
class Source:
    planned: Sequence
    frames: tuple[Path, ...]
    sha256: str
    normals: tuple[Path, ...]
    normals_sha256: str
    estimates_normals: bool
    content: Content

    @classmethod
    def of(cls, planned: Sequence, jobs: Path) -> "Source":
        """What takes reading every frame is kept in `jobs`."""
        frames = _first(planned.frames, planned.count)
        normals = _first(planned.normals, len(frames)) if planned.normals else ()
        folder = jobs / fingerprint(sha256 := hash_files(frames), planned.bit_depth)
        if not (seen := read_result(folder)):
            write_whole(folder / "result.json", json.dumps(seen := _look_through(frames, planned.bit_depth)))
        names = [planned.name, *names_of(frames[0])]
        content = Content.of(names, np.rint(seen["low"]), np.rint(seen["high"]), planned.precision)
        return cls(planned, frames, sha256, normals, hash_files(normals), not (normals or seen["normals"]), content)
