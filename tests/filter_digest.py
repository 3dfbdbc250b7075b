"""Runs an integer model on the demo's clip, blind and with side information, and prints a hash of its output."""

import hashlib
import sys
from dataclasses import replace

import numpy as np

from bqe_codec.cli.demo import demo_clip
from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.frames.ply import Cloud
from bqe_codec.frames.side_info import SliceInfo, Transform
from bqe_codec.geometry.octree import FRACTION
from bqe_codec.geometry.ycbcr import as_decoded, to_ycbcr
from bqe_codec.kernels.device import choose_device
from bqe_codec.postfilter.pipeline import Pipeline
from bqe_codec.postfilter.store import load_model

# Users compare MD5s of these models' output: a model that gives another hash needs another version.
FILTER_GOLDEN = {
    "small": "16603e236bd79c2092849f0d1674c591299199a32e1c5b818e474bdb18f6e918",
}


def host_frame(cloud, number, qp=40):
    coded = (as_decoded(to_ycbcr(cloud.colours)) >> FRACTION).numpy().astype(np.uint16)
    output = cloud.colours[:, [1, 2, 0]].astype(np.uint16, order="C")
    slices = (SliceInfo(len(coded), (qp,), (qp,), Transform.RAHT, number > 0, (0, 0, 0)),)
    return HostFrame(cloud.positions.astype(np.int32), coded, output, slices, number, matrix=1)


def filter_digest(model, device="cpu", threads=2):
    pipeline, found = Pipeline(load_model(model).driver(choose_device(device)), threads), hashlib.sha256()
    clouds = [Cloud(cloud.rows[cloud.rows["y"] < 50]) for cloud in demo_clip()[1][:4]]
    frames = [host_frame(cloud, number) for number, cloud in enumerate(clouds)]
    whole = frames[3].slices[0]
    halves = (
        replace(whole, points=3000, raht_origin=(3, 1, 2), luma_qps=(28, 34)),
        replace(whole, points=whole.points - 3000),
    )
    frames[3] = replace(frames[3], slices=halves)
    for shot in ([frame.decoded() for frame in frames], [frame.decoded(blind=True) for frame in frames[:2]]):
        for result in [done for frame in shot for done in pipeline.push(frame)] + pipeline.flush():
            found.update(result.colours.tobytes())
    return found.hexdigest()


if __name__ == "__main__":
    print(*(filter_digest(model, threads=int(sys.argv[1])) for model in FILTER_GOLDEN))
