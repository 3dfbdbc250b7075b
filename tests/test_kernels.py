import math
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from bqe_codec.kernels import sources
from bqe_codec.kernels.cache import cache_folder, cached
from bqe_codec.kernels.cores import usable_cores
from bqe_codec.kernels.device import use_threads
from bqe_codec.kernels.kernel import Kernel, ScratchKernel, quotient
from bqe_codec.kernels.lanes import four, quarters, row_of_four
from tests.conftest import ROOT

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@Kernel
def copy(span, source, out):
    for i in range(*span):
        out[i] = source[i]


@ScratchKernel
def _mixture(span, scratch, nested, scale, out):
    (strided, flags, nothing), (large, (narrow,)) = nested
    for i in range(*span):
        scratch[223] = strided[i, 1] // -3 + flags[i] + len(nothing) + strided.shape[1]
        out[i, 0, 1] = scratch[223] + large + narrow[i]
        out[i, 1, 0] = math.floor(math.sqrt(i) * scale + 0.1) + strided[i, 0] / 7


@Kernel
def _in_lanes(span, rows, words, out):
    for i in range(*span):
        lanes = (row_of_four(rows, i) * 40_001 - quarters(words[i]) >> four(0, 1, 2, 31)) + four(i, -i, 0, 1) * four(
            1, 2, 3, 4
        )
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = lanes[0], lanes[1], lanes[2], lanes[3]
        out[i, 4] = quotient(words[i], abs(words[i]) % 1000 + 1)


def check_lanes(device):
    """The compiled kernel does what its Python does."""
    rng, wanted = np.random.default_rng(0), np.zeros((50, 5), np.int64)
    rows, words = rng.integers(-(2**31), 2**31, (50, 4), np.int32), rng.integers(-(2**63), 2**63, 50)
    _in_lanes._function((0, 50), rows, words, wanted)
    out = torch.zeros(50, 5, dtype=torch.int64, device=device)
    _in_lanes(50, torch.tensor(rows, device=device), torch.tensor(words, device=device), out)
    np.testing.assert_array_equal(out.cpu(), wanted)
    np.testing.assert_array_equal(wanted[:, 4], words // (abs(words) % 1000 + 1))


def test_lanes():
    check_lanes("cpu")


def check_arguments(device):
    i = np.arange(2500)
    strided = torch.arange(7500, dtype=torch.int16, device=device).view(3, -1)[1:].T
    flags, narrow = torch.tensor(i % 2 == 0, device=device), torch.tensor(i % 256, dtype=torch.uint8, device=device)
    out = torch.zeros(2500, 2, 2, dtype=torch.float64, device=device)
    _mixture(2500, ((strided, flags, out[:0]), (np.int64(-(2**40)), (narrow,))), 1e-3 + 2**20, out)
    np.testing.assert_array_equal(out[:, 0, 1].cpu(), (5000 + i) // -3 + (i % 2 == 0) + 2 - 2**40 + i % 256)
    np.testing.assert_array_equal(out[:, 1, 0].cpu(), np.floor(np.sqrt(i) * (1e-3 + 2**20) + 0.1) + (2500 + i) / 7)
    copy(0, out[:0, 0, 0], out[:0, 0, 0])
    assert not out[:, 0, 0].any() and not out[:, 1, 1].any()


def test_arguments():
    check_arguments("cpu")


def test_an_edit_to_what_a_kernel_imports_misses_the_cache_and_no_other_edit_does(tmp_path):
    package = tmp_path / "bqe_codec"
    shutil.copytree(ROOT / "bqe_codec" / "kernels", package / "kernels")
    shutil.copy(ROOT / "bqe_codec" / "errors.py", package)
    files = {
        "__init__": "",
        "other": "",
        "table": "import numpy as np\nTABLE = np.array([10, 20])",
        "helper": "from bqe_codec.kernels.kernel import inline\nfrom .table import TABLE\n"
        "@inline\ndef value(i):\n    return TABLE[i] + 1",
        "main": "import sys, torch\nfrom bqe_codec import helper\nfrom bqe_codec.kernels.kernel import Kernel\n"
        "@Kernel\ndef fill(span, out):\n    for i in range(*span):\n        out[i] = helper.value(i)\n"
        "fill(2, out := torch.zeros(2).int())\nprint(out.tolist(), 'numba' in sys.modules)",
    }
    # Without `site`, no editable install can put the real package first.
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join([".", *sys.path])}

    def run(**changed):
        files.update(changed)
        for name, source in files.items():
            (package / f"{name}.py").write_text(source)
        command = [sys.executable, "-BSc", "import bqe_codec.main"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert run() == "[11, 21] True"
    assert run(other="CHANGED = True") == "[11, 21] False"
    assert run(helper=files["helper"].replace("+ 1", "+ 2")) == "[12, 22] True"
    assert run(table=files["table"].replace("20", "30")) == "[12, 32] True"


def test_the_digest_sees_every_import_that_the_import_linter_sees():
    graph = pytest.importorskip("grimp").build_graph("bqe_codec", cache_dir=None)
    for module in filter(sources._file, graph.modules):
        assert set(sources._read(module)[1]) >= set(
            filter(sources._file, graph.find_modules_directly_imported_by(module))
        )


def _make_slowly(log):
    def make():
        with log.open("a") as file:
            file.write("made")
        time.sleep(0.2)
        return b"code" * 100_000

    assert cached("kernel", 1, make) == b"code" * 100_000


def succeeded(processes):
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        process.kill()
    return all(process.exitcode == 0 for process in processes)


def test_one_of_many_processes_fills_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert succeeded([FORK.Process(target=_make_slowly, args=[tmp_path / "log"]) for _ in range(16)])
    assert (tmp_path / "log").read_text() == "made"


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert cached("kernel", 1, lambda: b"first") == cached("kernel", 1, lambda: b"second") == b"first"
    (entry,) = cache_folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cached("kernel", 1, lambda: b"third") == cached("kernel", 1, lambda: b"fourth") == b"third"
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(entry))  # a file
    assert cached("kernel", 1, lambda: b"fifth") == b"fifth"


def test_kernels_run_on_several_threads_after_a_fork(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)

    def work():
        copy(5000, torch.from_numpy(np.arange(5000.0)), torch.from_numpy(out := np.zeros(5000)))
        assert out.tolist() == list(range(5000))

    work()
    assert succeeded([FORK.Process(target=work)])


def test_a_threads_share_is_its_own():
    def on_new_thread(function):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function).result()

    own, default = torch.get_num_threads(), on_new_thread(torch.get_num_threads)
    assert on_new_thread(lambda: use_threads(default + 3) or torch.get_num_threads()) == default + 3
    assert (torch.get_num_threads(), on_new_thread(torch.get_num_threads)) == (own, default)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        (
            "2:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "8000", "cpu,cpuacct/cpu.cfs_period_us": "2000"},
            4,
        ),
        ("3:cpuset:/\n1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota_limits_the_threads(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, text in ({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
