"""Add the stored streams that a new format version needs: `python tools/make_test_streams.py TMC13 GESTM`.

Existing streams are never rewritten, since every later release must decode them to the same frames.
"""

import json
import sys
import tempfile
from pathlib import Path

from bqe_codec.frames.synthetic import ball
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.encoder import stage
from bqe_codec.hosts.modes import Encoding, encode_staged
from bqe_codec.inloop.settings import TOOLS
from bqe_codec.stream.loop import VERSION

DATA = Path(__file__).parent.parent / "tests" / "data"


def main(tmc13: Codec, gestm: Codec) -> None:
    coding, index = condition("c1-inter").with_options({"randomAccessPeriod": 4}), DATA / "streams.json"
    slices = coding.with_options({"sliceMaxPoints": 5000, "sliceMinPoints": 2000})
    jobs = {
        "tmc13-plain.bin": Encoding(tmc13, coding, 40),
        f"tmc13-in-loop-{VERSION}.bin": Encoding(tmc13, coding, 34, "in-loop", tools=TOOLS, always_signal=True),
        f"tmc13-in-loop-slices-{VERSION}.bin": Encoding(tmc13, slices, 24, "in-loop", always_signal=True),
        f"gestm-in-loop-{VERSION}.bin": Encoding(gestm, coding, 34, "in-loop", always_signal=True),
    }
    md5s = json.loads(index.read_text()) if index.exists() else {}
    for name, job in jobs.items():
        if name not in md5s:
            with tempfile.TemporaryDirectory() as folder:
                coded = encode_staged(job, stage(((t, ball(t, 30)) for t in range(6)), Path(folder), job.codec), False)
                (DATA / name).write_bytes(coded.stream.read_bytes())
                md5s[name] = coded.md5s
    index.write_text(json.dumps(md5s, indent=1) + "\n")


if __name__ == "__main__":
    main(*map(Codec.at, sys.argv[1:3]))
