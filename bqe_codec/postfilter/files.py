"""Enhancing frames that are already decoded."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bqe_codec.frames.atomic import publishing, refuse_overwrite
from bqe_codec.frames.ply import Cloud, read_ply, write_ply
from bqe_codec.frames.sequence import FrameFile, naming, output_paths
from bqe_codec.postfilter.enhancer import Enhancer
from bqe_codec.progress import progress


def enhance_files(files: list[FrameFile], out: str | Path, enhancer: Enhancer) -> list[Path]:
    """Everything but the colours is kept. If any frame is refused, nothing is written."""
    outputs = output_paths(out, [file.number for file in files], [file.path.name for file in files])
    refuse_overwrite([file.path for file in files], outputs)
    waiting: deque[tuple[int, Cloud]] = deque()
    with publishing(outputs) as partial, progress("enhancing", len(files)) as report:

        def write(results: Iterable[np.ndarray]) -> None:
            for colours in results:
                index, cloud = waiting.popleft()
                write_ply(partial[index], cloud.with_colours(colours) if len(colours) else cloud)
                report(index + 1)

        for index, file in enumerate(files):
            waiting.append((index, cloud := read_ply(file.path)))
            positions = cloud.positions
            with naming(file.path):
                results = enhancer.push(positions, cloud.colours if len(positions) else positions, number=file.number)
            write(results)
        write(enhancer.flush())
    return outputs
