"""The encoder's search for motion refinements that pay for their bits. Nothing here is normative."""

import torch
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.recolour import recolour
from bqe_codec.inloop.v1.predict import REFINEMENT_UNIT
from bqe_codec.stream.loop import Slice

_PLACE_BITS, _UNIT_BITS = 4, 120  # the unit's header, and a margin for what the estimate overrates
_UNMATCHED_ERROR = 10.0


def _block_errors(tree: Octree, reference: Octree, flow: Tensor, block_of: Tensor, blocks: int, level: int) -> Tensor:
    match, nodes = recolour(tree, reference, flow, level), tree.levels[level]
    error = torch.where(match[:, 3] > 0, (match[:, 0] - nodes.colour[:, 0]) / ONE, _UNMATCHED_ERROR)
    return torch.bincount(block_of, (error.square_() * nodes.count).double(), blocks)


def choose_slice(tree: Octree, reference: Octree, flow: Tensor, qp: int) -> Slice:
    """`tree` holds the source's colours. Descends along each axis in turn, for all blocks at once."""
    level = 4 if qp < 43 else 5
    measured = 0 if qp < 31 else 1  # coarse quantisation cannot keep finer detail anyway
    # The squared error that one bit is worth. At fine steps the residual is coded anyway, so less is at stake.
    price = (0.35 if qp < 26 else 0.2) * 2 ** ((qp - 4) / 3)
    vectors = torch.zeros_like(tree.levels[level].centre)
    block_of = tree.inherit(torch.arange(len(vectors), device=flow.device), level, measured)
    base = flow.index_select(0, tree.levels[BLOCK + 1].first[:-1]) if measured else flow

    def cost(trial: Tensor, start: Tensor = base) -> Tensor:
        moved = start + tree.inherit(trial * REFINEMENT_UNIT, level, BLOCK + measured)
        bits = (2 * torch.log2(2 * trial.abs() + 1).floor() + 1).sum(1) + _PLACE_BITS
        return _block_errors(tree, reference, moved, block_of, len(trial), measured) + price * bits * trial.any(1)

    plain = best = cost(vectors)
    if cost(vectors, torch.zeros_like(base)).sum() <= plain.sum():
        return Slice(False)  # the codec's own, unmoved reference is as good
    for size in (2, 1):
        for axis in range(3):
            start = vectors.clone()
            for sign in (-1, 1):
                trial = start.clone()
                trial[:, axis] += sign * size
                better = (found := cost(trial)) < best
                vectors[better], best = trial[better], torch.minimum(found, best)
    if (plain - best).sum() < price * _UNIT_BITS:
        return Slice(True)
    blocks = vectors.any(1).nonzero()
    return Slice(True, level, tuple(map(tuple, torch.cat([blocks, vectors[blocks[:, 0]]], 1).tolist())))
