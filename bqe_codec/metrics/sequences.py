"""`bqe psnr`: two sequences, frame by frame."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import COMPONENTS, ColourScale, to_8_bits
from bqe_codec.frames.grid import bounds, precision_of, snapped
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import FrameFile, naming
from bqe_codec.kernels.cores import usable_cores
from bqe_codec.metrics.psnr import decibels, errors, weighted
from bqe_codec.progress import progress

if TYPE_CHECKING:
    from bqe_codec.metrics.matching import Pairing

_MOST_THREADS = 8
_SAMPLES = 10_000


def _distance(source: FrameFile, decoded: FrameFile) -> float:
    from scipy.spatial import KDTree

    a, b = (read_ply(file.path, need_colour=False).positions for file in (source, decoded))
    return float(KDTree(a, balanced_tree=False).query(b[:: len(b) // _SAMPLES + 1])[0].mean())


def require_pairs(source: list[FrameFile], decoded: list[FrameFile]) -> None:
    """Frames are paired in order. Where their numbers suggest other pairs, the geometry must bear the order out.

    A decoder counts from 0 whatever the source did, so offset numbers alone are no fault.
    """
    if len(source) != len(decoded):
        raise BqeError(
            f"the source ({source[0].path.parent}) has {len(source)} frames and the decoded sequence {len(decoded)}"
        )
    by_number = {file.number: file for file in source}
    for in_order, file in zip(source, decoded, strict=True):
        if (namesake := by_number.get(file.number, in_order)) != in_order:
            if _distance(in_order, file) < _distance(namesake, file):
                return
            raise BqeError(
                f"the frame numbers are offset: {file.path} would be measured against {in_order.path}, not"
                f" {namesake.path.name}; give the same frames on both sides, numbered alike (bqe decode --first-frame)"
            )


@dataclass(frozen=True)
class Geometry:
    """How to measure D1 and D2."""

    peak: float | None = None  # by default the largest coordinate of the source's precision
    normals: list[FrameFile] | None = None  # by default the source's own, or estimated


def _measure_geometry(clouds: tuple[Cloud, Cloud], geometry: Geometry, index: int) -> tuple["Pairing", dict[str, Any]]:
    """The PSNRs are for a peak of 1, since the default peak depends on every frame."""
    from bqe_codec.metrics.geometry import MEASURES, geometry_psnr
    from bqe_codec.metrics.matching import Pairing

    pairing, normals = Pairing.of(*clouds), geometry.normals
    holder = read_ply(normals[index].path, need_colour=False) if normals else None
    figures: dict[str, Any] = dict(zip(MEASURES, geometry_psnr(pairing, clouds[0], 1, holder), strict=True))
    if not geometry.peak:
        if not np.array_equal(positions := snapped(clouds[0].positions), np.rint(positions)):
            raise BqeError("the source's coordinates are not whole numbers, so give the peak with --peak")
        figures["peak"] = 2 ** precision_of(*bounds(positions)) - 1
    return pairing, {"peak": geometry.peak} | figures


def compare_frames(
    source: list[FrameFile],
    decoded: list[FrameFile],
    iwssim: bool = False,
    bit_depth: int | None = None,
    geometry: Geometry | None = None,
) -> dict[str, Any]:
    """With `geometry`, frames need no colours, and then have no colour figures."""
    require_pairs(source, decoded)
    if geometry and geometry.normals and len(geometry.normals) != len(source):
        raise BqeError(f"the source has {len(source)} frames, and its normals {len(geometry.normals)}")
    scales = ColourScale(bit_depth), ColourScale(bit_depth)

    def read(file: FrameFile, scale: ColourScale) -> Cloud:
        cloud = read_ply(file.path, need_colour=iwssim or not geometry)
        with naming(file.path):
            if not len(cloud.rows):
                raise BqeError("an empty frame has no PSNR")
            if cloud.colour_names:
                scale.peak_of(cloud.colours)
        return cloud

    def measure(index: int) -> dict[str, Any]:
        clouds = read(source[index], scales[0]), read(decoded[index], scales[1])
        with naming(f"{source[index].path} against {decoded[index].path}"):
            pairing, figures = _measure_geometry(clouds, geometry, index) if geometry else (None, {})
            if all(cloud.colour_names for cloud in clouds):
                figures |= zip(COMPONENTS, decibels(errors(*clouds, bit_depth, pairing)).tolist(), strict=True)
            if iwssim:
                from bqe_codec.metrics.iwssim import projected_iw_ssim

                shown = (cloud.with_colours(to_8_bits(cloud.colours, bit_depth)) for cloud in clouds)
                figures["iwssim"] = projected_iw_ssim(*shown)
        return figures

    rows = []
    with (
        ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool,
        progress("frames", len(source)) as report,
    ):
        for row in pool.map(measure, range(len(source))):
            rows.append(row)
            report(len(rows))
    means = {key: fmean(row[key] for row in rows) for key in rows[0] if all(key in row for row in rows)}
    if geometry:
        peak = means["peak"] = max(row["peak"] for row in rows)
        means |= {key: means[key] + 20 * math.log10(peak) for key in ("d1", "d2")}
    return (weighted(means[c] for c in COMPONENTS) if "y" in means else {}) | means | {"frames": len(rows)}
