"""The integer layers, and the `default-2` family built on them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.frames.side_info import SideInfo, SliceInfo, Transform
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.octree import ONE
from bqe_codec.geometry.raht import residuals
from bqe_codec.geometry.shot import Shot
from bqe_codec.network import integer, script
from bqe_codec.network.integer import UNIT, ZERO, Dense, dense_layers, to_float
from bqe_codec.postfilter import store
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default2.features import Scene, network_inputs, slices_by_level
from bqe_codec.postfilter.default2.filtering import TAP_BITS, filtered, terms_of
from bqe_codec.postfilter.default2.guard import bounded
from bqe_codec.postfilter.default2.references import differences, rows_of
from bqe_codec.postfilter.default2.settings import LEVELS, nominal_qps, settings_row, settings_table
from bqe_codec.postfilter.pipeline import Pipeline
from tests.filter_digest import host_frame
from tests.test_geometry import tree_of
from tests.test_model import CPU, SWITCHES, correction, shaken

NARROW = {"widths": [16] * 5, "gathered": [8, 16, 16, 32, 8], "blocks": [1] * 5}


def frozen(network, portable=False):
    for layer in dense_layers(network):
        layer.freeze(CPU, portable)
    return network.eval()


def scene_of(clouds, qp=34, config=None):
    shot = Shot()
    for time, cloud in enumerate(clouds):
        shot.add(time, tree_of(cloud))
    tree, side = shot.trees[0], SideInfo.of_qps(1, qp, qp)
    rows = differences(shot, 0, config or Config(), torch.zeros_like(tree.levels[0].colour))
    settings, coded = (
        settings_table([settings_row(side.largest, side)], CPU),
        [residuals(tree, i) for i in range(LEVELS)],
    )
    return Scene(tree, rows, coded, settings, slices_by_level(tree, settings.new_zeros(1)))


@given(st.integers(0, 2**32), st.sampled_from([3, 48, 608, 2000]), st.booleans(), st.booleans(), st.booleans())
def test_a_layer_equals_its_definition_at_the_extremes(seed, inputs, adds, relu, portable):
    rng, layer = np.random.default_rng(seed), Dense(inputs, 16, adds=adds, relu=relu and not adds)
    sizes = 10 ** rng.uniform(-5, 2, (16, 1))
    layer.weight.data = torch.tensor(rng.choice([-1, -0.1, 0, 1, 1], (16, inputs)) * sizes).float()
    layer.bias.data = torch.tensor(rng.choice([-99, -1, 0, 0.3, 99], 16)).float()
    x, onto = rng.choice([0, 1, 127, 128, 255], (50, inputs)), rng.integers(256, size=(50, 16)) * adds
    x[0], x[1] = 255, 0
    weight, bias, factor = (part.long().numpy() for part in layer.integers())
    wanted = ((x - layer.input_zero) @ weight.T + bias + factor // 2) // factor + (onto if adds else layer.output_zero)
    layer.freeze(CPU, portable)
    found = layer(torch.tensor(x, dtype=torch.uint8), torch.tensor(onto, dtype=torch.uint8) if adds else None)
    np.testing.assert_array_equal(found, wanted.clip(0, 255))
    layer.round_parameters()
    np.testing.assert_array_equal(layer.integers()[0] / layer.integers()[2][:, None], weight / factor[:, None])


def test_the_twin_follows_the_integers():
    network, levels = shaken(Config.of(NARROW)), network_inputs(scene_of([ball(time, 15) for time in range(2)]))
    for layer in dense_layers(network):
        layer.rounding = True
    twin = network(levels | {"features": [to_float(rows, torch.float32) for rows in levels["features"]]}) * UNIT
    exact = frozen(network)(levels).float() - ZERO
    assert exact.std() > 1 and (twin - exact).abs().mean() < 0.3


@pytest.mark.parametrize("values", SWITCHES, ids=str)
def test_scripted_eager_portable_and_tiled_give_the_same_bytes(values, monkeypatch):
    config = Config.of(NARROW | values)
    wanted = correction(config, frozen(shaken(config)))
    assert wanted.abs().mean() > 0.01
    assert torch.equal(correction(config, script.script(frozen(shaken(config), portable=True))), wanted)
    monkeypatch.setattr(integer, "tile_rows", lambda _: 77)
    assert torch.equal(correction(config, frozen(shaken(config))), wanted)


def test_training_sees_the_filter_that_is_applied():
    scene = scene_of([ball(time, 15) for time in range(2)])
    terms = terms_of(scene).long()
    taps = torch.randint(256, (len(terms), 2, terms.shape[2]), generator=torch.Generator().manual_seed(0))
    wanted = ((taps[:, [0, 1, 1]] - ZERO) * terms).sum(2) + 2 ** (TAP_BITS - 1) >> TAP_BITS
    assert torch.equal(filtered(scene, taps.flatten(1).byte()).long(), wanted)


def test_a_fade_is_matched_in_gain_as_well_as_offset():
    cloud = ball(0, 30)
    faded = cloud.with_colours(np.rint(0.5 * cloud.colours + 20))
    moved = scene_of([cloud, faded], config=Config(motion=False)).differences[
        :, rows_of(Config(motion=False)).index((1, 1))
    ]
    assert (moved[:, 3] > 0).float().mean() > 0.99 and moved[:, :3].abs().float().mean() < 1.2 * ONE


def test_the_guard_keeps_small_corrections_and_bounds_large_ones():
    scene = scene_of([ball(0, 20)], qp=22)  # a step of 8 levels
    noise = torch.randint(-ONE // 2, ONE // 2, (len(scene.tree), 3), generator=torch.Generator().manual_seed(0)).short()
    assert (bounded(scene, noise) - noise).abs().max() <= 1
    for large in (100 * noise, torch.full_like(noise, 30 * ONE)):
        assert 0 < bounded(scene, large).float().square().mean().sqrt() < 4.1 * ONE


def test_each_slice_is_filtered_at_its_own_qp_on_its_own_tree():
    config, cloud = Config.of(NARROW), ball(0, 25)
    pipeline = Pipeline(store.driver_for(config, frozen(shaken(config)), CPU), 1)
    half = len(cloud.rows) // 2
    pieces = [(slice(half), 40, (0, 0, 0)), (slice(half, None), 25, (5, 3, 1))]

    def run(chosen):
        slices = [SliceInfo(len(cloud.rows[rows]), (qp,), (qp,), Transform.RAHT, False, at) for rows, qp, at in chosen]
        rows = np.concatenate([np.arange(len(cloud.rows))[rows] for rows, *_ in chosen])
        frame = DecodedFrame.of_rgb(cloud.positions[rows], cloud.colours[rows], 255, SideInfo(tuple(slices), 1), None)
        return (pipeline.push(frame) + pipeline.flush())[0].colours

    together = run(pieces)
    assert (together != cloud.colours).any()
    np.testing.assert_array_equal(together, np.concatenate([run([piece]) for piece in pieces]))


@pytest.mark.parametrize(("layers", "wanted"), [((10, 20, 36), 36), ((*[40] * 7, 20, 99), 35)])
def test_the_layers_that_code_the_finest_levels_decide_the_qp(layers, wanted):
    frame = host_frame(ball(0, 50), 0)  # seven levels deep
    side = replace(frame, slices=(replace(frame.slices[0], luma_qps=layers),)).decoded().side
    assert nominal_qps(side.largest) == (wanted, 40)
