"""`ctc`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from bqe_codec.cli.options import AsJson, CodecPath, Device, show
from bqe_codec.errors import BqeError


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
