"""How many threads to use. This module does not import torch."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bqe_codec.errors import BqeError


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or fewer if a container's CPU quota pays for fewer."""
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for this process's control group and each one above it. `max` and -1 stand for no quota."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1 or 2
        for above in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / above.relative_to("/")
            with suppress(OSError):  # a container sees only the top of its own group
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota.isdecimal():
                    yield int(quota) / int(period)


def choose_threads(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise BqeError(f"threads must be at least 1, not {threads}")
    return threads or usable_cores()
