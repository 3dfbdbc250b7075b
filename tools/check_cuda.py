"""Check the geometry kernels on a GPU against the CPU, and time them: `python tools/check_cuda.py [POINTS]`."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.motion import Step, Tracker
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.recolour import recolour
from bqe_codec.kernels.cores import usable_cores
from bqe_codec.kernels.device import choose_device, use_threads

STEPS = (Step(5, 4), Step(4, 4), Step(3, 3), Step(2, 3), Step(1, 2, damping=16))
REFERENCES = 18  # of one frame, in the default model's window
Frame = tuple[Tensor, Tensor]


def frames(points: int) -> list[Frame]:
    """Three frames, each in a random order, with some points twice."""
    found = []
    for moment in range(3):
        cloud = ball(moment, math.sqrt(points / 10.5))
        order = np.random.default_rng(moment).permutation(len(cloud.positions) + 100) % len(cloud.positions)
        found.append((torch.tensor(cloud.positions[order]).int(), torch.tensor(cloud.colours[order]).short() * ONE))
    return found


def stages(given: list[Frame], device: torch.device) -> dict[str, Callable[[], list[Tensor]]]:
    """Each stage's work for one frame."""
    given = [(voxels.to(device), colours.to(device)) for voxels, colours in given]
    first, middle, last = (Octree(*frame, (3, 5, 7)) for frame in given)
    flow, onward = Tracker(first).estimate(middle, STEPS), Tracker(middle).estimate(last, STEPS)

    def octree() -> list[Tensor]:
        tree = Octree(*given[0], (3, 5, 7))
        parts = ("centre", "colour", "count", "slot", "first", "children")
        return [tree.voxel_of, *(getattr(level, part) for level in tree.levels for part in parts)]

    def neighbours() -> list[Tensor]:
        first.trim()
        return [first.neighbours(0)]

    def motion() -> list[Tensor]:
        tracker = Tracker(middle)
        return [tracker.estimate(other, STEPS) for other in (first, last)]

    return {
        "octree": octree,
        "neighbours": neighbours,
        "motion, both ways": motion,
        "chaining, 14 times": lambda: [Tracker(first).follow(flow, middle, onward) for _ in range(14)],
        f"recolouring, {REFERENCES} times": lambda: [recolour(first, middle, flow) for _ in range(REFERENCES)],
        "recolouring level 2": lambda: [recolour(first, middle, flow[: len(first.levels[4])], 2)],
    }


def milliseconds(work: Callable[[], Any], device: torch.device) -> tuple[float, float]:
    """The median times until `work` returns, and until the GPU has finished it."""
    host, whole = [], []
    for _ in range(7):
        torch.cuda.synchronize(device)
        start = time.perf_counter()
        work()
        host.append(time.perf_counter() - start)
        torch.cuda.synchronize(device)
        whole.append(time.perf_counter() - start)
    return 1000 * statistics.median(host), 1000 * statistics.median(whole)


def on_another_stream(work: Callable[[], list[Tensor]], device: torch.device) -> list[Tensor]:
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        return [part.cpu() for part in work()]


def main(points: int = 800_000) -> int:
    device, start, given = choose_device("cuda"), time.perf_counter(), frames(points)
    use_threads(usable_cores())
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}, {len(given[0][0])} points")
    on_cpu, on_gpu, wrong = stages(given, torch.device("cpu")), stages(given, device), 0
    print(f"Set up in {time.perf_counter() - start:.1f} s\n{'':24}{'host ms':>9}{'done ms':>9}")
    for name, work in on_gpu.items():
        with ThreadPoolExecutor(1) as new_thread:  # which has no CUDA context yet
            results = [work(), new_thread.submit(on_another_stream, work, device).result()]
        wanted = on_cpu[name]()
        same = all(torch.equal(a.cpu(), b) for found in results for a, b in zip(found, wanted, strict=True))
        host, whole = milliseconds(work, device)
        print(f"{name:24}{host:9.2f}{whole:9.2f}  {'equal to the CPU' if same else 'DIFFERS FROM THE CPU'}", flush=True)
        wrong += not same
    voxel = Octree(given[0][0][:1].to(device), given[0][1][:1].to(device))
    launch = partial(recolour, voxel, voxel, voxel.levels[2].centre * 0, out=voxel.levels[0].colour.new_empty(1, 4))
    host, _ = milliseconds(lambda: [launch() for _ in range(100)], device)
    print(f"One call of recolour takes the host {10 * host:.1f} microseconds")
    return wrong


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
