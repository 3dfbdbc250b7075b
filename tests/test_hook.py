"""The hook header and the plugin, in the stand-in host."""

import csv
import sysconfig
from dataclasses import replace

import numpy as np
import pybind11
import pytest

from bqe_codec.frames.colour import RGB_TO_YCBCR, ColourSpace
from bqe_codec.frames.side_info import SliceInfo, Transform
from bqe_codec.inloop.settings import LoopSettings
from bqe_codec.plugin.environment import FilterSettings, plugin_path
from bqe_codec.plugin.recording import recorded
from bqe_codec.postfilter.guidance import blend
from bqe_codec.stream.guide import Activation, Guide, model_id, write_guide
from bqe_codec.stream.units import LOOP, USER_DATA
from tests.conftest import HOST, compile_cpp
from tests.helpers import enhance_all, gain
from tests.stand_in import REFERENCE, SLICE, UNIT, frame, run, unit

GBR, RGB = [1, 2, 0], [2, 0, 1]
CPU = FilterSettings(device="cpu")
BLIND = replace(CPU, known_qp=False)


def as_gbr(clouds, first=0, **options):
    return [
        frame(cloud.positions, cloud.colours[:, GBR], number, **options) for number, cloud in enumerate(clouds, first)
    ]


def ycbcr(cloud):
    return np.rint(cloud.colours @ RGB_TO_YCBCR.T + (0, 128, 128))


def succeeded(host, folder, script, variables, *arguments):
    done, records = run(host, folder, script, variables, *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return records


def test_without_a_plugin_nothing_happens(host, clip, tmp_path):
    records = succeeded(host, tmp_path, [unit(LOOP, b"x"), *as_gbr(clip[1][:1])], {})
    assert records[0].payload == b"x"
    np.testing.assert_array_equal(records[1].colours[:, RGB], clip[1][0].colours)


def test_sequences_of_1_2_5_and_7_frames_equal_the_python_api(host, clip, enhancer, tmp_path):
    shots = {10 * count: clip[1][:count] for count in (1, 2, 5, 7)}
    records = succeeded(
        host, tmp_path, [f for first, shot in shots.items() for f in as_gbr(shot, first)], BLIND.variables()
    )
    wanted = [
        (first + i, shot[i], c) for first, shot in shots.items() for i, c in enumerate(enhance_all(enhancer, shot))
    ]
    for record, (number, cloud, colours) in zip(records, wanted, strict=True):
        assert record.number == number
        np.testing.assert_array_equal(record.positions, cloud.positions)
        np.testing.assert_array_equal(record.colours[:, RGB], colours)


def test_every_way_of_holding_colours_gains_alike(host, clip, tmp_path):
    source, decoded = clip[0][0], clip[1][0]
    at, (r, g, b) = decoded.positions, decoded.colours.astype(int).T
    green = g - (b + (r - b >> 1))
    script = [
        frame(at, decoded.colours[:, GBR], 0),
        frame(at, ycbcr(decoded), 2, matrix=1),
        frame(at, ycbcr(decoded) * 256, 4, matrix=1, fraction=8),
        frame(at[:, ::-1], decoded.colours[:, GBR], 6, axes=0),
        frame(at[:, [1, 2, 0]] * 2, decoded.colours[:, GBR], 8, axes=3),
        frame(at, ycbcr(decoded), 10, matrix=1, depth=10),
        frame(at, np.c_[b + (r - b >> 1) + (green >> 1), green + 256, r - b + 256], 12, matrix=8, depth=9),
    ]
    records = succeeded(host, tmp_path, script[:6], BLIND.variables(), "convert")
    records += succeeded(host, tmp_path, script[6:], BLIND.variables())  # the stand-in cannot convert YCgCo
    results = [record.colours.astype(int) for record in records]
    y, green, orange = (results[6] - (0, 256, 256)).T
    b = y - (green >> 1) - (orange >> 1)
    results[6] = np.c_[green + y - (green >> 1), b, b + orange].clip(0, 255)
    gains = [gain(source, decoded, colours[:, RGB]) for colours in results]
    assert gains[0].min() > 0.3
    np.testing.assert_allclose(gains, [gains[0]] * len(gains), atol=0.04)


def test_the_exact_colours_and_the_slice_header_reach_the_plugin(host, clip, tmp_path):
    coded = ycbcr(clip[1][0]) * 256 + 77
    variables = replace(CPU, enhance=False).variables() | {"BQE_RECORD": str(tmp_path)}
    (record,) = succeeded(
        host, tmp_path, [frame(clip[1][0].positions, coded, 3, matrix=1, fraction=8, qp=60)], variables, "convert"
    )
    (seen,) = recorded(tmp_path)
    np.testing.assert_array_equal(seen.coded, coded)
    np.testing.assert_array_equal(seen.output, record.colours)
    assert seen.slices == (SliceInfo(len(coded), (51,), (51,), Transform.RAHT, True, (0, 0, 0)),)
    assert (seen.number, seen.matrix, seen.output_matrix, seen.fraction_bits) == (3, 1, 0, 8)


def test_a_plugin_can_hand_back_other_points(host, clip, tmp_path):
    plugin = compile_cpp("tests/native/broken_plugin.cpp", tmp_path / "other.so", "-shared", "-fPIC")
    variables = replace(CPU, enhance=False, plugin=plugin).variables()
    variables |= {"REAL_PLUGIN": str(plugin_path()), "FAULT": "keeps-two-points"}
    (record,) = succeeded(host, tmp_path, as_gbr(clip[1][:1]), variables)
    np.testing.assert_array_equal(record.positions, clip[1][0].positions[:2])
    np.testing.assert_array_equal(record.colours[:, RGB], clip[1][0].colours[:2])


def test_lossless_colourless_and_empty_frames_pass_through(host, clip, tmp_path):
    cloud = clip[1][0]
    script = [
        *as_gbr([cloud]),
        *as_gbr([cloud], 1, qp=4),
        frame(cloud.positions, None, 2),
        frame(np.empty((0, 3)), None, 3),
    ]
    lossy, lossless, bare, empty = succeeded(host, tmp_path, script, replace(CPU, log=tmp_path / "log").variables())
    rows = list(csv.DictReader((tmp_path / "log").read_text().splitlines()))
    assert [row["action"] for row in rows] == ["filtered", *["unchanged"] * 3] and float(rows[0]["rms_change_y"]) > 1
    assert [row["reason"] for row in rows[:3]] == ["known QP 40", "it is lossless", "it has no colours"]
    assert (lossy.colours[:, RGB] != cloud.colours).any()
    np.testing.assert_array_equal(lossless.colours[:, RGB], cloud.colours)
    assert (len(bare.positions), len(bare.colours), len(empty.positions)) == (len(cloud.rows), 0, 0)


def test_the_streams_qp_reaches_the_model(host, clip, tmp_path):
    script = [*as_gbr(clip[1][:1], qp=clip[2]), *as_gbr(clip[1][:1], 2, qp=20)]
    right, fine = (
        gain(clip[0][0], clip[1][0], r.colours[:, RGB])[0] for r in succeeded(host, tmp_path, script, CPU.variables())
    )
    assert right > fine + 0.5 > 0.5


def test_guidance_scales_its_own_frames(host, clip, enhancer, tmp_path):
    described = Guide(model_id(enhancer.model.sha256), None)
    clouds, guides = clip[1][:3], (described, replace(described, activation=Activation(2, (4, 8, 0), {1: (0, 0, 0)})))
    full, scaled = (
        [
            r.colours[:, RGB]
            for r in succeeded(
                host, tmp_path, [unit(USER_DATA, write_guide(g).payload), *as_gbr(clouds)], CPU.variables()
            )[1:]
        ]
        for g in guides
    )
    wanted = [blend(clouds[0].colours, full[0], (4, 8, 0), ColourSpace.rgb()), clouds[1].colours, full[2]]
    assert (full[1] != clouds[1].colours).any()
    for ours, theirs in zip(scaled, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("variables", "units", "cause"),
    [
        ({"BQE_MODEL": "/nowhere"}, [], "no such model"),
        ({"BQE_THREADS": "many"}, [], "whole number"),
        ({"BQE_PLUGIN": "/nowhere.so"}, [], "cannot load"),
        ({"BQE_PLUGIN": "libm.so.6"}, [], "does not name a BQE plugin"),
        ({}, [unit(USER_DATA, write_guide(Guide(0, Activation(1, (8, 8, 8)))).payload)], "guided for model 0000"),
    ],
)
def test_a_failure_ends_the_host_and_no_frame_is_written(host, clip, tmp_path, variables, units, cause):
    done, records = run(host, tmp_path, [*units, *as_gbr(clip[1][:2])], CPU.variables() | variables)
    assert done.returncode == 70
    assert done.stderr.startswith("bqe: ") and cause in done.stderr and len(done.stderr.splitlines()) == 1
    assert all(record.kind == UNIT for record in records)


def test_every_call_is_clean_under_address_sanitizer(clip, tmp_path):
    sanitise = ("-fsanitize=address", "-g1")
    host = compile_cpp(HOST, tmp_path / "host", "-std=c++11", *sanitise)
    includes = (f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}")
    plugin = compile_cpp(
        "bindings/plugin.cpp",
        tmp_path / "plugin.so",
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        *includes,
        *sanitise,
    )
    variables = FilterSettings("small", "cpu", plugin=plugin).variables()
    variables["ASAN_OPTIONS"] = "detect_leaks=0"  # Python frees little
    kinds = [(0, REFERENCE), (1, SLICE), (1, REFERENCE), (2, SLICE), (2, REFERENCE)]
    script = [frame(clip[1][i].positions, ycbcr(clip[1][i]), kind=kind, matrix=1) for i, kind in kinds]
    encoded = succeeded(host, tmp_path, script, variables | LoopSettings(True, True, 40, 32, 3).variables(), "encode")
    steps = iter(script)
    replay = [unit(record.number, record.payload) if record.kind == UNIT else next(steps) for record in encoded]
    decoded = succeeded(host, tmp_path, replay + as_gbr(clip[1]), variables)
    predictions = [[record.colours for record in records if record.kind == SLICE] for records in (encoded, decoded)]
    assert len(decoded) == len(script) + len(clip[1]) and (predictions[0][0] != ycbcr(clip[1][1])).any()
    for ours, theirs in zip(*predictions, strict=True):
        np.testing.assert_array_equal(ours, theirs)
