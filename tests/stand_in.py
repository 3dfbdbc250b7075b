"""Scripts for native/stand_in_host.cpp."""

import os
import subprocess
from collections import namedtuple

import numpy as np

OUTPUT, UNIT, REFERENCE, SLICE = range(4)
Record = namedtuple("Record", "kind number positions colours payload")


def frame(positions, colours, number=0, kind=OUTPUT, axes=1, matrix=0, depth=8, fraction=0, qp=40):
    header = np.array([kind, len(positions), number, axes, matrix, depth, fraction, qp, colours is not None], "i4")
    return (
        header.tobytes()
        + positions.astype("i4").tobytes()
        + (b"" if colours is None else colours.astype("u2").tobytes())
    )


def unit(kind, payload):
    return np.array([UNIT, len(payload), kind, 0, 0, 0, 0, 0, 0], "i4").tobytes() + payload


def run(host, folder, script, variables, *arguments):
    """The finished process, and the records that it wrote."""
    (folder / "script").write_bytes(b"".join(script))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BQE_")} | variables
    done = subprocess.run(
        [host, "script", "out", *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    records = []
    with (folder / "out").open("rb") as file:
        while len(header := np.fromfile(file, "i4", 9)):
            kind, size, number = header[:3].tolist()
            if kind == UNIT:
                records.append(Record(kind, number, None, None, file.read(size)))
            else:
                positions, colours = (
                    np.fromfile(file, t, 3 * n).reshape(-1, 3) for t, n in (("i4", size), ("u2", size * header[8]))
                )
                records.append(Record(kind, number, positions, colours, None))
    return done, records
