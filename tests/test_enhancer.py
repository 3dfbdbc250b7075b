import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bqe_codec import BqeError, Enhancer
from bqe_codec.frames.ply import Cloud
from bqe_codec.frames.synthetic import ball
from bqe_codec.plugin import environment
from tests.helpers import enhance_all, gain


@pytest.mark.parametrize("count", [1, 2, 5])
def test_every_frame_of_a_short_sequence_gains(clip, enhancer, count):
    source, decoded, _ = clip
    results = enhance_all(enhancer, decoded[:count])
    assert len(results) == count
    for frame in zip(source, decoded, results, strict=False):
        assert (gain(*frame) > 0.3).all()


def test_neighbouring_frames_help_and_blind_is_near_known(clip, enhancer):
    source, decoded, qp = clip
    alone, blind = enhance_all(enhancer, decoded[3:4])[0], enhance_all(enhancer, decoded)[3]
    known = enhance_all(enhancer, decoded, qp=qp)[3]
    alone, blind, known = (gain(source[3], decoded[3], colours)[0] for colours in (alone, blind, known))
    assert blind > alone + 0.3
    assert blind == pytest.approx(known, abs=0.05)


def test_a_gap_in_the_numbers_ends_the_window(clip, enhancer):
    frames = clip[1][:3]
    results = [
        c for n, f in zip((7, 8, 10), frames, strict=True) for c in enhancer.push(f.positions, f.colours, number=n)
    ]
    results += enhancer.flush()
    for result, alone in zip(
        results, enhance_all(enhancer, frames[:2]) + enhance_all(enhancer, frames[2:]), strict=True
    ):
        np.testing.assert_array_equal(result, alone)


def test_a_scene_cut_on_the_same_geometry_costs_little(clip, enhancer):
    source, decoded, _ = clip
    others = [frame.with_colours(255 - frame.colours[:, ::-1]) for frame in decoded[1:4]]
    alone, cut = (gain(source[0], decoded[0], enhance_all(enhancer, [decoded[0], *more])[0]) for more in ([], others))
    assert (cut > alone - 0.1).all()


def test_a_change_of_exposure_is_not_averaged_in(clip, enhancer):
    source, decoded, qp = clip
    brighter = [frame.with_colours(frame.colours.clip(max=230) + 25) for frame in decoded[1:3]]
    assert gain(source[0], decoded[0], enhance_all(enhancer, [decoded[0], *brighter], qp=qp)[0])[0] > 0.6


def test_what_cannot_be_helped_is_left_exactly_alone(clip, enhancer):
    decoded, rng = clip[1][0], np.random.default_rng(0)
    sparse = rng.random(len(decoded.rows)) < 0.04
    noise = decoded.with_colours(rng.integers(256, size=decoded.colours.shape))
    for cloud in (clip[0][0], ball(3, 80, seed=5), noise, Cloud(decoded.rows[sparse]), Cloud(decoded.rows[:1])):
        np.testing.assert_array_equal(enhance_all(enhancer, [cloud])[0], cloud.colours)


def test_duplicates_and_far_points_keep_their_places(clip, enhancer):
    source, decoded, count = clip[0][0], clip[1][0], len(clip[0][0].rows)
    positions = np.r_[decoded.positions, decoded.positions[:500], [[1_000_000, 5, -40_000]]]
    (result,) = enhance_all(enhancer, [Cloud.of(positions, np.r_[decoded.colours, decoded.colours[:501]])])
    np.testing.assert_array_equal(result[count:-1], result[:500])
    assert gain(source, decoded, result[:count])[0] > 0.3


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 2)), max_size=14))
def test_each_frame_comes_back_once_in_order_after_the_delay(enhancer, frames):
    pushed, results, number = [], [], 0
    for index, (count, step) in enumerate(frames):
        pushed.append(np.full((count, 3), index, np.uint8))
        buffer = pushed[-1].copy()
        results += enhancer.push(np.arange(3 * count).reshape(-1, 3) % 7, buffer, number=(number := number + step))
        buffer[:] = 99  # the caller may reuse its buffer
        assert len(results) == max(0, index + 1 - enhancer.delay)
    assert [result.tolist() for result in results + enhancer.flush()] == [colours.tolist() for colours in pushed]


def test_the_window_narrows_for_large_frames(clip, enhancer, monkeypatch):
    source, decoded, _ = clip
    monkeypatch.setattr(type(enhancer._driver), "window_points", 1)
    results = [enhancer.push(cloud.positions, cloud.colours) for cloud in decoded]
    assert [len(result) for result in results] == [0, 0, 0, 1, 1, 1, 1] and len(enhancer.flush()) == 3
    assert gain(source[3], decoded[3], results[-1][0])[0] > 1


def test_large_frames_go_through_in_turn_with_the_same_result(clip, enhancer, monkeypatch):
    overlapped = enhance_all(enhancer, clip[1][:3])
    for module in ("postfilter.pipeline", "postfilter.default1.driver"):
        monkeypatch.setattr(f"bqe_codec.{module}.LARGE_FRAME", 1)
    monkeypatch.setattr("bqe_codec.kernels.buffers._SMALLEST", 1)
    for ours, theirs in zip(enhance_all(enhancer, clip[1][:3]), overlapped, strict=True):
        assert np.abs(ours.astype(int) - theirs).max() <= 1 and (ours != theirs).mean() < 0.001


def test_the_result_and_the_callers_threads_do_not_depend_on_threads(clip, enhancer):
    before = torch.get_num_threads()
    for threads in (1, 4):
        for ours, theirs in zip(
            *(enhance_all(e, clip[1][:2]) for e in (Enhancer(threads=threads, device="cpu"), enhancer)), strict=True
        ):
            assert np.abs(ours.astype(int) - theirs).max() <= 1 and (ours != theirs).mean() < 0.001
    assert torch.get_num_threads() == before


@pytest.mark.parametrize(
    ("positions", "colours", "cause"),
    [
        (np.zeros((4, 2)), np.zeros((4, 2)), r"\(N, 3\)"),
        (np.zeros((4, 3)), np.zeros((5, 3)), r"\(N, 3\)"),
        (np.full((4, 3), np.nan), np.zeros((4, 3)), "NaN"),
        (np.zeros((4, 3)), np.full((4, 3), np.nan), "colours run"),
        (np.full((4, 3), 2**40), np.zeros((4, 3)), "limit"),
    ],
)
def test_bad_arrays_are_refused(enhancer, positions, colours, cause):
    with pytest.raises(BqeError, match=cause):
        enhancer.push(positions, colours)
    assert enhancer.flush() == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_agrees_with_the_cpu(clip, enhancer):
    source, decoded, _ = clip
    cpu, cuda = (gain(source[3], decoded[3], enhance_all(e, decoded)[3]) for e in (enhancer, Enhancer(device="cuda")))
    np.testing.assert_allclose(cuda, cpu, atol=0.01)


def test_the_demo_gains_and_draws(bqe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert json.loads(bqe("demo", "--json"))["gain"]["y"] > 1
    assert Image.open("bqe-demo.png").width > 1000


def test_doctor_passes_here_and_explains_a_static_python(bqe, monkeypatch, capfd):
    monkeypatch.delenv("BQE_CODEC", raising=False)
    assert all(finding["ok"] for finding in json.loads(bqe("doctor", "--json")))
    monkeypatch.setattr("find_libpython.find_libpython", lambda: None)
    environment.libpython_path.cache_clear()
    bqe("doctor", fails="to be mended: python")
    bqe("env", fails="--enable-shared")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["demo", "--device", "tpu"], "unknown"),
        (["demo", "--device", "cuda:99"], "not available"),
        (["env", "--model", "x"], "no such model"),
        (["decode"], "Missing"),
    ],
)
def test_mistakes_get_one_line(bqe, arguments, cause):
    bqe(*arguments, fails=cause)
