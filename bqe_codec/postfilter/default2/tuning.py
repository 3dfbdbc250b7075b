"""Fits an update to a sequence: all biases are tuned, then fewer and fewer, until leaving out more no longer pays."""

import math

import numpy as np
import torch
from torch import Tensor

from bqe_codec.network.integer import LARGEST_BIAS, UNIT
from bqe_codec.postfilter.default2.biases import biased_layers, changes_of
from bqe_codec.postfilter.default2.crops import Crop
from bqe_codec.postfilter.store import Model, working_dtype
from bqe_codec.stream.update import MAX_LEVEL, Update

_STEP = 3  # codes
_RATE = 1.0  # codes for each of Adam's steps, at first
_BATCH = 2
_WEIGHTS = torch.tensor([1, 0.15, 0.15]) * 10 / math.log(10)  # of the components' dB
_HOPE = 0.15  # dB; an update that costs more than this is not tried
_BITS_PER_CHANGE = 8  # about
_FEWEST, _MOST = 4, 1024  # changes


def affordable(bit_price: float) -> int:
    """The most changes worth trying, at this many dB for a bit."""
    count = min(int(_HOPE / bit_price / _BITS_PER_CHANGE), _MOST)
    return count if count >= _FEWEST else 0


class Tuner:
    def __init__(self, model: Model) -> None:
        self._network, self._dtype = model.eager().requires_grad_(False), working_dtype(torch.device("cpu"))
        self._biases = [layer.bias.requires_grad_() for layer in biased_layers(self._network)]
        self._stored = torch.cat(self._biases).detach() * UNIT

    def _set(self, changes: Tensor) -> None:
        values = (self._stored + changes).clamp(-LARGEST_BIAS, LARGEST_BIAS) / UNIT
        for bias, part in zip(self._biases, values.split([len(bias) for bias in self._biases]), strict=True):
            bias.data = part

    def _loss(self, crop: Crop) -> Tensor:
        """About the dB that the crop's frame would lose, if all of it fared so."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            added = crop.inputs.added_error(self._network, crop.error, self._dtype)
        return added.mean(0) / crop.frame_error @ _WEIGHTS

    @torch.no_grad()
    def _losses(self, update: Update | None, crops: list[Crop]) -> np.ndarray:
        self._set(changes_of(update, len(self._stored)))
        return np.array([float(self._loss(crop)) for crop in crops])

    def fit(self, crops: list[Crop], steps: int, bit_price: float, previous: Update | None) -> Update | None:
        """The best of a new update, the `previous` one, which is free, and none. Every third crop only judges."""
        judges, taught = crops[::3], [crop for index, crop in enumerate(crops) if index % 3] or crops
        unchanged = self._losses(None, judges)

        def cost(update: Update) -> float:
            change = self._losses(update, judges) - unchanged
            doubt = change.std() / math.sqrt(len(change))
            return float(change.mean() + doubt + (0 if update == previous else update.bits() * bit_price))

        costs: dict[Update | None, float] = {None: 0, **({previous: cost(previous)} if previous else {})}
        changes, rng = torch.zeros_like(self._stored), np.random.default_rng(0)
        optimiser, kept = torch.optim.Adam([changes], _RATE), torch.ones_like(changes, dtype=torch.bool)

        def tune(count: int, rounded: bool) -> None:
            for step in range(count):
                optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / count))
                self._set((changes / _STEP).round() * _STEP if rounded else changes)
                losses = [self._loss(taught[index]) for index in rng.integers(len(taught), size=_BATCH)]
                changes.grad = torch.cat(torch.autograd.grad(losses, self._biases))
                optimiser.step()
                changes.mul_(kept).clamp_(-MAX_LEVEL * _STEP, MAX_LEVEL * _STEP)

        def prune(count: int) -> None:
            """Adam's mean square gradient stands in for the curvature."""
            salience = optimiser.state[changes]["exp_avg_sq"] * changes.square()
            kept.zero_()[salience.topk(min(count, len(salience))).indices] = True
            changes.mul_(kept)

        tune(steps // 3 + 1, False)
        count, last = affordable(bit_price), math.inf
        prune(3 * count)
        tune(steps // 6, False)
        while count >= _FEWEST:
            prune(count)
            tune(steps // 6, True)
            levels = {index: level for index, level in enumerate((changes / _STEP).round().int().tolist()) if level}
            if not levels:
                break
            update = Update.of(_STEP, levels)
            costs[update] = cost(update)
            if costs[update] > last:
                break
            count, last = count // 2, costs[update]
        return min(costs, key=costs.__getitem__)
