"""`psnr`, `bdrate`, `ctc` and `conformance`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from bqe_codec.cli.options import AsJson, CodecPath, Device, ModelName, Threads, components, show
from bqe_codec.errors import BqeError


def psnr(
    source: str,
    decoded: str,
    iwssim: Annotated[bool, Option("--iwssim", help="Also IW-SSIM on six projections.")] = False,
    as_json: AsJson = False,
) -> None:
    """Colour PSNR as pc_error gives it: the mean of the frames' dB. Both arguments are FRAMES."""
    from bqe_codec.frames.sequence import find_frames
    from bqe_codec.metrics.sequences import compare_frames

    figures = compare_frames(find_frames(source), find_frames(decoded), iwssim)
    extra = f"  IW-SSIM {figures['iwssim']:.5f}" if iwssim else ""
    show(figures, f"{components(figures, '.4f', ' dB')}{extra}  (frames: {figures['frames']})", as_json)


def bdrate(anchor: Path, test: Path, as_json: AsJson = False) -> None:
    """BD-rate and BD-PSNR between two CSV files, by MPEG's PCHIP method."""
    from bqe_codec.metrics.rate_tables import compare_files

    figures, lines = compare_files(anchor, test), []
    for part in filter(None, (figures, figures.get("total"))):
        on = "" if part["rate"] == "rate" else f" on {part['rate']}"
        lines.append(f"BD-rate{on}:  {components(part, '+.2f', ' %')}")
        lines.append(
            f"BD-PSNR{on}:  {components(part['bd_psnr'], '+.3f', ' dB') if part['bd_psnr'] else 'no rate is shared'}"
        )
    show(figures, "\n".join(lines + [f"flagged: {flag}" for flag in figures["flags"]]), as_json)


def ctc(
    plan: Path,
    out: Annotated[Path, Option("-o", "--output", metavar="DIR")],
    codec: CodecPath = None,
    jobs: Annotated[int | None, Option(min=1, help="Jobs at once, or Slurm jobs. [default: cores / threads]")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    model: Annotated[str | None, Option(metavar="NAME|FILE", help="The model of variants that name none.")] = None,
    device: Device = None,
    threads: Annotated[int, Option(min=1, help="CPU threads for each job.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Run a plan's sequences, rates and variants, and write tables, plots and a report. Resumes where it stopped."""
    from bqe_codec.evaluation.plan import Plan
    from bqe_codec.settings import read_settings

    planned = read_settings(plan, Plan)
    from bqe_codec.evaluation import formats, report, run, schedule, summary
    from bqe_codec.frames.atomic import refuse_overwrite

    refuse_overwrite([plan], [out / name for name in report.OUTPUTS])
    work = schedule.Schedule(planned.with_model(model) if model else planned, out, codec, device, threads)
    out.mkdir(parents=True, exist_ok=True)
    with run.executor_for(
        jobs or max(1, len(os.sched_getaffinity(0)) // threads), scheduler, planned.slurm
    ) as executor:
        results = run.gather(work, run.run_jobs(work.points, executor))
    results |= summary.summarise(results)
    report.write_reports(results, out)
    tables = [
        f"{name}\n{formats.markdown_table(t)}\n"
        for name in results["variants"]
        for t in summary.variant_tables(results, name)[:1]
    ]
    show(report.without_pictures(results), "\n".join([*tables, f"report: {out / 'report.html'}"]), as_json)
    if failures := results["failures"]:
        raise BqeError(f"{len(failures)} failed (the report lists them; a rerun keeps the rest), first {failures[0]}")


def conformance(
    codec: CodecPath = None,
    stock: Annotated[str | None, Option(metavar="BIN", help="The same codec, unpatched.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    case: Annotated[list[str] | None, Option(metavar="NAME", help="Only this case.")] = None,
    plugin: Annotated[Path | None, Option(metavar="FILE", help="Test another build of the plugin.")] = None,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Run generated sequences through a patched binary, and print a pass/fail table."""
    from bqe_codec.conformance import cases, suite, table
    from bqe_codec.frames.atomic import refuse_overwrite, write_whole
    from bqe_codec.hosts.binary import Codec
    from bqe_codec.plugin.environment import FilterSettings

    patched, original = Codec.at(codec), Codec.at(stock) if stock else None
    refuse_overwrite([binary.path for binary in (patched, original) if binary], [junit] if junit else [])
    results = suite.Suite(patched, original, FilterSettings(model, device, threads), plugin).run(
        cases.chosen(case or [])
    )
    if junit:
        write_whole(junit, table.junit(results))
    show([vars(result) for result in results], table.text(results), as_json)
    if failed := sum(result.status == "fail" for result in results):
        sys.stdout.flush()
        raise BqeError(f"{failed} conformance checks failed")
