"""Data units, guidance and in-loop messages."""

import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bqe_codec import BqeError
from bqe_codec.frames.colour import ColourSpace
from bqe_codec.hosts.guide_fit import FrameFit, fit_period
from bqe_codec.hosts.guided_mode import period_ends
from bqe_codec.metrics.psnr import errors
from bqe_codec.postfilter.guidance import Guidance, blend
from bqe_codec.stream import units
from bqe_codec.stream.bits import BitWriter
from bqe_codec.stream.guide import OID, Activation, Guide, read_guide, write_guide
from bqe_codec.stream.loop import Checksum, Period, Slice, Switch, read_message, write_message
from bqe_codec.stream.units import Unit, read_units, survey
from tests.conftest import DATA
from tests.helpers import enhance_all

STREAM = DATA / "tmc13-plain.bin"
strengths = st.tuples(*[st.integers(0, 15)] * 3)
activations = st.integers(1, 500).flatmap(
    lambda n: st.builds(Activation, st.just(n), strengths, st.dictionaries(st.integers(0, n - 1), strengths))
)
guides = st.builds(Guide, st.none() | st.integers(0, 65535), st.none() | activations)
refinements = st.dictionaries(st.integers(0, 10**6), st.tuples(*[st.integers(-64, 64)] * 3))
messages = st.one_of(
    st.builds(Period, st.booleans(), st.booleans(), st.integers(0, 255), st.integers(0, 65535)),
    st.builds(Slice, st.just(True), st.integers(4, 7), refinements.map(lambda d: tuple((k, *d[k]) for k in sorted(d)))),
    st.just(Slice(False)),
    st.builds(Switch, st.booleans()),
    st.builds(Checksum, st.integers(0, 2**22 - 1)),
)


@given(guides, messages)
def test_units_round_trip_and_refuse_any_other_length(guide, message):
    for value, unit, read, start in (
        (guide, write_guide(guide), read_guide, len(OID)),
        (message, write_message(message), read_message, 0),
    ):
        assert read(unit) == value
        for payload in (unit.payload + b"\0", *(unit.payload[:end] for end in range(start, len(unit.payload)))):
            with pytest.raises(BqeError):
                read(Unit(unit.type, payload))


@settings(max_examples=400)
@given(st.binary(max_size=12))
def test_any_bytes_are_refused_or_mean_exactly_themselves(data):
    with contextlib.suppress(BqeError):
        assert write_guide(read_guide(unit := Unit(units.USER_DATA, OID + data))) == unit
    with contextlib.suppress(BqeError):
        assert write_message(read_message(unit := Unit(units.LOOP, data))) == unit


def test_the_bytes_are_those_of_the_specification():
    assert bytes(write_guide(Guide(0xABCD, Activation(32, (7, 8, 4))))).hex() == "090000000a038837421eaf34105e10"
    assert read_guide(Unit(units.USER_DATA, b"\x01\x2a someone else's")) is None
    with pytest.raises(BqeError, match="version 2"):
        read_guide(Unit(units.USER_DATA, OID + b"\x20"))
    with pytest.raises(BqeError, match="not described"):
        Guidance().read(Guide(None, Activation(1, (8, 8, 8))))


def test_a_survey_counts_frames_and_bytes():
    found = survey(STREAM)
    assert (len(found.frames), found.total_bytes, found.side_bytes) == (6, STREAM.stat().st_size, 0)
    assert found.attribute_bytes == sum(len(unit.payload) for unit in read_units(STREAM) if unit.type == 4)


def coded(counters, width=3, tags=(0,)):
    """The headers of a stream without attributes, in which frame n has n + 1 points in each tile."""
    sps = BitWriter()
    for value, bits in ((0, 36), (width, 5), (6, 5)):
        sps.write(value, bits)
    yield from (Unit(units.SPS, bytes(sps)), Unit(units.GPS, b"\0"))
    for counter, tag in itertools.product(counters, tags):
        header = BitWriter()
        for value, bits in ((1, 8), (tag, 6), (counter % 2**width, width)):
            header.write(value, bits)
        yield Unit(units.GEOMETRY, bytes(header) + counter.to_bytes(3, "big"))


def test_slice_ids_restart_in_each_tile():
    assert [frame.points for frame in units.survey_units(coded(range(3), 1, (0, 1))).frames] == [2, 4, 6]


def test_bi_predicted_frames_are_in_output_order_and_guided_in_runs_that_a_unit_can_start():
    frames = units.survey_units(coded([0, 3, 1, 2, 6, 4, 5, 9, 7, 8])).frames
    assert [frame.points for frame in frames] == list(range(1, 11))
    assert period_ends(frames, 3) == {4, 7, 10}
    assert period_ends(units.survey_units(coded(range(10))).frames, 3) == {3, 6, 9, 10}
    with pytest.raises(BqeError, match="missing after frame 1"):
        units.survey_units(coded([0, 3, 1]))


def damaged_streams():
    parts = [bytes(unit) for unit in read_units(STREAM)]  # five for each frame
    whole = b"".join(parts)
    return {
        "is empty": b"",
        "holds no frames": b"".join(parts[:3]),
        "not a G-PCC": b"ply\nformat ascii 1.0\n",
        "runs past the end": whole[:-3],
        "frame 5 is incomplete": b"".join(parts[:-1]),
        "frame 2 is incomplete": b"".join(parts[:13]),
        "a frame is missing": b"".join(parts[:5] + parts[10:]),
        "lacks an attribute unit": b"".join(parts[:4] + parts[5:]),
        "two streams joined": whole + (DATA / "gestm-in-loop-1.bin").read_bytes(),
        "unknown unit type": whole + b"\x77\0\0\0\0",
    }


@pytest.mark.parametrize("cause", damaged_streams())
def test_a_damaged_stream_is_named(cause, tmp_path):
    (path := tmp_path / "s.bin").write_bytes(damaged_streams()[cause])
    with pytest.raises(BqeError, match=f"s.bin: .*{cause}"):
        survey(path)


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
    activation = fit_period(list(fits), 0, bytes_per_frame=1, always=False).activation
    for place, fit in enumerate(fits):
        assert (fit.errors(activation.exceptions.get(place, activation.strengths)) <= fit.errors((0, 0, 0))).all()


def test_guidance_is_sent_only_where_it_pays(fits):
    assert fit_period([fits[0]], 0, bytes_per_frame=100, always=False) is None
    assert fit_period([fits[1]], 0, bytes_per_frame=10**6, always=False).activation.strengths[0] in (2, 3)
