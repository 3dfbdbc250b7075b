"""Real codecs. BQE_TMC13 and BQE_GESTM name patched binaries; BQE_TMC13_STOCK and BQE_GESTM_STOCK stock ones."""

import json
import os
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from bqe_codec.conformance.cases import CASES
from bqe_codec.conformance.checks import CHECKS
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import find_frames
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.octree import ONE
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.ycbcr import to_ycbcr
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.decoder import run_decoder
from bqe_codec.hosts.encoder import STREAM, run_encoder, stage
from bqe_codec.hosts.modes import frame_md5
from bqe_codec.plugin.environment import FilterSettings, plugin_path
from bqe_codec.plugin.recording import RECORD_VARIABLE, recorded
from bqe_codec.postfilter.store import load_model
from bqe_codec.stream.loop import Switch, read_message
from bqe_codec.stream.units import LOOP, Unit, read_units, survey
from tests.conftest import DATA, compile_cpp, named_codec
from tests.helpers import gain, in_order, spellings, write_frames
from tests.test_release import GAINS, RELEASE, stored_decode


@pytest.fixture
def frames(tmp_path):
    return write_frames(tmp_path / "my 100% frames", [ball(index, 40) for index in range(3)], 9)


def md5s(folder):
    return [frame_md5(file.path) for file in find_frames(folder)]


def test_decode_gains_and_a_plain_call_under_bqe_env_does_the_same(bqe, codec, frames, tmp_path, monkeypatch):
    monkeypatch.setenv("BQE_CODEC", str(codec.path))
    bqe("encode", frames, "-o", stream := tmp_path / "s %d.bin", "--qp", 37, "--recon", tmp_path / "recon")
    for name, flags in {"plain": ["--no-enhance"], "blind": ["--blind"], "known": []}.items():
        bqe("decode", stream, "-o", tmp_path / name, *flags)
    assert md5s(tmp_path / "plain") == md5s(tmp_path / "recon")
    plain, blind, known = (
        json.loads(bqe("psnr", frames, tmp_path / n, "--json"))["y"] for n in ("plain", "blind", "known")
    )
    assert min(blind, known) > plain + 0.3
    script = bqe("env") + '"$1" --mode=1 --compressedStreamPath="$2" --reconstructedDataPath=env_%04d.ply'
    subprocess.run(["sh", "-c", script, "sh", codec.path, stream], cwd=tmp_path, check=True, capture_output=True)
    assert md5s(tmp_path / "env_%04d.ply") == md5s(tmp_path / "known")


def test_every_spelling_codes_to_the_same_frames(bqe, codec, tmp_path):
    cloud, results = ball(0, 16), []
    for name, content in spellings(cloud).items():
        (tmp_path / "in.ply").write_bytes(content)
        bqe(
            "encode",
            tmp_path / "in.ply",
            "-o",
            tmp_path / "s",
            "--qp",
            30,
            "--codec",
            codec.path,
            "--recon",
            tmp_path / name,
        )
        results.append(in_order(read_ply(tmp_path / name / "in.ply")))
        np.testing.assert_array_equal(results[-1], results[0], name)
    np.testing.assert_array_equal(results[0][0], in_order(cloud)[0])


def test_small_negative_clouds_keep_every_point(bqe, codec, tmp_path):
    clouds = [Cloud.of(ball(i, 14).positions - 300, ball(i, 14).colours) for i in range(3)]
    bqe("encode", write_frames(tmp_path / "in", clouds), "-o", tmp_path / "s", "--qp", 30, "--codec", codec.path)
    bqe("decode", tmp_path / "s", "-o", tmp_path / "out", "--no-enhance", "--codec", codec.path)
    for cloud, file in zip(clouds, find_frames(tmp_path / "out"), strict=True):
        np.testing.assert_array_equal(in_order(read_ply(file.path))[0], in_order(cloud)[0])


def test_what_a_codec_cannot_serve_is_refused(bqe, codec, frames, tmp_path):
    command = ("encode", frames, "-o", tmp_path / "new" / "s", "--codec", codec.path, "--qp")
    bqe(*command, 3, fails="QP 3")
    bqe(*command, 30, "--option", "noSuchOption=1", fails="has no option")
    bqe(*command, 30, "--option", "autoSeqBbox=1", fails="set by bqe")
    bqe(*command, 30, "--mode", "in-loop", "--condition", "c1-intra", fails="needs an inter condition")
    if codec.family == "tmc13":
        for option in ("biPredictionEnabled", "spherical_coord_flag", "geomTreeType"):
            bqe(*command, 30, "--mode", "in-loop", "--option", f"{option}=1", fails="does not support")
    write_frames(frames, [Cloud.of(ball(0, 9).positions / 64, ball(0, 9).colours)], 12)
    bqe(*command, 30, fails="f_12.ply: coordinates lie on a grid of 0.015625")
    assert not (tmp_path / "new").exists()


def test_stored_streams_decode_to_their_md5s(bqe, codec, tmp_path):
    stored = {k: v for k, v in json.loads((DATA / "streams.json").read_text()).items() if codec.family in k}
    assert stored
    for name, wanted in stored.items():
        bqe("decode", DATA / name, "-o", tmp_path / name, "--no-enhance", "--codec", codec.path)
        assert md5s(tmp_path / name) == wanted


def test_a_wrong_checksum_stops_the_decoder(bqe, tmc13, tmp_path):
    units = list(read_units(DATA / "tmc13-in-loop-1.bin"))
    at = next(i for i, unit in enumerate(units) if unit.type == LOOP and unit.payload[0] >> 6 == 3)
    units[at] = Unit(LOOP, units[at].payload[:-1] + bytes([units[at].payload[-1] ^ 1]))
    (tmp_path / "s").write_bytes(b"".join(map(bytes, units)))
    bqe("decode", tmp_path / "s", "-o", tmp_path / "out", "--codec", tmc13.path, fails="checksum mismatch")


def test_in_loop_coding_writes_a_plain_stream_where_it_does_not_pay(bqe, tmc13, tmp_path):
    unrelated = write_frames(tmp_path / "in", [ball(0, 30, seed) for seed in range(2)])
    bqe("encode", unrelated, "-o", tmp_path / "s", "--qp", 40, "--mode", "in-loop", "--codec", tmc13.path)
    assert not survey(tmp_path / "s").in_loop


def test_a_guided_stream_names_its_model(bqe, tmc13, frames, tmp_path):
    bqe(
        "encode", frames, "-o", tmp_path / "s", "--qp", 40, "--mode", "guided", "--always-signal", "--codec", tmc13.path
    )
    command = ("decode", tmp_path / "s", "-o", tmp_path / "out", "--codec", tmc13.path)
    bqe(*command, "--model", "paper", fails=f"guided for model {load_model('default').sha256[:4]}")


def test_the_whole_conformance_suite_passes(bqe, codec, tmp_path):
    stock = os.environ.get(f"BQE_{codec.family.upper()}_STOCK")
    arguments = ("--codec", codec.path, "--junit", tmp_path / "j.xml", *(("--stock", stock) if stock else ()))
    assert " 0 failed" in bqe("conformance", *arguments)
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("tests") == str(len(CASES) * len(CHECKS))


def hook_frames(codec, clouds, options, folder, name="c1-inter"):
    staged = stage(enumerate(clouds), folder, codec)
    run_encoder(codec, staged, condition(name).with_options(options).options_for(codec), 34, recon=False)
    variables = FilterSettings(enhance=False).variables() | {RECORD_VARIABLE: str(folder)}
    run_decoder(codec, folder / STREAM, survey(folder / STREAM), folder, variables, lambda *_: None)
    return [frame.decoded() for frame in recorded(folder)]


@pytest.mark.parametrize("name", ["c1-inter", "c1-intra"])
def test_side_information_is_right_for_each_slice(codec, tmp_path, name):
    options = {"sliceMaxPoints": 20000, "sliceMinPoints": 8000, "qpChromaOffset": -5, "bitdepth": 10}
    options |= (
        {"qpLayerOffsetsLuma": "-4,2", "qpLayerOffsetsChroma": "0,1"}
        if codec.family == "tmc13"
        else {"rahtQPperSlice": 0}
    )
    frames = hook_frames(codec, [ball(time) for time in range(2)], options, tmp_path, name)
    wanted = ((30, 36), (25, 32)) if codec.family == "tmc13" else ((34,), (29,))
    for number, frame in enumerate(frames):
        slices = frame.side.slices
        assert len(slices) > 1 and {(piece.luma_qps[:2], piece.chroma_qps[:2]) for piece in slices} == {wanted}
        assert {piece.inter for piece in slices} == {name == "c1-inter" and number == 1}
        coded, output = (to_ycbcr(c.values, c.space) for c in (frame.coded, frame.output))
        assert (coded - output).abs().float().mean() < ONE / 2
    cuts = np.cumsum([piece.points for piece in frames[0].side.slices])[:-1]
    colours = to_ycbcr(frames[0].coded.values, frames[0].coded.space).tensor_split(cuts.tolist())
    for piece, voxels, own in zip(frames[0].side.slices, np.split(frames[0].voxels, cuts), colours, strict=True):
        found = OriginSearch().tree(torch.from_numpy(voxels), own).origin  # by the block edges that RAHT left
        assert piece.points < 5000 or not (np.subtract(found, piece.raht_origin) % 4).any()


def test_scaled_geometry_comes_on_its_coding_grid(codec, tmp_path):
    merged = {"mergeDuplicatedPoints": 1} if codec.family == "tmc13" else {"keepDuplicatedPoints": 0}
    (frame,) = hook_frames(codec, [cloud := ball(0)], {"codingScale": 0.8, **merged}, tmp_path)
    assert frame.side.geometry_scale == pytest.approx(0.8)
    assert len(np.unique(frame.voxels, axis=0)) == len(frame.voxels)
    np.testing.assert_allclose(np.ptp(frame.voxels, axis=0), 0.8 * np.ptp(cloud.positions, axis=0), atol=1.5)


@pytest.mark.parametrize(("offset", "options"), [(-384, {}), (0, {"codingScale": 0.5})])
def test_the_reference_filter_stays_on_in_other_coordinates(bqe, codec, tmp_path, offset, options):
    clouds = [
        Cloud.of(cloud.positions * (1 + bool(options)) + offset, cloud.colours)
        for cloud in (ball(i, 40) for i in range(3))
    ]
    flags = [part for name, value in options.items() for part in ("--option", f"{name}={value}")]
    flags += ["--mode", "in-loop", "--tool", "filter", "--always-signal", "--codec", codec.path]
    bqe("encode", write_frames(tmp_path / "in", clouds), "-o", tmp_path / "s", "--qp", 40, *flags)
    messages = [read_message(unit) for unit in read_units(tmp_path / "s") if unit.type == LOOP]
    assert messages[0].filter and Switch(False) not in messages


@pytest.mark.parametrize("family", ["tmc13", "gestm"])
def test_the_first_releases_guided_streams_keep_their_gains(bqe, clip, tmp_path, family):
    stream, codec = RELEASE / f"{family}-guided.bin", named_codec(f"BQE_{family.upper()}")
    bqe("decode", stream, "-o", tmp_path / "out", "--codec", codec.path)
    results = [read_ply(file.path) for file in find_frames(tmp_path / "out")]
    results = [cloud.colours[np.lexsort(cloud.positions.T[::-1])] for cloud in results]
    gains = list(map(gain, clip[0], stored_decode(family, clip[0]), results))
    np.testing.assert_allclose(gains, GAINS[stream.name], atol=0.03)


@pytest.mark.parametrize(
    ("fault", "case", "checks"),
    [
        ("tints-always", "one-frame", {"stock", "recon", "offline"}),
        ("moves-a-point", "one-frame", {"colours", "offline"}),
        ("tints-when-enhancing", "lossless", {"colours"}),
        ("varies", "one-frame", {"repeat"}),
    ],
)
def test_each_conformance_check_can_fail(bqe, tmc13, tmp_path, monkeypatch, fault, case, checks):
    if not (stock := os.environ.get("BQE_TMC13_STOCK")):
        pytest.skip("BQE_TMC13_STOCK does not name an unpatched binary")
    plugin = compile_cpp("tests/native/broken_plugin.cpp", tmp_path / "broken.so", "-shared", "-fPIC")
    monkeypatch.setenv("REAL_PLUGIN", str(plugin_path()))
    monkeypatch.setenv("FAULT", fault)
    arguments = (
        "--codec",
        tmc13.path,
        "--stock",
        stock,
        "--plugin",
        plugin,
        "--case",
        case,
        "--junit",
        tmp_path / "j.xml",
    )
    bqe("conformance", *arguments, fails="checks failed")
    assert {found.get("name") for found in ElementTree.parse(tmp_path / "j.xml").findall("testcase[failure]")} == checks


@pytest.mark.parametrize("coding", ["share = 1", 'condition = "c2-octree-inter", rates = ["r04"]'])
def test_training_codes_a_users_sequence(bqe, codec, frames, tmp_path, coding):
    data = f'sequences = ["{frames.name}"]\nclips = 2\nqps = [40]\ncodings = [{{ codec = "c", {coding} }}]'
    (tmp_path / "r.toml").write_text(
        f'start = "default"\n[codecs]\nc = "{codec.path}"\n[data]\n{data}\n[network]\nsteps = 2\nbatch = 1'
    )
    bqe("train", tmp_path / "r.toml", "-o", tmp_path / "run")
    assert json.loads((tmp_path / "run" / "validation.jsonl").read_text().splitlines()[0])["y"] > 0.3
