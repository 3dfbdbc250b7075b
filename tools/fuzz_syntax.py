"""A bounded, coverage-guided fuzzing run of the stream parsers: `python tools/fuzz_syntax.py -max_total_time=30`.

Needs `pip install atheris`. Any exception but a `BqeError` is a finding, and so is a unit that does not write back
to the bytes that it was read from.
"""

import contextlib
import sys

import atheris

with atheris.instrument_imports(include=["bqe_codec.stream"]):
    from bqe_codec.errors import BqeError
    from bqe_codec.stream import guide, loop, units


def one_input(data: bytes) -> None:
    with contextlib.suppress(BqeError):
        found = guide.read_guide(unit := units.Unit(units.USER_DATA, guide.OID + data))
        assert found and guide.write_guide(found) == unit
    with contextlib.suppress(BqeError):
        assert loop.write_message(loop.read_message(unit := units.Unit(units.LOOP, data))) == unit
    with contextlib.suppress(BqeError):
        units.survey_units(units.Unit(part[0] % 15, part[1:]) for part in data.split(b"\xff") if part)


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
