"""Whole-process timings through the real codec: `python tools/benchmark.py --codec BIN FRAMES`.

Plain and enhanced decodes alternate, so that both meet the same machine. With a GPU it also measures CUDA, and checks
it against the CPU. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bqe_codec.frames.sequence import find_frames

_TIME_HOOK = [sys.executable, str(Path(__file__).with_name("time_hook.py"))]


def has_gpu() -> bool:
    """Asked of another process, since a child's peak memory starts at its parent's."""
    return not subprocess.run([sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode


def start_up(device: str) -> float:
    """From a new process to a small frame enhanced."""
    start = time.perf_counter()
    subprocess.run(_TIME_HOOK, check=True, env=os.environ | {"BQE_KNOWN_QP": "1", "BQE_DEVICE": device})
    return time.perf_counter() - start


def hook_to_hook(frames: Path, device: str) -> float:
    return float(subprocess.check_output([*_TIME_HOOK, frames], env=os.environ | {"BQE_DEVICE": device}))


def bqe(*arguments: object) -> tuple[float, float, dict[str, float]]:
    """Seconds, the largest process's peak GB, and the command's figures."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "bqe_codec", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"bqe {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, json.loads(text)


def report(label: str, seconds: float, gigabytes: float, frames: int, remark: str = "") -> None:
    print(f"{label:28}{seconds:8.2f} s{seconds / frames:8.3f} s a frame{gigabytes:6.2f} GB  {remark}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames")
    parser.add_argument("--codec", required=True)
    parser.add_argument("--qp", type=int, default=34)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--also", nargs="*", default=[], choices=["enhance", "guided", "in-loop", "ctc"])
    options = parser.parse_args()
    count, codec = len(find_frames(options.frames)), ("--codec", options.codec)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stream = folder / "plain.bin"
        report("encode", *bqe("encode", options.frames, "-o", stream, "--qp", options.qp, *codec)[:2], count)
        gains = {}
        for device in ["cpu", *["cuda"] * has_gpu()]:
            start_up(device)  # fills the caches
            runs = [
                [
                    bqe("decode", stream, "-o", folder / out, *codec, *flags)[:2]
                    for out, flags in (("plain", ["--no-enhance"]), (device, ["--device", device]))
                ]
                for _ in range(options.pairs)
            ]
            plain, enhanced = (sorted(side)[len(side) // 2] for side in zip(*runs, strict=True))
            report("plain decode", plain[0], plain[1], count)
            report(
                f"enhanced decode, {device}",
                enhanced[0],
                enhanced[1],
                count,
                f"{median(b[0] / a[0] for a, b in runs):.2f} times plain",
            )
            starting = median(start_up(device) for _ in range(3))
            print(
                f"{'start-up':28}{starting:8.2f} s  without it, {(enhanced[0] - starting) / plain[0]:.2f} times plain"
            )
            print(f"{'hook to hook':28}{1000 * hook_to_hook(folder / 'plain', device):8.0f} ms a frame")
            seconds, gigabytes, figures = bqe("psnr", options.frames, folder / device)
            gains[device] = figures["y"] - bqe("psnr", options.frames, folder / "plain")[2]["y"]
            report("psnr", seconds, gigabytes, count, f"luma gain {gains[device]:+.4f} dB")
        if "cuda" in gains and abs(gains["cuda"] - gains["cpu"]) > 0.01:
            sys.exit("CUDA and the CPU differ by more than 0.01 dB")
        if "enhance" in options.also:
            report("enhance", *bqe("enhance", folder / "plain", "-o", folder / "cpu")[:2], count)
        for mode in sorted({"guided", "in-loop"} & set(options.also)):
            coding = ("-o", folder / mode, "--qp", options.qp, "--mode", mode, "--always-signal", *codec)
            report(f"{mode} encode", *bqe("encode", options.frames, *coding)[:2], count)
            seconds, gigabytes, _ = bqe("decode", folder / mode, "-o", folder / "cpu", *codec)
            report(f"{mode} decode", seconds, gigabytes, count, f"{seconds / plain[0]:.2f} times plain")
        if "ctc" in options.also:
            sequence = f"{{ name = 'timed', frames = {json.dumps(os.path.abspath(options.frames))} }}"
            (plan := folder / "plan.toml").write_text(f"qps = [{options.qp}]\nsequences = [{sequence}]")
            report("ctc, one rate point", *bqe("ctc", plan, "-o", folder / "ctc", *codec)[:2], count)


if __name__ == "__main__":
    main()
