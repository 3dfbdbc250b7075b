"""What a cross-checker is handed: named streams, with their command lines, logs and MD5s."""

import shlex
from contextlib import suppress
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.evaluation.jobs import CodeJob, EnhanceJob, Result
from bqe_codec.evaluation.manifest import MANIFEST, STREAMS, Decode, Filter, Manifest, Stream, read_manifest
from bqe_codec.evaluation.names import FileNames
from bqe_codec.evaluation.schedule import Point, Schedule
from bqe_codec.frames.atomic import write_whole
from bqe_codec.frames.sequence import output_paths
from bqe_codec.postfilter.registry import RESTORATION, SHIPPED


def _md5_list(md5s: list[str]) -> str:
    """For `md5sum -c` in the folder that `bqe decode` fills."""
    names = output_paths("/", list(range(len(md5s))))
    return "".join(f"{md5}  {path.name}\n" for md5, path in zip(md5s, names, strict=True))


class _Folder:
    def __init__(self, provenance: Result) -> None:
        self._provenance = provenance
        self._codecs, self._variants, self._stems = FileNames(), FileNames(), dict[str, FileNames]()
        self.files: dict[str, str | bytes] = {}
        self.streams: dict[Path, Stream] = {}
        for reserved in ("recon", "encode"):
            self._variants.of((reserved,), reserved)

    def _add_decode(self, stream: Stream, name: str, result: Result, used: Filter | None, flags: list[str]) -> None:
        stem = stream.file.removesuffix(".bin")
        self.files |= {f"{stem}.{name}.md5": _md5_list(result["md5s"]), f"{stem}.{name}.log": result["decode_log"]}
        decode = shlex.join(["bqe", "decode", Path(stream.file).name, "-o", name, *flags])
        check = shlex.quote(f"../{Path(stem).name}.{name}.md5")
        self.files[f"{stem}.commands.txt"] = (
            f"{self.files[f'{stem}.commands.txt']!s}{decode}\n(cd {name} && md5sum -c {check})\n"
        )
        stream.decodes.append(Decode(md5s=f"{stem}.{name}.md5", filter=used))

    def add_stream(self, point: Point, job: CodeJob) -> Stream | None:
        if job.folder in self.streams or not (result := job.stored()):
            return self.streams.get(job.folder)
        facts, coding = self._provenance["variants"][point.variant], job.encoding
        folder = self._codecs.of(facts["codec"], facts["codec"])
        parts = [point.sequence, coding.condition.label, coding.setup.rate]
        parts += [] if coding.mode == "plain" else ["-".join([coding.mode, *coding.tools])]
        stem = f"{folder}/{self._stems.setdefault(folder, FileNames()).of(job.folder, *parts)}"
        commands = f"# The encoder, on the source's frames under the names given here.\n{result['encode_command']}\n"
        if coding.mode != "plain":
            flags = [f"--mode={coding.mode}", *(f"--tool={tool}" for tool in coding.tools)]
            commands += f"# It ran as under `bqe encode {' '.join(flags)}`, whose every call is in the log.\n"
        self.files |= {f"{stem}.bin": job.stream.read_bytes(), f"{stem}.encode.log": result["encode_log"]}
        self.files[f"{stem}.commands.txt"] = f"{commands}\n# Each decode and its check, with BQE_CODEC set.\n"
        codec = self._provenance["codecs"][facts["codec"]]
        stream = self.streams[job.folder] = Stream(
            file=f"{stem}.bin", md5=result["stream_md5"], codec=codec, decodes=[]
        )
        self._add_decode(stream, "recon", result, None, ["--no-enhance"])
        return stream

    def add_enhanced(self, point: Point, stream: Stream, job: EnhanceJob) -> None:
        if not (result := job.stored()):
            return
        settings, copy = job.encoding.settings, None
        sha256 = self._provenance["models"][settings.model]["sha256"]
        if not (shipped := [spec.name for spec in SHIPPED if sha256.startswith(spec.id)]):
            self.files[copy := f"{sha256[:16]}.model"] = Path(settings.model).read_bytes()
        flags = [f"--model={f'../{copy}' if copy else shipped[0]}", *([] if settings.known_qp else ["--blind"])]
        flags += [] if settings.delay is None else [f"--delay={settings.delay}"]
        flags += ["--restore-geometry"] if settings.restore_geometry else []
        restoration = RESTORATION.id if settings.restore_geometry else None
        used = Filter(
            model_sha256=sha256,
            model_file=copy,
            known_qp=settings.known_qp,
            delay=settings.delay,
            restoration=restoration,
        )
        self._add_decode(stream, self._variants.of(point.variant, point.variant), result, used, flags)


def write_streams(schedule: Schedule, out: Path) -> None:
    """Files that an earlier plan put there are removed; their jobs stay stored."""
    folder = _Folder(schedule.provenance)
    for point in schedule.points:
        folder.add_stream(point, point.anchor)
        if (stream := folder.add_stream(point, point.coded)) and point.enhanced:
            folder.add_enhanced(point, stream, point.enhanced)
    with suppress(BqeError):
        for stale in set(read_manifest(out).files) - set(folder.files):
            (out / STREAMS / stale).unlink(missing_ok=True)
    for name, content in folder.files.items():
        write_whole(out / STREAMS / name, content)
    manifest = Manifest(streams=list(folder.streams.values()), files=sorted(folder.files))
    write_whole(out / STREAMS / MANIFEST, manifest.model_dump_json(indent=1))
