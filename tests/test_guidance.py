"""Guided mode: its strengths, its updates, and both on the real codecs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bqe_codec import BqeError
from bqe_codec.frames.colour import ColourSpace
from bqe_codec.frames.ply import Cloud, read_ply
from bqe_codec.hosts.guide_fit import FrameFit, fit_period
from bqe_codec.hosts.guide_updates import stretches
from bqe_codec.metrics.psnr import errors
from bqe_codec.metrics.targets import wanted_colours
from bqe_codec.postfilter.default2.crops import Cropper
from bqe_codec.postfilter.default2.tuning import Tuner
from bqe_codec.postfilter.guidance import Guidance, Steering, blend
from bqe_codec.postfilter.pipeline import Pipeline
from bqe_codec.postfilter.store import load_model
from bqe_codec.stream.guide import BLIND, Activation, Guide, read_guide
from bqe_codec.stream.units import SPS, read_units, survey
from bqe_codec.stream.update import Update
from tests.filter_digest import host_frame
from tests.helpers import enhance_all, gain, write_frames

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def fits(clip, enhancer):
    """Frames whose filter output is good, too strong, and harmful."""
    source, decoded, _ = clip
    filtered = enhance_all(enhancer, decoded[:3])

    def fit(index, scale):
        plain = decoded[index].colours
        output = (plain + scale * (filtered[index].astype(int) - plain)).clip(0, 255).astype(np.uint8)
        return FrameFit(
            lambda s: errors(source[index], decoded[index].with_colours(blend(plain, output, s, ColourSpace.rgb())))
        )

    return fit(0, 1), fit(1, 4), fit(2, -1)


def test_guidance_never_lets_a_frame_lose_even_when_bytes_are_dear(fits):
    activation = fit_period(list(fits), bytes_per_frame=1, always=False)
    for place, fit in enumerate(fits):
        assert (fit.errors(activation.exceptions.get(place, activation.strengths)) <= fit.errors((0, 0, 0))).all()


def test_guidance_is_sent_only_where_it_pays(fits):
    assert fit_period([fits[0]], bytes_per_frame=100, always=False) is None
    assert fit_period([fits[1]], bytes_per_frame=10**6, always=False).strengths[0] in (2, 3)


def test_luma_alone_leaves_chroma_exactly_even_where_colours_would_clip():
    rng = np.random.default_rng(0)
    plain = rng.choice(np.uint8([0, 1, 90, 254, 255]), (500, 3))
    filtered = (plain + rng.integers(-6, 7, plain.shape)).clip(0, 255).astype(np.uint8)
    first, second = (blend(plain, filtered, (8, 0, 0), ColourSpace.rgb(), v).astype(int) - plain for v in (1, 2))
    assert np.ptp(first, axis=1).any() and second.any() and not np.ptp(second, axis=1).any()


def test_luma_keeps_its_gain_where_chroma_would_lose(clip):
    source, rng = clip[0][0], np.random.default_rng(0)
    plain = (source.colours + rng.integers(-9, 10, (len(source.rows), 1))).clip(0, 255).astype(np.uint8)
    filtered = (source.colours + rng.integers(-2, 3, plain.shape)).clip(0, 255).astype(np.uint8)
    fit = FrameFit(lambda s: errors(source, source.with_colours(blend(plain, filtered, s, ColourSpace.rgb()))))
    assert fit.made_safe(BLIND) == (8, 0, 0)


def test_a_decoder_that_missed_an_update_does_without():
    update, reuse = Update.of(1, {0: 1}), Guide(0xABCD, Activation(1, BLIND, updated=True))
    guidance, seen = Guidance(), []
    for guide in (reuse, replace(reuse, update=update), Guide(0xABCD, Activation(1, BLIND)), reuse):
        guidance.read(guide)
        seen.append(guidance.next_frame("abcd").update)
    assert seen == [None, update, None, update]


@pytest.mark.parametrize(("model", "cause"), [("small", "changes bias 99999"), ("default-1", "only an integer model")])
def test_an_update_that_does_not_fit_the_model_is_refused(clip, model, cause):
    pipeline = Pipeline(load_model(model).driver(CPU), 1, 0)
    with pytest.raises(BqeError, match=cause):
        pipeline.push(host_frame(clip[1][0], 0).decoded(), Steering(update=Update.of(1, {99999: 1})))


def test_stretches_are_whole_periods_and_none_is_left_short():
    assert stretches({4, 5}) == [range(5)]
    assert stretches({*range(8, 100, 8), 100}) == [range(32), range(32, 64), range(64, 100)]


def test_an_update_gains_in_integers_is_reused_and_shrinks_to_nothing(clip):
    model, sources, decoded = load_model("small"), clip[0][:2], clip[1][:2]
    frames = [host_frame(cloud, number, qp=22).decoded() for number, cloud in enumerate(decoded)]  # too fine a QP
    cropper, tuner, pipeline = Cropper(model.config), Tuner(model), Pipeline(model.driver(CPU), 1)
    for frame, cloud, source in zip(frames, decoded, sources, strict=True):
        cropper.push(frame, wanted_colours((source.positions, source.colours), cloud.positions), 9)
    crops = cropper.flush()
    update = tuner.fit(crops, 30, 1e-5, None)

    def luma_gain(steering):
        done = [result for frame in frames for result in pipeline.push(frame, steering)] + pipeline.flush()
        return np.mean(
            [gain(*pair, d.colours[:, [2, 0, 1]])[0] for *pair, d in zip(sources, decoded, done, strict=True)]
        )

    assert luma_gain(Steering(update=update)) > luma_gain(Steering()) + 0.05
    assert tuner.fit(crops, 3, 1, update) == update and tuner.fit(crops, 3, 1, None) is None


def test_a_stream_carries_one_update_and_plays_from_a_later_period(bqe, codec, clip, tmp_path):
    rng, sources = np.random.default_rng(0), clip[0][:4]
    grain = rng.normal(0, 12, (4096, 1))  # fixed to the surface, as no training clip has it
    sources = [
        Cloud.of(c.positions, (c.colours + grain[c.positions.astype(int) // 2 @ (1, 61, 977) % 4096]).clip(0, 255))
        for c in sources[:1]
    ] * 4
    frames, stream, shared = write_frames(tmp_path / "in", sources), tmp_path / "s.bin", ("--codec", codec.path)
    coding = ("--qp", 28, "--mode", "guided", "--model", "small", "--option", "randomAccessPeriod=2")
    bqe("encode", frames, "-o", stream, *coding, *shared)
    first, second = map(read_guide, survey(stream).user_data)
    assert first.update and second.activation.updated and not second.update
    bqe("decode", stream, "-o", tmp_path / "guided", *shared)
    bqe("decode", stream, "-o", tmp_path / "plain", "--no-enhance", *shared)
    for index, source in enumerate(sources):
        plain, guided = (read_ply(tmp_path / name / f"{index:04d}.ply") for name in ("plain", "guided"))
        assert (errors(source, guided) <= errors(source, plain)).all()
    units = list(read_units(stream))
    start = [index for index, unit in enumerate(units) if unit.type == SPS][2]
    stream.write_bytes(b"".join(map(bytes, units[start:])))
    assert "2 frames" in bqe("decode", stream, "-o", tmp_path / "later", *shared)
