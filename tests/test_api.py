"""The `Enhancer` in a caller's program: its arguments, its failures and its processes."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from bqe_codec import BqeError, Enhancer
from bqe_codec.postfilter.picture import Picture
from tests.helpers import enhance_all, gain


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("stage", ["of", "corrected"])
def test_the_next_sequence_works_after_a_failure(clip, enhancer, monkeypatch, failure, stage):
    def fail(*_):
        raise failure

    wanted = enhance_all(enhancer, clip[1][:1])
    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(Picture, stage, fail)
        enhance_all(enhancer, clip[1][:3])
    np.testing.assert_array_equal(enhance_all(enhancer, clip[1][:1]), wanted)


FORKING = """
import os, signal, threading, torch
from bqe_codec import BqeError, Enhancer
from bqe_codec.cli.demo import demo_clip

torch.set_num_threads(4)
torch.ones(1 << 22).sum()
cloud = demo_clip()[1][0]
frame = cloud.positions, cloud.colours
run = lambda enhancer: (enhancer.push(*frame) + enhancer.flush())[0].tobytes()
idle, busy = Enhancer(device="cpu", threads=6), Enhancer(device="cpu", threads=6)
wanted, counts = run(idle), []
thread = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
thread.start(), thread.join()
assert counts == [4] == [torch.get_num_threads()], counts
busy.push(*frame)
if not os.fork():
    signal.alarm(120)
    try:
        busy.flush()
    except BqeError as error:
        same = [run(e) == wanted for e in (busy, idle, Enhancer(device="cpu", threads=6))]
        print("forked" in str(error), *same, flush=True)
    os._exit(0)
os.wait()
"""


def test_forked_children_work_and_the_callers_threads_keep_their_count():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["True"] * 4, done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"qp": 1e9}, "qp must be a number from 0"),
        ({"qp": "34"}, "qp must be"),
        ({"qp": float("nan")}, "qp must be"),
        ({"number": "7"}, "number must be a whole number"),
        ({"number": 1.5}, "number must be a whole number"),
        ({"positions": [[0, 0, 0], [1, 1]]}, "rows of one length"),
        ({"colours": [["a"] * 3] * 2}, "numbers"),
        ({"colours": np.full((2, 3), 1000)}, "bit depth"),
    ],
)
def test_a_bad_argument_is_refused_at_once_and_costs_no_frame(enhancer, options, cause):
    good = {"positions": [[0, 0, 0], [1, 1, 1]], "colours": [[1, 2, 3], [4, 5, 6]]}
    enhancer.push(**good)
    with pytest.raises(BqeError, match=cause):
        enhancer.push(**good | options)
    assert len(enhancer.flush()) == 1


@pytest.mark.parametrize("options", [{"delay": -1}, {"threads": "2"}, {"delay": 0.5}])
def test_bad_settings_are_refused(options):
    with pytest.raises(BqeError, match="whole number"):
        Enhancer(**options)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_tensors_come_back_as_they_were_given(clip, enhancer, dtype, device):
    cloud = clip[1][0]
    colours = torch.tensor(cloud.colours, dtype=dtype, device=device, requires_grad=dtype.is_floating_point)
    (result,) = (
        enhancer.push(torch.tensor(cloud.positions, device=device, requires_grad=True), colours) + enhancer.flush()
    )
    assert (result.dtype, result.device) == (dtype, colours.device)
    np.testing.assert_allclose(result.float().cpu(), enhance_all(enhancer, [cloud])[0], atol=1.5)


def test_ten_bit_colours_gain_as_eight_bit_ones_do(clip, enhancer):
    source, decoded, deep = clip[0][0], clip[1][0], Enhancer(device="cpu", bit_depth=10)
    (result,) = deep.push(decoded.positions, np.rint(decoded.colours * (1023 / 255)).astype("u2")) + deep.flush()
    wanted = gain(source, decoded, enhance_all(enhancer, [decoded])[0])
    np.testing.assert_allclose(gain(source, decoded, np.rint(result * (255 / 1023))), wanted, atol=0.05)


@pytest.mark.parametrize("delay", [0, 2])
def test_the_delay_bounds_what_a_frame_waits_for_and_sees(clip, delay):
    source, decoded, qp = clip
    live = Enhancer(device="cpu", delay=delay)
    results = [live.push(cloud.positions, cloud.colours, qp=qp) for cloud in decoded[:5]]
    assert [len(due) for due in results] == [0] * delay + [1] * (5 - delay) and len(live.flush()) == live.delay == delay
    np.testing.assert_array_equal(results[1 + delay][0], enhance_all(live, decoded[: 2 + delay], qp=qp)[1])
    assert gain(source[1], decoded[1], results[1 + delay][0])[0] > 1.5
