"""Runs the `default` BQE on a shot, and decides when to leave a frame alone."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bqe_codec.geometry import raht
from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.model.estimator import pooled_qp
from bqe_codec.model.features import network_inputs
from bqe_codec.model.skeleton import Correction, Driver

# The correction fades in between these values; at the first it is exactly zero.
GATE_QP = (10, 16)
GATE_VOXELS_PER_PARENT = (1.3, 2.0)  # a solid surface has nearly 4
GATE_VOXELS = (500, 2000)
_HIGHEST_QP = 56  # the network has seen none coarser


@dataclass(frozen=True)
class Observation:
    coded: list[raht.Coded]
    quality: Tensor  # log-probability of each QP


def coded_spectrum(tree: Octree) -> tuple[list[raht.Coded], Tensor]:
    coded = [raht.residuals(tree, level) for level in range(raht.SPECTRUM_LEVELS)]
    return coded, raht.spectrum(tree, [energy for _, energy in coded])


def strength(tree: Octree, qp: float) -> float:
    gates = ((qp, GATE_QP), (len(tree) / len(tree.levels[1]), GATE_VOXELS_PER_PARENT), (len(tree), GATE_VOXELS))
    return min(float(np.interp(value, ramp, (0, 1))) for value, ramp in gates)


class DefaultDriver(Driver):
    def observe(self, tree: Octree) -> Observation:
        coded, spectrum = coded_spectrum(tree)
        return Observation(coded, self.network.estimate(spectrum[None].to(self.device))[0].cpu())

    def correct(self, shot: Shot, time: int, seen: dict[int, Observation], qp: float | None) -> Correction | None:
        tree, config = shot.trees[time], self.config
        if qp is None:
            qp = pooled_qp(seen[time].quality, [other.quality for other in seen.values()]) if config.qe else 37
        if not (weight := strength(tree, qp)):
            return None
        inputs = network_inputs(tree, shot.aligned(time, config.moved, config.unmoved), seen[time].coded)
        seen[time].coded.clear()
        inputs = {name: [tensor.to(self.device) for tensor in tensors] for name, tensors in inputs.items()}
        return lambda: self.network(inputs, float(min(qp, _HIGHEST_QP))).mul_(weight)
