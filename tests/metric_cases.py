"""The generated inputs whose figures from pc_error and piq are stored in data/metrics.json."""

import numpy as np

from bqe_codec.frames.ply import Cloud


def _scatter(count, salt):
    """Integers that look random, by arithmetic alone."""
    return (np.arange(3 * count, dtype=np.int64).reshape(-1, 3) * 2654435761 + salt) ** 2 >> 13 & 0xFFFF


def cloud_pairs():
    u, v = np.indices((40, 40)).reshape(2, -1)
    at = np.c_[u, v, (u * u + 3 * v) // 29]
    rgb = (at * 5 + _scatter(len(at), 1) % 40) % 256
    noisy = (rgb + _scatter(len(at), 2) % 13 - 6).clip(0, 255)
    source = Cloud.of(at, rgb)
    doubled = Cloud.of(np.r_[at, at[::3], at[::5]], np.r_[rgb, noisy[::3], 255 - rgb[::5]])
    return {
        "lossless-geometry": (source, Cloud.of(at[::-1], noisy[::-1])),
        "coarser-grid": (source, Cloud.of(at // 2 * 2, noisy)),
        "jittered": (source, Cloud.of(at + _scatter(len(at), 3) % 3 - 1, noisy)),
        "fractional": (source, Cloud.of(at[::2] + 0.5, noisy[::2])),
        "duplicates": (doubled, doubled.with_colours((doubled.colours * 0.9).astype(int))),
        "duplicates-merged": (doubled, Cloud.of(at[::2], noisy[::2])),
    }


def image_pairs():
    y, x = np.indices((181, 200))
    grain = _scatter(x.size, 4).reshape(*x.shape, 3) % 21 - 10
    image = 128 + 60 * np.sin(x / 7 + y * y / 900) + 30 * ((x // 23 + y // 17) % 2) + grain[..., 0]
    blocky = image[y // 4 * 4, x // 4 * 4]
    return {"noise": (image, image + grain[..., 1]), "blocks": (image, blocky), "contrast": (image, 0.6 * image + 40)}
