"""Running a codec binary without trusting it: it may crash, hang or outlive us."""

import ctypes
import os
import resource
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bqe_codec.errors import BqeError

STALL_VARIABLE = "BQE_STALL_SECONDS"
PLUGIN_PREFIX = "bqe: "
_POLL_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
_KEPT_LOG_BYTES = 1 << 16
stopping = threading.Event()  # set to stop the hosts that other threads are running


@dataclass(frozen=True)
class Usage:
    """What one process took."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int


def _in_child() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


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
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BQE_")} | dict(variables)
    name, log, done = Path(command[0]).name, b"", 0
    start = heard = polled = time.monotonic()
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=_in_child,
    ) as host:
        assert host.stdout
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(host.stdout, selectors.EVENT_READ)
                while True:
                    if stopping.is_set():
                        raise KeyboardInterrupt
                    if selector.select(_POLL_SECONDS):
                        if not (text := os.read(host.stdout.fileno(), _KEPT_LOG_BYTES)):
                            break
                        log, heard = (log + text)[-_KEPT_LOG_BYTES:], time.monotonic()
                    if time.monotonic() < polled + _POLL_SECONDS:
                        continue
                    polled = time.monotonic()
                    if pause:
                        os.kill(host.pid, signal.SIGSTOP)
                    if (now_done := progress()) != done:
                        done, heard = now_done, time.monotonic()
                    if pause:
                        os.kill(host.pid, signal.SIGCONT)
                    if time.monotonic() - heard > patience:
                        raise BqeError(f"{name} hung: stopped after {patience:g} s without progress ({STALL_VARIABLE})")
            _, status, used = os.wait4(host.pid, 0)
            host.returncode = os.waitstatus_to_exitcode(status)
        finally:
            host.kill()
    lines = log.decode(errors="replace").splitlines()
    said = [line.partition(PLUGIN_PREFIX)[2] for line in lines if PLUGIN_PREFIX in line]
    errors = [line.strip() for line in lines if line.startswith("Error") or "what():" in line or "Assertion" in line]
    if host.returncode > 0 and said:
        raise BqeError(said[-1])
    if host.returncode < 0:
        raise BqeError(
            f"{name} crashed with {signal.Signals(-host.returncode).name}" + "".join(f": {e}" for e in errors[:1])
        )
    if host.returncode or errors:
        raise BqeError(f"{name} failed with exit code {host.returncode}: {(errors or lines[-1:] or ['no message'])[0]}")
    return Usage(time.monotonic() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
