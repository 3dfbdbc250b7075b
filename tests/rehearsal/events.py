"""What the pretend GPU was asked to do."""

import ctypes
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager

_listening = []


class Events:
    """The kinds are `launch`, `operator`, `upload`, `download` and `synchronisation`."""

    def __init__(self):
        self.places = defaultdict(Counter)  # for each kind, how often each line of the product caused it
        self.bytes = Counter()

    def __getitem__(self, kind):
        return self.places[kind].total()

    def __str__(self):
        lines = []
        for kind, places in sorted(self.places.items()):
            lines.append(f"{kind}: {self[kind]}" + (f", {self.bytes[kind]} bytes" if self.bytes[kind] else ""))
            lines += [f"  {count:5} {place}" for place, count in places.most_common(20)]
        return "\n".join(lines)


@contextmanager
def counting():
    """The events of all threads."""
    _listening.append(events := Events())
    try:
        yield events
    finally:
        _listening.remove(events)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64)
def report(kind, name, size):
    place, frame = "", sys._getframe()
    while _listening and frame and not place:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("bqe_codec.") and not module.startswith("bqe_codec.kernels."):
            place = f"{module}:{frame.f_lineno}"
        frame = frame.f_back
    for events in _listening:
        events.places[kind.decode()][f"{name.decode()} {place}"] += 1
        events.bytes[kind.decode()] += size
