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
from bqe_codec.metrics.psnr import errors
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.enhancer import Enhancer
from bqe_codec.postfilter.files import enhance_files

# The largest difference in any of R, G and B, and the largest share of values that may differ at all.
OFFLINE_TOLERANCE = (1, 0.001)
CUDA_TOLERANCE = (3, 0.1)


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
        a, b = (read_ply(path).colours.astype(int) for path in pair)
        largest, share = np.abs(a - b).max(), (a != b).mean()
        complaint = f"frame {index} differs from {what} in {share:.2%} of its values, by up to {largest}"
        _require(largest <= tolerance[0] and share <= tolerance[1], complaint)


class CaseRun:
    def __init__(
        self, case: Case, job: Encoding, stock: Codec | None, enhancer: Callable[[], Enhancer], folder: Path
    ) -> None:
        self._case, self._job, self._stock, self._enhancer, self._folder = case, job, stock, enhancer, folder
        self._staged = stage(((case.name, cloud) for cloud in case.clouds()), folder, job.codec)
        self._runs = 0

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
        return self._decode(self._job.codec, self._job.settings)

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
            run_encoder(self._stock, self._staged, options, self._job.qp, recon=False, attributes=self._job.attributes)
            _require(
                (self._folder / STREAM).read_bytes() == self._coded.stream.read_bytes(),
                "the stock encoder's stream differs",
            )

    def recon(self) -> None:
        """The decoder equals the encoder's reconstruction."""
        _identical(self._plain, self._coded.md5s, "the encoder's reconstruction")

    def colours(self) -> None:
        """Only lossy colours change; under guidance, none for the worse."""
        if not self._case.enhanced:
            _identical(self._enhanced, [frame_md5(path) for path in self._plain], "the plain decode")
            return
        changed = False
        for index, pair in enumerate(zip(self._plain, self._enhanced, strict=True)):
            before, after = map(read_ply, pair)
            same = len(before.rows) == len(after.rows) and np.array_equal(
                after.with_colours(before.colours).rows, before.rows
            )
            _require(same, f"more than the colours of frame {index} changed")
            changed |= not np.array_equal(before.colours, after.colours)
            if self._case.mode == "guided":
                source = read_ply(self._staged.source(index))
                _require(
                    (errors(source, after) <= errors(source, before)).all(),
                    f"frame {index} is worse than the plain decode",
                )
        _require(changed, "no colour was enhanced")

    def offline(self) -> None:
        """The hook equals `bqe enhance` on the plain output."""
        if not self._case.enhanced or self._case.mode == "guided":
            raise NotApplicableError("files do not carry what the stream says")
        files = [FrameFile(path, number) for number, path in enumerate(self._plain)]
        _close(
            self._enhanced,
            enhance_files(files, self._folder / "offline", self._enhancer()),
            OFFLINE_TOLERANCE,
            "`bqe enhance`",
        )

    def repeat(self) -> None:
        """A second run gives the same bytes."""
        _identical(
            self._decode(self._job.codec, self._job.settings),
            [frame_md5(path) for path in self._enhanced],
            "the first run's",
        )

    def cuda(self) -> None:
        """CUDA agrees with the CPU."""
        if not torch.cuda.is_available() or not self._case.enhanced:
            raise NotApplicableError("nothing is enhanced" if torch.cuda.is_available() else "no GPU")
        cpu, cuda = (
            self._decode(self._job.codec, replace(self._job.settings, device=name)) for name in ("cpu", "cuda")
        )
        _close(cuda, cpu, CUDA_TOLERANCE, "the CPU's")


CHECKS = (CaseRun.stock, CaseRun.recon, CaseRun.colours, CaseRun.offline, CaseRun.repeat, CaseRun.cuda)
