"""`ctc`, `report` and `verify`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bqe_codec.cli.options import AsJson, CodecPath, Device, show
from bqe_codec.errors import BqeError
from bqe_codec.kernels.cores import usable_cores

RunFolder = Annotated[Path, Argument(metavar="DIR", help="The output folder of bqe ctc.")]
JobThreads = Annotated[int, Option(min=1, max=1024, help="CPU threads for each job.")]


def _jobs_at_once(jobs: int | None, threads: int) -> int:
    return jobs or max(1, usable_cores() // threads)


def _report(results: dict[str, Any], out: Path, as_json: bool) -> None:
    from bqe_codec.evaluation import formats, report, tables

    report.write_reports(results, out)
    shown = [(name, table) for name in results["variants"] for table in tables.variant_tables(results, name)[:1]]
    shown += [(tables.OVERVIEW, tables.comparison_table(results))] if len(shown) > 1 else []
    text = "".join(f"{name}\n{formats.markdown_table(table)}\n\n" for name, table in shown)
    show(report.without_pictures(results), f"{text}report: {out / 'report.html'}", as_json)


def ctc(
    plan: Path,
    out: Annotated[Path, Option("-o", "--output", metavar="DIR")],
    codec: CodecPath = None,
    jobs: Annotated[int | None, Option(min=1, help="Jobs at once, or Slurm jobs. [default: cores / threads]")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    model: Annotated[str | None, Option(metavar="NAME|FILE", help="The model of variants that name none.")] = None,
    device: Device = None,
    threads: JobThreads = 1,
    as_json: AsJson = False,
) -> None:
    """Run a plan's sequences, rates and variants, and write tables, plots and a report. Resumes where it stopped."""
    from bqe_codec.evaluation.plan import Plan
    from bqe_codec.settings import read_settings

    planned = read_settings(plan, Plan)
    from bqe_codec.evaluation import crosscheck, report, run, schedule, stored, summary
    from bqe_codec.frames.atomic import refuse_overwrite, write_whole
    from bqe_codec.text import to_json

    refuse_overwrite([plan], [out / name for name in stored.OUTPUTS])
    work = schedule.Schedule(planned.with_model(model) if model else planned, out, codec, device, threads)
    with run.workers_for(_jobs_at_once(jobs, threads), scheduler, planned.slurm) as workers:
        results = run.gather(work, run.run_jobs(work.points, workers))
    results |= summary.summarise(results)
    stored.keep_earlier_outputs(out)
    write_whole(out / stored.RESULTS, to_json(report.without_pictures(results)))
    crosscheck.write_streams(work, out)
    _report(results, out, as_json)
    if failures := results["failures"]:
        raise BqeError(f"{len(failures)} failed (the report lists them; a rerun keeps the rest), first {failures[0]}")


def report(
    folder: RunFolder,
    out: Annotated[Path | None, Option("-o", "--output", metavar="DIR", help="[default: the same folder]")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's tables, plots and report again, from its results.json. Needs no sources and no codec."""
    from bqe_codec.evaluation import stored, summary

    results = stored.read_results(folder)
    stored.keep_earlier_outputs(out or folder)
    _report(results | summary.summarise(results), out or folder, as_json)


def verify(
    folder: RunFolder,
    codec: Annotated[
        list[str] | None, Option(metavar="BIN", help="A tmc3 binary; one for each codec of the run. [env: BQE_CODEC]")
    ] = None,
    jobs: Annotated[int | None, Option(min=1, help="Decodes at once. [default: cores / threads]")] = None,
    device: Device = None,
    threads: JobThreads = 1,
    as_json: AsJson = False,
) -> None:
    """Decode a run's streams, wherever they have been copied, and compare every frame's MD5. Needs no sources."""
    from bqe_codec.evaluation import verify
    from bqe_codec.hosts.binary import Codec
    from bqe_codec.plugin.environment import FilterSettings

    codecs = [Codec.at(path) for path in codec or [os.environ.get("BQE_CODEC", "")]]
    settings = FilterSettings(device=device, threads=threads)
    outcomes = verify.verify(folder, codecs, settings, _jobs_at_once(jobs, threads))
    faults = [f"{outcome.stream}: {outcome.fault}" for outcome in outcomes if outcome.fault]
    streams, frames = len({outcome.stream for outcome in outcomes}), sum(outcome.frames for outcome in outcomes)
    total = f"{len(outcomes) - len(faults)} of {len(outcomes)} decodes of {streams} streams match ({frames} frames)"
    figures = {"streams": streams, "frames": frames, "failed": len(faults), "decodes": list(map(asdict, outcomes))}
    show(figures, "\n".join([*dict.fromkeys(faults), total]), as_json)
    if faults:
        raise BqeError(f"{len(faults)} of {len(outcomes)} decodes failed, first {faults[0]}")
