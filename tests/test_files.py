"""PLY files, FRAMES and OUT, through `bqe enhance`."""

import errno
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from bqe_codec import BqeError
from bqe_codec.frames.atomic import replacing, scratch_folder
from bqe_codec.frames.ply import Cloud, read_ply, write_ply
from bqe_codec.frames.sequence import find_frames, output_paths
from bqe_codec.postfilter.files import enhance_files
from tests.helpers import columns, enhance_all, in_order, spell, spellings, write_frames


@pytest.fixture(scope="module")
def frame(clip):
    return clip[1][0]


@pytest.fixture(scope="module")
def expected(frame, enhancer):
    return frame.with_colours(enhance_all(enhancer, [frame])[0])


def jittered(positions, noise):
    return positions + np.random.default_rng(0).uniform(-noise, noise, positions.shape)


def requantised(positions, levels_per_voxel):
    """As another codec's uniform quantiser leaves them."""
    low = positions.min(axis=0)
    return low + np.rint((positions - low) * levels_per_voxel) / levels_per_voxel


def enhanced(content, folder, enhancer):
    (path := folder / "in.ply").write_bytes(content)
    return read_ply(path), read_ply(enhance_files(find_frames(path), folder / "out", enhancer)[0])


def test_every_spelling_gives_the_same_result_and_keeps_the_rest(frame, expected, enhancer, tmp_path):
    assert (expected.colours != frame.colours).any()
    for name, content in spellings(frame).items():
        before, after = enhanced(content, tmp_path, enhancer)
        np.testing.assert_array_equal(in_order(after), in_order(expected), name)
        np.testing.assert_array_equal(after.with_colours(before.colours).rows, before.rows, name)
        assert (after.comments, after.later_elements) == (before.comments, before.later_elements)


@pytest.mark.parametrize(("dtype", "peak"), [("f4", 1), ("u2", 65535), ("f4", 255)])
def test_colours_keep_their_type_and_scale(frame, expected, enhancer, tmp_path, dtype, peak):
    scaled = {name: (frame.rows[name] * (peak / 255)).astype(dtype) for name in frame.colour_names}
    _, after = enhanced(spell(columns(frame) | scaled), tmp_path, enhancer)
    assert after.colours.dtype == dtype
    assert np.abs(after.colours * (255 / peak) - expected.colours).mean() < 0.3  # only the rounding differs


@pytest.mark.parametrize(
    "move",
    [
        *(lambda p: p - 1024, lambda p: p * 2, lambda p: p * 0.0018, lambda p: p + 0.5, lambda p: np.rint(p * 4 / 3)),
        *(lambda p: jittered(p, 1e-4), lambda p: jittered(p, 0.02) * 0.0018, lambda p: np.round(p * 0.00183, 4)),
        *(lambda p: requantised(p, 2.001), lambda p: requantised(p, 9.3) * 0.0018),
    ],
)
def test_offset_and_scaled_grids_give_the_same_colours(frame, expected, enhancer, tmp_path, move):
    moved = dict(zip("xyz", move(frame.positions).astype("f4").T, strict=True))
    _, after = enhanced(spell(columns(frame) | moved), tmp_path, enhancer)
    np.testing.assert_array_equal(after.colours, expected.colours)


@pytest.mark.parametrize("layout", ["ascii", "binary_little_endian"])
def test_faces_survive(frame, enhancer, tmp_path, layout):
    face = b"3 0 1 2\n" if layout == "ascii" else b"\x03" + np.arange(3, dtype="<i4").tobytes()
    header = ("element face 1", "property list uchar int vertex_index")
    before, after = enhanced(spell(columns(frame), layout, more_header=header, more_data=face), tmp_path, enhancer)
    assert (after.later_data, after.layout) == (face, layout)
    np.testing.assert_array_equal(after.positions, before.positions)


@pytest.mark.parametrize("layout", ["ascii", "binary_big_endian"])
@pytest.mark.parametrize("seen_by", [False, True])
def test_elements_before_the_vertices_and_lists_among_them_survive(tmp_path, layout, seen_by):
    def body(reds):
        rows = [[("f8", 0.002)], [("u1", 3), ("i4", 0), ("i4", 1), ("i4", 1)], [("u1", 1), ("i4", 10)]]
        for x, red in enumerate(reds):
            cameras = [("u1", 2 * x), *[("i2", -7)] * 2 * x] * seen_by
            rows.append([("i4", x), ("i4", 5), ("i4", 6), *cameras, ("u1", red), ("u1", 2), ("u1", 3)])
        rows.append([("i4", 9)])
        if layout == "ascii":
            return "".join(" ".join(str(value) for _, value in row) + "\n" for row in rows).encode()
        return b"".join(np.array(value, ">" + kind).tobytes() for row in rows for kind, value in row)

    header = ["ply", f"format {layout} 1.0", "element voxel_size 1", "property double val", "element face 2"]
    header += ["property list uchar int vertex_index", "element vertex 2", *(f"property int {axis}" for axis in "xyz")]
    header += ["property list uchar short cameras"] * seen_by
    header += [*(f"property uchar {name}" for name in ("red", "green", "blue")), "element tail 1", "property int n"]
    head = "\n".join([*header, "end_header", ""]).encode()
    (path := tmp_path / "in.ply").write_bytes(head + body([10, 20]))
    cloud = read_ply(path)
    assert cloud.positions.tolist() == [[0, 5, 6], [1, 5, 6]] and cloud.colours.tolist() == [[10, 2, 3], [20, 2, 3]]
    write_ply(path, cloud.with_colours(cloud.colours + np.array([1, 0, 0])))
    assert path.read_bytes() == head + body([11, 21])
    for length in (3, 12, len(body([10, 20])) - 6):
        path.write_bytes(head + body([10, 20])[:length])
        with pytest.raises(BqeError, match="truncated"):
            read_ply(path)


def broken(frame):
    clean, count = columns(frame), len(frame.rows)
    noise = np.random.default_rng(1).random(count, "f4")
    return {
        "truncated": (spell(clean)[:9000], "truncated"),
        "truncated-text": (spell(clean, "ascii")[:-500], "truncated"),
        "header-only": (spell(clean)[:40], "end_header"),
        "no-colour": (spell({axis: clean[axis] for axis in "xyz"}), "no colours"),
        "nan": (spell(clean | {"y": np.where(noise < 0.001, np.nan, clean["y"])}), "NaN"),
        "off-grid": (spell(clean | {"x": noise, "y": noise[::-1]}), "not voxelised"),
        "huge-count": (spell(clean).replace(b"vertex %d" % count, b"vertex 9000000000"), "more than the file holds"),
        "low-count": (spell(clean).replace(b"vertex %d" % count, b"vertex 100"), "more data"),
        "too-wide": (spell(clean | {"x": np.where(noise < 0.001, 3e6, clean["x"]).astype("f4")}), "past the limit"),
        "bad-colour": (spell(clean | {"red": -1 - noise}), "colours run from"),
        "empty": (b"", "not a PLY"),
        "obj": (b"v 0 0 0\n", "not a PLY"),
    }


def test_a_broken_frame_is_named_and_nothing_is_left(frame, enhancer, tmp_path):
    folder = write_frames(tmp_path / "in", [frame])
    for content, cause in broken(frame).values():
        (folder / "f_1.ply").write_bytes(content)
        with pytest.raises(BqeError, match=f"f_1.ply: .*{cause}"):
            enhance_files(find_frames(folder), tmp_path / "new" / "out", enhancer)
        enhancer.flush()
        assert not (tmp_path / "new").exists()


def test_frames_are_ordered_by_number_and_keep_their_names(bqe, frame, tmp_path):
    empty = Cloud.of(np.empty((0, 3)), np.empty((0, 3)))
    folder = write_frames(tmp_path / "a b %d 点[1]", [frame, empty, frame], 9)
    for argument in (folder, folder / "f_%d.ply"):
        assert [(file.path.name, file.number) for file in find_frames(argument)] == [
            (f"f_{n}.ply", n) for n in (9, 10, 11)
        ]
    assert len(find_frames(tmp_path / "*" / "f_1?.ply")) == 2
    bqe("enhance", folder, "-o", tmp_path / "100% out")
    assert [len(read_ply(file.path).rows) for file in find_frames(tmp_path / "100% out")] == [
        len(frame.rows),
        0,
        len(frame.rows),
    ]


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (["s_01_vox10", "s_02_vox10", "s_05_vox10"], [1, 2, 5]),
        (["a_1", "a_2", "b_3"], [1, 2, 4]),
        (["loot_vox10_1000"], [1000]),
        (["facade_vox12", "mask_vox12"], [0, 2]),
    ],
)
def test_numbers_show_gaps_and_other_sequences(tmp_path, names, numbers):
    for name in names:
        (tmp_path / f"{name}.ply").touch()
    assert [file.number for file in find_frames(tmp_path)] == numbers


@pytest.mark.parametrize(
    "names",
    [
        ["x_1000", "x_1000_n", "x_1001", "x_1001_n"],
        ["x_1000", "x_1000_n"],
        ["dec_0001", "src_0001", "dec_0002", "src_0002"],
        ["x_r01_0007", "x_r02_0007", "x_r01_0008", "x_r02_0008", "x_r01_0009", "x_r02_0009"],
    ],
)
def test_two_series_are_named_with_a_pattern_that_picks_one(tmp_path, names):
    for name in names:
        (tmp_path / f"{name}.ply").touch()
    with pytest.raises(BqeError, match=f"two series.*{names[0]}.ply.*{names[1]}.ply") as refusal:
        find_frames(tmp_path)
    assert [file.path.stem for file in find_frames(str(refusal.value).split()[-1])] == names[::2]


@pytest.mark.parametrize("spelling", ["%04d", "%04i", "%04u", "%4d", "%.4d", "%04ld"])
def test_every_spelling_of_the_pattern(tmp_path, spelling):
    (paths := output_paths(tmp_path / f"x{spelling}dec.ply", [7]))[0].touch()
    assert paths == [tmp_path / "x0007dec.ply"] == [file.path for file in find_frames(tmp_path / f"x{spelling}dec.ply")]
    assert output_paths(tmp_path / "50%increase", [7]) == [tmp_path / "50%increase" / "0007.ply"]


def test_output_names(tmp_path):
    assert output_paths(tmp_path / "5%_%03d.ply", [7]) == [tmp_path / "5%_007.ply"]
    assert output_paths(tmp_path, [0, 1]) == [tmp_path / "0000.ply", tmp_path / "0001.ply"]
    with pytest.raises(BqeError, match="one name for 2 frames"):
        output_paths(tmp_path / "x.ply", [0, 1])


def test_inputs_are_never_overwritten(bqe, frame, tmp_path):
    folder = write_frames(tmp_path / "in", [frame])
    (tmp_path / "link").symlink_to(folder)
    for out in (folder, tmp_path / "link", folder / "f_%d.ply"):
        bqe("enhance", folder, "-o", out, fails="would be overwritten")
    np.testing.assert_array_equal(read_ply(folder / "f_0.ply").rows, frame.rows)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "kept").write_text("old")
    with pytest.raises(OSError, match="kept"), replacing(path) as partial:
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept", "old")]


def test_a_full_disk_leaves_nothing(frame, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    write_ply(tmp_path / "in.ply", frame)
    command = [sys.executable, "-m", "bqe_codec", "enhance", "in.ply", "-o", "out"]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode and done.stderr == "bqe: out/in.ply: File too large\n"
    assert [path.name for path in tmp_path.iterdir()] == ["in.ply"]


def test_a_full_disk_under_standard_output_is_named(frame, tmp_path):
    write_ply(path := tmp_path / "in.ply", frame)
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-E", "-m", "bqe_codec", "psnr", path, path]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "bqe: standard output: No space left on device\n")


def test_a_fault_that_a_full_disk_caused_is_put_down_to_it(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(OSError) as failure, scratch_folder(tmp_path / "stream.bin"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
            raise BqeError("cut short: the unit at byte 9 runs past the end of the file")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.filename == str(tmp_path / "stream.bin") and not list(tmp_path.iterdir())


def test_too_many_points_are_refused_under_a_memory_cap(tmp_path):
    with (tmp_path / "big.ply").open("wb") as file:
        file.write(
            spell(columns(Cloud.of(np.zeros((1, 3)), np.zeros((1, 3))))).replace(b"vertex 1", b"vertex 200000000")
        )
        file.truncate(4_000_000_000)  # sparse
    done = subprocess.run(
        [sys.executable, "-m", "bqe_codec", "psnr", "big.ply", "big.ply"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30)),
        env={"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "big.ply: 200000000 points are past the limit" in done.stderr
