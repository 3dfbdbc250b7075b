"""Information-weighted SSIM (Wang and Li, 2011), and its mean over six projections, the paper's IW-SSIM_P."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from bqe_codec.frames.ply import Cloud
from bqe_codec.metrics.projection import BACKGROUND, Camera

_SCALE_WEIGHTS = np.array([0.0448, 0.2856, 0.3001, 0.2363, 0.1333])
_BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16 * np.sqrt(2)
_RADIUS = 5  # of SSIM's Gaussian window
_NOISE = 0.4  # variance of the viewer's own noise
_LEAST_SIDE = 2 * _RADIUS * 2 ** (len(_SCALE_WEIGHTS) - 1) + 1
_TINY = 1e-10


def _blur(image: np.ndarray) -> np.ndarray:
    return ndimage.correlate1d(ndimage.correlate1d(image, _BINOMIAL, 0, mode="mirror"), _BINOMIAL, 1, mode="mirror")


def _laplacian_pyramid(image: np.ndarray) -> list[np.ndarray]:
    bands = []
    for _ in _SCALE_WEIGHTS[1:]:
        low = _blur(image)[::2, ::2]
        bands.append(image - _blur(np.kron(low, [[1, 0], [0, 0]]))[: image.shape[0], : image.shape[1]])
        image = low
    return [*bands, image]


def _moments(x: np.ndarray, y: np.ndarray, window: np.ndarray) -> list[np.ndarray]:
    """Local means, variances and covariance, where the separable window fits."""
    edge = len(window) // 2
    mx, my, xx, yy, xy = (
        ndimage.correlate1d(ndimage.correlate1d(image, window, 0), window, 1)[edge:-edge, edge:-edge]
        for image in (x, y, x * x, y * y, x * y)
    )
    return [mx, my, (xx - mx * mx).clip(0), (yy - my * my).clip(0), xy - mx * my]


def _doubled(band: np.ndarray) -> np.ndarray:
    """A parent band on its child's grid: interpolated fourfold, extended by one sample, and halved."""
    fine = ndimage.zoom(band, [(4 * n - 3) / n for n in band.shape], order=1, mode="nearest", grid_mode=True)
    return np.pad(fine, 1, "reflect", reflect_type="odd")[::2, ::2]


def _information(reference: np.ndarray, distorted: np.ndarray, parent: np.ndarray | None) -> np.ndarray:
    """Each position's information content under a Gaussian scale mixture of its 3 x 3 block and parent."""
    _, _, own, other, shared = _moments(reference, distorted, np.ones(3) / 3)
    gain = np.where((own < _TINY) | (other < _TINY), 0, shared / (own + _TINY))
    residue = (other - gain * shared).ravel()[:, None]
    vectors = sliding_window_view(reference, (3, 3)).reshape(-1, 9)
    if parent is not None:
        vectors = np.c_[vectors, _doubled(parent)[1 : len(reference) - 1, 1 : reference.shape[1] - 1].ravel()]
    covariance = vectors.T @ vectors / len(vectors)
    energy = ((vectors @ np.linalg.pinv(covariance, hermitian=True)) * vectors).mean(axis=1, keepdims=True)
    signal = (residue + (1 + gain.reshape(-1, 1) ** 2) * _NOISE) * energy * np.linalg.eigvalsh(covariance).clip(0)
    return np.log2(1 + (signal + _NOISE * residue) / _NOISE**2).sum(axis=1).reshape(own.shape).clip(0)


def iw_ssim(reference: np.ndarray, distorted: np.ndarray) -> float:
    """Of two grey (H, W) images in 0..255."""
    window = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / 1.5) ** 2)
    ours, theirs, scores = _laplacian_pyramid(reference), _laplacian_pyramid(distorted), []
    for scale, (x, y) in enumerate(zip(ours, theirs, strict=True)):
        mx, my, xx, yy, xy = _moments(x, y, window / window.sum())
        similarity = (2 * xy + (0.03 * 255) ** 2) / (xx + yy + (0.03 * 255) ** 2)
        if scale == len(ours) - 1:
            scores.append((similarity * (2 * mx * my + 2.55**2) / (mx**2 + my**2 + 2.55**2)).mean())
            continue
        inner = slice(_RADIUS - 1, 1 - _RADIUS)
        weights = _information(x, y, ours[scale + 1] if scale < len(ours) - 2 else None)[inner, inner]
        scores.append(np.average(similarity, weights=weights + _TINY))
    return float(np.prod(np.abs(scores) ** (_SCALE_WEIGHTS / _SCALE_WEIGHTS.sum())))


def projected_iw_ssim(source: Cloud, decoded: Cloud) -> float:
    camera = Camera.around(source)

    def grey(cloud: Cloud, view: int) -> np.ndarray:
        image = camera.picture(cloud, view) @ (0.299, 0.587, 0.114)
        return np.pad(image, [(0, max(0, _LEAST_SIDE - n)) for n in image.shape], constant_values=BACKGROUND)

    return float(np.mean([iw_ssim(grey(source, view), grey(decoded, view)) for view in range(6)]))
