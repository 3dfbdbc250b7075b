"""One Numba source for the CPU and CUDA.

A kernel is a function `f(span, ...)` that loops `for i in range(*span)` and writes only what belongs to item `i`,
so that its result cannot depend on how the items are shared out. It is called as `f(count, ...)` with tensors of one
device, integers, floats, and tuples of these. It is compiled once for each set of types, and kept on disk.
"""

import os
import threading
from array import array
from collections.abc import Callable
from typing import Any

import llvmlite
import numpy as np
import torch

from bqe_codec.kernels import cpu, cuda
from bqe_codec.kernels.arguments import Scratch, Type, addresses, devices_of, flatten, types_of
from bqe_codec.kernels.cache import cached
from bqe_codec.kernels.sources import source_digest

Array = Any  # a tensor, as a kernel sees it
wide: Any = np.int64  # what every intermediate value is
Span = tuple[int, ...]  # the arguments of `range`

_helpers: list[Callable[..., Any]] = []
_loading = threading.Lock()
os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that kernels call."""
    _helpers.append(function)
    return function


@inline
def natural(value: int) -> int:
    """An index that the compiler knows is not negative, so that it need not count from the end."""
    return wide(np.uint32(value))


@inline
def below(value: int, limit: int) -> int:
    """All ones if `value` is below `limit`, or else 0. A comparison would become a branch, too random to predict."""
    return wide(value) - limit >> 63


@inline
def quotient(value: int, divisor: int) -> int:
    """`value // divisor` for a positive divisor, without the branches on the signs that `//` takes."""
    sign = wide(value) >> 63
    return wide(np.uint64(value ^ sign) // np.uint64(divisor)) ^ sign


class Kernel:
    _leading: list[Type] = []  # what the function takes between its span and the caller's arguments

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self.name = f"{function.__module__.rpartition('.')[2].strip('_')}_{function.__name__.strip('_')}"
        self._identity = (function.__module__, function.__code__.co_firstlineno, function.__qualname__)
        self._sources = source_digest(function.__module__, __name__)
        self._loaded: dict[tuple[Any, ...], Callable[[int, bytes], None]] = {}
        if function.__closure__:
            raise TypeError(f"the kernel {self.name} is a closure, whose values its cache cannot see")

    def __call__(self, count: int, *args: Any) -> None:
        words: list[int] = []
        kinds: list[Any] = []
        flatten(args, words, kinds)
        if count > 0:
            (self._loaded.get(tuple(kinds)) or self._load(kinds))(int(count), array("q", words).tobytes())

    def _load(self, kinds: list[Any]) -> Callable[[int, bytes], None]:
        if len(devices := devices_of(kinds)) != 1:
            raise TypeError(f"the kernel {self.name} needs tensors on one device, not on {len(devices)}")
        index, types = devices.pop(), self._leading + types_of(iter(kinds))
        with _loading:
            if index < 0:
                code = self._cached("cpu", types, cpu.target(), lambda: cpu.compile_ir(self.ir(types)))
                run = cpu.load(self.name, code)
            else:
                run = cuda.load(self.name, self.ptx(types), index)
        return self._loaded.setdefault(tuple(kinds), run)

    def _cached(self, stage: str, types: list[Type], target: object, make: Callable[[], bytes]) -> bytes:
        return cached(f"{self.name}-{stage}", (self._identity, self._sources, types, target), make)

    def ir(self, types: list[Type]) -> str:
        """What both devices' code is made from."""

        def make() -> bytes:
            from bqe_codec.kernels.frontend import portable_ir

            return portable_ir(self._function, types, _helpers)

        return self._cached("ir", types, (llvmlite.__version__, cpu.target()[0]), make).decode()

    def ptx(self, types: list[Type]) -> bytes:
        return self._cached(
            "ptx", types, cuda.TARGET, lambda: cuda.compile_ir(self.name, self.ir(types), addresses(types))
        )


class ScratchKernel(Kernel):
    """A kernel `f(span, scratch, ...)`: each thread has 224 int32 values of its own, in its fastest memory."""

    _leading = [Scratch(224)]


def geometry_device(device: torch.device) -> torch.device:
    """Where kernels run for a network on `device`. ROCm's torch calls its GPUs `cuda` too, but they cannot run PTX."""
    return torch.device("cpu") if torch.version.hip else device
