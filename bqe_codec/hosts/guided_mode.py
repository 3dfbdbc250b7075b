"""Guided mode: measures the real decoder's filter against the source, and adds guidance to a stream."""

import functools
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bqe_codec.frames.atomic import write_whole
from bqe_codec.frames.colour import ColourSpace
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.decoder import run_decoder
from bqe_codec.hosts.encoder import Staged
from bqe_codec.hosts.guide_fit import FrameFit, fit_period
from bqe_codec.hosts.process import Usage
from bqe_codec.metrics.psnr import errors
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.plugin.recording import RECORD_VARIABLE, take_oldest
from bqe_codec.postfilter.guidance import blend
from bqe_codec.stream.guide import BLIND, Activation, Guide, Strengths, model_id, write_guide
from bqe_codec.stream.units import CodedFrame, Unit, read_units, survey
from bqe_codec.stream.update import Update

if TYPE_CHECKING:
    from bqe_codec.postfilter.store import Model

_LONGEST_PERIOD = 64  # frames that wait on disk for one unit


def period_ends(frames: list[CodedFrame], period: int) -> set[int]:
    """The frame after each run of frames that one unit guides.

    A unit applies from the next frame to be output. Under bi-prediction, a frame that is coded early is output together
    with the one before it, so no unit can come between them: the run then goes on to the next frame that can start one.
    """
    ends, start, coded, due = {len(frames)}, 0, -1, False
    for index, frame in enumerate(frames):
        due |= index > 0 and (index % period == 0 or index - start >= _LONGEST_PERIOD)
        if due and frame.last_unit > coded:
            ends.add(start := index)
            due = False
        coded = max(coded, frame.last_unit)
    return ends


def _plain_colours(staged: Staged, index: int) -> Path:
    return staged.folder / f"plain_{index}.npy"


def _decode_plain(
    codec: Codec, stream: Path, staged: Staged, ends: set[int], settings: FilterSettings, model: "Model"
) -> tuple[list[Update | None], Usage]:
    """Keep each frame's plain colours on disk, and fit its update."""
    from bqe_codec.hosts.guide_updates import UpdateFitter
    from bqe_codec.kernels.device import choose_threads, use_threads

    use_threads(choose_threads(settings.threads))
    contents = survey(stream)
    fitter = UpdateFitter(model, contents, ends) if model.config.exact else None
    with tempfile.TemporaryDirectory(dir=staged.folder) as records:

        def take(index: int, path: Path) -> None:
            np.save(_plain_colours(staged, index), (decoded := read_ply(path)).colours)
            if fitter:
                fitter.add(index, take_oldest(Path(records)), decoded, read_ply(staged.source(index)))
            path.unlink()

        variables = replace(settings, enhance=False).variables() | ({RECORD_VARIABLE: records} if fitter else {})
        usage = run_decoder(codec, stream, contents, staged.folder, variables, take, pause=True)
    return fitter.updates if fitter else [None] * len(contents.frames), usage


def _write(stream: Path, units: list[Unit], frames: list[CodedFrame], guides: dict[int, Guide]) -> None:
    """`guides` are by their first frames."""
    after = {frames[first].last_unit: bytes(write_guide(guide)) for first, guide in guides.items()}
    write_whole(stream, b"".join(bytes(unit) + after.get(index, b"") for index, unit in enumerate(units)))


def add_guidance(
    codec: Codec, stream: Path, staged: Staged, period: int, settings: FilterSettings, always: bool
) -> list[Usage]:
    """Rewrite `stream` with a guidance unit after the first frame of each period that wants one."""
    from bqe_codec.postfilter.store import load_model

    model = load_model(settings.model)
    contents, units, identity = survey(stream), list(read_units(stream)), model_id(model.sha256)
    settings = replace(settings, known_qp=model.config.exact, delay=None)  # as a decoder runs it under guidance
    ends, waiting = period_ends(contents.frames, period), []
    updates, first_usage = _decode_plain(codec, stream, staged, ends, settings, model)

    guides, sent = {}, None
    for first, end in pairwise([0, *sorted(ends)]):
        if update := updates[first]:
            guides[first] = Guide(
                identity, Activation(end - first, BLIND, updated=True), None if update == sent else update
            )
            sent = update
    _write(stream, units, contents.frames, guides)  # so that the strengths are fitted to the decoder's real output

    @functools.lru_cache(1)
    def pictures(index: int, path: Path) -> tuple[Cloud, Cloud, np.ndarray]:
        return read_ply(staged.source(index)), read_ply(path), np.load(_plain_colours(staged, index))

    @functools.cache
    def measure(index: int, path: Path, strengths: Strengths) -> np.ndarray:
        source, filtered, plain = pictures(index, path)
        return errors(source, filtered.with_colours(blend(plain, filtered.colours, strengths, ColourSpace.rgb())))

    def fit(index: int, path: Path) -> None:
        waiting.append((index, path))
        if index + 1 not in ends:
            return
        frames, first = [FrameFit(functools.partial(measure, *frame)) for frame in waiting], waiting[0][0]
        updating, bytes_per_frame = guides.get(first), contents.attribute_bytes / len(contents.frames)
        if activation := fit_period(frames, bytes_per_frame, always or bool(updating)):
            guides[first] = Guide(
                identity, replace(activation, updated=bool(updating)), updating.update if updating else None
            )
        while waiting:
            waiting.pop()[1].unlink()

    usage = run_decoder(codec, stream, contents, staged.folder, settings.variables(), fit, pause=True)
    _write(stream, units, contents.frames, guides)
    return [first_usage, usage]
