"""`bqe ctc`: runs a plan's jobs on local cores or a Dask cluster, and gathers what they stored."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from bqe_codec.errors import BqeError, describe
from bqe_codec.evaluation.jobs import RESULT_FORMAT, EnhanceJob, Job, Result
from bqe_codec.evaluation.schedule import Point, Schedule
from bqe_codec.hosts.process import stopping
from bqe_codec.metrics.psnr import weighted
from bqe_codec.progress import progress


@contextmanager
def executor_for(jobs: int, scheduler: str | None, slurm: dict[str, Any] | None) -> Iterator[Executor]:
    """Local threads will do for local work, since the codec runs in its own process."""
    if scheduler or slurm is not None:
        from distributed import Client

        with _cluster(scheduler, slurm, jobs) as cluster, Client(cluster) as client:
            yield client.get_executor(pure=False)
        return
    pool = ThreadPoolExecutor(jobs)
    try:
        yield pool
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
        stopping.clear()


@contextmanager
def _cluster(scheduler: str | None, slurm: dict[str, Any] | None, jobs: int) -> Iterator[Any]:
    if scheduler:
        yield scheduler
        return
    from dask_jobqueue import SLURMCluster

    try:
        cluster = SLURMCluster(**(slurm or {}))
    except (TypeError, ValueError) as error:
        raise BqeError(f"[slurm]: {error}") from None
    with cluster:
        cluster.scale(jobs=jobs)
        yield cluster


def run_jobs(points: list[Point], executor: Executor) -> list[str]:
    """Run what has no stored result, each job once its stream exists. Returns the failures."""
    jobs: dict[Path, Job] = {job.folder: job for p in points for job in (p.anchor, p.coded, p.enhanced) if job}
    waiting = sorted((job for job in jobs.values() if job.stored() is None), key=lambda job: -len(job.frames))
    unfinished, failures = {job.folder for job in waiting}, list[str]()
    running: dict[Future[None], Job] = {}
    with progress("jobs", len(jobs)) as report:
        while True:
            for job in [j for j in waiting if not (isinstance(j, EnhanceJob) and j.coded.folder in unfinished)]:
                waiting.remove(job)
                running[executor.submit(job)] = job
            if not running:
                return failures
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                if error := future.exception():
                    failures.append(f"{job.label}: {describe(error)}")
                else:
                    unfinished.remove(job.folder)
                report(len(jobs) - len(unfinished))


def _measured(result: Result) -> Result:
    figures = {name: value for name, value in result.items() if name not in ("psnr", "iwssim")}
    figures |= {"psnr": weighted(map(fmean, zip(*result["psnr"], strict=True))), "frame_psnr": result["psnr"]}
    return figures | ({"iwssim": fmean(result["iwssim"])} if result["iwssim"] else {})


def gather(schedule: Schedule, failures: list[str]) -> Result:
    """The run's results: every point whose jobs have all finished."""
    points = []
    for point in schedule.points:
        anchor, coded, final = point.anchor.stored(), point.coded.stored(), (point.enhanced or point.coded).stored()
        if anchor and coded and final:
            names = {"variant": point.variant, "sequence": point.sequence, "qp": point.qp}
            points.append(names | {"anchor": _measured(anchor), "test": _measured(coded | final)})
    return {
        "format": RESULT_FORMAT,
        "title": schedule.plan.title,
        **schedule.provenance,
        "points": points,
        "failures": failures,
    }
