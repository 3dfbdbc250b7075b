"""Data units, guidance and in-loop messages."""

import contextlib
import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bqe_codec import BqeError
from bqe_codec.hosts.guided_mode import period_ends
from bqe_codec.postfilter.guidance import Guidance
from bqe_codec.stream import units
from bqe_codec.stream.bits import BitWriter
from bqe_codec.stream.guide import OID, Activation, Guide, read_guide, write_guide
from bqe_codec.stream.loop import Checksum, Period, Slice, Switch, read_message, write_message
from bqe_codec.stream.units import Unit, read_units, survey
from bqe_codec.stream.update import MAX_INDEX, Update
from tests.conftest import DATA

STREAM = DATA / "tmc13-plain.bin"
strengths = st.tuples(*[st.integers(0, 15)] * 3)
activations = st.integers(1, 500).flatmap(
    lambda n: st.builds(Activation, st.just(n), strengths, st.dictionaries(st.integers(0, n - 1), strengths))
)
model_ids = st.none() | st.integers(0, 65535)
levels = st.dictionaries(st.integers(0, MAX_INDEX - 1), st.integers(-15, 15).filter(bool), min_size=1, max_size=9)
guides = st.builds(Guide, model_ids, st.none() | activations, version=st.just(1)) | st.builds(
    Guide,
    model_ids,
    st.none() | st.builds(replace, activations, updated=st.booleans()),
    st.none() | st.builds(Update.of, st.integers(1, 16), levels),
)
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
    first = Guide(0xABCD, Activation(32, (7, 8, 4)), version=1)
    assert bytes(write_guide(first)).hex() == "090000000a038837421eaf34105e10"
    second = Guide(0xABCD, Activation(32, (7, 8, 4), updated=True), Update(3, ((5, 1), (20, -2)), 2))
    assert bytes(write_guide(second)).hex() == "090000000e038837422f579b041784249292a0"
    assert read_guide(Unit(units.USER_DATA, b"\x01\x2a someone else's")) is None
    with pytest.raises(BqeError, match="version 3"):
        read_guide(Unit(units.USER_DATA, OID + b"\x30"))
    with pytest.raises(BqeError, match="not described"):
        Guidance().read(Guide(None, Activation(1, (8, 8, 8))))


@pytest.mark.parametrize("levels", [((0, 16),), ((MAX_INDEX, 1),), tuple((index, 1) for index in range(2**14 + 1))])
def test_an_update_past_its_bounds_is_refused(levels):
    with pytest.raises(BqeError, match="malformed"):
        read_guide(write_guide(Guide(0, None, Update(1, levels, 0))))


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
