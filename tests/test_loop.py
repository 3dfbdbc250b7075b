"""The in-loop tools give the same bits everywhere. A change to GOLDEN breaks users' streams: raise the version."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from bqe_codec import BqeError
from bqe_codec.inloop.v1 import network
from bqe_codec.inloop.v1.decoder import LoopDecoder
from bqe_codec.stream.loop import Checksum, Period, Slice, write_message
from tests.conftest import ROOT
from tests.loop_digest import digest, host_frame

GOLDEN = "9adf1511c2e5682166685703cab37e4a18bdcf1a4be90c4f357bd47515dac1bd"


def test_golden_hash():
    assert digest() == GOLDEN


@pytest.mark.parametrize(("capability", "threads", "precision"), [("default", 1, "highest"), ("avx2", 5, "medium")])
def test_golden_hash_with_other_instructions_threads_and_precision(capability, threads, precision):
    command = [sys.executable, ROOT / "tests" / "loop_digest.py", str(threads), precision]
    done = subprocess.run(command, env=os.environ | {"ATEN_CPU_CAPABILITY": capability}, capture_output=True, text=True)
    assert done.stdout.strip() == GOLDEN, done.stderr


def test_the_network_equals_integer_arithmetic_at_its_extremes():
    rng = np.random.default_rng(0)
    features = rng.choice([-32767, -700, -3, 0, 40, 900, 32767], (2000, len(network.KINDS)))
    weights = {name: rng.choice([-127, -5, 1, 127], shape) for name, shape in network.SHAPES.items()}
    for qp in (16, 37, 54):
        table = np.array(network.multipliers(qp))
        hidden = x = (features * table[network.KINDS] + 128 >> 8).clip(-255, 255)
        for name, low in (("first", 0), ("second", 0), ("gates", -255)):
            inputs = np.c_[hidden, np.tile([128, 4 * (qp - 35), 4 * max(qp - 35, 0), 0], (len(x), 1))]
            hidden = (inputs @ weights[name] + 32 >> 6).clip(low, 255)
        wanted = (hidden * x) @ (np.array(network.KINDS)[:, None] == range(3)) * ((1 << 24) // table[:3]) + (
            1 << 24
        ) >> 25
        found = network.correction(
            torch.tensor(features).short(), qp, {k: torch.tensor(v).float() for k, v in weights.items()}
        )
        np.testing.assert_array_equal(found, wanted)


def test_the_virtual_reference_follows_the_motion(clip):
    decoder = LoopDecoder(torch.device("cpu"))
    decoder.read(write_message(Period(True, False, 40, 0)))
    decoder.filter_reference(first := host_frame(clip[0][0]))
    moved = host_frame(clip[0][0])
    moved.positions[:] += (5, -3, 2)
    moved.coded[:] = 0
    assert decoder.predict_slice(moved, prediction := np.empty_like(moved.coded))
    assert np.abs(prediction.astype(int) - first.coded).mean() < 3


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([Slice(True)], "before a random access point"),
        ([Period(True, True, 40, network.network_id() ^ 1)], "needs in-loop network"),
        ([Period(True, False, 40, 0), Checksum(1)], "checksum mismatch"),
        ([Period(True, False, 40, 0), Slice(True, 6, ((500, 1, 0, 0),))], "does not have"),
    ],
)
def test_a_stream_that_cannot_be_followed_stops(clip, messages, cause):
    decoder, frame = LoopDecoder(torch.device("cpu")), host_frame(clip[1][0])
    with pytest.raises(BqeError, match=cause):
        for message in messages:
            decoder.read(write_message(message))
        decoder.filter_reference(frame)
        decoder.predict_slice(frame, frame.coded.copy())
