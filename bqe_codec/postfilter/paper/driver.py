"""Runs the `paper` BQE on a shot, patch by patch, and averages the overlaps."""

import torch
from torch import Tensor

from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.postfilter.driver import Decision, Driver
from bqe_codec.postfilter.floating import from_float, known_qp, mean_qp
from bqe_codec.postfilter.fusion import level_label
from bqe_codec.postfilter.paper.network import NEIGHBOURS
from bqe_codec.postfilter.paper.patches import nearest_colours, nearest_in_patches, patches
from bqe_codec.postfilter.picture import Picture

UNIT = torch.tensor([12.0, 4.0, 4.0])  # levels of Y, Cb and Cr that the network sees as 1
_ESTIMATED_PATCHES = 64


def recoloured(shot: Shot, time: int, radius: int) -> Tensor:
    """(V, 3, T) int16 by RMC. The target stands in for frames that the sequence lacks."""
    tree, frames = shot.trees[time], []
    for other in range(time - radius, time + radius + 1):
        own = other == time or other not in shot.trees
        frames.append(tree.levels[0].colour.cpu() if own else nearest_colours(tree, shot.trees[other]))
    return torch.stack(frames, 2)


def patch_inputs(voxels: Tensor, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(P, n, 3) voxels and their (P, n, 3, T) frames as the network takes them: both from the patch's mean."""
    positions = (voxels - voxels[:, :1]).float()
    colours = frames / ONE
    mean = colours[..., colours.shape[3] // 2, None].mean(1, keepdim=True)
    centred = positions - positions.mean(1, keepdim=True)
    return (colours - mean) / UNIT[:, None], centred, nearest_in_patches(positions, NEIGHBOURS)


class PaperDriver(Driver):
    network_share = 1.0

    def observe(self, picture: Picture, previous: float | None) -> float | None:
        return known_qp(picture)

    def decide(self, shot: Shot, time: int, seen: dict[int, float | None], picture: Picture) -> Decision:
        qp = None if (own := seen[time]) is None else mean_qp(own, list(seen.values()))
        frames = recoloured(shot, time, self.config.radius)
        reason = "estimated quality" if qp is None else f"known QP {qp:.0f}"
        return Decision(reason, lambda: from_float(self._run(picture.tree, frames, qp), picture.rounding))

    def _run(self, tree: Octree, frames: Tensor, qp: float | None) -> Tensor:
        voxels, members, radius = tree.voxels().cpu(), patches(tree), self.config.radius
        batch = 64 if self.device.type == "cuda" else 1

        def inputs(index: Tensor) -> list[Tensor]:
            return [tensor.to(self.device) for tensor in patch_inputs(voxels[index], frames[index])]

        if qp is None:
            chosen = map(inputs, members[:_ESTIMATED_PATCHES].split(batch))
            logits = torch.cat([self.network.estimate(colours[..., radius], *graph) for colours, *graph in chosen])
            quality = logits.mean(0).softmax(1)
        else:
            quality = level_label(torch.full((3,), float(qp), device=self.device))
        total = torch.zeros(len(tree), 3)
        for index in members.split(batch):
            total.index_add_(0, index.flatten(), self.network(*inputs(index), quality).flatten(0, 1).cpu())
        return total * UNIT / torch.bincount(members.flatten())[:, None]
