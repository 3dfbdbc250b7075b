import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bqe_codec import BqeError, Enhancer
from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.frames.ply import Cloud
from bqe_codec.frames.side_info import SideInfo
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.octree import ONE, OPPOSITE
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.shot import Shot
from bqe_codec.kernels.device import with_room
from bqe_codec.network import gather, script
from bqe_codec.postfilter import store
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default1 import layers
from bqe_codec.postfilter.default1 import network as default1
from bqe_codec.postfilter.default1.blind_qp import ClearestFrame, Evidence, blind_qp, pooled_qp
from bqe_codec.postfilter.fusion import level_label
from bqe_codec.postfilter.picture import Picture
from bqe_codec.postfilter.registry import model_path
from tests.helpers import enhance_all, gain
from tests.test_geometry import tree_of

CPU = torch.device("cpu")
FLOAT = Config.of({"family": "default-1"})


def shaken(config):
    """A network none of whose weights is zero."""
    torch.manual_seed(0)
    network = store.build(config)
    for parameter in network.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return network


def correction(config, network, qp=34, cloud=None):
    shot, driver, pictures = Shot(), store.driver_for(config, network, CPU), []
    for time in range(3):
        shown = cloud or ball(time, 15)
        frame = DecodedFrame.of_rgb(shown.positions, shown.colours, 255, SideInfo.of_qps(len(shown.rows), qp, qp), None)
        pictures.append(Picture.of(frame, OriginSearch(), CPU))
        shot.add(time, pictures[-1].tree)
    with script.running():
        seen = {time: driver.observe(picture, None) for time, picture in enumerate(pictures)}
        return driver.decide(shot, 1, seen, pictures[1]).correction() / ONE


SWITCHES = [{}, {"tcca": False}, {"qe": False}, {"radius": 0}, {"radius": 1}, {"motion": False}]
ABLATIONS = [{"family": "default-1"} | more for more in SWITCHES]
ABLATIONS += [
    {"family": "paper"} | more
    for more in ({}, {"tcca": False}, {"pe": False}, {"na": False}, {"qe": False}, {"radius": 0})
]


@pytest.mark.parametrize("values", ABLATIONS, ids=str)
def test_scripted_equals_eager_equals_training(values):
    config = Config.of(values)
    network = shaken(config)
    eager = correction(config, network.eval())
    assert eager.abs().mean() > 0.01
    torch.testing.assert_close(correction(config, script.script(network)), eager, atol=1.01 / ONE, rtol=1e-4)
    torch.testing.assert_close(correction(config, network.train()), eager, atol=1.01 / ONE, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "switch"),
    [("default-1", "tcca"), ("default-1", "qe"), ("paper", "pe"), ("paper", "na"), ("paper", "qe")],
)
def test_each_switch_changes_the_result(family, switch):
    config = Config.of({"family": family})
    outputs = [correction(c, shaken(c).eval()) for c in (config, replace(config, **{switch: False}))]
    assert not torch.allclose(*outputs)


@settings(max_examples=5)
@given(st.integers(50, 3000))
def test_tiles_leave_no_seams(rows):
    network = shaken(FLOAT).eval()
    whole = correction(FLOAT, network)
    with pytest.MonkeyPatch.context() as patch:
        for module in (default1, gather, layers):
            patch.setattr(module, "tile_rows", lambda _: rows)
        torch.testing.assert_close(correction(FLOAT, network), whole, atol=1.01 / ONE, rtol=1e-4)


class Cramped:
    """A network on a GPU with room for so many voxels."""

    def __init__(self, network, room):
        self.network, self.estimate, self.room, self.sizes = network, network.estimate, room, []

    def __call__(self, inputs, qp):
        if (size := len(inputs["features"][0])) > self.room:
            raise RuntimeError("The following operation failed in the TorchScript interpreter.\nCUDA out of memory.")
        self.sizes.append(size)
        return self.network(inputs, qp)


def test_a_frame_too_large_for_its_device_goes_in_slabs_without_seams():
    along, across = np.indices((640, 24)).reshape(2, -1)
    colours = np.random.default_rng(0).integers(100, 140, (len(along), 3), np.uint8)
    ribbon = Cloud.of(np.c_[across, along, (along + across) // 3 % 40], colours)
    network = shaken(FLOAT).eval()
    cramped = Cramped(network, len(along) // 2)
    whole, pieces = (correction(FLOAT, n, cloud=ribbon) for n in (network, cramped))
    assert len(cramped.sizes) >= 4
    torch.testing.assert_close(pieces, whole, atol=1.01 / ONE, rtol=1e-4)
    with pytest.raises(BqeError, match="no room"):
        correction(FLOAT, Cramped(network, 100), cloud=ribbon)


def test_geometry_leaves_a_full_gpu_for_the_cpu(monkeypatch):
    for name, value in (("mem_get_info", (100, 900)), ("memory_reserved", 80), ("memory_allocated", 30)):
        monkeypatch.setattr(torch.cuda, name, lambda _, value=value: value)
    assert [with_room(torch.device("cuda"), size).type for size in (149, 151)] == ["cuda", "cpu"]


def test_gather_gradients_equal_autograd():
    tree = tree_of(ball(0, 6))
    rows, weight = torch.randn(len(tree), 4, requires_grad=True), torch.randn(6, 19 * 4, requires_grad=True)
    children, slots = tree.levels[1].children[:-1], tree.levels[0].slot
    pairs = [
        (
            gather.Convolve.apply(rows, weight, tree.neighbours(0), torch.tensor(OPPOSITE)),
            gather.take(gather.padded(rows), tree.neighbours(0)) @ weight.T,
        ),
        (gather.Rearrange.apply(rows, children, slots), gather.take(gather.padded(rows), children)),
    ]
    for pair in pairs:
        ours, plain = (torch.autograd.grad(out.square().sum(), (rows, weight), materialize_grads=True) for out in pair)
        torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-2)


def test_doubt_between_fine_and_coarse_coding_counts_as_fine():
    torn, sure = torch.full((2, 64), 1e-6)
    torn[9], torn[46], sure[46] = 0.25, 0.75, 1
    assert pooled_qp(torn.log(), [torn.log()] * 3) == 9
    assert pooled_qp(sure.log(), [sure.log()] * 3) == 46


def blind(*frames, time=0, clearest=None):
    """The first of some frames, each given as its estimate and its block edges."""
    window = {time + i: Evidence((torch.eye(64)[qp] + 1e-6).log(), edges) for i, (qp, edges) in enumerate(frames)}
    return blind_qp(time, window, clearest)


def test_a_coarse_estimate_needs_block_edges_or_a_witness():
    assert blind((46, 0.9), (20, 0.9))[0] == blind((46, 0.3))[0] == 46
    assert blind((46, 0.3), (20, 0.3))[0] == 20
    assert blind((46, 0.1))[0] == 0
    qp, intra = blind((20, 0.5))
    assert blind((46, 0.4), time=30, clearest=intra) == (qp, intra) == (20, ClearestFrame(0, 0.5, 20))
    assert blind((46, 0.9), time=32, clearest=intra) == (46, ClearestFrame(32, 0.9, 46))
    assert blind((46, 0.3), time=99, clearest=intra)[0] == 46


def test_smeared_frames_take_the_intra_frames_qp():
    qp, intra = blind((40, 1.5), (44, 0.6), (44, 0.2))
    assert qp == blind((50, 0.6), time=1, clearest=intra)[0] == blind((50, 0.1), time=2, clearest=intra)[0] == 40


def test_soft_labels_follow_equation_7():
    kernel = np.exp(-0.5 * ((34 - np.array([25, 37, 48.5])) / 5) ** 2)
    np.testing.assert_allclose(level_label(torch.tensor(34.0)), kernel / kernel.sum(), rtol=1e-5)


def test_the_paper_model_has_the_papers_size_and_gains(clip):
    assert sum(p.numel() for p in store.load_model("paper").network.parameters()) == pytest.approx(710_000, abs=5000)
    source, decoded, _ = clip
    assert gain(source[0], decoded[0], enhance_all(Enhancer("paper"), decoded[:1])[0])[0] > 0.1


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="oneDNN has no bfloat16 on this CPU")
def test_reduced_precision_costs_under_a_hundredth_of_a_db(clip, monkeypatch):
    source, decoded, _ = clip
    gains = []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(store, "working_dtype", lambda _, dtype=dtype: dtype)
        gains.append(gain(source[1], decoded[1], enhance_all(Enhancer("default-1", "cpu"), decoded[:3])[1]))
    np.testing.assert_allclose(*gains, atol=0.01)


CALL_AN_EXPORT = """
import sys, torch
sys.modules["bqe_codec"] = None
network, (arguments, wanted) = torch.jit.load(sys.argv[1]), torch.load(sys.argv[2])
with torch.no_grad():
    found = network(*arguments)
print(bool(wanted.float().std() > 0.1), bool((found.float() - wanted.float()).abs().max() < 1e-3))
"""


class Recorder:
    def __init__(self, network):
        self.network, self.estimate = network, network.estimate

    def __call__(self, *arguments):
        self.call = arguments, self.network(*arguments)
        return self.call[1].clone()


@pytest.mark.parametrize("name", ["default", "small"])
def test_an_export_stands_alone_and_enhances_alike(bqe, clip, tmp_path, name):
    bqe("export", "--model", name, "-o", path := tmp_path / "bqe.pt")
    model = store.load_model(name)
    correction(model.config, recorder := Recorder(model.scripted(CPU) if model.config.exact else model.eager().eval()))
    torch.save(recorder.call, tmp_path / "call")
    done = subprocess.run(
        [sys.executable, "-c", CALL_AN_EXPORT, path, tmp_path / "call"], capture_output=True, text=True
    )
    assert done.stdout.split() == ["True", "True"], done.stderr
    np.testing.assert_array_equal(*(enhance_all(Enhancer(source, "cpu"), clip[1][:1]) for source in (path, name)))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_model_files_are_refused_and_run_nothing(tmp_path):
    good, marker, path = model_path("default-1").read_bytes(), tmp_path / "ran", tmp_path / "model"
    torch.save(Payload(marker), path)
    files = {
        "not a model": path.read_bytes(),
        "not a weights file": pickle.dumps(Payload(marker)),
        "damaged": good[:-1] + bytes([good[-1] ^ 1]),
        "format 9": good.replace(b'format\\": 1', b'format\\": 9'),
    }
    for cause, content in files.items():
        path.write_bytes(content)
        with pytest.raises(BqeError, match=cause):
            store.load_model(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    "values", [{"radius": 99}, {"radius": "2"}, {"widths": [10**9] * 5}, {"family": "x"}, {"tca": True}]
)
def test_bad_configurations_are_refused(values):
    with pytest.raises(BqeError, match="model setting"):
        Config.of(values)
