"""From a plan to its jobs, with every input checked and hashed before any of them runs."""

import functools
import platform
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import bqe_codec
from bqe_codec.errors import BqeError
from bqe_codec.evaluation.jobs import CodeJob, EnhanceJob, Reference, fingerprint
from bqe_codec.evaluation.plan import Plan, Variant
from bqe_codec.evaluation.sources import Source, hash_files
from bqe_codec.frames.sequence import naming
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.cfg_files import find_conditions
from bqe_codec.hosts.conditions import Condition
from bqe_codec.hosts.in_loop_mode import available_tools
from bqe_codec.hosts.modes import Encoding
from bqe_codec.inloop.complexity import tool_complexity
from bqe_codec.kernels.device import choose_device
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.complexity import complexity
from bqe_codec.postfilter.registry import RESTORATION
from bqe_codec.postfilter.store import load_model

# The code that decides a result. An anchor's depends on none: it is the codec's stream, measured as pc_error does.
_FILTER = ("frames", "stream", "kernels", "geometry", "network", "postfilter", "plugin")
_GUIDED = tuple(f"hosts/{name}.py" for name in ("modes", "guided_mode", "guide_fit", "guide_updates"))
_MODES = {"plain": (), "guided": _GUIDED, "in-loop": (*_GUIDED, "hosts/in_loop_mode.py", "inloop")}


@dataclass(frozen=True)
class Point:
    """One variant on one sequence at one rate point."""

    variant: str
    sequence: str
    anchor: CodeJob
    coded: CodeJob
    enhanced: EnhanceJob | None


@functools.cache
def _hash_code(parts: tuple[str, ...]) -> str:
    paths = [Path(bqe_codec.__file__).parent / part for part in parts]
    return hash_files(sorted(file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])))


class Schedule:
    def __init__(self, plan: Plan, folder: Path, codec: str | None, device: str | None, threads: int) -> None:
        self.plan, self._jobs = plan, folder.absolute() / "jobs"
        self._settings = FilterSettings(device=device, threads=threads)
        self._codecs = {name: Codec.at(path) for name, path in plan.codecs.items()} or {"codec": Codec.at(codec)}
        models = {v.model: load_model(v.model) for v in plan.variants if v.enhance or v.mode != "plain"}
        self._sources = {sequence.name: Source.of(sequence, self._jobs) for sequence in plan.sequences}
        self.provenance: dict[str, Any] = {
            "software": {name: version(name) for name in ("bqe-codec", "torch", "numba", "numpy")}
            | {"python": platform.python_version(), "code": _hash_code((".",))},
            "device": device or choose_device(None).type,
            "threads": threads,
            "codecs": {
                name: {"name": c.name, "banner": c.banner, "sha256": c.sha256} for name, c in self._codecs.items()
            },
            "models": {name: {"sha256": model.sha256, **complexity(model)} for name, model in models.items()},
            "tools": {},
            "sequences": {
                name: {
                    "frames": len(source.frames),
                    "sha256": source.sha256,
                    "precision": source.content.precision,
                    "mpeg_name": source.content.sequence,
                    "normals": "estimated" if source.estimates_normals else "given",
                }
                for name, source in self._sources.items()
            },
            "variants": {},
        }
        self.points: list[Point] = []
        for variant in plan.variants:
            with naming(f"variant {variant.name!r}"):
                self._add_conditions(variant)

    def _add_conditions(self, variant: Variant) -> None:
        """A tree of cfg files gives the variant once for each of its conditions, on the sequences that each has."""
        conditions = find_conditions(variant.condition or self.plan.condition)
        sources, before = [self._sources[name] for name in variant.sequences or self._sources], len(self.points)
        if len(conditions) == 1:
            return self._add(variant.name, variant, conditions[0], sources)
        for coding in conditions:
            if covered := [source for source in sources if coding.covers(source.content)]:
                self._add(f"{variant.name}, {coding.name}", variant, coding, covered)
        if lacking := {source.planned.name for source in sources} - {p.sequence for p in self.points[before:]}:
            raise BqeError(f"no condition in its folder has a sequence named {min(lacking)!r}")

    def _encodings(self, variant: Variant, base: Encoding) -> list[Encoding]:
        chooser = variant if variant.qps or variant.rates else self.plan
        if chooser.qps:
            return [replace(base, qp=qp) for qp in sorted(chooser.qps, reverse=True)]
        rates = chooser.rates or [setup.rate for setup in base.condition.setups(base.codec, base.content)]
        return [replace(base, rate=rate) for rate in sorted(rates)]

    def _add(self, name: str, variant: Variant, coding: Condition, sources: list[Source]) -> None:
        codec = self._codecs[codec_name := variant.codec or next(iter(self._codecs))]
        if variant.enhance:
            codec.require_hook()
        coding = coding.with_options(self.plan.options | variant.options)
        settings, points = replace(self._settings, model=variant.model), []
        for source in sources:
            base = Encoding(codec, coding, None, settings=settings, content=source.content)
            for encoding in self._encodings(variant, replace(base, bit_depth=source.planned.bit_depth)):
                points.append(self._point(name, variant, source, encoding))
        self.points += points
        setups = [point.anchor.encoding.setup for point in points]
        tools = variant.tools or available_tools(codec, setups[0].known)[:1] if variant.mode == "in-loop" else ()
        self.provenance["tools"] |= {tool: tool_complexity(tool) for tool in tools}
        self.provenance["variants"][name] = variant.model_dump(exclude={"name", "sequences"}) | {
            "codec": codec_name,
            "condition": coding.label,
            "options": {k: v for k, v in setups[0].known.items() if all(s.known.get(k) == v for s in setups)},
            "tools": list(tools),
            "qps": [point.anchor.encoding.setup.qp for point in points if point.sequence == points[0].sequence],
            "rates": {
                s.planned.name: [p.anchor.encoding.setup.rate for p in points if p.sequence == s.planned.name]
                for s in sources
            },
        }

    def _point(self, name: str, variant: Variant, source: Source, plain: Encoding) -> Point:
        setup, planned = plain.setup, source.planned
        encoding = replace(plain, mode=variant.mode, tools=tuple(variant.tools))
        encoding.checked_options()
        where = f"{planned.name}, {setup.rate}"
        colours = reference = Reference(source.frames, planned.bit_depth, self.plan.iwssim)
        if not plain.condition.keeps_points:
            peak = setup.peak if setup.peak and not planned.precision else 2**source.content.precision - 1
            reference = replace(colours, peak=peak, normals=source.normals)
        key = fingerprint(
            *(source.sha256, planned.bit_depth, plain.codec.sha256),
            *(setup.before, setup.options, setup.qp, setup.after),
            *(reference.iwssim, reference.peak, reference.peak and source.normals_sha256),
        )
        anchor = coded = CodeJob(f"anchor of {name}, {where}", self._jobs / key, reference, plain)
        model = self.provenance["models"].get(variant.model, {}).get("sha256")
        # The device and the threads change no frame, but they do change the times.
        machine = self.provenance["software"]["torch"], self.provenance["device"], plain.settings.threads
        filtering = model, _hash_code(_FILTER), machine
        asked = replace(plain.settings, known_qp=variant.known_qp, delay=variant.delay, enhance=variant.enhance)
        shown = replace(plain, settings=replace(asked, restore_geometry=variant.restore_geometry))
        restoration = [RESTORATION.id] if variant.restore_geometry else []

        def enhancing(job: CodeJob, of_anchor: EnhanceJob | None) -> EnhanceJob:
            folder = self._jobs / fingerprint(job.folder.name, filtering, variant.known_qp, variant.delay, *restoration)
            measures = reference if restoration else colours  # the filter alone moves no point
            return EnhanceJob(f"{name}, {where}", folder, measures, shown, job, of_anchor)

        enhanced = enhancing(anchor, None)
        if variant.mode != "plain":
            key = fingerprint(
                key, variant.mode, variant.tools, _hash_code(_MODES[variant.mode]), filtering, variant.enhance
            )
            encoding = replace(encoding, settings=replace(encoding.settings, enhance=variant.enhance))
            coded = CodeJob(f"{name}, {where}", self._jobs / key, reference, encoding, anchor)
            enhanced = enhancing(coded, enhanced)
        return Point(name, planned.name, anchor, coded, enhanced if variant.enhance else None)
