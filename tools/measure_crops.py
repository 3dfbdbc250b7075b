"""Gains on a slab of each sequence, for sweeps too wide or models too slow for `bqe ctc`.

    python tools/measure_crops.py FRAMES... --codec BIN --qps 46 34 --models default paper

The real codec codes each crop, and the Python API enhances its reconstruction. One JSON line for each result.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from bqe_codec import Enhancer
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import find_frames
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.encoder import run_encoder, stage
from bqe_codec.metrics.psnr import decibels, errors


def slabs(frames: str, count: int, points: int, height: float = 0.5) -> list[Cloud]:
    clouds = [read_ply(file.path) for file in find_frames(frames)[:count]]
    share = min(1, points / len(clouds[0].rows))
    low, high = np.quantile(clouds[0].rows["y"], height * (1 - share) + np.array([0, share]))
    return [Cloud(cloud.rows[(low <= cloud.rows["y"]) & (cloud.rows["y"] <= high)]) for cloud in clouds]


def gain(enhancer: Enhancer, sources: list[Cloud], decoded: list[Cloud]) -> list[float]:
    results = [colours for cloud in decoded for colours in enhancer.push(cloud.positions, cloud.colours)]
    enhanced = [cloud.with_colours(colours) for cloud, colours in zip(decoded, results + enhancer.flush(), strict=True)]
    before, after = (
        [decibels(errors(*pair) + 1e-9) for pair in zip(sources, side, strict=True)] for side in (decoded, enhanced)
    )
    return [round(float(value), 3) for value in np.mean(after, axis=0) - np.mean(before, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", nargs="+")
    parser.add_argument("--codec", required=True)
    parser.add_argument("--conditions", nargs="+", default=["c1-inter"])
    parser.add_argument("--options", nargs="*", default=[], metavar="NAME=VALUE", help="for the encoder")
    parser.add_argument("--qps", nargs="+", type=int, default=[51, 46, 40, 34, 28, 22], help="0 is uncoded")
    parser.add_argument("--models", nargs="+", default=["default"])
    parser.add_argument("--frames", type=int, default=3)
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--height", type=float, default=0.5, help="of the slab: 0 is the bottom and 1 the top")
    options = parser.parse_args()
    codec, enhancers = Codec.at(options.codec), {name: Enhancer(name, threads=1) for name in options.models}
    extra = dict(option.split("=") for option in options.options)
    for sequence in options.sequences:
        sources = slabs(sequence, options.frames, options.points, options.height)
        for name, qp in ((name, qp) for name in options.conditions for qp in options.qps):
            with tempfile.TemporaryDirectory() as folder:
                staged, decoded = stage(enumerate(sources), Path(folder), codec), sources
                if qp:
                    run_encoder(codec, staged, condition(name).with_options(extra).options_for(codec), qp, recon=True)
                    decoded = [read_ply(staged.recon(index)) for index in range(len(sources))]
            for model, enhancer in enhancers.items():
                facts = {"sequence": Path(sequence).name, "codec": codec.name, "condition": name, "qp": qp, **extra}
                print(json.dumps(facts | {"model": model, "gain": gain(enhancer, sources, decoded)}), flush=True)


if __name__ == "__main__":
    main()
