"""Runs the `default-1` family on a shot, and decides when to leave a frame alone."""

from copy import copy
from dataclasses import dataclass

from torch import Tensor

from bqe_codec.geometry import raht
from bqe_codec.geometry.octree import FRACTION, Octree
from bqe_codec.geometry.raht_origin import block_edges
from bqe_codec.geometry.shot import Shot
from bqe_codec.kernels.buffers import LARGE_FRAME, forget_buffers
from bqe_codec.postfilter.default1 import gates, tiles
from bqe_codec.postfilter.default1.blind_qp import ClearestFrame, Evidence, blind_qp
from bqe_codec.postfilter.default1.inputs import LEVELS, network_inputs
from bqe_codec.postfilter.default1.references import aligned_frames
from bqe_codec.postfilter.driver import Decision, Driver, Inputs, moved_to
from bqe_codec.postfilter.floating import from_float, known_qp, mean_qp
from bqe_codec.postfilter.picture import Picture

_LEAST_POOLING_QP = 26  # below, far frames differ by more than their coding error
_HIGHEST_QP = 56  # the network has seen none coarser


@dataclass
class Observation:
    evidence: Evidence
    coded: list[raht.Coded]  # each level's residuals, until the frame has been corrected
    qp: float | None  # if the decoder told it
    clearest: ClearestFrame | None = None


class Default1Driver(Driver):
    def observe(self, picture: Picture, previous: Observation | None) -> Observation:
        tree = picture.tree
        coded = raht.all_residuals(tree)
        tree.trim()
        estimate = self.network.estimate(raht.spectrum(tree, coded)[None].float().to(self.device))[0].cpu()
        return Observation(Evidence(estimate, block_edges(tree)[1]), coded, known_qp(picture))

    def decide(self, shot: Shot, time: int, seen: dict[int, Observation], picture: Picture) -> Decision:
        tree, config, own = shot.trees[time], self.config, seen[time]
        coded, own.coded = own.coded, []
        qp: float
        if own.qp is None:
            window, clearest = {at: other.evidence for at, other in seen.items()}, seen.get(time - 1, own).clearest
            qp, own.clearest = blind_qp(time, window, clearest) if config.qe else (37, None)
            if not gates.looks_coded(tree, own.evidence.edges):
                return Decision("it shows no mark of a codec")
        else:
            qp = mean_qp(own.qp, [other.qp for other in seen.values()])
        reason = f"{'estimated' if own.qp is None else 'known'} QP {qp:.0f}"
        if not (weight := gates.strength(tree, qp, own.evidence.edges)):
            return Decision(f"it is too fine, sparse or small at {reason}")
        pooled = config.pooled if qp >= _LEAST_POOLING_QP else ()
        aligned = aligned_frames(shot, time, config.moved, config.unmoved, pooled, gates.reference_screen(tree, qp))
        given = [(copy(tree), aligned, coded)]
        cells, label = tree.levels[LEVELS - 1].centre >> FRACTION + LEVELS - 1, float(min(qp, _HIGHEST_QP))

        def run(part: Inputs) -> Tensor:
            out: Tensor = self.network(moved_to(part, self.device), label)
            return out.mul_(weight)

        def correction() -> Tensor:
            inputs = network_inputs(*given.pop())  # the largest arrays: made now, they never wait for the network
            if len(inputs["features"][0]) > LARGE_FRAME:
                forget_buffers()
            return from_float(tiles.within_memory(run, inputs, cells, tiles.halo(config)), picture.rounding)

        return Decision(reason, correction)

    def release(self, tree: Octree) -> None:
        super().release(tree)
        tree.retire()
