"""D1, D2 and the matching under them."""

import json

import numpy as np
import pytest

from bqe_codec.errors import BqeError
from bqe_codec.frames.ply import Cloud, write_ply
from bqe_codec.frames.synthetic import ball
from bqe_codec.metrics.geometry import geometry_psnr
from bqe_codec.metrics.matching import Pairing, Points


def with_normals(cloud):
    outward = cloud.positions - cloud.positions.mean(axis=0, dtype="f8")
    outward = (outward / np.linalg.norm(outward, axis=1, keepdims=True)).astype("f4")
    return Cloud.of(cloud.positions, cloud.colours, **dict(zip(("nx", "ny", "nz"), outward.T, strict=True)))


def damaged(name):
    source, rng = ball(0, 24), np.random.default_rng(1)
    positions = source.positions.astype("f8")
    positions = {
        "eighth": lambda: np.rint(positions / 8) * 8,
        "three quarters": lambda: np.rint(positions * 0.75) / 0.75,
        "shaken": lambda: positions + rng.integers(-2, 3, positions.shape),
        "noisy": lambda: positions + rng.normal(0, 0.7, positions.shape),
        "far away": lambda: positions + [700, 300, -200],
        "a stray point": lambda: np.r_[positions[1:], [[9000, 9000, 0]]],
    }[name]()
    return with_normals(source), Cloud.of(positions, source.colours)


# What pc_error 0.14.2 prints with --resolution=1023 --dropdups=2 and the source's normals.
PC_ERROR = {
    "eighth": [52.7973009, 54.6143219],
    "three quarters": [67.9761377, 72.8662758],
    "shaken": [61.8211101, 62.6786124],
    "noisy": [66.5456738, 68.7229338],
    "far away": [7.31350513, 7.32529327],
    "a stray point": [20.7174556, 20.9443513],
}


@pytest.mark.parametrize("name", PC_ERROR)
def test_d1_and_d2_are_pc_errors(name):
    source, decoded = damaged(name)
    assert geometry_psnr(Pairing.of(source, decoded), source, 1023) == pytest.approx(PC_ERROR[name], abs=1e-4)


def test_normals_come_from_another_file_or_are_estimated():
    source, decoded = damaged("shaken")
    bare, shuffled = Cloud.of(source.positions, source.colours), Cloud(source.rows[::-1])
    pairing = Pairing.of(bare, decoded)
    assert geometry_psnr(pairing, bare, 1023, shuffled) == pytest.approx(PC_ERROR["shaken"], abs=1e-4)
    assert geometry_psnr(pairing, bare, 1023) == pytest.approx(PC_ERROR["shaken"], abs=0.2)
    assert geometry_psnr(Pairing.of(bare, bare), bare, 1023) == [np.inf, np.inf]
    with pytest.raises(BqeError, match="other points"):
        geometry_psnr(pairing, bare, 1023, Cloud(source.rows[1:]))


@pytest.mark.parametrize("extent", [(1, 1, 1), (9, 9, 9), (300, 1, 1), (1, 1, 300), (40, 40, 1), (900, 900, 900)])
@pytest.mark.parametrize("count", [1, 300])
def test_the_search_finds_what_trying_every_pair_does(extent, count):
    rng = np.random.default_rng(count)
    a, b = (Points.of(rng.integers(0, extent, (size, 3))) for size in (200, count))
    assert len(np.unique(a.positions, axis=0)) == len(a.positions)
    distances, matches = ((a.positions[:, None] - b.positions) ** 2).sum(axis=2), b.nearest(a)
    for row, first, ties in zip(distances, matches.firsts, matches.counts, strict=True):
        assert sorted(matches.found[first : first + ties]) == np.flatnonzero(row == row.min()).tolist()


def test_psnr_adds_geometry_with_the_peak_of_the_sources_precision(bqe, tmp_path):
    source, decoded = damaged("three quarters")
    files = {"normals": source, "source": Cloud.of(source.positions, source.colours), "decoded": decoded}
    files |= {"bare": Cloud.of(decoded.positions, None)}
    for name, cloud in files.items():
        write_ply(tmp_path / f"{name}.ply", cloud)

    def psnr(first, second, *flags):
        return json.loads(bqe("psnr", tmp_path / f"{first}.ply", tmp_path / f"{second}.ply", "--json", *flags))

    given = psnr("source", "decoded", "--geometry", "--peak", 1023, "--normals", tmp_path / "normals.ply")
    assert [given["d1"], given["d2"]] == pytest.approx(PC_ERROR["three quarters"], abs=1e-4)
    assert given["y"] == psnr("source", "decoded")["y"]
    own = psnr("normals", "bare", "--geometry")
    assert own["peak"] == 2 ** int(source.positions.max()).bit_length() - 1 and "y" not in own
    assert own["d2"] == pytest.approx(given["d2"] + 20 * np.log10(own["peak"] / 1023))
    bqe("psnr", tmp_path / "decoded.ply", tmp_path / "source.ply", "--geometry", fails="--peak")


def test_bdrate_gives_geometry_on_its_own_bits_and_on_all(bqe, tmp_path):
    header = "enc.bits,enc.bits.colour,enc.bits.geometry,dec.y-psnr,dec.d1-psnr,dec.d2-psnr\n"
    for name, share in (("anchor", 4), ("test", 2)):
        rows = (f"{(share + 4) * 10**k},{4 * 10**k},{share * 10**k},{30 + k},{60 + k},inf\n" for k in range(4))
        (tmp_path / name).write_text(header + "".join(rows))
    found = json.loads(bqe("bdrate", tmp_path / "anchor", tmp_path / "test", "--json"))["geometry"]
    assert found == {"geometry bits": {"d1": pytest.approx(-50)}, "total bits": {"d1": pytest.approx(-25)}}
