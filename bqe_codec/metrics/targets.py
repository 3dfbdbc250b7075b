"""The colours that decoded points should have, for a filter to learn from."""

import numpy as np

from bqe_codec.frames.limits import MAX_EXTENT


def position_keys(positions: np.ndarray) -> np.ndarray:
    keys: np.ndarray = positions.astype(np.int64) @ (MAX_EXTENT**2, MAX_EXTENT, 1)
    return keys


def wanted_colours(source: tuple[np.ndarray, np.ndarray], decoded: np.ndarray) -> np.ndarray:
    """For each decoded position, the mean of the source colours that the metric pairs it with, either way."""
    from scipy.spatial import KDTree

    positions, rgb = source
    if len(decoded) == len(positions):
        ours, theirs = (np.argsort(position_keys(places)) for places in (decoded, positions))
        if np.array_equal(decoded[ours], positions[theirs]):
            return rgb[theirs[np.argsort(ours)]]
    totals = rgb[KDTree(positions, balanced_tree=False).query(decoded)[1]].astype(np.float64)
    nearest = KDTree(decoded, balanced_tree=False).query(positions)[1]
    totals += np.stack([np.bincount(nearest, column, len(decoded)) for column in rgb.T], axis=1)
    return np.rint(totals / (1 + np.bincount(nearest, minlength=len(decoded)))[:, None]).astype(np.uint8)
