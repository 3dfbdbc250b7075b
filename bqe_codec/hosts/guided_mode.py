"""Guided mode: measures the real decoder's filter against the source, and adds guidance to a plain stream."""

import functools
from dataclasses import replace
from pathlib import Path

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
from bqe_codec.postfilter.guidance import blend
from bqe_codec.stream.guide import Strengths, model_id, write_guide
from bqe_codec.stream.units import CodedFrame, read_units, survey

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


def add_guidance(
    codec: Codec, stream: Path, staged: Staged, period: int, settings: FilterSettings, always: bool
) -> list[Usage]:
    """Rewrite `stream` with a guidance unit after the first frame of each period that wants one."""
    from bqe_codec.postfilter.store import load_model

    model = load_model(settings.model)
    contents, folder, identity = survey(stream), staged.folder, model_id(model.sha256)
    settings = replace(settings, known_qp=model.config.exact, delay=None)  # as a decoder runs it under guidance
    count, guides, waiting = len(contents.frames), {}, []

    ends = period_ends(contents.frames, period)

    def keep_plain(index: int, path: Path) -> None:
        np.save(folder / f"plain_{index}.npy", read_ply(path).colours)
        path.unlink()

    @functools.lru_cache(1)
    def pictures(index: int, path: Path) -> tuple[Cloud, Cloud, np.ndarray]:
        return read_ply(staged.source(index)), read_ply(path), np.load(folder / f"plain_{index}.npy")

    @functools.cache
    def measure(index: int, path: Path, strengths: Strengths) -> np.ndarray:
        source, filtered, plain = pictures(index, path)
        return errors(source, filtered.with_colours(blend(plain, filtered.colours, strengths, ColourSpace.rgb())))

    def fit(index: int, path: Path) -> None:
        waiting.append((index, path))
        if index + 1 not in ends:
            return
        frames = [FrameFit(functools.partial(measure, *frame)) for frame in waiting]
        if guide := fit_period(frames, identity, contents.attribute_bytes / count, always):
            guides[contents.frames[waiting[0][0]].last_unit] = bytes(write_guide(guide))
        while waiting:
            waiting.pop()[1].unlink()

    usages = [run_decoder(codec, stream, contents, folder, {}, keep_plain, pause=True)]
    usages.append(run_decoder(codec, stream, contents, folder, settings.variables(), fit, pause=True))
    write_whole(stream, b"".join(bytes(unit) + guides.get(index, b"") for index, unit in enumerate(read_units(stream))))
    return usages
