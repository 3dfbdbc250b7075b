"""One Numba source for the CPU and CUDA.

A kernel is a function `f(span, ...)` that loops `for i in range(*span)` and writes only what belongs to item `i`,
so that its result cannot depend on how the items are shared out. It is called as `f(count, ...)` with tensors.
"""

import functools
import importlib.util
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch

Array = Any  # a NumPy or CUDA array, as a kernel sees a tensor
wide: Any = np.int64  # what every intermediate value is
Span = tuple[int, ...]  # the arguments of `range`

_LEAST_ITEMS_PER_THREAD = 1024
_CUDA_BLOCK = 128
_SCRATCH = 224
# Kernels allocate nothing, so they need no reference counts on their arrays.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def inline(function: Callable[..., Any]) -> Any:
    """A helper that kernels call."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


@inline
def natural(value: int) -> int:
    """An index that the compiler knows is not negative, so that it need not count from the end."""
    return wide(np.uint32(value))


@inline
def below(value: int, limit: int) -> int:
    """All ones if `value` is below `limit`, or else 0. A comparison would become a branch, too random to predict."""
    return wide(value) - limit >> 63


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256, "bqe-kernel")  # threads start on demand


@functools.cache
def _cuda() -> Any:
    os.environ.setdefault("NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS", "0")  # the octree's top levels are small
    return importlib.import_module("numba.cuda")


def _convert(value: Any, view: Callable[[torch.Tensor], Array]) -> Any:
    if isinstance(value, tuple):
        return tuple(_convert(item, view) for item in value)
    return view(value) if isinstance(value, torch.Tensor) else value


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self.on_cpu = numba.njit(nogil=True, cache=True, **_OPTIONS)(function)

    def __call__(self, count: int, *args: Any) -> None:
        if (device := next(arg.device for arg in args if isinstance(arg, torch.Tensor))).type == "cuda":
            with _cuda().gpus[device.index]:  # torch and Numba share the device's default stream
                arrays = _convert(args, lambda tensor: _cuda().as_cuda_array(tensor, sync=False))
                self.on_cuda[count // _CUDA_BLOCK + 1, _CUDA_BLOCK](count, arrays)
            return
        arrays = _convert(args, torch.Tensor.numpy)
        threads = max(1, min(torch.get_num_threads(), count // _LEAST_ITEMS_PER_THREAD))
        first, *rest = [(count * i // threads, count * (i + 1) // threads) for i in range(threads)]
        others = [_workers().submit(self._run, span, arrays) for span in rest]
        self._run(first, arrays)
        for other in others:
            other.result()

    def _run(self, span: Span, arrays: tuple[Any, ...]) -> None:
        self.on_cpu(span, *arrays)

    @functools.cached_property
    def on_cuda(self) -> Any:
        cuda = _cuda()
        body = cuda.jit(device=True)(self._function)

        def launch(count: int, args: tuple[Any, ...]) -> None:
            body((cuda.grid(1), count, cuda.gridsize(1)), *args)

        return cuda.jit(launch)


class ScratchKernel(Kernel):
    """A kernel `f(span, scratch, ...)`: each thread has `_SCRATCH` int32 values of its own, in its fastest memory."""

    def _run(self, span: Span, arrays: tuple[Any, ...]) -> None:
        self.on_cpu(span, np.empty(_SCRATCH, np.int32), *arrays)

    @functools.cached_property
    def on_cuda(self) -> Any:
        cuda = _cuda()
        body = cuda.jit(device=True)(self._function)

        def launch(count: int, args: tuple[Any, ...]) -> None:
            body((cuda.grid(1), count, cuda.gridsize(1)), cuda.local.array(_SCRATCH, np.int32), *args)

        return cuda.jit(launch)


def geometry_device(device: torch.device) -> torch.device:
    """Where kernels run for a network on `device`: CUDA needs Numba's CUDA target (the `cuda` extra)."""
    if device.type == "cuda" and importlib.util.find_spec("numba_cuda") and _cuda().is_available():
        return device
    return torch.device("cpu")
