"""A program that starts one host and reports on it: `python -I -S launcher.py REPORT_FD PARENT_PID COMMAND...`.

Linux counts the memory of whoever starts a program into that program's peak, and a process with threads cannot
safely run code between fork and exec. This one is small and has no threads. It writes the host's process id on one
line, and at the end its exit code, CPU seconds and peak bytes on another.
"""

import ctypes
import os
import resource
import signal
import sys

_PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # it has died already
        os._exit(1)


def _launch(report: int, parent: int, command: list[str]) -> None:
    _die_with(parent)
    os.set_inheritable(report, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    launcher = os.getpid()
    if not (host := os.fork()):
        _die_with(launcher)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            os.execv(command[0], command)
        except OSError as error:
            sys.exit(f"Error: {error.strerror}")
    os.write(report, f"{host}\n".encode())
    _, status, used = os.wait4(host, 0)
    figures = os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime, used.ru_maxrss * 1024
    os.write(report, " ".join(map(str, figures)).encode())


if __name__ == "__main__":
    _launch(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
