"""The paper's geometry: overlapping patches, nearest neighbours, and recolouring without motion. CPU only."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bqe_codec.geometry.octree import Octree
from bqe_codec.kernels.kernel import Array, Kernel, Span

PATCH = 2048
COVERAGE = 2
_SEED_LEVEL = 2  # seeds are chosen among these nodes, which is as good for patches 40 voxels wide


def _search(points: np.ndarray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points, balanced_tree=False, compact_nodes=False)


@Kernel
def _farthest_points(span: Span, points: Array, distance: Array, seeds: Array) -> None:
    for _ in range(*span):
        for s in range(1, len(seeds)):
            last, best = seeds[s - 1], 0
            for i in range(len(points)):
                x, y, z = points[i, 0] - points[last, 0], points[i, 1] - points[last, 1], points[i, 2] - points[last, 2]
                distance[i] = min(distance[i], x * x + y * y + z * z)
                best = i if distance[i] > distance[best] else best
            seeds[s] = best


def patches(tree: Octree) -> Tensor:
    """(P, n) voxel indices: the `PATCH` nearest to each farthest-point seed, then more until all are covered."""
    voxels, size = tree.levels[0].centre.cpu().numpy(), min(PATCH, len(tree))
    candidates = tree.levels[_SEED_LEVEL].centre.cpu()
    seeds = torch.zeros(min(len(candidates), max(1, COVERAGE * len(tree) // PATCH)), dtype=torch.int64)
    _farthest_points(1, candidates, torch.full((len(candidates),), 2**62), seeds)
    search = _search(voxels)
    found = list(search.query(candidates[seeds].numpy(), size, workers=torch.get_num_threads())[1].reshape(-1, size))
    covered = np.zeros(len(tree), bool)
    covered[np.concatenate(found)] = True
    for voxel in np.flatnonzero(~covered):
        if not covered[voxel]:
            found.append(np.reshape(search.query(voxels[voxel], size)[1], size))
            covered[found[-1]] = True
    return torch.from_numpy(np.stack(found))


def nearest_in_patches(positions: Tensor, count: int) -> Tensor:
    """(P, n, k) indices of each point's `count` nearest within its own patch, itself first."""
    size = positions.shape[1]
    ranks = [min(rank, size) for rank in range(1, count + 1)]
    return torch.from_numpy(np.stack([_search(patch).query(patch, ranks)[1] for patch in positions.numpy()]))


def nearest_colours(tree: Octree, other: Octree) -> Tensor:
    """(V, 3) int16: for each voxel, the colour of `other`'s nearest."""
    index = _search(other.voxels().cpu().numpy()).query(tree.voxels().cpu().numpy(), workers=torch.get_num_threads())[1]
    return other.levels[0].colour.cpu()[index]
