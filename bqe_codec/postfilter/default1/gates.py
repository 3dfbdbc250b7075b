"""Where the `default` model cannot help, it must change nothing. These rules say where."""

import numpy as np
from torch import Tensor

from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.shot import Drift
from bqe_codec.geometry.ycbcr import from_whole_ycbcr, sampled
from bqe_codec.postfilter.default1.references import Screen

# The correction fades in between these values; at the first it is exactly zero.
_QP = (12, 18)
_QP_WITHOUT_EDGES = (17, 22)  # detail has hidden the block edges, so most of it was coded and little is left to mend
_VOXELS_PER_PARENT = (1.3, 2.0)  # a solid surface has nearly 4
_VOXELS = (500, 2000)
_LEAST_EDGES = 0.12


def _has_edges(tree: Octree, edges: float) -> bool:
    return bool(edges > _LEAST_EDGES + 10 / len(tree) ** 0.5)


def strength(tree: Octree, qp: float, edges: float) -> float:
    ramp = _QP if qp >= _QP_WITHOUT_EDGES[1] or _has_edges(tree, edges) else _QP_WITHOUT_EDGES
    gates = ((qp, ramp), (len(tree) / len(tree.levels[1]), _VOXELS_PER_PARENT), (len(tree), _VOXELS))
    return min(float(np.interp(value, ends, (0, 1))) for value, ends in gates)


def looks_coded(tree: Octree, edges: float) -> bool:
    """Whether a codec has left its mark, which the quality estimator alone cannot always tell of smooth content."""
    return from_whole_ycbcr(tree.levels[0].colour) or _has_edges(tree, edges)


def reference_screen(tree: Octree, qp: float) -> Screen:
    """Rejects frames that show something else on the same surface, and finds changes of exposure."""
    own = sampled(tree.levels[0].colour) / ONE
    error = 3 * 2 ** ((qp - 22) / 13)  # about the most that coding leaves
    limit = max(0.7 * own.var(axis=0).sum(), 2 * error**2)

    def screen(colours: Tensor) -> Drift | None:
        theirs = sampled(colours) / ONE
        difference = (theirs[:, :3] - own)[theirs[:, 3] > 0]
        if not len(difference) or difference.var(axis=0).sum() > limit:
            return None
        drift = difference.mean(axis=0)
        y, cb, cr = (round(ONE * value) for value in drift * (np.abs(drift).max() > error / 10))
        return y, cb, cr

    return screen
