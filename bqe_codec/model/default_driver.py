"""Runs the `default` BQE on a shot, and decides when to leave a frame alone."""

from dataclasses import dataclass

from torch import Tensor

from bqe_codec.geometry import raht
from bqe_codec.geometry.octree import FRACTION, Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.model import gates, tiles
from bqe_codec.model.estimator import pooled_qp
from bqe_codec.model.features import LEVELS, network_inputs
from bqe_codec.model.skeleton import Correction, Driver, Inputs, moved_to

_LEAST_POOLING_QP = 26  # below, far frames differ by more than their coding error
_HIGHEST_QP = 56  # the network has seen none coarser


@dataclass(frozen=True)
class Observation:
    coded: list[raht.Coded]
    quality: Tensor  # log-probability of each QP


def coded_spectrum(tree: Octree) -> tuple[list[raht.Coded], Tensor]:
    coded = [raht.residuals(tree, level) for level in range(raht.SPECTRUM_LEVELS)]
    return coded, raht.spectrum(tree, [energy for _, energy in coded])


class DefaultDriver(Driver):
    def observe(self, tree: Octree) -> Observation:
        coded, spectrum = coded_spectrum(tree)
        tree.trim()
        return Observation(coded, self.network.estimate(spectrum[None].to(self.device))[0].cpu())

    def correct(self, shot: Shot, time: int, seen: dict[int, Observation], qp: float | None) -> Correction | None:
        tree, config = shot.trees[time], self.config
        if qp is None:
            if not gates.looks_coded(tree):
                return None
            qp = pooled_qp(seen[time].quality, [other.quality for other in seen.values()]) if config.qe else 37
        if not (weight := gates.strength(tree, qp)):
            return None
        pooled = config.pooled if qp >= _LEAST_POOLING_QP else ()
        aligned = shot.aligned(time, config.moved, config.unmoved, pooled, gates.reference_screen(tree, qp))
        inputs = network_inputs(tree, aligned, seen[time].coded)
        seen[time].coded.clear()
        cells, label = tree.levels[LEVELS - 1].centre >> FRACTION + LEVELS - 1, float(min(qp, _HIGHEST_QP))

        def run(part: Inputs) -> Tensor:
            out: Tensor = self.network(moved_to(part, self.device), label)
            return out.mul_(weight)

        return lambda: tiles.within_memory(run, inputs, cells, tiles.halo(config))

    def release(self, tree: Octree) -> None:
        super().release(tree)
        tree.retire()
