"""The two kinds of job in a run. Each keeps its result in a folder named after all that it depends on."""

import base64
import hashlib
import io
import json
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import replacing, write_whole
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.hosts.decoder import plugin_variables, run_decoder
from bqe_codec.hosts.encoder import stage
from bqe_codec.hosts.modes import Encoding, encode_staged, frame_md5
from bqe_codec.metrics.projection import Camera, busiest_window
from bqe_codec.metrics.psnr import decibels, errors
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.stream.units import survey

RESULT_FORMAT = 1
_CLOSE_UP = 160

Result = dict[str, Any]


def fingerprint(*facts: object) -> str:
    return hashlib.sha256(json.dumps([RESULT_FORMAT, *facts], sort_keys=True).encode()).hexdigest()[:24]


def _close_ups(source: Cloud, decoded: Cloud) -> dict[str, str]:
    camera, pictures = Camera.around(source), {}
    window = busiest_window(camera.picture(source), _CLOSE_UP)
    for name, cloud in (("source", source), ("decoded", decoded)):
        Image.fromarray(camera.picture(cloud)[window]).save(file := io.BytesIO(), "png")
        pictures[name] = base64.b64encode(file.getvalue()).decode()
    return pictures


@dataclass(frozen=True)
class Job:
    label: str
    folder: Path
    frames: tuple[Path, ...]
    encoding: Encoding
    iwssim: bool

    def stored(self) -> Result | None:
        try:
            result: Result = json.loads((self.folder / "result.json").read_text())
        except (OSError, ValueError):
            return None
        return result

    def __call__(self) -> None:
        with tempfile.TemporaryDirectory(prefix="bqe-") as scratch:
            result = self._work(Path(scratch))
        write_whole(self.folder / "result.json", json.dumps(result))

    def _work(self, scratch: Path) -> Result:
        raise NotImplementedError

    def _decode(self, stream: Path, settings: FilterSettings, scratch: Path, md5s: list[str] | None) -> Result:
        """Each frame is measured and deleted while the decoder waits, so only a few are ever on disk."""
        codec, contents = self.encoding.codec, survey(stream)
        result: Result = {"psnr": [], "iwssim": [], "decoded_points": 0}

        def measure(index: int, path: Path) -> None:
            if md5s and frame_md5(path) != md5s[index]:
                raise BqeError(f"frame {index} differs from the encoder's reconstruction")
            source, decoded = read_ply(self.frames[index]), read_ply(path)
            path.unlink()
            result["psnr"].append(decibels(errors(source, decoded)).tolist())
            result["decoded_points"] += len(decoded.rows)
            if self.iwssim:
                from bqe_codec.metrics.iwssim import projected_iw_ssim

                result["iwssim"].append(projected_iw_ssim(source, decoded))
            if index == len(self.frames) // 2:
                result["pictures"] = _close_ups(source, decoded)

        usage = run_decoder(
            codec, stream, contents, scratch, plugin_variables(codec, contents, settings), measure, pause=True
        )
        return result | {"decode_seconds": usage.cpu_seconds, "decode_peak_bytes": usage.peak_bytes}


class CodeJob(Job):
    """Encodes, and checks the decode without the post filter against the encoder's reconstruction."""

    @property
    def stream(self) -> Path:
        return self.folder / "stream.bin"

    def stored(self) -> Result | None:
        result = super().stored()
        return result if result and self.stream.is_file() and frame_md5(self.stream) == result["stream_md5"] else None

    def _work(self, scratch: Path) -> Result:
        staged = stage(((path, read_ply(path)) for path in self.frames), scratch, self.encoding.codec)
        started = time.thread_time()
        coded = encode_staged(self.encoding, staged, keep_recon=False)
        deciding = time.thread_time() - started if self.encoding.mode != "plain" else 0
        with replacing(self.stream) as partial:
            shutil.copyfile(coded.stream, partial)
        plain = FilterSettings(
            device=self.encoding.settings.device, threads=self.encoding.settings.threads, enhance=False
        )
        return self._decode(self.stream, plain, scratch, coded.md5s) | {
            "stream_md5": frame_md5(self.stream),
            "points": sum(staged.points),
            **coded.contents.bits(),
            "encode_seconds": deciding + sum(usage.cpu_seconds for usage in coded.usages),
            "encode_peak_bytes": max(usage.peak_bytes for usage in coded.usages),
        }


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
