"""`bqe psnr`: two sequences, frame by frame."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import ColourScale, to_8_bits
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import FrameFile, naming
from bqe_codec.metrics.psnr import decibels, errors, weighted
from bqe_codec.progress import progress

_MOST_THREADS = 8
_SAMPLES = 10_000


def _distance(source: FrameFile, decoded: FrameFile) -> float:
    from scipy.spatial import KDTree

    a, b = (read_ply(file.path).positions for file in (source, decoded))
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


def compare_frames(
    source: list[FrameFile], decoded: list[FrameFile], iwssim: bool = False, bit_depth: int | None = None
) -> dict[str, Any]:
    require_pairs(source, decoded)
    scales = ColourScale(bit_depth), ColourScale(bit_depth)

    def read(file: FrameFile, scale: ColourScale) -> Cloud:
        cloud = read_ply(file.path)
        with naming(file.path):
            if not len(cloud.rows):
                raise BqeError("an empty frame has no PSNR")
            scale.peak_of(cloud.colours)
        return cloud

    def measure(a: FrameFile, b: FrameFile) -> list[float]:
        clouds = read(a, scales[0]), read(b, scales[1])
        with naming(f"{a.path} against {b.path}"):
            figures: list[float] = decibels(errors(*clouds, bit_depth)).tolist()
            if iwssim:
                from bqe_codec.metrics.iwssim import projected_iw_ssim

                figures.append(projected_iw_ssim(*(c.with_colours(to_8_bits(c.colours, bit_depth)) for c in clouds)))
        return figures

    rows = []
    with (
        ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool,
        progress("frames", len(source)) as report,
    ):
        for row in pool.map(measure, source, decoded):
            rows.append(row)
            report(len(rows))
    means = np.mean(rows, axis=0)
    return {**weighted(means[:3]), **({"iwssim": float(means[3])} if iwssim else {}), "frames": len(rows)}
