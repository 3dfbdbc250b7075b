"""Geometry restoration, on generated content whose geometry is scaled as the codecs scale it."""

import csv
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import torch

from bqe_codec import BqeError, Enhancer
from bqe_codec.frames.grid import to_voxels
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.frames.source_grid import SourceGrid
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.octree import Octree
from bqe_codec.metrics.geometry import geometry_psnr
from bqe_codec.metrics.matching import Pairing
from bqe_codec.metrics.psnr import decibels, errors
from bqe_codec.network.integer import UNIT, ZERO
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.registry import RESTORATION
from bqe_codec.postfilter.restoration import restorer
from bqe_codec.postfilter.restoration.cells import Cells
from bqe_codec.postfilter.restoration.features import geometry_features
from bqe_codec.postfilter.restoration.steps import Step
from bqe_codec.postfilter.restoration.weights import load_restoration
from tests import stand_in
from tests.helpers import columns, enhance_all, spell
from tests.restoration_digest import GOLDEN, digest, restore, scaled

RADIUS = 44


@pytest.fixture(scope="module")
def restoring():
    return Enhancer(device="cpu", threads=2, restore_geometry=True)


def quality(source, cloud):
    """D1, D2, Y, Cb and Cr."""
    return np.r_[geometry_psnr(Pairing.of(source, cloud), source, 1023), decibels(errors(source, cloud))]


def test_the_shipped_weights_have_their_id():
    assert load_restoration().sha256.startswith(RESTORATION.id)


@pytest.mark.parametrize("threads", [1, 3])
def test_golden_hash(threads):
    assert digest("cpu", threads) == GOLDEN


@pytest.mark.parametrize(
    ("scale", "wanted"),
    [
        ("1/8", (14.53, 14.93, -0.64, -1.26, -1.38)),
        ("1/4", (10.43, 10.41, 0.06, -1.23, -1.35)),
        ("3/8", (6.54, 6.03, 0.43, -0.38, -0.57)),
        ("1/2", (7.78, 7.28, 2.59, 1.15, 0.92)),
        ("3/4", (5.38, 4.4, 1.68, 0.46, 0.39)),
        ("15/16", (9.3, 8.68, 0.4, -0.11, 0.38)),
    ],
)
def test_gains_in_d1_d2_and_colour_are_pinned(scale, wanted):
    """These colours are uncoded. The network expects a codec's blur, so at coarse scales it sharpens them too much."""
    source = ball(1, RADIUS)
    decoded = [scaled(ball(time, RADIUS), Fraction(scale)) for time in range(3)]
    positions, colours, parents = restore(decoded, 1)
    gains = quality(source, Cloud.of(positions, colours)) - quality(source, decoded[1])
    np.testing.assert_allclose(gains, wanted, atol=0.05)
    # Scaling the restored points gives the decoded ones again: all of them, and each its own parent.
    cells = [np.rint(at * float(Fraction(scale)) + 1e-6) for at in (positions, decoded[1].positions)]
    np.testing.assert_array_equal(cells[0], cells[1][parents])
    assert len(np.unique(parents)) == len(decoded[1].rows)
    assert len(np.unique(positions, axis=0)) == len(positions)


@pytest.mark.parametrize("scale", ["1/8", "3/16", "1/3", "1/2", "3/4", "15/16"])
def test_steps_invert_the_codecs_rounding(scale):
    step, positions = Step(Fraction(scale)), torch.arange(-200, 200)
    exact = [abs(x) * step.scale + Fraction(1, 2) for x in positions.tolist()]
    assert step.cells_of(positions).tolist() == [
        int(x) * sign for x, sign in zip(exact, positions.sign().tolist(), strict=True)
    ]
    while not step.last:
        assert torch.equal(step.next.cells_of(positions) >> 1, step.cells_of(positions))
        step = step.next
    cells = step.cells_of(positions)
    assert set((positions - step.first_voxels(cells)).tolist()) == {0, 1}
    assert (positions < step.first_voxels(cells + 1)).all()


def test_the_network_sees_the_cells_around_each_one():
    voxels = torch.from_numpy(np.argwhere(np.random.default_rng(0).random((14, 9, 11)) < 0.3) - 3).int()
    tree = Octree(voxels, torch.zeros_like(voxels).short())
    features = geometry_features(Cells.decoded(tree, Step(Fraction(1, 2))), torch.zeros(len(tree), 8).int())
    occupied, ways = set(map(tuple, voxels.tolist())), np.array(list(product(range(-2, 3), repeat=3)))
    wanted = [[ZERO + UNIT * (tuple(at) in occupied) for at in voxel + ways] for voxel in tree.voxels().numpy()]
    assert features[:, :125].tolist() == wanted


def test_neighbouring_frames_add_to_the_gain(clip):
    decoded = [scaled(cloud, Fraction(1, 2)) for cloud in clip[0]]
    results = restore(decoded[3:4], 0), restore(decoded, 3)
    alone, together = (quality(clip[0][3], Cloud.of(*result[:2]))[0] for result in results)
    assert together > alone + 0.1


@pytest.mark.parametrize(("scale", "rounded"), [("1/8", 0), ("3/4", 0), ("15/16", 0), ("2/3", 1), ("7/8", 1)])
def test_a_file_tells_its_scale(scale, rounded):
    positions = scaled(ball(0, RADIUS), Fraction(scale)).positions
    positions = np.floor(positions + 0.5) if rounded else positions
    voxels, step = to_voxels(positions)
    grid = SourceGrid.of_positions(voxels, positions, step)
    assert grid.scale == Fraction(scale)
    assert np.abs((voxels + grid.shift) / float(grid.scale) - positions).max() <= 0.5


def test_lossless_sparse_shifted_and_empty_frames_keep_their_points(restoring, enhancer):
    whole, half = ball(0, 20), scaled(ball(0, RADIUS), Fraction(1, 2))
    sparse = Cloud(half.rows[np.random.default_rng(0).random(len(half.rows)) < 0.1])
    odd, metres = (Cloud.of(at, half.colours) for at in (half.positions + 1, half.positions / 1000))
    for cloud in (whole, sparse, odd, metres, Cloud(whole.rows[:0])):
        (frame,), (colours,) = enhance_all(restoring, [cloud]), enhance_all(enhancer, [cloud])
        np.testing.assert_array_equal(frame.positions, cloud.positions)
        np.testing.assert_array_equal(frame.colours, colours)
        assert frame.parents.tolist() == list(range(len(cloud.rows)))


def test_results_have_the_callers_types(restoring):
    cloud = scaled(ball(0, 20), Fraction(1, 2))
    (plain,) = enhance_all(restoring, [cloud])
    restoring.push(torch.from_numpy(cloud.positions).short(), torch.from_numpy(cloud.colours) / 255)
    (frame,) = restoring.flush()
    assert (frame.positions.dtype, frame.colours.dtype) == (torch.int16, torch.float32)
    np.testing.assert_array_equal(frame.positions, plain.positions)
    assert np.abs(frame.colours.numpy() * 255 - plain.colours).mean() < 1


def test_a_source_without_negative_coordinates_gets_none(restoring):
    source = ball(0, 30)
    source = Cloud.of(source.positions - source.positions.min(axis=0) - (0, 20, 0), source.colours)
    (frame,) = enhance_all(restoring, [scaled(Cloud(source.rows[source.rows["y"] >= 0]), Fraction(1, 4))])
    assert frame.positions.min() == 0
    assert len(np.unique(frame.positions, axis=0)) == len(frame.positions) == len(frame.colours)


def test_the_points_are_bounded_whatever_the_scale(restoring, monkeypatch):
    monkeypatch.setattr(restorer, "MAX_RESTORED_POINTS", 30_000)
    cloud = ball(0, 12)
    for factor, restored in ((2, True), (64, False), (2**15, False)):
        (frame,) = enhance_all(restoring, [Cloud.of(cloud.positions * factor, cloud.colours)])
        assert (len(frame.positions) > len(cloud.rows)) == restored


def test_enhance_keeps_each_points_other_properties(bqe, restoring, tmp_path):
    cloud = scaled(ball(0, 20), Fraction(1, 2))
    labels = np.arange(len(cloud.rows), dtype="u2")
    (tmp_path / "f_0.ply").write_bytes(spell(columns(cloud, "i4") | {"label": labels}, "binary_big_endian"))
    bqe("enhance", tmp_path / "f_0.ply", "-o", tmp_path / "out", "--restore-geometry", "--device", "cpu")
    written, (frame,) = read_ply(tmp_path / "out" / "f_0.ply"), enhance_all(restoring, [cloud])
    assert len(written.rows) > 3 * len(cloud.rows)
    for found, wanted in zip((written.positions, written.colours, written.rows["label"]), frame, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_what_cannot_be_restored_is_refused(bqe, tmp_path):
    faces = ("element face 1", "property list uchar int vertex_index")
    fields = columns(scaled(ball(0, 20), Fraction(1, 2)))
    (mesh := tmp_path / "f_0.ply").write_bytes(spell(fields, "ascii", more_header=faces, more_data=b"3 0 1 2\n"))
    bqe("enhance", mesh, "-o", tmp_path / "out", "--restore-geometry", fails="has faces")
    assert not list(tmp_path.glob("out/*"))
    bqe("decode", mesh, "-o", tmp_path, "--restore-geometry", "--no-enhance", fails="needs the post filter")
    with pytest.raises(BqeError, match="not a geometry restoration model"):
        Enhancer(restore_geometry=True, restoration_model=RESTORATION.path.with_name("paper-1.safetensors"))


def test_the_hook_hands_back_what_the_python_api_does(host, restoring, tmp_path):
    clouds, log = [scaled(ball(time, 30), Fraction(1, 2)) for time in range(3)], tmp_path / "log.csv"
    # The stand-in's origin is 128 on each axis, and its axes are z, y, x here.
    script = [
        stand_in.frame(c.positions[:, ::-1] / 2 - 128, c.colours[:, [1, 2, 0]], n, axes=0) for n, c in enumerate(clouds)
    ]
    variables = FilterSettings(device="cpu", known_qp=False, restore_geometry=True, log=log).variables()
    done, records = stand_in.run(host, tmp_path, script, variables, "halved")
    assert (done.returncode, done.stderr) == (0, "")
    for record, frame in zip(records, enhance_all(restoring, clouds), strict=True):
        np.testing.assert_array_equal(record.positions[:, ::-1], frame.positions)
        np.testing.assert_array_equal(record.colours[:, [2, 0, 1]], frame.colours)
    assert all("at scale 1/2" in row["reason"] for row in csv.DictReader(log.read_text().splitlines()))
