"""`bqe encode` in its three modes."""

import hashlib
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import publishing, refuse_overwrite, replacing, scratch_folder
from bqe_codec.frames.ply import read_ply
from bqe_codec.frames.sequence import FrameFile, output_paths
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import Condition
from bqe_codec.hosts.decoder import Arrivals, run_decoder
from bqe_codec.hosts.encoder import STREAM, Staged, check_settings, run_encoder, stage
from bqe_codec.hosts.guide_fit import STEEPEST_SLOPE
from bqe_codec.hosts.guided_mode import add_guidance
from bqe_codec.hosts.in_loop_mode import available_tools, intra_period, loop_variables
from bqe_codec.hosts.process import Usage
from bqe_codec.metrics.psnr import decibels, errors
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.progress import progress
from bqe_codec.stream.units import Survey, survey

MODES = ("plain", "guided", "in-loop")
_FLATTEST_SLOPE = 2.0  # luma dB for e times the colour bytes
_CLEAR_SAVING = 0.3  # in log bytes: more than a post filter could win back for the plain stream


@dataclass(frozen=True)
class Encoding:
    codec: Codec
    condition: Condition
    qp: int
    mode: str = "plain"
    settings: FilterSettings = field(default_factory=FilterSettings)  # the post filter that the decoder will run
    tools: tuple[str, ...] = ()  # in-loop; none means the codec's first
    always_signal: bool = False  # write guidance or use the tools even where they do not pay
    attributes: tuple[str, ...] = ("color",)

    def checked_options(self) -> dict[str, str]:
        """The encoder's options, once all that can be refused before any work has been."""
        options = self.condition.options_for(self.codec)
        check_settings(options, self.qp)
        if self.mode not in MODES:
            raise BqeError(f"mode {self.mode!r} is unknown: use {', '.join(MODES)}")
        if self.tools and self.mode != "in-loop":
            raise BqeError("tools are for in-loop mode")
        if self.mode != "plain":
            self.codec.require_hook()
            self.settings.variables()
        if self.mode == "in-loop":
            loop_variables(self.codec, options, self.qp, 1, self.tools, self.settings)
        return options


@dataclass(frozen=True)
class Coded:
    """A stream in the staging folder."""

    stream: Path
    contents: Survey
    md5s: list[str]  # of the reconstructed frames' files
    luma: float  # their mean PSNR, measured in in-loop mode
    usages: list[Usage]

    def recon(self, index: int) -> Path:
        return self.stream.with_suffix(f".{index}.ply")


def frame_md5(path: Path) -> str:
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()


def _luma(staged: Staged, index: int, path: Path) -> float:
    return float(decibels(errors(read_ply(staged.source(index)), read_ply(path)) + 1e-6)[0])


def _attempt(job: Encoding, staged: Staged, tools: tuple[str, ...], keep: bool, report: Callable[[int], int]) -> Coded:
    options, count = job.checked_options(), len(staged.points)
    variables = loop_variables(job.codec, options, job.qp, count, tools, job.settings) if tools else {}
    coded, lumas = Coded(staged.folder / ("tools.bin" if tools else "plain.bin"), Survey(), [], 0, []), []

    def take(index: int, path: Path) -> None:
        coded.md5s.append(frame_md5(path))
        lumas.append(_luma(staged, index, path) if job.mode == "in-loop" else 0)
        if keep:
            path.replace(coded.recon(index))
        else:
            path.unlink()
        report(index + 1)

    arrivals = Arrivals(staged.recon, count, take)
    usage = run_encoder(
        job.codec,
        staged,
        options,
        job.qp,
        recon=True,
        attributes=job.attributes,
        variables=variables,
        progress=arrivals,
        pause=True,
    )
    arrivals.require_all()
    contents = survey((staged.folder / STREAM).replace(coded.stream))
    if len(contents.frames) != count:
        raise BqeError(f"{job.codec.name} coded {len(contents.frames)} of {count} frames")
    if job.condition.keeps_points and (points := tuple(frame.points for frame in contents.frames)) != staged.points:
        raise BqeError(f"{job.codec.name} coded {sum(points)} of {sum(staged.points)} points")
    return replace(coded, contents=contents, luma=fmean(lumas), usages=[usage])


def _saving(plain: Coded, tools: Coded, gain: float) -> float:
    """Log bytes that the tools save at equal luma, on the least favourable slope."""
    before, after = (coded.contents.bits()["colour_bits"] for coded in (plain, tools))
    return math.log(before / after) + min(gain / _FLATTEST_SLOPE, gain / STEEPEST_SLOPE)


def _better(job: Encoding, staged: Staged, plain: Coded, tools: Coded) -> Coded:
    """The tools use up some of the post filter's gain, so a close call is decided after it."""
    usages, saving = plain.usages + tools.usages, _saving(plain, tools, tools.luma - plain.luma)
    if 0 < saving < _CLEAR_SAVING:
        lumas: list[float] = []

        def take(index: int, path: Path) -> None:
            lumas.append(_luma(staged, index, path))
            path.unlink()

        for coded in (plain, tools):
            variables = job.settings.variables()
            usages.append(
                run_decoder(job.codec, coded.stream, coded.contents, staged.folder, variables, take, pause=True)
            )
        saving = _saving(plain, tools, fmean(lumas[len(staged.points) :]) - fmean(lumas[: len(staged.points)]))
    return replace(tools if saving > 0 else plain, usages=usages)


def encode_staged(job: Encoding, staged: Staged, keep_recon: bool, report: Callable[[int], int] = int) -> Coded:
    options, count = job.checked_options(), len(staged.points)
    if job.mode == "in-loop" and (count > 1 or job.always_signal):
        tools = _attempt(job, staged, job.tools or available_tools(job.codec, options)[:1], keep_recon, report)
        return (
            tools if job.always_signal else _better(job, staged, _attempt(job, staged, (), keep_recon, report), tools)
        )
    coded = _attempt(job, staged, (), keep_recon, report)
    if job.mode != "guided":
        return coded
    usages = add_guidance(
        job.codec, coded.stream, staged, intra_period(options, count), job.settings, job.always_signal
    )
    return replace(coded, contents=survey(coded.stream), usages=coded.usages + usages)


def encode(job: Encoding, files: list[FrameFile], stream: Path, recon: str | Path | None = None) -> Survey:
    job.checked_options()
    recons = output_paths(recon, [file.number for file in files], [file.path.name for file in files]) if recon else []
    refuse_overwrite([job.codec.path, *(file.path for file in files)], [stream, *recons])
    if stream.resolve() in [path.resolve() for path in recons]:
        raise BqeError(f"{stream}: is named for both the stream and the reconstruction")
    with scratch_folder(stream) as folder, progress("encoding", len(files)) as report:
        staged = stage(((file.path, read_ply(file.path)) for file in files), folder, job.codec)
        coded = encode_staged(job, staged, bool(recons), report)
        with replacing(stream) as partial:
            coded.stream.replace(partial)
            if recons:
                with publishing(recons) as partials:
                    for index, path in enumerate(partials):
                        shutil.move(coded.recon(index), path)
    return coded.contents
