"""`bqe encode` in its three modes, and `bqe guide`."""

import functools
import hashlib
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import publishing, refuse_overwrite, replacing, scratch_folder
from bqe_codec.frames.grid import bounds
from bqe_codec.frames.ply import read_ply
from bqe_codec.frames.sequence import FrameFile, output_paths
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import Condition, Setup
from bqe_codec.hosts.content import ANY_CONTENT, Content, names_of
from bqe_codec.hosts.decoder import Arrivals, run_decoder
from bqe_codec.hosts.encoder import STREAM, Staged, check_qp, run_encoder, stage
from bqe_codec.hosts.guide_fit import STEEPEST_SLOPE
from bqe_codec.hosts.guided_mode import add_guidance
from bqe_codec.hosts.in_loop_mode import available_tools, intra_period, loop_variables
from bqe_codec.hosts.process import Usage
from bqe_codec.metrics.psnr import decibels, errors
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.progress import progress
from bqe_codec.stream.guide import read_guide
from bqe_codec.stream.units import Survey, read_units, survey

MODES = ("plain", "guided", "in-loop")
_FLATTEST_SLOPE = 2.0  # luma dB for e times the colour bytes
_CLEAR_SAVING = 0.3  # in log bytes: more than a post filter could win back for the plain stream


@dataclass(frozen=True)
class Encoding:
    codec: Codec
    condition: Condition
    qp: int | None = None  # by default the rate point's
    mode: str = "plain"
    settings: FilterSettings = field(default_factory=FilterSettings)  # the post filter that the decoder will run
    tools: tuple[str, ...] = ()  # in-loop; none means the codec's first
    always_signal: bool = False  # write guidance or use the tools even where they do not pay
    attributes: tuple[str, ...] = ("color",)
    rate: str | None = None
    content: Content = ANY_CONTENT
    bit_depth: int | None = None  # of the source's colours

    @functools.cached_property
    def setup(self) -> Setup:
        return self.condition.setup(self.codec, self.content, self.rate, self.qp)

    def checked_options(self) -> dict[str, str]:
        """The encoder's options, once all that can be refused before any work has been."""
        options = self.setup.known
        check_qp(self.setup.qp)
        if self.mode not in MODES:
            raise BqeError(f"mode {self.mode!r} is unknown: use {', '.join(MODES)}")
        if self.tools and self.mode != "in-loop":
            raise BqeError("tools are for in-loop mode")
        if self.mode != "plain":
            self.codec.require_hook()
            self.settings.variables()
        if self.mode == "in-loop":
            loop_variables(self.codec, options, self.setup.qp, 1, self.tools, self.settings)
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
    variables = loop_variables(job.codec, options, job.setup.qp, count, tools, job.settings) if tools else {}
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
        job.setup.options,
        job.setup.qp,
        recon=True,
        attributes=job.attributes,
        before=job.setup.before,
        after=job.setup.after,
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
        coded = _attempt(job, staged, job.tools or available_tools(job.codec, options)[:1], keep_recon, report)
        if not job.always_signal:
            coded = _better(job, staged, _attempt(job, staged, (), keep_recon, report), coded)
    else:
        coded = _attempt(job, staged, (), keep_recon, report)
    if job.mode == "plain" or not job.settings.enhance:
        return coded
    always = job.always_signal and job.mode == "guided"
    usages = add_guidance(job.codec, coded.stream, staged, intra_period(options, count), job.settings, always)
    return replace(coded, contents=survey(coded.stream), usages=coded.usages + usages)


def encode(
    job: Encoding, files: list[FrameFile], stream: Path, recon: str | Path | None = None, precision: int | None = None
) -> Survey:
    names, first = names_of(files[0].path), read_ply(files[0].path).positions
    if len(first):  # most faults show at once, before all the frames are read
        replace(job, content=Content.of(names, *bounds(first), precision)).checked_options()
    recons = output_paths(recon, [file.number for file in files], [file.path.name for file in files]) if recon else []
    refuse_overwrite([job.codec.path, *(file.path for file in files)], [stream, *recons])
    if stream.resolve() in [path.resolve() for path in recons]:
        raise BqeError(f"{stream}: is named for both the stream and the reconstruction")
    with scratch_folder(stream) as folder, progress("encoding", len(files)) as report:
        staged = stage(((file.path, read_ply(file.path)) for file in files), folder, job.codec, job.bit_depth)
        job = replace(job, content=Content.of(names, staged.low, staged.high, precision))
        coded = encode_staged(job, staged, bool(recons), report)
        with replacing(stream) as partial:
            coded.stream.replace(partial)
            if recons:
                with publishing(recons) as partials:
                    for index, path in enumerate(partials):
                        shutil.move(coded.recon(index), path)
    return coded.contents


def guide(
    codec: Codec,
    stream: Path,
    files: list[FrameFile],
    out: Path,
    settings: FilterSettings,
    period: int,
    always_signal: bool = False,
    bit_depth: int | None = None,
) -> Survey:
    """Write `stream` to `out`, which may be the same file, with guidance in place of any that it had."""
    codec.require_hook()
    if len((contents := survey(stream)).frames) != len(files):
        raise BqeError(f"{stream}: has {len(contents.frames)} frames, and the source {len(files)}")
    refuse_overwrite([codec.path, *(file.path for file in files)], [out])
    with scratch_folder(out) as folder:
        staged = stage(((file.path, read_ply(file.path)) for file in files), folder, codec, bit_depth)
        (guided := folder / STREAM).write_bytes(b"".join(bytes(u) for u in read_units(stream) if not read_guide(u)))
        add_guidance(codec, guided, staged, period, settings, always_signal)
        with replacing(out) as partial:
            guided.replace(partial)
    return survey(out)
