"""The checks of one conformance case. Each raises if it fails."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from bqe_codec.conformance.cases import Case
from bqe_codec.errors import BqeError
from bqe_codec.frames.ply import read_ply
from bqe_codec.frames.sequence import FrameFile
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.decoder import run_decoder
from bqe_codec.hosts.encoder import STREAM, run_encoder, stage
from bqe_codec.hosts.modes import Coded, Encoding, encode_staged, frame_md5
from bqe_codec.kernels.device import choose_device
from bqe_codec.metrics.geometry import geometry_psnr
from bqe_codec.metrics.matching import Pairing
from bqe_codec.metrics.psnr import decibels, errors
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.enhancer import Enhancer
from bqe_codec.postfilter.files import enhance_files

# For floating-point models: the largest difference in R, G or B, and the largest share of values that may differ.
OFFLINE_TOLERANCE = (1, 0.001)
CUDA_TOLERANCE = (3, 0.1)
_OTHER_THREADS = 3
_LEAST_RESTORED = 3  # dB of D1 and of D2


class NotApplicableError(Exception):
    pass


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise BqeError(complaint)


def _identical(ours: list[Path], theirs: list[str], what: str) -> None:
    for index, (path, md5) in enumerate(zip(ours, theirs, strict=True)):
        _require(frame_md5(path) == md5, f"frame {index} differs from {what}")


def _close(ours: list[Path], theirs: list[Path], tolerance: tuple[int, float], what: str) -> None:
    for index, pair in enumerate(zip(ours, theirs, strict=True)):
        first, second = map(read_ply, pair)
        _require(np.array_equal(first.positions, second.positions), f"frame {index} has other points than {what}")
        a, b = first.colours.astype(int), second.colours.astype(int)
        largest, share = np.abs(a - b).max(), (a != b).mean()
        complaint = f"frame {index} differs from {what} in {share:.2%} of its values, by up to {largest}"
        _require(largest <= tolerance[0] and share <= tolerance[1], complaint)


class CaseRun:
    def __init__(
        self,
        case: Case,
        job: Encoding,
        stock: Codec | None,
        enhancer: Callable[[int | None, bool], Enhancer],
        folder: Path,
    ) -> None:
        self._case, self._job, self._stock, self._folder = case, job, stock, folder
        self._enhancer = functools.partial(enhancer, case.delay, case.restores)
        self._staged = stage(((case.name, cloud) for cloud in case.clouds()), folder, job.codec)
        self._settings, self._runs = replace(job.settings, delay=case.delay, restore_geometry=case.restores), 0

    @property
    def _exact(self) -> bool:
        return self._enhancer().model.config.exact

    def _same(self, ours: list[Path], theirs: list[Path], tolerance: tuple[int, float], what: str) -> None:
        """The same colours, or within `tolerance` for a floating-point model."""
        _close(ours, theirs, (0, 0) if self._exact else tolerance, what)

    @functools.cached_property
    def _coded(self) -> Coded:
        return encode_staged(self._job, self._staged, keep_recon=False)

    def _decode(self, codec: Codec, settings: FilterSettings | None) -> list[Path]:
        self._runs += 1
        (folder := self._folder / str(self._runs)).mkdir()
        paths: list[Path] = []
        variables = settings.variables() if settings else {}
        run_decoder(
            codec, self._coded.stream, self._coded.contents, folder, variables, lambda _, path: paths.append(path)
        )
        return paths

    @functools.cached_property
    def _plain(self) -> list[Path]:
        """Through the plugin, with the post filter off."""
        return self._decode(self._job.codec, replace(self._job.settings, enhance=False))

    @functools.cached_property
    def _enhanced(self) -> list[Path]:
        return self._decode(self._job.codec, self._settings)

    def stock(self) -> None:
        """With the plugin off, the stock binary's bytes; and a stock decoder refuses an in-loop stream."""
        if self._case.mode == "in-loop":
            try:
                self._decode(self._stock or self._job.codec, None)
            except BqeError as error:
                _require("exit code 255" in str(error), f"did not refuse the stream cleanly: {error}")
                return
            raise BqeError("a decoder without the plugin played an in-loop stream")
        if self._stock is None:
            raise NotApplicableError("no --stock binary")
        theirs = [frame_md5(path) for path in self._decode(self._stock, None)]
        _identical(self._decode(self._job.codec, None), theirs, "the stock decoder's")
        _identical(self._plain, theirs, "the stock decoder's when the post filter is off")
        if self._case.mode == "plain":
            options = self._job.checked_options()
            run_encoder(
                self._stock, self._staged, options, self._job.setup.qp, recon=False, attributes=self._job.attributes
            )
            _require(
                (self._folder / STREAM).read_bytes() == self._coded.stream.read_bytes(),
                "the stock encoder's stream differs",
            )

    def recon(self) -> None:
        """The decoder equals the encoder's reconstruction."""
        _identical(self._plain, self._coded.md5s, "the encoder's reconstruction")

    def colours(self) -> None:
        """Only lossy colours change, and luma gains; under guidance, nothing is worse. Restored points are nearer."""
        if not self._case.enhanced:
            _identical(self._enhanced, [frame_md5(path) for path in self._plain], "the plain decode")
            return
        gains = []
        for index, pair in enumerate(zip(self._plain, self._enhanced, strict=True)):
            before, after = map(read_ply, pair)
            same = len(before.rows) == len(after.rows) and np.array_equal(
                after.with_colours(before.colours).rows, before.rows
            )
            source = read_ply(self._staged.source(index))
            if self._case.gains_points:
                plain, restored = (np.array(geometry_psnr(Pairing.of(source, c), source, 1)) for c in (before, after))
                _require((restored > plain + _LEAST_RESTORED).all(), f"frame {index} is not restored")
            else:
                _require(same, f"more than the colours of frame {index} changed")
            gains.append(decibels(errors(source, after)) - decibels(errors(source, before)))
            guided = self._case.mode != "plain"
            _require(not guided or gains[-1].min() >= 0, f"frame {index} is worse than the plain decode")
        luma = np.mean(gains, axis=0)[0]
        _require(luma > 0, f"luma does not gain: {luma:+.3f} dB")

    def offline(self) -> None:
        """The hook with `--blind` equals `bqe enhance` on the plain output."""
        if not self._case.enhanced or self._coded.contents.user_data:
            raise NotApplicableError("files do not carry what the stream says")
        files = [FrameFile(path, number) for number, path in enumerate(self._plain)]
        blind = self._decode(self._job.codec, replace(self._settings, known_qp=False))
        enhancer = self._enhancer()
        self._same(blind, enhance_files(files, self._folder / "offline", enhancer), OFFLINE_TOLERANCE, "`bqe enhance`")

    def repeat(self) -> None:
        """A second run gives the same bytes; with an integer model, even on another number of threads."""
        settings = replace(self._settings, threads=_OTHER_THREADS) if self._exact else self._settings
        _identical(self._decode(self._job.codec, settings), list(map(frame_md5, self._enhanced)), "the first run's")

    def cuda(self) -> None:
        """CUDA agrees with the CPU."""
        if not torch.cuda.is_available() or not self._case.enhanced:
            raise NotApplicableError("nothing is enhanced" if torch.cuda.is_available() else "no GPU")
        other = "cpu" if choose_device(self._settings.device).type == "cuda" else "cuda"
        theirs = self._decode(self._job.codec, replace(self._settings, device=other))
        self._same(self._enhanced, theirs, CUDA_TOLERANCE, f"its result on {other}")


CHECKS = (CaseRun.stock, CaseRun.recon, CaseRun.colours, CaseRun.offline, CaseRun.repeat, CaseRun.cuda)
