"""The network's input for one frame."""

from torch import Tensor

from bqe_codec.geometry.features import node_features
from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.raht import Coded
from bqe_codec.postfilter.driver import Inputs

LEVELS = 5


def network_inputs(tree: Octree, aligned: Tensor, coded: list[Coded] | None = None) -> Inputs:
    """`aligned` is from `aligned_frames`, and `coded` each level's `residuals` if they are at hand."""
    levels = tree.levels[:LEVELS]
    found = [node_features(tree, i, aligned[:0] if i else aligned, coded[i] if coded else None) for i in range(LEVELS)]
    features, keys = [pair[0] for pair in found], found[0][1]
    return {
        "features": features,
        "keys": [keys],
        "neighbours": [tree.neighbours(level) for level in range(LEVELS)],
        "slots": [nodes.slot for nodes in levels[:-1]],
        "children": [nodes.children[:-1] for nodes in levels[1:]],
    }
