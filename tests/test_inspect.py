import json

import pytest

from bqe_codec.frames.synthetic import ball
from tests.conftest import DATA
from tests.helpers import write_frames


@pytest.mark.parametrize(
    ("name", "mode", "tools", "model"),
    [
        ("tmc13-plain.bin", "plain", [], None),
        ("tmc13-in-loop-1.bin", "in-loop", ["predict", "filter"], None),
        ("release-0.1/gestm-guided.bin", "guided", [], "default-1"),
    ],
)
def test_the_mode_is_named_and_the_frames_hold_every_bit(bqe, name, mode, tools, model):
    found = json.loads(bqe("inspect", DATA / name, "--json"))
    assert (found["mode"], found["tools"], found["model"]) == (mode, tools, model)
    assert found["total_bits"] == 8 * (DATA / name).stat().st_size
    for kind in ("total_bits", "geometry_bits", "colour_bits", "side_bits"):
        assert sum(frame[kind] for frame in found["frames"]) == found[kind]
    assert bool(found["frames"][0]["side"]) == (mode != "plain")
    assert bqe("inspect", DATA / name).startswith(f"mode: {mode}")


@pytest.mark.parametrize(
    ("name", "qps"), [("tmc13-in-loop-1.bin", [34, 34, 34, 34]), ("gestm-in-loop-1.bin", [30, 35, 34, 35])]
)
def test_each_frame_has_its_own_qp(bqe, name, qps):
    frames = json.loads(bqe("inspect", DATA / name, "--json"))["frames"]
    assert [frame["qps"] for frame in frames[:4]] == [[qp] for qp in qps]


@pytest.mark.parametrize("qp", [4, 5, 51])
def test_the_two_syntaxes_are_told_apart(bqe, codec, tmp_path, qp):
    frames = write_frames(tmp_path / "in", [ball(0, 9)])
    for name in ("c1-intra", "c1-lifting" if codec.family == "tmc13" else "c1-inter"):
        bqe("encode", frames, "-o", tmp_path / "s", "--qp", qp, "--condition", name, "--codec", codec.path)
        assert json.loads(bqe("inspect", tmp_path / "s", "--json"))["frames"][0]["base_qp"] == qp
