"""Drives the plugin through its C interface from this process, as a codec would. For `bqe demo` and `bqe doctor`."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.ply import Cloud
from bqe_codec.plugin.environment import ABI_VERSION, FilterSettings, plugin_path
from bqe_codec.plugin.headers import new_struct, struct


class _Api(ctypes.Structure):
    """The start of `bqe_api`: the post-loop calls."""

    _fields_ = (
        ("version", c_int32),
        ("size", c_int32),
        ("error", CFUNCTYPE(c_char_p)),
        ("open", CFUNCTYPE(c_int)),
        ("close", CFUNCTYPE(c_int)),
        ("push", CFUNCTYPE(c_int, POINTER(struct("bqe_frame")))),
        ("pull", CFUNCTYPE(c_int, POINTER(struct("bqe_points")))),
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
    """The frames describe no slices, so they are enhanced blind."""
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
            side = new_struct("bqe_side_info", number=number, axis_order=1, bit_depth=8)
            addresses = {
                "positions": positions.ctypes.data,
                "coded": colours.ctypes.data,
                "output": colours.ctypes.data,
            }
            check(api.push(new_struct("bqe_frame", points=len(colours), side_info=ctypes.addressof(side), **addresses)))
        check(api.flush())
        if not all(check(api.pull(new_struct("bqe_points"))) for _ in buffers):
            raise BqeError("the plugin kept frames after the flush")
    finally:
        api.close()
    return [cloud.with_colours(colours[:, [2, 0, 1]]) for cloud, (_, colours) in zip(clouds, buffers, strict=True)]
