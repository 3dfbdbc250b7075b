"""Dask workers as Slurm jobs, kept at their number as walltimes run out."""

import getpass
import subprocess
import time
from typing import Any

from dask_jobqueue import SLURMCluster
from distributed import Status

from bqe_codec.errors import BqeError

POLL_SECONDS = 10.0
_FRUITLESS_ROUNDS = 3  # times that every Slurm job may end with nothing finished, before the run gives up


def _queued() -> set[str] | None:
    """The user's pending and running jobs. None while the controller does not answer."""
    command = ["squeue", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return None if answer.returncode else set(answer.stdout.split())


class SlurmWorkers:
    """Dask submits its jobs once, and would wait for ever for those that have ended."""

    def __init__(self, arguments: dict[str, Any], jobs: int) -> None:
        try:
            self.cluster = SLURMCluster(**arguments)
        except (TypeError, ValueError) as error:
            raise BqeError(f"[slurm]: {error}") from None
        self._jobs, self._asked, self._finished, self._fruitless = jobs, 0.0, 0, 0

    async def _replace(self, ended: list[str]) -> None:
        await self.cluster.scale_down(ended)
        while len(self.cluster.worker_spec) < self._jobs:  # `scale` would submit them where no error comes back
            self.cluster.worker_spec.update(self.cluster.new_worker_spec())
        await self.cluster

    def tend(self, finished: int) -> None:
        """Submit a job for each that has left the queue. `finished` counts the run's work so far."""
        if finished != self._finished:
            self._finished, self._fruitless = finished, 0
        if time.monotonic() < self._asked + POLL_SECONDS:
            return
        ids = {name: job.job_id for name, job in dict(self.cluster.workers).items()}
        self._asked = time.monotonic()
        if (queued := _queued() if ids else set()) is None:
            return
        ended = [name for name in list(self.cluster.worker_spec) if ids.get(name) not in queued]
        self._fruitless += len(ended)
        if self._fruitless >= _FRUITLESS_ROUNDS * self._jobs:
            raise BqeError(
                f"{self._fruitless} Slurm jobs in a row ended with no work finished: raise walltime or memory in"
                " [slurm], or see the jobs' own output"
            )
        try:
            self.cluster.sync(self._replace, ended)
        except RuntimeError as error:
            for job in self.cluster.workers.values():
                job.status = job.status if job.job_id else Status.failed  # or the cluster cannot close
            raise BqeError(f"sbatch failed: {' '.join(str(error).split())}") from None
