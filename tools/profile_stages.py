"""The Python API's speed, and where its time goes.

    python tools/profile_stages.py FRAMES [--model small] [--device cuda] [--repeat 10]
    python tools/profile_stages.py --ball 8000000 --count 12

The frames are enhanced as if coded at QP 34. Then, on one thread, each module's kernels and the network are timed.
"""

import argparse
import resource
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from bqe_codec.kernels.heap import tune_memory

tune_memory()

import torch  # noqa: E402

from bqe_codec import Enhancer  # noqa: E402
from bqe_codec.frames.ply import Cloud, read_ply  # noqa: E402
from bqe_codec.frames.sequence import find_frames  # noqa: E402
from bqe_codec.frames.synthetic import ball  # noqa: E402
from bqe_codec.kernels.kernel import Kernel  # noqa: E402


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def enhance(enhancer: Enhancer, clouds: list[Cloud], repeat: int = 1) -> float:
    """Seconds a frame, from the first push to the end of the flush."""
    start = time.perf_counter()
    for cloud in (clouds + clouds[::-1]) * (repeat // 2) + clouds * (repeat % 2):
        enhancer.push(cloud.positions, cloud.colours, qp=34)
    enhancer.flush()
    return (time.perf_counter() - start) / len(clouds) / repeat


def profile(enhancer: Enhancer, clouds: list[Cloud]) -> None:
    spent: Counter[str] = Counter()

    def watch(owner: Any, name_of: Callable[[Any], str]) -> None:
        original = owner.__call__

        def call(self: Any, *arguments: Any) -> Any:
            seconds, result = timed(lambda: original(self, *arguments))
            spent[name_of(self)] += round(1e6 * seconds)
            return result

        owner.__call__ = call

    watch(Kernel, lambda kernel: kernel.name.partition("_")[0])
    watch(torch.nn.Module, lambda _: "network")
    whole = enhance(enhancer, clouds)
    spent["the rest"] = round(1e6 * whole * len(clouds)) - spent.total()
    for name, microseconds in spent.most_common():
        print(f"{name:14}{microseconds / len(clouds) / 1000:8.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("frames", nargs="?")
    parser.add_argument("--ball", type=int, help="generate frames of about this many points")
    parser.add_argument("--count", type=int, default=32, help="frames")
    parser.add_argument("--repeat", type=int, default=1, help="play the frames so many times, to and fro")
    parser.add_argument("--model", default="default")
    parser.add_argument("--device")
    parser.add_argument("--no-stages", action="store_true")
    options = parser.parse_args()
    if options.ball:  # one frame's rows serve for all
        clouds = [ball(0, (options.ball / 10.5) ** 0.5)] * options.count
    else:
        clouds = [read_ply(file.path) for file in find_frames(options.frames)[: options.count]]
    enhancer = Enhancer(options.model, options.device)
    enhance(enhancer, [ball(0, 30)] * 3)
    seconds, points = enhance(enhancer, clouds, options.repeat), len(clouds[0].rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{options.model} on {enhancer.device}: {points} points, {1000 * seconds:.0f} ms a frame,"
        f" {1e6 * seconds / points:.2f} us a point, {peak:.2f} GB"
    )
    if not options.no_stages:
        profile(Enhancer(options.model, options.device, threads=1), clouds)


if __name__ == "__main__":
    main()
