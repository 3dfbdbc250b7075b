"""`bqe decode` does not trust its host. Here the host is a shell script that only misbehaves."""

import os
import signal
import subprocess
import sys
import time

import pytest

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
        ("true", "frame 0 of 6 was not written"),
        (f"printf '{HEADER}' > 000000.part", "disk may be full"),
        ("kill -SEGV $$", "crashed with SIGSEGV"),
        ("echo 'Error: no luck'", "no luck"),
        ("exit 3", "exit code 3"),
        ("exec sleep 100", "hung"),
    ],
)
def test_a_failed_decode_is_named_and_leaves_nothing(bqe, tmp_path, monkeypatch, action, cause):
    monkeypatch.setenv("BQE_STALL_SECONDS", "2")
    error = bqe(
        "decode", STREAM, "-o", tmp_path / "out", "--no-enhance", "--codec", misbehaving(tmp_path, action), fails=cause
    )
    assert STREAM.name in error and not (tmp_path / "out").exists()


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


def test_numpy_has_no_threads_for_a_fork_to_strand():
    product = "import numpy, os; (x := numpy.ones((500, 500))) @ x; print(len(os.listdir('/proc/self/task')))"
    script = f"from bqe_codec import cli; cli.main = lambda _: exec({product!r}); cli.run()"
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"
