"""Gains on a slab of each sequence, for sweeps too wide or models too slow for `bqe ctc`.

    python tools/measure_crops.py FRAMES... --codec BIN --qps 46 34 --models default paper --blind

The real codec codes and decodes each slab, and the filter gets the frames as the hook recorded them. Each result is a
JSON line with the mean `gain` and the `least` of any frame, in dB of Y, Cb and Cr. 0.1 is added to every mean squared
error, so that frames that are decoded exactly count sensibly.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import find_frames
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.kernels.device import choose_device
from bqe_codec.metrics.psnr import decibels, errors
from bqe_codec.postfilter.pipeline import Pipeline
from bqe_codec.postfilter.store import load_model
from bqe_codec.training.clips import as_host_frame, through_codec


def slabs(frames: str, count: int, points: int, height: float = 0.5) -> list[Cloud]:
    clouds = [read_ply(file.path) for file in find_frames(frames)[:count]]
    if (share := points / len(clouds[0].rows)) >= 1:
        return clouds
    low, high = np.quantile(clouds[0].rows["y"], height * (1 - share) + np.array([0, share]))
    return [Cloud(cloud.rows[(low <= cloud.rows["y"]) & (cloud.rows["y"] <= high)]) for cloud in clouds]


def enhanced(pipeline: Pipeline, frames: list[HostFrame], blind: bool) -> list[HostFrame]:
    results = []
    for frame in frames:
        results += pipeline.skip("") if frame.lossless and not blind else pipeline.push(frame.decoded(blind))
    pairs = zip(frames, results + pipeline.flush(), strict=True)
    return [frame if done.colours is None else replace(frame, output=done.colours) for frame, done in pairs]


def psnr(sources: list[Cloud], frames: list[HostFrame]) -> np.ndarray:
    rows = []
    for source, frame in zip(sources, frames, strict=True):
        assert frame.output is not None
        rows.append(errors(source, Cloud.of(frame.xyz, frame.output[:, [2, 0, 1]])))
    return decibels(np.array(rows) + 0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", nargs="+")
    parser.add_argument("--codec", required=True)
    parser.add_argument("--conditions", nargs="+", default=["c1-inter"], help="with lossless geometry")
    parser.add_argument("--options", nargs="*", default=[], metavar="NAME=VALUE", help="for the encoder")
    parser.add_argument("--qps", nargs="+", type=int, default=[51, 46, 40, 34, 28, 22], help="0 is uncoded")
    parser.add_argument("--models", nargs="+", default=["default"])
    parser.add_argument("--blind", action="store_true", help="also blind, and blind on what was already enhanced")
    parser.add_argument("--delay", type=int)
    parser.add_argument("--device")
    parser.add_argument("--frames", type=int, default=3)
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--height", type=float, default=0.5, help="of the slab: 0 is the bottom and 1 the top")
    options = parser.parse_args()
    codec, device = Codec.at(options.codec), choose_device(options.device)
    pipelines = {name: Pipeline(load_model(name).driver(device), 1, options.delay) for name in options.models}
    extra = dict(option.split("=") for option in options.options)
    for sequence in options.sequences:
        sources = slabs(sequence, options.frames, options.points, options.height)
        arrays = [(cloud.positions, cloud.colours) for cloud in sources]
        for name, qp in product(options.conditions, options.qps):
            decoded = [as_host_frame(*frame, number) for number, frame in enumerate(arrays)]
            if qp:
                decoded = through_codec(arrays, codec, condition(name).with_options(extra).options_for(codec), qp)
            for model, pipeline in pipelines.items():
                known = enhanced(pipeline, decoded, False)
                runs = {"known" if qp else "uncoded": (decoded, known)}
                if options.blind and qp:
                    runs |= {"blind": (decoded, enhanced(pipeline, decoded, True))}
                    runs |= {"again": (known, enhanced(pipeline, known, True))}
                for run, (before, after) in runs.items():
                    gains = psnr(sources, after) - psnr(sources, before)
                    facts = {"sequence": Path(sequence).name, "codec": codec.name, "condition": name, "qp": qp, **extra}
                    figures = {
                        "gain": gains.mean(axis=0).round(3).tolist(),
                        "least": gains.min(axis=0).round(3).tolist(),
                    }
                    print(json.dumps(facts | {"model": model, "run": run, **figures}), flush=True)


if __name__ == "__main__":
    main()
