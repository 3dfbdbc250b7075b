"""Threads that each run a codec."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bqe_codec.hosts.process import stopping


@contextmanager
def stoppable_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Leaving the block, as Ctrl-C does, stops the codecs that still run."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
        stopping.clear()
