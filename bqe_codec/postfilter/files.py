"""Enhancing frames that are already decoded."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import publishing, refuse_overwrite
from bqe_codec.frames.ply import Cloud, read_ply, write_ply
from bqe_codec.frames.sequence import FrameFile, naming, output_paths
from bqe_codec.postfilter.enhancer import Enhancer
from bqe_codec.postfilter.restoration.restorer import Restored
from bqe_codec.progress import progress


def _with_result(cloud: Cloud, result: np.ndarray | Restored) -> Cloud:
    """Every other property follows its point."""
    if not isinstance(result, Restored):
        return cloud.with_colours(result)
    if np.array_equal(result.positions, cloud.positions):
        return cloud.with_colours(result.colours)
    if cloud.earlier_data or cloud.later_data:
        raise BqeError("has faces or other elements, which would not fit its restored points")
    types = {name: cloud.rows.dtype[name] for name in cloud.properties}
    types |= dict.fromkeys("xyz", result.positions.dtype.newbyteorder(">" if "big" in cloud.layout else "<"))
    rows = cloud.rows[result.parents].astype(list(types.items()))
    rows["x"], rows["y"], rows["z"] = result.positions.T
    return replace(cloud, rows=rows).with_colours(result.colours)


def enhance_files(files: list[FrameFile], out: str | Path, enhancer: Enhancer) -> list[Path]:
    """Only the colours change, and the points where they are restored. If any frame is refused, nothing is written."""
    outputs = output_paths(out, [file.number for file in files], [file.path.name for file in files])
    refuse_overwrite([file.path for file in files], outputs)
    waiting: deque[tuple[int, Cloud]] = deque()
    with publishing(outputs) as partial, progress("enhancing", len(files)) as report:

        def write(results: Iterable[np.ndarray | Restored]) -> None:
            for result in results:
                index, cloud = waiting.popleft()
                with naming(files[index].path):
                    cloud = _with_result(cloud, result) if len(cloud.rows) else cloud
                write_ply(partial[index], cloud)
                report(index + 1)

        for index, file in enumerate(files):
            waiting.append((index, cloud := read_ply(file.path)))
            positions = cloud.positions
            with naming(file.path):
                results = enhancer.push(positions, cloud.colours if len(positions) else positions, number=file.number)
            write(results)
        write(enhancer.flush())
    return outputs
