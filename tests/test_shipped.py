"""The shipped integer models: the same bytes everywhere, their gains, and no harm."""

import os
import subprocess
import sys

import numpy as np
import pytest

from bqe_codec import Enhancer
from bqe_codec.frames.ply import Cloud
from bqe_codec.postfilter.complexity import complexity
from bqe_codec.postfilter.store import load_model
from tests.conftest import ROOT
from tests.filter_digest import FILTER_GOLDEN, filter_digest
from tests.helpers import enhance_all, gain
from tests.test_release import stored_decode

# Mean dB of Y, Cb and Cr on the stored decodes at QP 34.
GAINS = {
    ("default", "tmc13"): ((3.47, 3.03, 3.18), (3.47, 3.03, 3.18)),
    ("default", "gestm"): ((2.38, 2.11, 1.97), (2.37, 2.06, 1.92)),
    ("small", "tmc13"): ((2.7, 2.49, 2.63), (2.69, 2.47, 2.62)),
    ("small", "gestm"): ((1.91, 1.73, 1.52), (1.98, 1.82, 1.6)),
}
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}


@pytest.mark.parametrize("model", FILTER_GOLDEN)
def test_golden_hash(model):
    assert filter_digest(model) == FILTER_GOLDEN[model]


@pytest.mark.parametrize(("variables", "threads"), [(AVX2, 7), ({"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}, 1)])
def test_golden_hash_with_other_instructions_and_threads(variables, threads):
    command = [sys.executable, "-m", "tests.filter_digest", str(threads)]
    done = subprocess.run(command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == list(FILTER_GOLDEN.values()), done.stderr


@pytest.mark.parametrize(("model", "family"), GAINS)
def test_gains_on_both_codecs_told_the_qp_and_blind(clip, model, family):
    enhancer, decoded = Enhancer(model, "cpu"), stored_decode(family, clip[0])
    for qp, wanted in zip((34, None), GAINS[model, family], strict=True):
        gains = list(map(gain, clip[0], decoded, enhance_all(enhancer, decoded, qp=qp)))
        np.testing.assert_allclose(np.mean(gains, axis=0), wanted, atol=0.05)


MISREAD = pytest.mark.xfail(strict=True, reason="blind, cells that line up with RAHT's tree look coarsely coded")


@pytest.mark.parametrize("kind", [pytest.param("checker", marks=MISREAD), "voxel art", "posterised", "enhanced"])
def test_uncoded_graphics_and_enhanced_frames_come_back_unchanged(clip, kind):
    enhancer, cloud, rng = Enhancer("small", "cpu"), clip[1][0], np.random.default_rng(0)
    cells, palette = cloud.positions.astype(int), rng.integers(256, size=(64, 3))
    colours = {
        "checker": np.repeat((cells // 8).sum(axis=1, keepdims=True) % 2 * 180 + 30, 3, axis=1),
        "voxel art": palette[cells // 4 @ (1, 7, 29) % 64],
        "posterised": clip[0][0].colours // 40 * 40,
        "enhanced": enhance_all(enhancer, [cloud])[0],
    }[kind]
    np.testing.assert_array_equal(enhance_all(enhancer, [Cloud.of(cloud.positions, colours)])[0], colours)


def test_the_small_model_keeps_to_its_budget():
    figures = complexity(load_model("small"))
    assert figures["kmac_per_point"] + figures["geometry_kmac_per_point"] <= 17
