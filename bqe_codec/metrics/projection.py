"""Orthographic pictures of a point cloud."""

from dataclasses import dataclass

import numpy as np

from bqe_codec.frames.colour import RGB_TO_YCBCR, to_8_bits
from bqe_codec.frames.grid import bounds, to_voxels
from bqe_codec.frames.ply import Cloud

BACKGROUND = 127
_LARGEST = 2048  # pixels a side
_DEEPEST = 16  # pixels by which a decoded surface may lie behind the source's
_AXES = ((0, 1, 2), (2, 1, 0), (0, 2, 1))  # right, up, depth


@dataclass(frozen=True)
class Camera:
    """Frames a source cloud, at one pixel a voxel, so that its decoded versions line up with it."""

    low: np.ndarray
    pixel: float
    size: np.ndarray

    @classmethod
    def around(cls, cloud: Cloud) -> "Camera":
        low, high = (bound.astype(np.float64) for bound in bounds(cloud.positions))
        pixel = max(to_voxels(cloud.positions)[1], (high - low).max() / (_LARGEST - 1))
        return cls(low, pixel, np.rint((high - low) / pixel).astype(int) + 1)

    def _pixels(self, cloud: Cloud, view: int) -> np.ndarray:
        """(H, W) words: the nearest point's nearness, above its colour."""
        cells = np.rint((cloud.positions - self.low) / self.pixel).astype(np.int64).clip(0, self.size - 1)
        right, up, depth = _AXES[view // 2]
        nearness = self.size[depth] - 1 - cells[:, depth] if view % 2 else cells[:, depth]
        words = (nearness + 1 << 24) + to_8_bits(cloud.colours).astype(np.int64) @ (1, 1 << 8, 1 << 16)
        image = np.full(self.size[up] * self.size[right], BACKGROUND * 0x010101, "<i8")
        np.maximum.at(image, cells[:, up] * self.size[right] + cells[:, right], words)
        return image.reshape(self.size[up], self.size[right])

    def picture(self, cloud: Cloud, view: int = 0, front: Cloud | None = None) -> np.ndarray:
        """(H, W, 3) uint8 from one of six sides; 0 looks down the z axis.

        Points far behind the surface of `front` are left out, since they would fill the cloud's holes.
        """
        image = self._pixels(cloud, view)
        if front is not None:
            from scipy.ndimage import minimum_filter

            farthest = minimum_filter(self._pixels(front, view) >> 24, 3)  # an outline may move by a pixel
            image[(image >> 24) < farthest - _DEEPEST] = BACKGROUND * 0x010101
        return image.view("u1").reshape(*image.shape, 8)[::-1, :, :3]


def busiest_window(picture: np.ndarray, side: int) -> tuple[slice, slice]:
    """The square with the most texture, leaving outlines out of account."""
    from scipy.ndimage import uniform_filter

    luma = np.where((picture == BACKGROUND).all(axis=2), np.nan, picture @ RGB_TO_YCBCR[0])
    detail = uniform_filter(np.sqrt(np.nan_to_num(np.abs(np.diff(luma, axis=1, append=np.nan)))), side, mode="constant")
    middle = np.unravel_index(detail.argmax(), detail.shape)
    row, column = (max(0, min(int(at) - side // 2, size - side)) for at, size in zip(middle, detail.shape, strict=True))
    return slice(row, row + side), slice(column, column + side)
