"""Train the in-loop reference filter on the samples of a recipe for the `default-1` family.

    python tools/train_reference_filter.py SAMPLES_FOLDER OUT.safetensors

SAMPLES_FOLDER is the `default-1-r4-moved-3-*` folder in that recipe's cache. Where the codec skips a region, the filter
meets its own output again. So each sample goes through it several times, and every pass counts in the loss.
The weights are part of the in-loop tool version: a release that changes them must raise that version.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from bqe_codec.geometry.features import node_features
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.inloop.v1.network import SHAPES, WEIGHT_UNIT, Weights, correction
from bqe_codec.postfilter.config import Config

STEPS, BATCH, POINTS, PASSES, RATE = 1200, 4, 4096, 3, 4e-3
PREVIOUS = Config().moved.index(-1)


def floor(values: Tensor) -> Tensor:
    return values + (values.floor() - values).detach()


def quantised(weights: Weights) -> Weights:
    return {name: floor(weight * WEIGHT_UNIT + 0.5).clamp(-127, 127) for name, weight in weights.items()}


def loss(sample: dict[str, Tensor], weights: Weights, rng: np.random.Generator) -> Tensor:
    target = f"{rng.integers(3)}."
    start = rng.integers(max(1, len(sample[target + "voxels"]) - POINTS))
    voxels, colours, source = (
        sample[target + name][start : start + POINTS] for name in ("voxels", "decoded", "source")
    )
    aligned = sample[target + "aligned"][PREVIOUS, start : start + POINTS].clone()
    tree = Octree(voxels, colours, tuple(sample[target + "origin"].tolist()))
    decoded_error, total = ((colours - source) / ONE).square().mean(0), torch.zeros(3)
    for _ in range(PASSES):
        filtered = colours + correction(node_features(tree, 0, aligned[None])[0], int(sample["qp"]), weights, floor)
        total = total + ((filtered - source) / ONE).square().mean(0) / (decoded_error + 1)
        colours = filtered.detach().clamp(0, 255 * ONE).short()
        aligned = torch.cat([colours, torch.full_like(colours[:, :1], ONE)], 1)  # a skipped region equals its reference
        tree = Octree(voxels, colours, tree.origin)
    return total @ torch.tensor([1, 0.3, 0.3]) / PASSES


def main(folder: Path, out: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    paths = [path for path in sorted(folder.glob("*.safetensors")) if load_file(path)["qp"] >= 16]
    weights = {
        name: (torch.randn(shape) * (name != "gates") / shape[0] ** 0.5).requires_grad_()
        for name, shape in SHAPES.items()
    }
    optimiser = torch.optim.Adam(weights.values(), RATE)
    for step in range(STEPS):
        optimiser.zero_grad()
        whole = quantised(weights)
        torch.stack(
            [loss(load_file(paths[i]), whole, rng) for i in rng.integers(len(paths), size=BATCH)]
        ).mean().backward()
        optimiser.param_groups[0]["lr"] = RATE * min(1, 2 * (1 - step / STEPS))
        optimiser.step()
    save_file({name: weight.detach().to(torch.int8) for name, weight in quantised(weights).items()}, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
