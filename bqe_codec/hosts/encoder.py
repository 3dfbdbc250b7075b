"""One run of the user's encoder, on frames spelled the one way that it reads correctly."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import ColourScale
from bqe_codec.frames.grid import bounds, snapped, to_voxels
from bqe_codec.frames.limits import MAX_EXTENT
from bqe_codec.frames.ply import Cloud, write_ply
from bqe_codec.frames.sequence import naming
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.process import Usage, run_host

STREAM = "stream.bin"
_SOURCE, _RECON = "source_%06d.ply", "recon_%06d.ply"
_BOX_UNIT = 128  # GeS-TM's motion search needs this much room, and origins on it keep RAHT's tree where it was
_EXACT_IN_FLOAT32 = 2**24
QP_RANGE = range(4, 100)


@dataclass(frozen=True)
class Staged:
    """Source frames in a working folder."""

    folder: Path
    points: tuple[int, ...]
    origin: tuple[int, ...]
    size: tuple[int, ...]
    low: np.ndarray  # the least and the greatest coordinate on each axis
    high: np.ndarray

    def source(self, index: int) -> Path:
        return self.folder / (_SOURCE % index)

    def recon(self, index: int) -> Path:
        return self.folder / (_RECON % index)


def stage(frames: Iterable[tuple[object, Cloud]], folder: Path, codec: Codec, bit_depth: int | None = None) -> Staged:
    """Check the named frames and put them into `folder`: as links if their files will do, or else rewritten."""
    points: list[int] = []
    corners: list[np.ndarray] = []
    scale = ColourScale(bit_depth)
    for index, (name, cloud) in enumerate(frames):
        with naming(name):
            positions = _integer_positions(cloud, codec)
            rgb = scale.to_8_bits(cloud.colours) if cloud.colour_names else None
        points.append(len(positions))
        corners += bounds(positions)
        if isinstance(name, Path) and _reads_as_it_is(cloud) and np.array_equal(positions, cloud.positions):
            with suppress(OSError):  # where there are no links, a copy will do
                (folder / (_SOURCE % index)).symlink_to(name.absolute())
                continue
        others = {"refc": cloud.rows["refc"].astype("<u2")} if "refc" in cloud.properties else {}
        write_ply(folder / (_SOURCE % index), Cloud.of(positions, rgb, **others))
    low, high = np.min(corners, axis=0).astype(int), np.max(corners, axis=0).astype(int)
    origin = np.where((low >= 0) & (high < MAX_EXTENT), 0, low // _BOX_UNIT * _BOX_UNIT)
    size = np.maximum(high - origin + 1, _BOX_UNIT)
    if size.max() > MAX_EXTENT + _BOX_UNIT:
        raise BqeError(f"the frames span {size.max()} voxels, past the limit of {MAX_EXTENT}")
    return Staged(folder, tuple(points), tuple(origin.tolist()), tuple(size.tolist()), low, high)


def _reads_as_it_is(cloud: Cloud) -> bool:
    usual = Cloud.of(np.empty((0, 3)), np.empty((0, 3))).rows.dtype
    return cloud.rows.dtype == usual and cloud.plain_header and not cloud.later_data


def _integer_positions(cloud: Cloud, codec: Codec) -> np.ndarray:
    if not len(cloud.rows):
        raise BqeError("has no points, and the codec cannot code an empty frame")
    voxels, step = to_voxels(positions := snapped(cloud.positions))
    if not np.array_equal(positions, np.rint(positions)):
        raise BqeError(f"coordinates lie on a grid of {step:g} and the codec takes integers: divide them by that step")
    if np.abs(positions).max() > _EXACT_IN_FLOAT32:
        raise BqeError(f"coordinates are past the encoder's limit of {_EXACT_IN_FLOAT32}")
    if codec.family == "gestm":
        keys = np.sort((voxels - bounds(voxels)[0]) @ np.array([MAX_EXTENT**2, MAX_EXTENT, 1]))
        if copies := np.count_nonzero(keys[1:] == keys[:-1]):
            raise BqeError(f"has {copies} duplicate points, which GeS-TM cannot code: merge them, or use TMC13")
    return positions


def check_qp(qp: int) -> None:
    if qp not in QP_RANGE:
        raise BqeError(f"QP {qp} is outside {QP_RANGE.start}..{QP_RANGE.stop - 1}")


def _box(options: Mapping[str, str], staged: Staged) -> dict[str, str]:
    """The encoder moves points into its bounding box without a word, and finds one by itself from the first frame."""
    own = {"seqOrigin": ",".join(map(str, staged.origin)), "seqSizeWhd": ",".join(map(str, staged.size))}
    if options.get("autoSeqBbox", "0") != "0":
        return {} if len(staged.points) == 1 else own | {"autoSeqBbox": "0"}
    box = {name: options.get(name, value) for name, value in own.items()}
    origin, size = (np.array(re.findall(r"-?\d+", value), int) for value in box.values())
    if not len(origin) == len(size) == 3:
        raise BqeError("seqOrigin and seqSizeWhd each take three whole numbers")
    if (staged.low < origin).any() or (size.all() and (staged.high >= origin + size).any()):
        raise BqeError(
            f"the frames run from {staged.low.tolist()} to {staged.high.tolist()}, outside the box of"
            f" seqOrigin={box['seqOrigin']} and seqSizeWhd={box['seqSizeWhd']}"
        )
    return box


def run_encoder(
    codec: Codec,
    staged: Staged,
    options: Mapping[str, str],
    qp: int,
    *,
    recon: bool,
    attributes: tuple[str, ...] = ("color",),
    before: Iterable[tuple[str, str]] = (),
    after: Iterable[tuple[str, str]] = (),
    variables: Mapping[str, str] | None = None,
    progress: Callable[[], int] = lambda: 0,
    pause: bool = False,
) -> Usage:
    """Write `STREAM`, and the reconstruction if asked, into the staging folder.

    The options `before` and `after` are passed in that place around those of the attributes.
    """
    check_qp(qp)
    files = {
        "mode": 0,
        "uncompressedDataPath": _SOURCE,
        "compressedStreamPath": STREAM,
        **({"reconstructedDataPath": _RECON} if recon else {}),
        "frameCount": len(staged.points),
        "outputBinaryPly": 1,
        "convertPlyColourspace": 1,
        "autoSeqBbox": 0,
    }
    coding = {"bitdepth": 8, "attrOffset": 0, "attrScale": 1, **options, "qp": qp}
    box = _box({**options, **dict(after)}, staged)
    lines = [*files.items(), *before, *coding.items(), *(("attribute", name) for name in attributes), *after]
    command = [f"--{name}={value}" for name, value in (*(line for line in lines if line[0] not in box), *box.items())]
    patience = 300 + 3e-4 * max(staged.points)
    return run_host([codec.path, *command], staged.folder, variables or {}, patience, progress, pause)
