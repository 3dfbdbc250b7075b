"""CUDA gives what the CPU gives. Without a GPU, these tests run again in a process that has a pretend one."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from bqe_codec import Enhancer
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.morton import bounds_of
from bqe_codec.geometry.octree import Octree
from bqe_codec.kernels.device import choose_device
from bqe_codec.kernels.kernel import Kernel
from bqe_codec.postfilter.pipeline import Pipeline
from bqe_codec.postfilter.store import load_model
from tests import restoration_digest
from tests.conftest import ROOT
from tests.filter_digest import FILTER_GOLDEN, filter_digest, host_frame
from tests.helpers import enhance_all
from tests.loop_digest import digest
from tests.rehearsal import pretend
from tests.rehearsal.events import counting
from tests.test_kernels import check_arguments, check_lanes, copy
from tests.test_loop import GOLDEN
from tools import check_cuda

on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="runs within test_rehearsal")
rehearsed = pytest.mark.skipif(not vars(pretend.libraries), reason="runs within test_rehearsal")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
def test_rehearsal():
    command = [sys.executable, "-m", "tests.rehearsal", "pytest", "-q", __file__, "-k", "not test_rehearsal"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@on_cuda
def test_arguments():
    check_arguments("cuda")
    check_lanes("cuda")


@on_cuda
def test_golden_hash():
    assert digest("cuda") == GOLDEN


@on_cuda
def test_geometry():
    assert check_cuda.main(10_000) == 0


@on_cuda
@pytest.mark.parametrize("model", FILTER_GOLDEN)
def test_the_post_filter_gives_its_golden_hash(model):
    assert filter_digest(model, "cuda") == FILTER_GOLDEN[model]


@on_cuda
def test_restoration_gives_its_golden_hash():
    assert restoration_digest.digest("cuda") == restoration_digest.GOLDEN


@on_cuda
def test_a_floating_point_model_nearly_agrees_with_the_cpu(clip):
    found, wanted = (np.int64(enhance_all(Enhancer("default-1", d, 2), clip[1][:2])[0]) for d in ("cuda", "cpu"))
    assert (wanted != clip[1][0].colours).mean() > 0.5
    assert np.abs(found - wanted).max() <= 3 and (found != wanted).mean() < 0.1


@rehearsed
@pytest.mark.parametrize("megabytes", [0, 3, 6, 12])
def test_a_full_gpu_gives_the_same_bytes(megabytes, monkeypatch):
    monkeypatch.setattr("bqe_codec.postfilter.window.with_room", lambda device, _: device)
    capacity = pretend.capacity()
    before, capacity.value = capacity.value, torch.cuda.memory_allocated() + (megabytes << 20)
    try:
        assert filter_digest("small", "cuda") == FILTER_GOLDEN["small"]
        assert megabytes != 6 or digest("cuda") == GOLDEN
    finally:
        capacity.value = before


@rehearsed
def test_a_steady_frame_keeps_to_its_budget():
    pipeline = Pipeline(load_model("small").driver(choose_device("cuda")), 1)
    frames = [host_frame(ball(time, 12), time).decoded() for time in range(20)]
    for frame in frames[:18]:
        pipeline.push(frame)
    pipeline._geometry.submit(int).result()
    with counting() as events:
        pipeline.push(frames[18])
        pipeline._geometry.submit(int).result()
    assert events["synchronisation"] <= 8 and events["launch"] <= 200 and events["operator"] <= 650, events


@on_cuda
def test_a_gpu_is_always_named_with_its_index():
    assert choose_device(None) == choose_device("cuda") == torch.device("cuda", 0)


@on_cuda
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(TypeError, match="one device"):
        copy(3, torch.zeros(3, device="cuda"), torch.zeros(3))


@Kernel
def _logarithm(span, values):
    for i in range(*span):
        values[i] = np.log(values[i])


@on_cuda
def test_a_function_that_would_round_differently_is_refused():
    with pytest.raises(TypeError, match=r"calls .*log"):
        _logarithm(3, torch.ones(3, device="cuda"))


@rehearsed
def test_a_launch_leaves_its_thread_without_a_context_and_is_all_that_happens():
    source, out = torch.arange(300.0, device="cuda"), torch.zeros(300, device="cuda")
    with counting() as events, ThreadPoolExecutor(1) as thread:
        thread.submit(copy, 299, source, out).result()
        assert thread.submit(pretend.libraries.driver.rehearsal_contexts).result() == 0
    assert events["launch"] == 1 and not events["operator"] and not events["synchronisation"]
    assert out.tolist() == [*range(299), 0]


@rehearsed
def test_geometry_keeps_to_its_budget():
    given = check_cuda.frames(10_000)
    stages = check_cuda.stages(given, torch.device("cuda"))
    budgets = {"octree": (2, 13, 8), "motion, both ways": (0, 90, 32), "chaining, 14 times": (0, 14, 0)}
    budgets |= {"neighbours": (0, 7, 2), "recolouring, 18 times": (0, 19, 0)}
    for name, (synchronisations, launches, operators) in budgets.items():
        with counting() as events:
            stages[name]()
        assert events["synchronisation"] <= synchronisations and not events["upload"], f"{name}\n{events}"
        assert events["launch"] <= launches and events["operator"] <= operators, f"{name}\n{events}"
    voxels, colours = (part.cuda() for part in given[0])
    with counting() as events:
        Octree(voxels, colours, bounds=bounds_of(given[0][0])).voxels()
    assert events["synchronisation"] == 1, events


@rehearsed
def test_the_pretend_gpu_has_the_rules_of_a_real_one():
    values = torch.arange(4, device="cuda")
    for misuse in (values.numpy, lambda: values + torch.arange(4), lambda: values[None] @ values[:, None]):
        with pytest.raises((TypeError, RuntimeError), match=r"(?i)cuda|same device"):
            misuse()
    for waiting in (values.tolist, values[0].item, values.nonzero, lambda: values[values > 1], torch.ones(2).cuda):
        with counting() as events:
            waiting()
        assert events["synchronisation"] == 1, events
    with counting() as events:
        torch.ones(2).pin_memory().to("cuda", non_blocking=True).sort().values.sum()
    assert events["upload"] == 1 and not events["synchronisation"], events
