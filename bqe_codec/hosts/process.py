"""Running a codec binary without trusting it: it may crash, hang or outlive us."""

import errno
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from bqe_codec.errors import BqeError

STALL_VARIABLE = "BQE_STALL_SECONDS"
PLUGIN_PREFIX = "bqe: "
_LAUNCHER = Path(__file__).with_name("launcher.py")
_POLL_SECONDS = 0.2
_KEPT_LOG_BYTES = 1 << 28  # only a host that has run wild prints more
stopping = threading.Event()  # set to stop the hosts that other threads are running


@dataclass(frozen=True)
class Usage:
    """What one process took, how it was called, and all that it printed."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    command: tuple[str, ...] = ()
    log: str = field(default="", repr=False)


class HostError(BqeError):
    """The host crashed, hung or failed, and the plugin gave no reason."""

    def __init__(self, message: str, command: tuple[str, ...] = (), log: str = "") -> None:
        super().__init__(message)
        self.command, self.log = command, log


@dataclass
class _Host:
    pid: int
    output: IO[bytes]
    report: IO[bytes]
    ended: bool = False

    def send(self, number: int) -> None:
        if not self.ended:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self) -> tuple[int, float, int]:
        """Its exit code, CPU seconds and peak bytes. A launcher that was killed has taken the host with it."""
        code, seconds, peak = self.report.read().split() or (-signal.SIGKILL, 0, 0)
        self.ended = True
        return int(code), float(seconds), int(peak)


@contextmanager
def _started(command: tuple[str, ...], folder: Path, variables: Mapping[str, str]) -> Iterator[_Host]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BQE_")} | dict(variables)
    reading, writing = os.pipe()
    with open(reading, "rb") as report:
        with open(writing, "wb"):
            launcher = subprocess.Popen(
                [sys.executable, "-I", "-S", _LAUNCHER, str(writing), str(os.getpid()), *command],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[writing],
            )
        with launcher:
            assert launcher.stdout
            try:
                if not (pid := report.readline()):
                    raise BqeError(f"{command[0]}: did not start: {launcher.stdout.read().decode(errors='replace')}")
            except BaseException:
                launcher.kill()
                raise
            host = _Host(int(pid), launcher.stdout, report)
            try:
                yield host
            finally:
                host.send(signal.SIGKILL)  # the launcher ends after it, so nothing writes once this block is left


def _follow(host: _Host, log: bytearray, patience: float, progress: Callable[[], int], pause: bool) -> bool:
    """Collect the host's output to its end. False if it stalls first."""
    done, heard, polled = 0, time.monotonic(), time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(host.output, selectors.EVENT_READ)
        while not stopping.is_set():
            if selector.select(_POLL_SECONDS):
                if not (text := os.read(host.output.fileno(), 1 << 16)):
                    return True
                log += text
                del log[:-_KEPT_LOG_BYTES]
                heard = time.monotonic()
            if time.monotonic() < polled + _POLL_SECONDS:
                continue
            polled = time.monotonic()
            if pause:
                host.send(signal.SIGSTOP)
            if (now_done := progress()) != done:
                done, heard = now_done, time.monotonic()
            if pause:
                host.send(signal.SIGCONT)
            if time.monotonic() - heard > patience:
                return False
    raise KeyboardInterrupt


def _fault(code: int, log: str) -> str | None:
    """The hosts print some errors and still exit with 0."""
    lines = log.splitlines()
    errors = [line.strip() for line in lines if line.startswith("Error") or "what():" in line or "Assertion" in line]
    if code > 0 and (said := [line.partition(PLUGIN_PREFIX)[2] for line in lines if PLUGIN_PREFIX in line]):
        raise BqeError(said[-1])
    if code < 0:
        return f"crashed with {signal.Signals(-code).name}" + "".join(f": {error}" for error in errors[:1])
    if code or errors:
        return f"failed with exit code {code}: {(errors or lines[-1:] or ['no message'])[0]}"
    return None


def run_host(
    command: Sequence[str | Path],
    folder: Path,
    variables: Mapping[str, str],
    patience: float,
    progress: Callable[[], int] = lambda: 0,
    pause: bool = False,
) -> Usage:
    """Run `command` in `folder`, with no `BQE_` variable but those given, and raise if it fails.

    `progress` is polled and returns how many frames are done; with `pause`, the host waits meanwhile. A host that
    finishes no frame and prints nothing for `patience` seconds, or `BQE_STALL_SECONDS`, is stopped.
    """
    patience = float(os.environ.get(STALL_VARIABLE) or patience)
    words, printed = tuple(map(str, command)), bytearray()
    with _started(words, folder, variables) as host:
        start = time.monotonic()
        if stalled := not _follow(host, printed, patience, progress, pause):
            host.send(signal.SIGKILL)
        code, cpu_seconds, peak_bytes = host.wait()
        usage = Usage(time.monotonic() - start, cpu_seconds, peak_bytes, words, printed.decode(errors="replace"))
    if code == -signal.SIGXFSZ:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), str(folder))
    stall = f"hung: stopped after {patience:g} s without progress ({STALL_VARIABLE})"
    if fault := stall if stalled else _fault(code, usage.log):
        raise HostError(f"{Path(words[0]).name} {fault}", words, usage.log)
    return usage
