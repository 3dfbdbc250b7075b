"""The virtual reference: the previous frame, moved by what the geometry shows, on the current slice's points."""

import torch
from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.geometry.lookup import BLOCK
from bqe_codec.geometry.motion import Step, Tracker
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.recolour import recolour
from bqe_codec.stream.loop import Slice

REFINEMENT_UNIT = ONE // 2
GEOMETRY_STEPS = (Step(5, 4), Step(4, 4), Step(3, 3), Step(2, 3), Step(1, 4, damping=16))
COARSEST_FILL = 4


def geometric_flow(tree: Octree, reference: Octree) -> Tensor:
    return Tracker(tree, use_colour=False).estimate(reference, GEOMETRY_STEPS)


def refined(tree: Octree, flow: Tensor, message: Slice) -> Tensor:
    if not message.refinements:
        return flow
    vectors = torch.zeros_like(tree.levels[message.level].centre)
    if message.refinements[-1][0] >= len(vectors):
        raise BqeError("the stream refines the motion of a block that the slice does not have")
    sent = flow.new_tensor(message.refinements)
    vectors[sent[:, 0]] = sent[:, 1:] * REFINEMENT_UNIT
    return flow + tree.inherit(vectors, message.level, BLOCK)


def virtual_reference(tree: Octree, reference: Octree, flow: Tensor) -> Tensor:
    """(V, 3) int16. A voxel with no match takes the colour of its nearest ancestor that has one."""
    matches = []
    for level in range(COARSEST_FILL + 1):
        matches.append(recolour(tree, reference, flow, level))
        flow = flow.index_select(0, tree.levels[level + BLOCK + 1].first[:-1])  # each node moves as its first child
    colours = reference.levels[-1].colour.expand(len(tree.levels[COARSEST_FILL + 1]), 3)
    for level, match in reversed(list(enumerate(matches))):
        missing = (match[:, 3] == 0).nonzero()[:, 0]
        match[missing, :3] = colours[tree.levels[level].slot[missing] >> 3]
        colours = match[:, :3]
    return colours.contiguous()
