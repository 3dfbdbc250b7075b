"""`bqe ctc`: runs a plan's jobs on local cores or a Dask cluster, and gathers what they stored."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from bqe_codec.errors import BqeError, describe
from bqe_codec.evaluation.jobs import EnhanceJob, Job, Result
from bqe_codec.evaluation.schedule import Point, Schedule
from bqe_codec.evaluation.stored import RESULT_FORMAT
from bqe_codec.evaluation.threads import stoppable_threads
from bqe_codec.metrics.geometry import MEASURES
from bqe_codec.metrics.psnr import weighted
from bqe_codec.progress import progress

_TEND_SECONDS = 0.5
_ONLY_IN_FILES = ("md5s", "encode_command", "decode_command", "encode_log", "decode_log")


@dataclass(frozen=True)
class Workers:
    executor: Executor
    tend: Callable[[int], object] = int  # called now and then with the jobs finished; raises if no more will be


@contextmanager
def workers_for(jobs: int, scheduler: str | None, slurm: dict[str, Any] | None) -> Iterator[Workers]:
    """Local threads will do for local work, since the codec runs in its own process."""
    if not scheduler and slurm is None:
        with stoppable_threads(jobs) as pool:
            yield Workers(pool)
        return
    from distributed import Client

    if scheduler:
        with Client(scheduler) as client:
            yield Workers(client.get_executor(pure=False))
        return
    from bqe_codec.evaluation.slurm import SlurmWorkers

    queue = SlurmWorkers(slurm or {}, jobs)
    with queue.cluster, Client(queue.cluster) as client:
        yield Workers(client.get_executor(pure=False), queue.tend)


def run_jobs(points: list[Point], workers: Workers) -> list[str]:
    """Run what has no stored result, each job once its stream exists. Returns the failures."""
    jobs: dict[Path, Job] = {job.folder: job for p in points for job in (p.anchor, p.coded, p.enhanced) if job}
    waiting = sorted((job for job in jobs.values() if job.stored() is None), key=lambda j: -len(j.reference.frames))
    unfinished, failures = {job.folder for job in waiting}, list[str]()
    running: dict[Future[None], Job] = {}
    with progress("jobs", len(jobs)) as report:
        while True:
            for job in [j for j in waiting if not (isinstance(j, EnhanceJob) and j.coded.folder in unfinished)]:
                waiting.remove(job)
                running[workers.executor.submit(job)] = job
            if not running:
                return failures
            try:
                workers.tend(len(jobs) - len(unfinished))
            except BqeError as error:
                return [f"{len(running) + len(waiting)} jobs did not run: {error}", *failures]
            for future in wait(running, _TEND_SECONDS, FIRST_COMPLETED).done:
                job = running.pop(future)
                if failure := future.exception():
                    failures.append(f"{job.label}: {describe(failure)}")
                else:
                    unfinished.remove(job.folder)
                report(len(jobs) - len(unfinished))


def _measured(result: Result) -> Result:
    figures = {name: value for name, value in result.items() if name not in ("geometry", *_ONLY_IN_FILES)}
    figures |= {"psnr": weighted(map(fmean, zip(*result["psnr"], strict=True))), "frame_psnr": result["psnr"]}
    if "geometry" in result:
        figures["psnr"] |= dict(zip(MEASURES, map(fmean, zip(*result["geometry"], strict=True)), strict=True))
        figures["frame_geometry_psnr"] = result["geometry"]
    return figures | ({"iwssim": fmean(result["iwssim"])} if "iwssim" in result else {})


def gather(schedule: Schedule, failures: list[str]) -> Result:
    """The run's results: every point whose jobs have all finished."""
    points = []
    for point in schedule.points:
        anchor, coded, final = point.anchor.stored(), point.coded.stored(), (point.enhanced or point.coded).stored()
        if anchor and coded and final:
            setup = point.anchor.encoding.setup
            names = {"variant": point.variant, "sequence": point.sequence, "rate": setup.rate, "qp": setup.qp}
            points.append(names | {"anchor": _measured(anchor), "test": _measured(coded | final)})
    return {
        "format": RESULT_FORMAT,
        "title": schedule.plan.title,
        **schedule.provenance,
        "points": points,
        "failures": failures,
    }
