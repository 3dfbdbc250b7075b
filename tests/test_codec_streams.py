"""Streams of every kind that the real codecs write, and those that they misread."""

import json

import numpy as np
import pytest

from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.sequence import find_frames
from bqe_codec.frames.synthetic import ball
from bqe_codec.hosts import decoder, guided_mode
from bqe_codec.stream.guide import Activation
from bqe_codec.stream.units import SPS, read_units, survey
from tests.helpers import in_order, write_frames

FRAMES = [ball(time, 24) for time in range(5)]
LIFTING = {"transformType": 2, "numberOfNearestNeighborsInPrediction": 3, "levelOfDetailCount": 12}
BI_PREDICTION = {"predictionPeriod": 4, "randomAccessPeriod": 4, "attributeInterPredictionEnabled": 0, "qtbtEnabled": 0}
BI_PREDICTION |= LIFTING | {"mergeDuplicatedPoints": 1, "inferredDirectCodingMode": 0}
LAYER_GROUPS = {"layerGroupEnabledFlag": 1, "numLayerGroupsMinus1": 2, "numLayersPerLayerGroup": "4,2,1"}
LAYER_GROUPS |= LIFTING | {"subgroupBboxSize_Cubic": 32, "qtbtEnabled": 0, "partitionMethod": 0, "planarEnabled": 1}
KINDS = {
    "tmc13": {
        "tiles": {"tileSize": 32},
        "trisoup": {"trisoupNodeSizeLog2": 2},
        "scaled": {"positionQuantizationScale": 0.75, "mergeDuplicatedPoints": 1},
        "scaled, with duplicates": {"positionQuantizationScale": 0.5},
        "layer groups": LAYER_GROUPS,
    },
    "gestm": {
        "tiles": {"tileSize": 32},
        "trisoup": {"trisoupNodeSize": 4},
        "scaled": {"sequenceScale": 0.75, "keepDuplicatedPoints": 0},
    },
}


@pytest.fixture
def encode(bqe, tmp_path):
    def run(codec, frames, options, *flags):
        flags += tuple(f"--option={name}={value}" for name, value in options.items())
        source = write_frames(tmp_path / f"source{len(frames)}", frames)
        bqe("encode", source, "-o", tmp_path / "s.bin", "--qp", 40, "--codec", codec.path, *flags)
        return tmp_path / "s.bin"

    return run


def decoded(bqe, codec, stream, *flags):
    files = json.loads(bqe("decode", stream, "-o", stream.parent / "out", "--codec", codec.path, "--json", *flags))
    return [read_ply(file.path) for file in find_frames(stream.parent / "out")[: files["frames"]]]


def test_every_kind_of_geometry_is_decoded_to_the_encoders_points(bqe, codec, encode, tmp_path):
    for kind, options in KINDS[codec.family].items():
        stream = encode(codec, FRAMES[:1], options, "--condition", "c1-intra", "--recon", tmp_path / "recon.ply")
        (frame,) = decoded(bqe, codec, stream, "--no-enhance")
        np.testing.assert_array_equal(in_order(frame)[0], in_order(read_ply(tmp_path / "recon.ply"))[0], kind)
        contents = survey(stream)
        assert contents.geometry_bytes + contents.attribute_bytes > 0.7 * contents.total_bytes, kind


def from_frame(stream, index):
    units = list(read_units(stream))
    start = [at for at, unit in enumerate(units) if unit.type == SPS][index]
    (path := stream.with_name("cut.bin")).write_bytes(b"".join(map(bytes, units[start:])))
    return path


def test_a_stream_can_start_at_any_random_access_point_and_nowhere_else(bqe, codec, encode, tmp_path, monkeypatch):
    stream = encode(codec, FRAMES, {"randomAccessPeriod": 3})
    whole = decoded(bqe, codec, stream, "--no-enhance")
    for frame, expected in zip(decoded(bqe, codec, from_frame(stream, 3), "--no-enhance"), whole[3:], strict=True):
        np.testing.assert_array_equal(frame.rows, expected.rows)
    monkeypatch.setattr(decoder, "_patience", lambda _: 1)  # TMC13 hangs, which must not cost the plugin's long wait
    for index in (1, 2):
        command = ("decode", from_frame(stream, index), "-o", tmp_path / "no", "--codec", codec.path)
        bqe(*command, fails="away from a random access point")
    assert not (tmp_path / "no").exists()


def test_guidance_lands_on_its_frames_under_bi_prediction(bqe, tmc13, encode, monkeypatch):
    runs = []

    def first_frame_only(frames, *_):
        runs.append(len(frames))
        return Activation(len(frames), (0, 0, 0), {0: (8, 8, 8)})

    monkeypatch.setattr(guided_mode, "fit_period", first_frame_only)
    model = ("--model", "paper")  # it changes every frame, whatever the transform
    frames = [ball(time, 10) for time in range(6)]
    stream = encode(tmc13, frames, BI_PREDICTION | {"biPredictionEnabled": 1}, "--mode", "guided", *model)
    pairs = zip(decoded(bqe, tmc13, stream, *model), decoded(bqe, tmc13, stream, "--no-enhance"), strict=True)
    changed = [index for index, (a, b) in enumerate(pairs) if (a.colours != b.colours).any()]
    assert runs == [5, 1] and changed == [0, 5]


def test_coordinates_within_noise_of_the_grid_are_encoded_on_it(codec, encode):
    frame = FRAMES[0]
    noise = np.random.default_rng(0).uniform(-1e-3, 1e-3, frame.positions.shape)
    clean = encode(codec, [frame], {}).read_bytes()
    assert encode(codec, [Cloud.of(frame.positions + noise, frame.colours)], {}).read_bytes() == clean
