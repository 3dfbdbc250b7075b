"""Training clips: a few source frames and the same frames after the real codec."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from bqe_codec.frames.atomic import replacing
from bqe_codec.frames.colour import to_8_bits
from bqe_codec.frames.grid import bounds, to_voxels
from bqe_codec.frames.limits import MAX_EXTENT
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import find_frames, naming
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.encoder import run_encoder, stage
from bqe_codec.hosts.in_loop_mode import loop_variables
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.training.animate import Frame, animate
from bqe_codec.training.degradation import compressed, faint
from bqe_codec.training.recipe import Data
from bqe_codec.training.surfaces import load_mesh, random_piece

UNCODED = 0  # the QP that stands for frames that no codec has touched
_HARSH_QPS = (4, 34)
_FRAME_FIELDS = ("positions", "source", "decoded")


@dataclass(frozen=True)
class Clip:
    qp: int
    coding: int  # which of the recipe's codings
    positions: list[np.ndarray]
    source: list[np.ndarray]
    decoded: list[np.ndarray]

    def save(self, path: Path) -> None:
        arrays = {name: np.concatenate(getattr(self, name)) for name in _FRAME_FIELDS}
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(
                file,
                allow_pickle=False,
                qp=self.qp,
                coding=self.coding,
                points=[len(p) for p in self.positions],
                **arrays,
            )

    @classmethod
    def load(cls, path: Path) -> "Clip":
        with np.load(path) as arrays:
            cuts = arrays["points"].cumsum()[:-1]
            frames = (np.split(arrays[name], cuts) for name in _FRAME_FIELDS)
            return cls(int(arrays["qp"]), int(arrays["coding"]), *frames)


def _sorted(positions: np.ndarray, rgb: np.ndarray) -> Frame:
    """One point for each voxel, in an order that depends on the positions alone."""
    keys = (positions.astype(np.int64) - bounds(positions)[0].astype(np.int64)) @ (MAX_EXTENT**2, MAX_EXTENT, 1)
    first = np.unique(keys, return_index=True)[1]
    return positions[first].astype(np.int32), rgb[first]


def _sequence_frames(data: Data, index: int) -> list[Frame]:
    """Each sequence in turn, a clip's length further on each time round."""
    lap, which = divmod(index, len(data.sequences))
    files = find_frames(data.sequences[which])[: data.first_frames]
    starts = sorted({*range(0, len(files) - data.frames, data.frames), max(0, len(files) - data.frames)})
    start = starts[lap // len(data.qps) % len(starts)]
    frames = []
    for file in files[start : start + data.frames]:
        cloud = read_ply(file.path)
        with naming(file.path):
            frames.append((to_voxels(cloud.positions)[0], to_8_bits(cloud.colours)))
    return frames


def _mesh_frames(data: Data, qp: int, harsh: bool, rng: Generator) -> list[Frame]:
    voxels = int(data.points * np.interp(qp, (22, 51), (0.6, 1.6)))  # coarse quantisation works on large nodes
    piece = random_piece(load_mesh(data.meshes[rng.integers(len(data.meshes))]), voxels, rng)
    blotches = rng.spawn(1)[0]
    blotchy = blotches.random() < 0.6 and qp < 36  # coarser quantisation would remove them
    frames = list(animate(piece, data.frames, data.photos, rng, blotches if blotchy else None, harsh))
    corner = np.min([bounds(positions)[0] for positions, _ in frames], axis=0) - rng.integers(128, size=3)
    frames = [(positions - corner, rgb) for positions, rgb in frames]
    if data.faint and rng.random() < data.faint:
        frames = faint(frames, rng)
    return compressed(frames, rng) if rng.random() < data.compressed else frames


def make_clip(data: Data, codecs: dict[str, Codec], seed: int, index: int) -> Clip:
    """Clip `index` of a recipe. It depends on nothing but the arguments."""
    rng = np.random.default_rng([seed, index])
    shares = np.array([coding.share for coding in data.codings])
    which = int(rng.choice(len(shares), p=shares / shares.sum()))
    coding = data.codings[which]
    if data.sequences and (not data.meshes or index % 2):
        turn = index // 2 if data.meshes else index
        qp, frames = data.qps[turn // len(data.sequences) % len(data.qps)], _sequence_frames(data, turn)
    else:
        harsh = index >= data.clips - data.harsh
        qp = int(rng.integers(*_HARSH_QPS) if harsh else rng.choice(data.qps))
        frames = _mesh_frames(data, qp, harsh, rng)
    frames = [_sorted(*frame) for frame in frames]
    positions, source = [frame[0] for frame in frames], [frame[1] for frame in frames]
    if coding.codec is None:
        return Clip(UNCODED, which, positions, source, source)
    codec = codecs[coding.codec]
    options = condition(coding.condition).with_options(coding.options).options_for(codec)
    variables = (
        loop_variables(codec, options, qp, len(frames), ("predict",), FilterSettings(threads=1))
        if coding.predict
        else {}
    )
    with tempfile.TemporaryDirectory(prefix="bqe-") as folder:
        staged = stage(((f"clip {index}", Cloud.of(*frame)) for frame in frames), Path(folder), codec)
        run_encoder(codec, staged, options, qp, recon=True, variables=variables)
        clouds = [read_ply(staged.recon(i)) for i in range(len(frames))]
    return Clip(qp, which, positions, source, [_sorted(cloud.positions, cloud.colours)[1] for cloud in clouds])
