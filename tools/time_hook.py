"""Times the hook's Python side from push to pull, without a decoder: `python tools/time_hook.py [DECODED_FRAMES]`.

It prints seconds a frame. Without frames it only starts up and enhances a small one. `BQE_DEVICE` chooses the device.
"""

import sys
import time

import numpy as np

from bqe_codec.frames.colour import RGB_TO_YCBCR
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import find_frames
from bqe_codec.frames.side_info import SliceInfo, Transform
from bqe_codec.frames.synthetic import ball
from bqe_codec.plugin.session import HostFrame, Session


def as_in_the_codec(cloud: Cloud, number: int) -> HostFrame:
    ycbcr = np.rint(cloud.colours @ RGB_TO_YCBCR.T + (0, 128, 128)).clip(0, 255)
    slices = (SliceInfo(len(ycbcr), (34,), (34,), Transform.RAHT, number > 0, (0, 0, 0)),)
    output = cloud.colours[:, [1, 2, 0]].astype(np.uint16, order="C")
    return HostFrame(cloud.positions.astype(np.int32), ycbcr.astype(np.uint16), output, slices, number, matrix=1)


def enhance(session: Session, frames: list[HostFrame]) -> float:
    start = time.perf_counter()
    for frame in frames:
        session.push(frame)
    session.flush()
    assert all(session.pull() for _ in frames)
    return (time.perf_counter() - start) / len(frames)


def main() -> None:
    session = Session()
    if len(sys.argv) == 1:
        enhance(session, [as_in_the_codec(ball(0, 20), 0)])
        return
    files = find_frames(sys.argv[1])
    for some in (files[:3], files):  # the first pass loads and compiles
        seconds = enhance(session, [as_in_the_codec(read_ply(file.path), i) for i, file in enumerate(some)])
    print(seconds)


if __name__ == "__main__":
    main()
