"""Training clips: a few frames from the real decoder, with its side information, and their source colours."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import replacing
from bqe_codec.frames.colour import to_8_bits
from bqe_codec.frames.grid import bounds, to_voxels
from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import find_frames, naming
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.decoder import run_decoder
from bqe_codec.hosts.encoder import STREAM, run_encoder, stage
from bqe_codec.hosts.in_loop_mode import loop_variables
from bqe_codec.hosts.process import HostError
from bqe_codec.metrics.targets import position_keys, wanted_colours
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.plugin.recording import RECORD_VARIABLE, from_arrays, recorded, to_arrays
from bqe_codec.stream.units import survey
from bqe_codec.training.animate import Frame, animate
from bqe_codec.training.degradation import compressed, cut, faint, posterised, relit
from bqe_codec.training.graphics import graphics
from bqe_codec.training.recipe import Data
from bqe_codec.training.surfaces import load_mesh, random_piece

UNCODED = 0  # the QP that stands for frames that no codec has touched
_HARSH_QPS = (4, 34)
_PRECISION = 10  # geometry bits, for the presets' scales
_TRIES = 4  # the hosts abort on a few odd shapes
_MOST_EXTRA_POINTS = 3  # times as many in the source where scaling will merge them


@dataclass(frozen=True)
class Clip:
    qp: int
    coding: int  # which of the recipe's codings
    frames: list[HostFrame]  # as the hook saw them
    source: list[np.ndarray]  # (N, 3) uint8 RGB that each decoded point should have

    def save(self, path: Path) -> None:
        arrays = {"qp": np.array(self.qp), "coding": np.array(self.coding)}
        for time, (frame, source) in enumerate(zip(self.frames, self.source, strict=True)):
            arrays |= {f"{time}.{name}": array for name, array in (to_arrays(frame) | {"source": source}).items()}
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Clip":
        with np.load(path) as arrays:
            count = sum(name.endswith(".source") for name in arrays)
            parts = [{n.partition(".")[2]: arrays[n] for n in arrays if n.startswith(f"{t}.")} for t in range(count)]
            return cls(
                int(arrays["qp"]), int(arrays["coding"]), list(map(from_arrays, parts)), [p["source"] for p in parts]
            )


def as_host_frame(positions: np.ndarray, rgb: np.ndarray, number: int = 0) -> HostFrame:
    """A frame that comes with no side information."""
    gbr = rgb[:, [1, 2, 0]].astype(np.uint16, order="C")
    return HostFrame(positions.astype(np.int32, order="C"), gbr, gbr, number=number)


def _sorted(positions: np.ndarray, rgb: np.ndarray) -> Frame:
    """One point for each voxel, in an order that depends on the positions alone."""
    first = np.unique(position_keys(positions), return_index=True)[1]
    return positions[first].astype(np.int32), rgb[first]


def _stretch(data: Data, frames: Path, lap: int) -> list[Frame]:
    """A clip's length of the files, further on with each `lap`."""
    files = find_frames(frames)[: data.first_frames]
    starts = sorted({*range(0, len(files) - data.frames, data.frames), max(0, len(files) - data.frames)})
    clouds = [(file.path, read_ply(file.path)) for file in files[starts[lap % len(starts)] :][: data.frames]]
    found = []
    for path, cloud in clouds:
        with naming(path):
            found.append((cloud.positions, to_8_bits(cloud.colours)))
    return found


def _sequence_frames(data: Data, index: int) -> list[Frame]:
    """Each sequence in turn, at each QP."""
    lap, which = divmod(index, len(data.sequences))
    frames = _stretch(data, data.sequences[which], lap // len(data.qps))
    with naming(data.sequences[which]):
        return _near_zero([(to_voxels(positions)[0], rgb) for positions, rgb in frames])


def _near_zero(frames: list[Frame]) -> list[Frame]:
    corner = np.min([bounds(positions)[0] for positions, _ in frames], axis=0) // 128 * 128
    return [(positions - corner, rgb) for positions, rgb in frames]


def _paired_clip(data: Data, index: int) -> Clip:
    lap, which = divmod(index, len(data.pairs))
    pair = data.pairs[which]
    if len({len(find_frames(frames)[: data.first_frames]) for frames in (pair.source, pair.decoded)}) > 1:
        raise BqeError(f"{pair.decoded}: has another number of frames than {pair.source}")
    sources, decoded = (_stretch(data, frames, lap) for frames in (pair.source, pair.decoded))
    with naming(pair.decoded):
        frames = [as_host_frame(to_voxels(positions)[0], rgb, time) for time, (positions, rgb) in enumerate(decoded)]
    return Clip(
        pair.qp, 0, frames, [wanted_colours(source, frame[0]) for source, frame in zip(sources, decoded, strict=True)]
    )


def _mesh_frames(data: Data, qp: int, scale: float, harsh: bool, rng: Generator) -> list[Frame]:
    # Coarse quantisation works on large nodes.
    voxels = int(data.points * np.interp(qp, (22, 51), (0.6, 1.6)) * min(scale**-2, _MOST_EXTRA_POINTS))
    piece = random_piece(load_mesh(data.meshes[rng.integers(len(data.meshes))]), voxels, rng)
    if rng.random() < data.graphics:
        frames = graphics(piece.positions, voxels, data.frames, rng)
    else:
        blotches = rng.spawn(1)[0]
        blotchy = blotches.random() < 0.6 and qp < 36  # coarser quantisation would remove them
        frames = list(animate(piece, data.frames, data.photos, rng, blotches if blotchy else None, harsh))
        for share, change in ((data.faint, faint), (data.compressed, compressed), (data.posterised, posterised)):
            frames = change(frames, rng) if rng.random() < share else frames
    for share, change in ((data.relit, relit), (data.cuts, cut)):
        frames = change(frames, rng) if rng.random() < share else frames
    return _near_zero(frames)


def through_codec(
    frames: list[Frame], codec: Codec, options: dict[str, str], qp: int, predict: bool = False
) -> list[HostFrame]:
    settings = FilterSettings(device="cpu", threads=1, enhance=False)
    variables = loop_variables(codec, options, qp, len(frames), ("predict",), settings) if predict else {}
    with tempfile.TemporaryDirectory(prefix="bqe-") as name:
        staged = stage(enumerate(Cloud.of(*frame) for frame in frames), folder := Path(name), codec)
        run_encoder(codec, staged, options, qp, recon=False, variables=variables)
        variables = settings.variables() | {RECORD_VARIABLE: name}
        run_decoder(codec, folder / STREAM, survey(folder / STREAM), folder, variables, lambda *_: None)
        return recorded(folder)


def _drawn_clip(data: Data, codecs: dict[str, Codec], index: int, rng: Generator) -> Clip:
    shares = np.array([coding.share for coding in data.codings])
    coding = data.codings[which := int(rng.choice(len(shares), p=shares / shares.sum()))]
    turn = (index // 2 if data.meshes else index) if data.sequences and (not data.meshes or index % 2) else None
    harsh = turn is None and index >= data.clips - data.harsh
    if turn is None:
        qp = int(rng.integers(*_HARSH_QPS) if harsh else rng.choice(data.qps))
    else:
        qp = data.qps[turn // len(data.sequences) % len(data.qps)]
    options: dict[str, str] = {}
    if codec := codecs.get(coding.codec or ""):
        codec.require_hook()
        drawn = {name: v[rng.integers(len(v))] if isinstance(v, list) else v for name, v in coding.options.items()}
        preset = condition(coding.condition).with_options(drawn)
        if coding.rates:
            options, qp = preset.at(codec, str(rng.choice(coding.rates)), _PRECISION)
            qp = max(4, qp + int(rng.integers(-4, 4)))
        else:
            options = preset.options_for(codec)
    scale = min(float(options.get(name, 1)) for name in ("positionQuantizationScale", "sequenceScale", "codingScale"))
    frames = _mesh_frames(data, qp, scale, harsh, rng) if turn is None else _sequence_frames(data, turn)
    frames = [_sorted(*frame) for frame in frames]
    if codec is None:
        return Clip(
            UNCODED, which, [as_host_frame(*frame, t) for t, frame in enumerate(frames)], [f[1] for f in frames]
        )
    decoded = through_codec(frames, codec, options, qp, coding.predict)
    places = (frame.xyz / (frame.geometry_scale * frame.position_step) for frame in decoded)
    return Clip(qp, which, decoded, list(map(wanted_colours, frames, places)))


def make_clip(data: Data, codecs: dict[str, Codec], seed: int, index: int) -> Clip:
    """Clip `index` of a recipe. It depends on nothing but the arguments."""
    if data.pairs:
        return _paired_clip(data, index)
    rng = np.random.default_rng([seed, index])
    for _ in range(_TRIES - 1 if data.meshes else 0):
        with suppress(HostError):
            return _drawn_clip(data, codecs, index, rng)
    return _drawn_clip(data, codecs, index, rng)
