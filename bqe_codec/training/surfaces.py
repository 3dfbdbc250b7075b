"""Random pieces of textured meshes, as dense coloured samples in voxel units."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from bqe_codec.errors import BqeError
from bqe_codec.training.textures import log_uniform, sample_image

SAMPLES_PER_VOXEL_FACE = 7
VOXELS_PER_AREA = 1.4  # of a surface at a random angle


@dataclass(frozen=True)
class Mesh:
    corners: np.ndarray  # (F, 3, 3)
    uv: np.ndarray  # (F, 3, 2) in texels: row, column
    image_of: np.ndarray  # (F,)
    images: list[np.ndarray]
    normals: np.ndarray  # (F, 3, 3)
    area: np.ndarray  # (F,)
    texel: float  # typical length of a texel on the surface


@dataclass(frozen=True)
class Surface:
    positions: np.ndarray  # (S, 3) float32 voxels, around 0
    normals: np.ndarray  # (S, 3)
    rgb: np.ndarray  # (S, 3) float32 0..255


@functools.cache
def load_mesh(path: Path) -> Mesh:
    import trimesh

    try:
        parts = trimesh.load_scene(path, process=False).dump()
    except Exception as error:
        raise BqeError(f"{path}: not a readable mesh: {error}") from None
    corners, uv, image_of, normals = [], [], [], []
    images: list[np.ndarray] = []
    for part in parts:
        visual = getattr(part, "visual", None)
        material = getattr(visual, "material", None)
        image: Image.Image | None = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
        coordinates = getattr(visual, "uv", None)
        if image is None or coordinates is None or not isinstance(part, trimesh.Trimesh):
            continue
        corners.append(part.triangles)
        normals.append(part.vertex_normals[part.faces])
        uv.append((coordinates[:, ::-1] * (-image.height, image.width) - 0.5)[part.faces])
        image_of.append(np.full(len(part.faces), len(images)))
        images.append(np.asarray(image.convert("RGB")))
    if not corners:
        raise BqeError(f"{path}: has no textured triangles")
    xyz, texels = np.concatenate(corners).astype("f4"), np.concatenate(uv).astype("f4")
    area = np.linalg.norm(np.cross(xyz[:, 1] - xyz[:, 0], xyz[:, 2] - xyz[:, 0]), axis=1).astype("f8") / 2
    texel_area = np.abs(np.linalg.det(texels[:, 1:] - texels[:, :1])) / 2
    texel = np.quantile(np.sqrt(area / (texel_area + 1e-6)), 0.5, weights=area, method="inverted_cdf")
    return Mesh(xyz, texels, np.concatenate(image_of), images, np.concatenate(normals).astype("f4"), area, float(texel))


def random_piece(mesh: Mesh, voxels: int, rng: Generator) -> Surface:
    """About `voxels` voxels around a random spot, at a random scale near the texture's own, randomly turned."""
    wanted = voxels / VOXELS_PER_AREA
    voxel = min(mesh.texel * log_uniform(rng, 0.7, 3.2), np.sqrt(mesh.area.sum() / wanted))
    middles = mesh.corners.mean(axis=1)
    spot = middles[rng.choice(len(middles), p=mesh.area / mesh.area.sum())]
    nearest = np.argsort(np.linalg.norm(middles - spot, axis=1))
    area = np.minimum(mesh.area[nearest] / voxel**2, wanted)
    kept = np.searchsorted(area.cumsum(), wanted) + 1
    face = np.repeat(nearest[:kept], rng.poisson(area[:kept] * SAMPLES_PER_VOXEL_FACE))
    weights = rng.dirichlet((1, 1, 1), len(face)).astype("f4")
    positions, normals, uv = (np.einsum("sc,scd->sd", weights, v[face]) for v in (mesh.corners, mesh.normals, mesh.uv))
    rgb = np.empty_like(positions)
    for index in np.unique(image_of := mesh.image_of[face]):
        rgb[image_of == index] = sample_image(mesh.images[index], uv[image_of == index])
    turn = np.linalg.qr(np.eye(3) * rng.choice((0, 4), p=(0.7, 0.3)) + rng.normal(size=(3, 3)))[0].astype("f4")
    return Surface((positions - spot) @ turn / np.float32(voxel), normals @ turn, rgb)
