"""Drives the plugin through its C interface from this process, as a codec would. For `bqe demo` and `bqe doctor`."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_int64, c_void_p

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.ply import Cloud
from bqe_codec.plugin.environment import ABI_VERSION, FilterSettings, plugin_path


class _Frame(ctypes.Structure):
    _fields_ = [("points", c_int64), ("positions", c_void_p), ("colours", c_void_p)] + [  # type: ignore[assignment]
        (name, c_int32) for name in ("number", "axis_order", "matrix", "bit_depth", "fraction_bits", "qp", "lossless")
    ]


class _Api(ctypes.Structure):
    """The start of `bqe_api`: the post-loop calls."""

    _fields_ = (
        ("version", c_int32),
        ("error", CFUNCTYPE(c_char_p)),
        ("open", CFUNCTYPE(c_int)),
        ("close", CFUNCTYPE(c_int)),
        ("push", CFUNCTYPE(c_int, POINTER(_Frame))),
        ("pull", CFUNCTYPE(c_int)),
        ("flush", CFUNCTYPE(c_int)),
    )


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = os.environ.copy()
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


def through_plugin(clouds: list[Cloud], settings: FilterSettings) -> list[Cloud]:
    entry = ctypes.CDLL(str(plugin_path())).bqe_plugin
    entry.restype = POINTER(_Api)
    api = entry().contents
    if api.version != ABI_VERSION:
        raise BqeError(f"the plugin has interface version {api.version}, not {ABI_VERSION}: install the package again")

    def check(result: int) -> int:
        if result < 0:
            raise BqeError(api.error().decode())
        return result

    buffers = [
        (np.array(c.positions, np.int32), np.array(c.colours[:, [1, 2, 0]], np.uint16, order="C")) for c in clouds
    ]
    with _variables(settings.filter_variables()):
        check(api.open())
    try:
        for number, (positions, colours) in enumerate(buffers):
            check(api.push(_Frame(len(colours), positions.ctypes.data, colours.ctypes.data, number, 1, 0, 8)))
        check(api.flush())
        if not all(check(api.pull()) for _ in buffers):
            raise BqeError("the plugin kept frames after the flush")
    finally:
        api.close()
    return [cloud.with_colours(colours[:, [2, 0, 1]]) for cloud, (_, colours) in zip(clouds, buffers, strict=True)]
