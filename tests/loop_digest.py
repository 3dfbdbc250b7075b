"""Runs the in-loop tools on the demo's clip, and prints a hash of all that the host would be handed."""

import hashlib
import sys

import numpy as np
import torch

from bqe_codec.cli.demo import demo_clip
from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.inloop.v1.decoder import LoopDecoder
from bqe_codec.inloop.v1.network import network_id
from bqe_codec.stream.loop import Period, Slice, write_message


def host_frame(cloud, fraction_bits=0):
    colours = cloud.colours[:, [1, 2, 0]].astype(np.uint16, order="C") << fraction_bits
    return HostFrame(cloud.positions.astype(np.int32), colours, matrix=1, fraction_bits=fraction_bits)


def digest(device="cpu"):
    decoder, found = LoopDecoder(torch.device(device)), hashlib.sha256()
    for qp, fraction_bits in ((40, 0), (22, 8)):
        decoder.read(write_message(Period(True, True, qp, network_id())))
        for index, cloud in enumerate(demo_clip()[1][:3]):
            frame = host_frame(cloud, fraction_bits)
            if index:
                decoder.read(write_message(Slice(True, 3 + index, ((1, 2, -1, 0), (9, -40, 0, 3)))))
                prediction = np.empty_like(frame.coded)
                assert decoder.predict_slice(frame, prediction)
                found.update(prediction.tobytes())
            decoder.filter_reference(frame)
            found.update(frame.coded.tobytes())
    return found.hexdigest()


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    torch.set_float32_matmul_precision(sys.argv[2])
    print(digest())
