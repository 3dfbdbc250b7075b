"""`bqe decode` does not trust its host. Here the host is a shell script that only misbehaves."""

import os
import signal
import subprocess
import sys
import time

import pytest

from bqe_codec.hosts.process import HostError, run_host
from tests.conftest import DATA

STREAM = DATA / "tmc13-plain.bin"
HEADER = r"ply\nformat binary_little_endian 1.0\nelement vertex 99\nproperty float x\nend_header\n"


def misbehaving(folder, action):
    path = folder / "host"
    path.write_text(f'#!/bin/sh\n[ "$1" = --help ] && echo "  --compressedStreamPath=" && exit\n{action}\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("true", "frame 0 was not written"),
        (f"printf '{HEADER}' > 000000.part", "out/0000.ply: was cut short; the disk may be full"),
        (f"printf '{HEADER}%400s' > 000000.part", "frame 0 was decoded to 99 points, and the stream declares"),
        ("kill -SEGV $$", "crashed with SIGSEGV; the stream may start away from a random access point"),
        ("echo 'Error: no luck'", "no luck"),
        ("exit 3", "exit code 3"),
        ("exec sleep 100", "hung"),
    ],
)
def test_a_failed_decode_is_named_and_leaves_nothing(bqe, tmp_path, monkeypatch, action, cause):
    monkeypatch.setenv("BQE_STALL_SECONDS", "1" if cause == "hung" else "60")
    error = bqe(
        "decode", STREAM, "-o", tmp_path / "out", "--no-enhance", "--codec", misbehaving(tmp_path, action), fails=cause
    )
    assert (STREAM.name in error) != ("disk" in cause) and not (tmp_path / "out").exists()


def test_an_unfit_codec_is_refused_before_any_work(bqe, tmp_path, monkeypatch):
    monkeypatch.delenv("BQE_CODEC", raising=False)
    unfit = {
        tmp_path: "is a folder",
        STREAM: "not executable",
        "/bin/true": "is not TMC13",
        tmp_path / "no": "no such codec",
    }
    for path, cause in (unfit | {misbehaving(tmp_path, "touch ran"): "not patched"}).items():
        bqe("decode", STREAM, "-o", tmp_path / "out", "--codec", path, fails=cause)
    bqe("decode", STREAM, "-o", tmp_path / "out", fails="BQE_CODEC")
    assert [path.name for path in tmp_path.iterdir()] == ["host"]


def running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_no_frame_and_no_orphan(tmp_path, number):
    pid = tmp_path / "pid"
    host = misbehaving(tmp_path, f"printf '{HEADER}' > 000000.part; echo $$ > '{pid}'; exec sleep 100")
    command = [sys.executable, "-m", "bqe_codec", "decode", STREAM, "-o", "out", "--no-enhance", "--codec", host]
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        assert soon(lambda: pid.exists() and pid.read_text())
        os.kill(process.pid, number)
    assert process.returncode and soon(lambda: not running(int(pid.read_text())))
    assert soon(lambda: not list(tmp_path.glob("out/*")))


def test_the_peak_memory_is_the_hosts_own(tmp_path):
    ballast = b"x" * (300 << 20)
    idle, busy = (
        run_host([sys.executable, "-S", "-c", f"b'x' * ({size} << 20)"], tmp_path, {}, 60) for size in (0, 100)
    )
    assert idle.peak_bytes < 30 << 20 < len(ballast) and 100 << 20 < busy.peak_bytes < 130 << 20


def test_the_whole_log_and_the_command_come_back(tmp_path):
    command = ("/bin/sh", "-c", "ulimit -c; seq 50000")
    usage = run_host(command, tmp_path, {}, 60)
    assert usage.command == command and usage.log.split() == [str(n) for n in range(50001)]  # the 0: no core dumps
    with pytest.raises(HostError, match="exit code 2") as failure:
        run_host(["/bin/sh", "-c", "echo last words; exit 2"], tmp_path, {}, 60)
    assert failure.value.log == "last words\n"
    with pytest.raises(HostError, match="No such file"):
        run_host([tmp_path / "gone"], tmp_path, {}, 60)


def test_starting_a_host_does_not_fork_this_process(tmp_path):
    """A fork would end OpenBLAS's threads, and a product under way in another job would wait for ever."""
    forks = []
    os.register_at_fork(before=lambda: forks.append(1))
    run_host(["/bin/true"], tmp_path, {}, 60)
    assert not forks
