"""The user's own `tmc3` calls under `bqe env`."""

import json
import os
import re
import subprocess

import pytest

from bqe_codec.frames.synthetic import ball
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.modes import frame_md5
from bqe_codec.stream.units import survey
from tests.helpers import write_frames


@pytest.fixture
def tmc3(bqe, codec, tmp_path):
    """Encodes four frames as a user's script would, under the variables of `bqe env` with the given flags."""
    write_frames(tmp_path / "in", [ball(index, 30) for index in range(4)], 7)

    def encode(flags, name, rate="r03", **changes):
        variables = os.environ | json.loads(bqe("env", "--json", *flags))

        def call(**options):
            command = [codec.path, "--compressedStreamPath=s.bin", *(f"--{k}={v}" for k, v in options.items())]
            return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

        options, qp = condition(name).with_options(changes).at(codec, rate, 10)
        files = {"uncompressedDataPath": "in/f_%d.ply", "reconstructedDataPath": "recon_%d.ply"}
        box = {"autoSeqBbox": 0, "seqOrigin": "0,0,0", "seqSizeWhd": "128,128,128"}
        return call(mode=0, firstFrameNum=7, frameCount=4, **files, **box, **options, qp=qp, attribute="color"), call

    return encode


def md5s(folder, name):
    return [frame_md5(folder / f"{name}_{number}.ply") for number in range(7, 11)]


def test_an_in_loop_encode_learns_its_settings_and_matches_its_decode(bqe, codec, tmc3, tmp_path):
    encoded, call = tmc3(["--mode", "in-loop"], "c1-inter", randomAccessPeriod=3)
    assert encoded.returncode == 0, encoded.stderr
    settings = ("--rate", "r03", "--option", "randomAccessPeriod=3", "--option", "seqSizeWhd=128,128,128")
    own = ("--mode", "in-loop", "--always-signal", "--recon", tmp_path / "plain_%d.ply", "--codec", codec.path)
    bqe("encode", tmp_path / "in", "-o", tmp_path / "own.bin", *settings, *own)
    bqe(
        "guide",
        tmp_path / "s.bin",
        "--source",
        tmp_path / "in",
        "--period",
        3,
        "-o",
        tmp_path / "guided.bin",
        *own[-2:],
    )
    assert (tmp_path / "guided.bin").read_bytes() == (tmp_path / "own.bin").read_bytes()
    logged = sum(map(int, re.findall(r"(?m)^colors bitstream size (\d+) B", encoded.stdout)))
    assert 8 * logged == survey(tmp_path / "s.bin").bits()["colour_bits"]
    call(mode=1, firstFrameNum=7, reconstructedDataPath="decoded_%d.ply")
    decoded = md5s(tmp_path, "decoded")
    assert decoded == md5s(tmp_path, "recon") and not set(decoded) & set(md5s(tmp_path, "plain"))


def test_an_intra_encode_stays_plain_and_matches_its_decode(tmc3, tmp_path):
    _, call = tmc3(["--mode", "in-loop"], "c2-octree-intra", "r04")
    assert not survey(tmp_path / "s.bin").side_bytes
    call(mode=1, firstFrameNum=7, reconstructedDataPath="decoded_%d.ply")
    assert md5s(tmp_path, "decoded") == md5s(tmp_path, "recon")


def test_what_the_tools_cannot_serve_stops_the_encoder(bqe, codec, tmc3):
    if codec.family == "tmc13":
        done, cause = tmc3(["--mode", "in-loop"], "c1-lifting-inter")[0], "transforms other than RAHT"
    else:
        done, cause = tmc3(["--mode", "in-loop", "--tool", "predict"], "c1-inter")[0], "no in-loop tool 'predict'"
    assert done.returncode and cause in done.stderr
    bqe("env", "--mode", "guided", fails="bqe guide")
    assert json.loads(bqe("env", "--json"))["BQE_LOOP"] == ""
