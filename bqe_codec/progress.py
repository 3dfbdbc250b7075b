"""Progress bars for long work, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOG_SECONDS = 30


@contextmanager
def progress(label: str, total: int, shown: bool = True) -> Iterator[Callable[[int], int]]:
    """Yield a function that takes, and returns, the count done. A terminal gets a bar; a log a line now and then."""
    if shown and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TextColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            *Progress.get_default_columns()[1:],
            MofNCompleteColumn(),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, total=total)

            def draw(done: int) -> int:
                bar.update(task, completed=done)
                return done

            yield draw
        return
    due = time.monotonic() + _LOG_SECONDS

    def log(done: int) -> int:
        nonlocal due
        if shown and time.monotonic() > due:
            print(f"{label}: {done}/{total}", file=sys.stderr, flush=True)
            due = time.monotonic() + _LOG_SECONDS
        return done

    yield log
