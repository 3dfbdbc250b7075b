"""The two kinds of job in a run. Each keeps its result in a folder named after all that it depends on."""

import base64
import hashlib
import io
import json
import platform
import re
import shlex
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import replacing, write_whole
from bqe_codec.frames.colour import to_8_bits
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.hosts.decoder import plugin_variables, run_decoder
from bqe_codec.hosts.encoder import stage
from bqe_codec.hosts.modes import Encoding, encode_staged, frame_md5
from bqe_codec.hosts.process import HostError, Usage
from bqe_codec.metrics.geometry import NORMALS, geometry_psnr
from bqe_codec.metrics.matching import Pairing
from bqe_codec.metrics.projection import Camera, busiest_window
from bqe_codec.metrics.psnr import decibels, errors
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.stream.units import survey

_JOB_VERSION = 2  # raise it when a stored result's fields, or what one of them measures, change
_CLOSE_UP = 160

Result = dict[str, Any]


def fingerprint(*facts: object) -> str:
    return hashlib.sha256(json.dumps([_JOB_VERSION, *facts], sort_keys=True).encode()).hexdigest()[:24]


def read_result(folder: Path) -> Result | None:
    try:
        result: Result = json.loads((folder / "result.json").read_text())
    except (OSError, ValueError):
        return None
    return result


def _cpu_name() -> str:
    found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def _close_ups(source: Cloud, decoded: Cloud) -> dict[str, str]:
    camera, pictures = Camera.around(source), {}
    window = busiest_window(camera.picture(source), _CLOSE_UP)
    for name, cloud in (("source", source), ("decoded", decoded)):
        Image.fromarray(camera.picture(cloud, front=source)[window]).save(file := io.BytesIO(), "png")
        pictures[name] = base64.b64encode(file.getvalue()).decode()
    return pictures


def _calls(part: str, usages: list[Usage]) -> Result:
    commands = [shlex.join(usage.command) for usage in usages]
    log = "".join(f"$ {command}\n{usage.log}" for command, usage in zip(commands, usages, strict=True))
    return {
        f"{part}_seconds": sum(usage.cpu_seconds for usage in usages),
        f"{part}_peak_bytes": max(usage.peak_bytes for usage in usages),
        f"{part}_command": commands[0],
        f"{part}_log": log,
    }


@dataclass(frozen=True)
class Reference:
    """The source, and what to measure against it."""

    frames: tuple[Path, ...]
    bit_depth: int | None = None
    iwssim: bool = False
    peak: float | None = None  # of D1 and D2; None leaves them out
    normals: tuple[Path, ...] = ()

    def measure(self, index: int, decoded: Cloud) -> Result:
        source = read_ply(self.frames[index])
        if (colours := source.colours).dtype != "u1":
            own = {name: source.rows[name] for name in NORMALS if name in source.properties}
            source = Cloud.of(source.positions, to_8_bits(colours, self.bit_depth), **own)
        pairing = Pairing.of(source, decoded) if self.peak else None
        figures: Result = {"psnr": decibels(errors(source, decoded, pairing=pairing)).tolist()}
        if pairing and self.peak:
            normals = read_ply(self.normals[index], need_colour=False) if self.normals else None
            figures["geometry"] = geometry_psnr(pairing, source, self.peak, normals)
        if self.iwssim:
            from bqe_codec.metrics.iwssim import projected_iw_ssim

            figures["iwssim"] = projected_iw_ssim(source, decoded)
        return figures | ({"pictures": _close_ups(source, decoded)} if index == len(self.frames) // 2 else {})


@dataclass(frozen=True)
class Job:
    label: str
    folder: Path
    reference: Reference
    encoding: Encoding

    def stored(self) -> Result | None:
        return read_result(self.folder)

    def __call__(self) -> None:
        with tempfile.TemporaryDirectory(prefix="bqe-") as scratch:
            try:
                result = self._work(Path(scratch))
            except HostError as error:
                write_whole(log := self.folder / "failure.log", f"$ {shlex.join(error.command)}\n{error.log}")
                raise BqeError(f"{error} (its output is in {log})") from None
        write_whole(self.folder / "result.json", json.dumps(result))

    def _work(self, scratch: Path) -> Result:
        raise NotImplementedError

    def _decode(self, stream: Path, settings: FilterSettings, scratch: Path, md5s: list[str] | None) -> Result:
        """Each frame is measured and deleted while the decoder waits, so only a few are ever on disk."""
        codec, contents = self.encoding.codec, survey(stream)
        result: Result = {"md5s": [], "decoded_points": 0, "cpu": _cpu_name()}

        def measure(index: int, path: Path) -> None:
            result["md5s"].append(frame_md5(path))
            if md5s and result["md5s"][index] != md5s[index]:
                raise BqeError(f"frame {index} differs from the encoder's reconstruction")
            decoded = read_ply(path)
            path.unlink()
            result["decoded_points"] += len(decoded.rows)
            for name, figure in self.reference.measure(index, decoded).items():
                result[name] = figure if name == "pictures" else [*result.get(name, ()), figure]

        variables = plugin_variables(codec, contents, settings)
        usage = run_decoder(codec, stream, contents, scratch, variables, measure, pause=True)
        return result | _calls("decode", [usage])


@dataclass(frozen=True)
class CodeJob(Job):
    """Encodes, and checks the decode without the post filter against the encoder's reconstruction."""

    anchor: "CodeJob | None" = None  # a mode may fall back to its stream

    @property
    def stream(self) -> Path:
        return self.folder / "stream"

    def stored(self) -> Result | None:
        result = super().stored()
        return result if result and self.stream.is_file() and frame_md5(self.stream) == result["stream_md5"] else None

    def _work(self, scratch: Path) -> Result:
        job = self.encoding
        staged = stage(((path, read_ply(path)) for path in self.reference.frames), scratch, job.codec, job.bit_depth)
        started = time.thread_time()
        coded = encode_staged(job, staged, keep_recon=False)
        result: Result = {"stream_md5": frame_md5(coded.stream), "points": sum(staged.points), **coded.contents.bits()}
        result |= _calls("encode", coded.usages)
        result["encode_seconds"] += time.thread_time() - started if job.mode != "plain" else 0
        with replacing(self.stream) as partial:
            shutil.copyfile(coded.stream, partial)
        if self.anchor and (same := self.anchor.stored()) and same["stream_md5"] == result["stream_md5"]:
            return same | result
        return self._decode(self.stream, replace(job.settings, enhance=False), scratch, coded.md5s) | result


@dataclass(frozen=True)
class EnhanceJob(Job):
    """Decodes another job's stream with the post filter."""

    coded: CodeJob
    of_anchor: "EnhanceJob | None" = None  # the same filter on the anchor's stream, which a mode may fall back to

    def _work(self, scratch: Path) -> Result:
        other = self.of_anchor
        if other and (result := other.stored()) and frame_md5(other.coded.stream) == frame_md5(self.coded.stream):
            return result
        return self._decode(self.coded.stream, self.encoding.settings, scratch, None)
