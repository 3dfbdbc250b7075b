"""From a plan to its jobs, with every input checked and hashed before any of them runs."""

import functools
import hashlib
import platform
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import bqe_codec
from bqe_codec.errors import BqeError
from bqe_codec.evaluation.jobs import CodeJob, EnhanceJob, fingerprint
from bqe_codec.evaluation.plan import Plan, Sequence, Variant
from bqe_codec.frames.sequence import find_frames, naming
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.modes import Encoding
from bqe_codec.kernels.device import choose_device
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.complexity import complexity
from bqe_codec.postfilter.store import load_model

_CODING = ("frames", "stream", "hosts", "metrics")
_FILTERING = ("kernels", "geometry", "network", "postfilter", "inloop", "plugin")


@dataclass(frozen=True)
class Point:
    """One variant on one sequence at one QP."""

    variant: str
    sequence: str
    qp: int
    anchor: CodeJob
    coded: CodeJob
    enhanced: EnhanceJob | None


def _hash_files(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@functools.cache
def _hash_code(packages: tuple[str, ...]) -> str:
    root = Path(bqe_codec.__file__).parent
    return _hash_files(
        sorted(p for name in packages for p in (root / name).rglob("*") if p.suffix in (".py", ".safetensors"))
    )


def _frames(sequence: Sequence) -> list[Path]:
    files = find_frames(sequence.frames)
    if sequence.count and len(files) < sequence.count:
        raise BqeError(f"{sequence.frames}: has {len(files)} frames, and the plan asks for {sequence.count}")
    return [file.path.absolute() for file in files[: sequence.count]]


class Schedule:
    def __init__(self, plan: Plan, folder: Path, codec: str | None, device: str | None, threads: int) -> None:
        self.plan, self._jobs = plan, folder.absolute() / "jobs"
        self._settings = FilterSettings(device=device, threads=threads)
        self._codecs = {name: Codec.at(path) for name, path in plan.codecs.items()} or {"codec": Codec.at(codec)}
        self.frames = {sequence.name: _frames(sequence) for sequence in plan.sequences}
        models = {v.model: load_model(v.model) for v in plan.variants if v.enhance or v.mode != "plain"}
        self.provenance: dict[str, Any] = {
            "software": {name: version(name) for name in ("bqe-codec", "torch", "numba", "numpy")}
            | {"python": platform.python_version(), "code": _hash_code(_CODING + _FILTERING)},
            "device": device or choose_device(None).type,
            "threads": threads,
            "codecs": {
                name: {"name": c.name, "banner": c.banner, "sha256": c.sha256} for name, c in self._codecs.items()
            },
            "models": {name: {"sha256": model.sha256, **complexity(model)} for name, model in models.items()},
            "sequences": {
                name: {"frames": len(paths), "sha256": _hash_files(paths)} for name, paths in self.frames.items()
            },
            "variants": {},
        }
        self.points: list[Point] = []
        for variant in plan.variants:
            with naming(f"variant {variant.name!r}"):
                self._add(variant)

    def _add(self, variant: Variant) -> None:
        plan, codec_name = self.plan, variant.codec or next(iter(self._codecs))
        codec = self._codecs[codec_name]
        coding = condition(variant.condition or plan.condition).with_options(plan.options | variant.options)
        settings = replace(self._settings, model=variant.model)
        shown = replace(settings, known_qp=variant.known_qp)
        if variant.enhance:
            codec.require_hook()
        own = [coding.at(codec, rate, 10)[1] for rate in coding.rates(codec)]
        options, qps = coding.options_for(codec), sorted(variant.qps or plan.qps or own, reverse=True)
        facts = variant.model_dump(exclude={"name", "sequences"})
        self.provenance["variants"][variant.name] = facts | {
            "codec": codec_name,
            "condition": coding.name,
            "options": options,
            "qps": qps,
        }
        model = self.provenance["models"].get(variant.model, {}).get("sha256")
        filtering = (
            model,
            _hash_code(_FILTERING),
            self.provenance["software"]["torch"],
            self.provenance["device"],
            settings.threads,
        )
        for name in variant.sequences or self.frames:
            frames, source = tuple(self.frames[name]), self.provenance["sequences"][name]["sha256"]
            for qp in qps:
                key, label = (
                    fingerprint(source, codec.sha256, options, qp, plan.iwssim, _hash_code(_CODING)),
                    f"{name}, QP {qp}",
                )
                encoding = Encoding(codec, coding, qp, "plain", settings)
                anchor = coded = CodeJob(
                    f"anchor of {variant.name}, {label}", self._jobs / key, frames, encoding, plan.iwssim
                )
                label = f"{variant.name}, {label}"
                encoding = replace(encoding, mode=variant.mode, tools=tuple(variant.tools))
                encoding.checked_options()
                folder = self._jobs / fingerprint(key, filtering, variant.known_qp)
                enhanced = EnhanceJob(label, folder, frames, replace(encoding, settings=shown), plan.iwssim, anchor)
                if variant.mode != "plain":
                    key = fingerprint(key, variant.mode, variant.tools, filtering)
                    coded = CodeJob(label, self._jobs / key, frames, encoding, plan.iwssim)
                    folder = self._jobs / fingerprint(key, filtering, variant.known_qp)
                    enhanced = replace(enhanced, folder=folder, coded=coded, of_anchor=enhanced)
                self.points.append(Point(variant.name, name, qp, anchor, coded, enhanced if variant.enhance else None))
