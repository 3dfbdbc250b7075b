"""Rewrite the demo's clip: `python tools/make_demo_clip.py TMC13_BINARY`."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from bqe_codec.cli.demo import CLIP
from bqe_codec.frames.ply import read_ply
from bqe_codec.frames.synthetic import ball
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.encoder import run_encoder, stage

QP, FRAMES = 40, 7


def main(binary: str) -> None:
    codec, sources = Codec.at(binary), [ball(time) for time in range(FRAMES)]
    with tempfile.TemporaryDirectory() as folder:
        staged = stage(enumerate(sources), Path(folder), codec)
        run_encoder(codec, staged, condition("c1-inter").options_for(codec), QP, recon=True)
        decoded = [read_ply(staged.recon(index)) for index in range(FRAMES)]
    planes = {
        "positions": [cloud.positions for cloud in sources],
        "source": [cloud.colours for cloud in sources],
        "decoded": [cloud.colours[np.lexsort(cloud.positions.T[::-1])] for cloud in decoded],  # in the source's order
    }
    packed = {
        name: np.diff(np.concatenate(rows).astype(np.uint8).T, prepend=np.uint8(0)) for name, rows in planes.items()
    }
    np.savez_compressed(CLIP, allow_pickle=False, qp=QP, points=staged.points, **packed)


if __name__ == "__main__":
    main(sys.argv[1])
