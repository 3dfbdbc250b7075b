"""Times training's data preparation: `python tools/time_clips.py RECIPE --points 44000 400000`."""

import argparse
import tempfile
from pathlib import Path
from time import perf_counter

from bqe_codec.kernels.heap import tune_memory

tune_memory()

import numpy as np  # noqa: E402
import torch  # noqa: E402

from bqe_codec.hosts.binary import Codec  # noqa: E402
from bqe_codec.postfilter.config import Config  # noqa: E402
from bqe_codec.settings import read_settings  # noqa: E402
from bqe_codec.training.clips import make_clip  # noqa: E402
from bqe_codec.training.recipe import Recipe  # noqa: E402
from bqe_codec.training.train import OBJECTIVES  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--points", type=int, nargs="+", default=[44_000])
    parser.add_argument("--clips", type=int, default=3)
    options = parser.parse_args()
    recipe = read_settings(options.recipe, Recipe)
    codecs = {name: Codec.at(path) for name, path in recipe.codecs.items()}
    config = Config.of(recipe.model)
    objective = OBJECTIVES[config.family](recipe, config, torch.device("cpu"))
    with tempfile.TemporaryDirectory() as folder:
        for points in options.points:
            data, making, sampling, total = recipe.data[0].model_copy(update={"points": points}), 0.0, 0.0, 0
            for index in range(options.clips):
                start, clip = perf_counter(), make_clip(data, codecs, recipe.seed, index)
                making, start = making + perf_counter() - start, perf_counter()
                objective.prepare(clip, Path(folder) / "samples", data.targets, np.random.default_rng(index))
                sampling, total = sampling + perf_counter() - start, total + sum(map(len, clip.source))
            print(
                f"{total // options.clips // data.frames} points a frame: {(making + sampling) / options.clips:.1f} s a"
                f" clip; making and coding {1e6 * making / total:.2f} us a point, sampling {1e6 * sampling / total:.2f}"
            )


if __name__ == "__main__":
    main()
