"""The product gives the same bytes as the model that follows docs/syntax.md and its pages."""

import functools
import re
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import RGB_TO_YCBCR, YCBCR_TO_RGB
from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.frames.side_info import SliceInfo, Transform
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry import raht_origin, ycbcr
from bqe_codec.inloop.v1.decoder import LoopDecoder
from bqe_codec.inloop.v1.network import WEIGHTS, network_id
from bqe_codec.network.integer import dense_layers
from bqe_codec.plugin import post_loop
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter import registry, store
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default2 import driver, references
from bqe_codec.postfilter.default2.biases import biased_layers
from bqe_codec.postfilter.guidance import Guidance
from bqe_codec.stream.guide import BLIND, Activation, Guide, model_id
from bqe_codec.stream.loop import Checksum, Period, Slice, Switch, write_message
from bqe_codec.stream.update import Update
from tests import reference_model
from tests.reference_model import blind as blind_text
from tests.reference_model import post_filter as post_filter_text
from tests.reference_model import references as references_text
from tests.reference_model.in_loop import InLoopDecoder
from tests.reference_model.network import Model

PLACE = (110, -30, 245)  # the ball then straddles the largest cells' boundaries, and zero


def points_and_colours(time, radius=9, duplicates=0):
    """A turning ball in no order, with noise, a flicker and some stray points. Colours are whole YCbCr."""
    cloud, rng = ball(time, radius), np.random.default_rng(time)
    strays = rng.integers(-40, 90, (12, 3))
    positions = np.concatenate([cloud.positions, strays, cloud.positions[:duplicates]]) + PLACE
    rgb = np.concatenate([cloud.colours, rng.integers(0, 256, (12, 3)), cloud.colours[:duplicates]])
    colours = (rgb * (1 + time % 3 / 20)) @ RGB_TO_YCBCR.T + (0, 128, 128) + rng.normal(0, 2, rgb.shape)
    order = rng.permutation(len(positions))
    return positions[order].astype(np.int32), colours[order].round().clip(0, 255).astype(np.uint16)


def test_the_model_imports_nothing_from_the_package():
    sources = "".join(path.read_text() for path in Path(reference_model.__file__).parent.glob("*.py"))
    imported = set(re.findall(r"^\s*(?:from|import) (\w+)", sources, re.MULTILINE))
    assert imported - sys.stdlib_module_names == {"numpy", "safetensors"}


class BothDecoders:
    """Gives each call to the in-loop tools and to their model, and compares what the codec would get."""

    def __init__(self, fraction_bits):
        self.product, self.model = LoopDecoder(torch.device("cpu")), InLoopDecoder(WEIGHTS)
        self.fraction_bits = fraction_bits

    def read(self, message):
        self.product.read(unit := write_message(message))
        self.model.read(unit.payload)

    def predicts(self, positions):
        found = np.zeros(positions.shape, np.uint16)
        frame = HostFrame(positions, found.copy(), matrix=1, fraction_bits=self.fraction_bits)
        expected = self.model.predict(positions, self.fraction_bits)
        assert self.product.predict_slice(frame, found) == (expected is not None)
        np.testing.assert_array_equal(found, 0 if expected is None else expected)
        return expected is not None

    def filters(self, positions, colours):
        fractions = np.random.default_rng(0).integers(0, 1 << self.fraction_bits, colours.shape, np.uint16)
        coded = (colours << self.fraction_bits) + fractions
        frame = HostFrame(positions, coded.copy(), matrix=1, fraction_bits=self.fraction_bits)
        self.product.filter_reference(frame)
        np.testing.assert_array_equal(frame.coded, self.model.store(positions, coded, self.fraction_bits))
        return (frame.coded != coded).any()


@pytest.mark.parametrize(("qp", "fraction_bits"), [(10, 8), (41, 0), (60, 3)])
def test_in_loop_tools(qp, fraction_bits):
    both, frames = BothDecoders(fraction_bits), [points_and_colours(2 * time, 12, 40) for time in range(4)]
    both.read(Period(True, True, qp, network_id()))
    assert not both.predicts(frames[0][0])
    assert both.filters(*frames[0])

    both.read(Slice(True, 4, ((1, 2, -1, 0), (4, -40, 0, 3), (9, 1, 1, 64))))
    assert both.predicts(frames[1][0])
    both.read(Checksum(both.model.crc % 2**22))
    assert both.filters(*frames[1])

    both.read(Slice(False))
    assert not both.predicts(frames[2][0][:500])
    assert both.predicts(frames[2][0][500:])
    assert both.predicts(frames[2][0][:50] + 1000)  # too far away for any match
    both.read(Switch(False))
    assert not both.filters(*frames[2])

    both.read(Slice(True, 7, ((0, -3, 0, 1),)))
    assert both.predicts(frames[3][0])
    both.read(Switch(True))
    assert both.filters(*frames[3])
    both.read(Checksum(both.model.crc % 2**22))
    with pytest.raises(BqeError, match="checksum mismatch"):
        both.read(Checksum((both.model.crc + 1) % 2**22))

    both.read(Period(False, False, qp, 0))
    assert not both.filters(*frames[0])
    assert not both.predicts(frames[1][0])
    both.read(Checksum(0))


def random_model(path, rounded=True, **settings):
    """Every layer matters in it. The widest convolution has too many inputs for weights of full size."""
    sizes = {"widths": (16, 16, 24, 8, 8), "gathered": (8, 8, 32, 8, 8), "blocks": (2, 1, 1, 1, 1)}
    config = Config.of(sizes | settings)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = store.build(config)
        for layer in dense_layers(network):
            layer.weight *= 0.5 + torch.rand(len(layer.weight), 1)
            layer.bias.normal_(0, 0.2)
        network.enhancement.exit.weight.normal_(0, 0.3)
        network.estimator.exit.weight.normal_(0, 0.05)
    if rounded:
        store.save_model(path, config, network)
    else:  # the decoder's own rounding then decides the integers
        tensors = {name: tensor.half() for name, tensor in network.state_dict().items()}
        store.write_tensors(path, tensors, store.Model.of(asdict(config), network).description())
    return str(path)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("specification") / "random.safetensors")


@functools.cache
def loaded(name):
    """Scripting a network takes longer than these tests do, so each is scripted once."""
    model = store.load_model(name)
    object.__setattr__(model, "driver", functools.cache(model.driver))
    return model


@pytest.fixture
def compare(monkeypatch):
    """Runs the post filter and its model, demands equal colours and estimator scores, and says which frames changed."""
    monkeypatch.setattr(post_loop, "load_model", loaded)
    scores, expected_scores, cautious_qp = [], [], driver.cautious_qp
    monkeypatch.setattr(driver, "cautious_qp", lambda given: scores.append(given - 128.0) or cautious_qp(given))

    class Watched(Model):
        def estimator(self, inputs):
            expected_scores.extend((out := super().estimator(inputs))[8:72, :2].T)
            return out

    def run(name, frames, delay=None, blind=False, update=None):
        changes, guidance = (update.step, update.levels) if update else (), Guidance()
        if update:
            guidance.read(Guide(model_id(loaded(name).sha256), Activation(len(frames), BLIND, updated=True), update))
        text = post_filter_text.PostFilter(Watched(registry.model_path(name), *changes), delay, blind)
        product = post_loop.PostLoop(FilterSettings(name, "cpu", 1, known_qp=not blind, delay=delay), guidance)
        copies = [replace(frame, output=frame.output.copy()) for frame in frames]
        for frame, copy in zip(frames, copies, strict=True):
            text.push(frame)
            product.push(copy)
        text.end_shot()
        product.flush()
        np.testing.assert_array_equal(scores, expected_scores)
        for copy, expected in zip(copies, text.outputs, strict=True):
            np.testing.assert_array_equal(copy.output, expected, f"frame {copy.number}")
        return [bool((copy.output != frame.output).any()) for frame, copy in zip(frames, copies, strict=True)]

    return run


def as_gbr(colours):
    rgb = (colours - np.array([0, 128, 128])) @ YCBCR_TO_RGB.T
    return rgb[:, [1, 2, 0]].round().clip(0, 255).astype(np.uint16, order="C")


def decoded(time, qp=34, origin=(0, 0, 0), duplicates=0, **fields):
    positions, colours = points_and_colours(time, duplicates=duplicates)
    piece = SliceInfo(len(positions), (qp,), (qp - 1,), Transform.RAHT, time > 0, origin)
    return replace(HostFrame(positions, colours, as_gbr(colours), (piece,), time, matrix=1), **fields)


def with_block_edges(frame, corner):
    """Luma steps at the cell boundaries of a tree that starts at `corner`, as RAHT leaves them."""
    cells = (frame.positions - corner) >> 2
    steps = np.random.default_rng(1).integers(-25, 26, 97)[cells @ (1, 7, 23) % 97]
    coded = (frame.coded + steps[:, None] * (1, 0, 0)).clip(0, 255).astype(np.uint16)
    return replace(frame, coded=coded, output=as_gbr(coded))


def test_a_sequence_longer_than_the_window(compare, weights):
    assert all(compare(weights, [decoded(time, 22 + 3 * time) for time in range(11)]))


@pytest.mark.parametrize("delay", [0, 1])
def test_a_short_delay_with_duplicates(compare, weights, delay):
    assert all(compare(weights, [decoded(time, 40, (3, 70, -9), duplicates=60) for time in range(3)], delay))


@pytest.mark.parametrize(
    ("second_origin", "transform"), [((37, -4, 250), Transform.RAHT), ((32, 0, -64), Transform.PREDICTING)]
)
def test_two_slices(compare, weights, second_origin, transform):
    def in_two(frame):
        order = np.argsort(frame.positions[:, 0] + np.arange(len(frame.positions)) % 3)  # the slices overlap
        first = SliceInfo(300, (20, 30, 24, 36, 28, 18, 26), (22, 28, 30, 31, 20, 25, 19), transform, False, (0, 0, 0))
        second = replace(frame.slices[0], points=len(order) - first.points, raht_origin=second_origin)
        arrays = {name: getattr(frame, name)[order] for name in ("positions", "coded", "output")}
        return replace(frame, slices=(first, second), **arrays)

    frames = [in_two(decoded(time, 46, duplicates=200, geometry_scale=0.5, trisoup=1)) for time in range(2)]
    assert all(compare(weights, frames))


def test_what_ends_a_shot_and_what_stays_as_it_is(compare, weights):
    raw = decoded(8)
    raw = replace(raw, slices=(replace(raw.slices[0], transform=Transform.RAW),))
    frames = [
        decoded(0),
        decoded(1, qp=11),
        decoded(2, qp=12),
        decoded(3, qp=4),
        decoded(4),
        decoded(6),
        decoded(7),
        raw,
    ]
    assert compare(weights, frames) == [True, False, True, False, True, True, True, False]


def test_content_that_reaches_the_limits(compare, weights):
    """A solid cube jumps about, and goes from flat to harsh: the gain, the guard and the clamps all come into play."""
    rng, cube = np.random.default_rng(0), np.argwhere(np.ones((12, 12, 12)))
    harsh = rng.integers(0, 2, (12, 12, 12, 3)).repeat(2, 0).repeat(2, 1).repeat(2, 2)[tuple(cube.T)] * 255
    shot = [
        (0, 100 + harsh // 128, 12),
        (3, harsh, 51),
        (40, 255 - harsh, 30),
        (37, rng.integers(0, 256, cube.shape), 12),
        (38, np.full(cube.shape, 128), 20),
    ]
    frames = []
    for number, (place, colours, qp) in enumerate(shot):
        positions, coded = (cube + place).astype(np.int32, order="C"), colours.astype(np.uint16, order="C")
        piece = SliceInfo(len(cube), (4, qp), (4, qp), Transform.LIFTING, False, (0, 0, 0))
        frames.append(HostFrame(positions, coded, as_gbr(coded), (piece,), number, matrix=1))
    assert all(compare(weights, frames))
    compare(weights, [replace(frames[-1], number=number) for number in range(2)], blind=True)


def test_colour_spaces(compare, weights):
    def ycgco(frame):
        g, b, r = frame.output.astype(int).T
        t = b + (r - b >> 1)
        return np.column_stack([t + (g - t >> 1), g - t + 256, r - b + 256]).astype(np.uint16)

    f = [decoded(time) for time in range(6)]
    frames = [
        replace(f[0], coded=f[0].output, matrix=0),
        replace(f[1], output=f[1].coded, output_matrix=1),
        replace(f[2], coded=ycgco(f[2]), matrix=8),
        replace(f[3], coded=ycgco(f[3]), output=ycgco(f[3]), matrix=8, output_matrix=8),
        replace(f[4], coded=f[4].coded * 85, fraction_bits=8, colour_scale=3, colour_offset=1),
        replace(f[5], coded=f[5].coded * 4, output=f[5].output * 4, bit_depth=10),
    ]
    assert all(compare(weights, frames))


def test_scaled_positions_and_a_partial_decode(compare, weights):
    def scaled(frame, factor, **fields):
        return replace(frame, positions=np.rint(frame.positions * factor).astype(np.int32), **fields)

    def compact(frame):
        """Without the strays, every plane is occupied."""
        keep = (abs(frame.positions - np.median(frame.positions, axis=0)) < 11).all(1)
        return replace(frame, **{name: getattr(frame, name)[keep] for name in ("positions", "coded", "output")})

    partial = compact(decoded(1))
    frames = [
        scaled(decoded(0), 2.5, position_step=2.5),
        replace(partial, slices=(*partial.slices, *decoded(1, qp=28).slices)),
        scaled(decoded(2), 2),
        scaled(decoded(3), 2),
        *(scaled(compact(decoded(time)), 4 / 3, slices=()) for time in (4, 5)),
    ]
    assert post_filter_text.voxels_of(frames[-1], blind=True)[1] > 1.05
    assert all(compare(weights, frames))


@pytest.mark.parametrize("delay", [None, 0])
def test_blind(compare, weights, delay):
    frames = [decoded(time, duplicates=30, axis_order=3) for time in range(5)]
    frames[1] = with_block_edges(frames[1], (1, 2, 3))
    frames[2] = with_block_edges(frames[2], frames[2].positions.min(0))
    frames[4].output[::2, 0] ^= 1  # no longer what whole YCbCr gives
    assert all(compare(weights, frames, delay, blind=True))


def test_what_only_large_frames_reach(compare, weights, monkeypatch):
    """Sampling and the narrowing window, with their thresholds lowered on both sides."""
    for product, name, text, text_name, lowered in (
        (ycbcr, "_SAMPLES", blind_text, "LATTICE_SAMPLES", 300),
        (raht_origin, "_SAMPLES", blind_text, "CORNER_SAMPLES", 400),
        (references, "_SAMPLED_BLOCKS", references_text, "EXPOSURE_NODES", 40),
        (driver.Default2Driver, "window_points", post_filter_text, "WINDOW_POINTS", 2500),
    ):
        assert getattr(product, name) == getattr(text, text_name)
        monkeypatch.setattr(product, name, lowered)
        monkeypatch.setattr(text, text_name, lowered)
    frames = [decoded(time, duplicates=600 * (time == 3)) for time in range(6)]
    frames = [with_block_edges(frame, frame.positions.min(0)) for frame in frames]
    assert all(compare(weights, frames, blind=True))


@pytest.mark.parametrize("settings", [{"radius": 3, "motion": False, "tcca": False, "qe": False}, {"radius": 0}])
def test_other_configurations(compare, tmp_path, settings):
    name = random_model(tmp_path / "other.safetensors", rounded=False, **settings)
    assert all(compare(name, [decoded(0), decoded(1), decoded(2, slices=()), decoded(3, slices=())]))


@pytest.mark.skipif("small" not in registry.NAMES, reason="the model `small` is not shipped")
def test_the_shipped_small_model(compare):
    frames = [with_block_edges(decoded(time, qp=40), (0, 0, 0)) for time in range(3)]
    assert all(compare("small", frames))
    compare("small", frames, blind=True)


def test_updates_from_slight_to_the_largest_and_none_again(compare, weights):
    count = sum(len(layer.bias) for layer in biased_layers(loaded(weights).network))
    rng, frames = np.random.default_rng(0), [decoded(0)]
    slight = Update.of(3, {int(index): int(rng.choice((-2, 1))) for index in rng.integers(count, size=60)})
    largest = Update.of(16, {index: int(rng.choice((-15, 15))) for index in range(count)})
    for update in (slight, largest, None):
        assert compare(weights, frames, update=update) == [True]
