"""Runs the `default` BQE on a shot, and decides when to leave a frame alone."""

from dataclasses import dataclass

from torch import Tensor

from bqe_codec.geometry import raht
from bqe_codec.geometry.anchor import block_edges
from bqe_codec.geometry.octree import FRACTION, Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.model import gates, tiles
from bqe_codec.model.blind_qp import Evidence, Witness, blind_qp
from bqe_codec.model.features import LEVELS, network_inputs
from bqe_codec.model.skeleton import Correction, Driver, Inputs, moved_to

_LEAST_POOLING_QP = 26  # below, far frames differ by more than their coding error
_HIGHEST_QP = 56  # the network has seen none coarser


@dataclass
class Observation:
    evidence: Evidence
    witness: Witness | None = None


def coded_spectrum(tree: Octree) -> Tensor:
    return raht.spectrum(tree, [raht.residuals(tree, level)[1] for level in range(raht.SPECTRUM_LEVELS)])


class DefaultDriver(Driver):
    def observe(self, tree: Octree) -> Observation:
        spectrum, edges = coded_spectrum(tree), block_edges(tree)[1]
        tree.trim()
        return Observation(Evidence(self.network.estimate(spectrum[None].to(self.device))[0].cpu(), edges))

    def correct(self, shot: Shot, time: int, seen: dict[int, Observation], qp: float | None) -> Correction | None:
        tree, config, own = shot.trees[time], self.config, seen[time]
        if qp is None:
            window, witness = {at: other.evidence for at, other in seen.items()}, seen.get(time - 1, own).witness
            qp, own.witness = blind_qp(time, window, witness) if config.qe else (37, None)
            if not gates.looks_coded(tree, own.evidence.edges):
                return None
        if not (weight := gates.strength(tree, qp, own.evidence.edges)):
            return None
        pooled = config.pooled if qp >= _LEAST_POOLING_QP else ()
        aligned = shot.aligned(time, config.moved, config.unmoved, pooled, gates.reference_screen(tree, qp))
        inputs = network_inputs(tree, aligned)
        cells, label = tree.levels[LEVELS - 1].centre >> FRACTION + LEVELS - 1, float(min(qp, _HIGHEST_QP))

        def run(part: Inputs) -> Tensor:
            out: Tensor = self.network(moved_to(part, self.device), label)
            return out.mul_(weight)

        return lambda: tiles.within_memory(run, inputs, cells, tiles.halo(config))

    def release(self, tree: Octree) -> None:
        super().release(tree)
        tree.retire()
