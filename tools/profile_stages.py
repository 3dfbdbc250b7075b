"""The Python API's speed, and each stage's time beside its floor.

    python tools/profile_stages.py DECODED_FRAMES [--device cuda] [--repeat 10] [--paper 3]
    python tools/profile_stages.py --ball 8000000 --count 12

A stage's floor is its least traffic at this machine's copy speed, plus, for the network, its products at this machine's
matrix speed. Stages are timed one after another on one thread; the `Enhancer` overlaps them.
"""

import argparse
import resource
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from bqe_codec.kernels.heap import tune_memory

tune_memory()

import torch  # noqa: E402

from bqe_codec import Enhancer  # noqa: E402
from bqe_codec.frames.ply import Cloud, read_ply  # noqa: E402
from bqe_codec.frames.sequence import find_frames  # noqa: E402
from bqe_codec.frames.synthetic import ball  # noqa: E402
from bqe_codec.geometry import motion, raht_origin, shot  # noqa: E402
from bqe_codec.postfilter import enhancer as runtime  # noqa: E402
from bqe_codec.postfilter.complexity import complexity  # noqa: E402
from bqe_codec.postfilter.default1 import driver as default_driver  # noqa: E402
from bqe_codec.postfilter.default1 import tiles  # noqa: E402
from bqe_codec.postfilter.store import working_dtype  # noqa: E402

# Where each stage is entered, and the bytes for each point of a solid surface that it must read and write in a frame.
STAGES = {
    "octree and origin": (raht_origin.OriginSearch, "tree", 18 + 32 + 50),
    "RAHT residuals, QE": (default_driver.Default1Driver, "observe", 20 + 30 + 11),
    "motion, 2 fields": (motion.Tracker, "estimate", 2 * 34),
    "chaining, 14 fields": (motion.Tracker, "follow", 14 * 4),
    "recolouring, 18 frames": (shot, "recolour", 18 * 37),
    "features": (default_driver, "network_inputs", 76 + 80 + 30 + 234),
    "network": (tiles, "within_memory", 234 + 105 + 12),
    "output": (runtime, "corrected", 12 + 4 + 6),
}


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def enhance(enhancer: Enhancer, clouds: list[Cloud], qp: int | None, repeat: int = 1) -> None:
    for cloud in (clouds + clouds[::-1]) * (repeat // 2) + clouds * (repeat % 2):
        enhancer.push(cloud.positions, cloud.colours, qp=qp)
    enhancer.flush()


def speed(model: str, device: str | None, clouds: list[Cloud], qp: int | None, repeat: int = 1) -> float:
    """Seconds a frame, from the first push to the end of the flush."""
    enhancer = Enhancer(model, device)
    enhance(enhancer, [ball(0, 30)] * 3, 34)
    seconds = timed(lambda: enhance(enhancer, clouds, qp, repeat))[0] / len(clouds) / repeat
    points, peak = len(clouds[0].rows), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{model} on {enhancer.device}: {points} points, {1000 * seconds:.0f} ms a frame,"
        f" {1e6 * seconds / points:.2f} us a point, {peak:.2f} GB"
    )
    return seconds


def profile(enhancer: Enhancer, clouds: list[Cloud], qp: int | None) -> None:
    spent: dict[str, float] = defaultdict(float)

    def watched(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            seconds, result = timed(lambda: function(*args, **keywords))
            spent[name] += seconds / len(clouds)
            return result

        return call

    for name, (owner, attribute, _) in STAGES.items():
        setattr(owner, attribute, watched(name, getattr(owner, attribute)))
    enhance(enhancer, clouds, qp)
    torch.set_num_threads(1)
    source, target = torch.ones(2, 1 << 28, dtype=torch.uint8, device=enhancer.device)
    matrix = torch.ones(2048, 2048, dtype=working_dtype(enhancer.device), device=enhancer.device)
    byte_rate = 2 * len(source) / min(timed(lambda: target.copy_(source))[0] for _ in range(3))
    mac_rate = len(matrix) ** 3 / min(timed(lambda: matrix @ matrix)[0] for _ in range(3))
    points, macs = len(clouds[0].rows), 1000 * complexity(enhancer.model)["kmac_per_point"]
    print(f"one thread: {byte_rate / 1e9:.0f} GB/s, {mac_rate / 1e9:.0f} GMAC/s; network {macs / 1000} kMAC a point")
    for name, (_, _, traffic) in STAGES.items():
        floor = points * (traffic / byte_rate + (name == "network") * macs / mac_rate)
        print(f"{name:24}{1000 * spent[name]:7.0f} ms{points * traffic / 1e6:7.0f} MB  floor{1000 * floor:5.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("frames", nargs="?")
    parser.add_argument("--ball", type=int, help="generate frames of about this many points")
    parser.add_argument("--count", type=int, default=12, help="frames")
    parser.add_argument("--repeat", type=int, default=1, help="play the frames so many times, to and fro")
    parser.add_argument("--paper", type=int, metavar="FRAMES", help="also time the paper's model, on so many")
    parser.add_argument("--device")
    parser.add_argument("--no-stages", action="store_true")
    options = parser.parse_args()
    if options.ball:  # uncoded, so only a given QP makes the model work on it; one frame's rows serve for all
        clouds, qp = [ball(0, (options.ball / 10.5) ** 0.5)] * options.count, 34
    else:
        clouds, qp = [read_ply(file.path) for file in find_frames(options.frames)[: options.count]], None
    seconds = speed("default", options.device, clouds, qp, options.repeat)
    if options.paper:
        print(f"{speed('paper', options.device, clouds[: options.paper], qp) / seconds:.1f} times `default`")
    if not options.no_stages:
        profile(Enhancer(device=options.device, threads=1), clouds, qp)


if __name__ == "__main__":
    main()
