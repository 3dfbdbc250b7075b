"""From a kernel's Python to LLVM IR that suits any processor. Only a process that misses the cache imports Numba."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, register_jitable

from bqe_codec.kernels import lanes_lowering  # noqa: F401
from bqe_codec.kernels.arguments import ArrayType, Scratch, Type

# Kernels allocate nothing, so they need no reference counts on their arrays.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_WORD = ir.IntType(64)

# Numba's calling convention puts the result and the exception first, and returns a status that is 0 for success.
_ITEMS = """
define i32 @items(i64 %begin, i64 %end, ptr %words) alwaysinline {{
  %result = alloca ptr
  %exception = alloca ptr
  %status = call i32 @"{name}"(ptr %result, ptr %exception, i64 %begin, i64 %end, ptr %words)
  ret i32 %status
}}
"""


def portable_ir(function: Callable[..., None], arguments: list[Type], helpers: list[Callable[..., Any]]) -> bytes:
    """A module that defines `i32 items(i64 begin, i64 end, ptr words)`, which returns 0 unless the kernel raised."""
    with global_compiler_lock, _unoptimised():
        for helper in (*helpers, function):
            _register(helper)
        unpack = _unpacker(arguments)

        def items(begin: int, end: int, words: Any) -> None:
            # As 32-bit numbers, the items are known not to be negative indices.
            function((np.int64(np.uint32(begin)), np.int64(np.uint32(end))), *unpack(words))

        signature = (types.int64, types.int64, types.CPointer(types.int64))
        compiled: Any = numba.njit(signature, **_OPTIONS)(items).overloads[signature]
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"{function.__name__} uses a constant array that is too large to compile in")
        return str(compiled.library.get_llvm_str() + _ITEMS.format(name=compiled.fndesc.mangled_name)).encode()


@functools.cache
def _register(function: Callable[..., Any]) -> None:
    register_jitable(forceinline=True, **_OPTIONS)(function)


@contextmanager
def _unoptimised() -> Iterator[None]:
    """Numba would shape the code for this CPU. It has no switch for that but its global one."""
    numba.core.registry.cpu_target.target_context.refresh()  # its first use reads the setting for good
    config: Any = numba.config
    level, config.OPT = config.OPT, type(config.OPT)(0)
    try:
        yield
    finally:
        config.OPT = level


def _numba_type(of: Type) -> Any:
    if isinstance(of, list):
        return types.Tuple([_numba_type(item) for item in of])
    if isinstance(of, ArrayType):
        return types.Array(numba.from_dtype(np.dtype(of.dtype)), of.dimensions, "C" if of.contiguous else "A")
    if isinstance(of, Scratch):
        return types.int32[::1]
    return types.float64 if of is float else types.int64


def _unpacker(arguments: list[Type]) -> Any:
    """The inverse of `arguments.flatten`, for compiled code."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        places = count()

        def word(kind: Any = _WORD) -> Any:
            return builder.load(builder.bitcast(builder.gep(given[0], [_WORD(next(places))]), kind.as_pointer()))

        def value(of: Type) -> Any:
            kind = _numba_type(of)
            if isinstance(of, list):
                return context.make_tuple(builder, kind, [value(item) for item in of])
            if not isinstance(kind, types.Array):
                return word(context.get_value_type(kind))
            element = context.get_data_type(kind.dtype)
            if isinstance(of, Scratch):
                data, shape = cgutils.alloca_once(builder, element, of.size), [_WORD(of.size)]
            else:
                data, shape = word(element.as_pointer()), [word() for _ in range(kind.ndim)]
                shape[-1] = _WORD(of.width) if of.width else shape[-1]
            if kind.layout == "C":
                steps = [functools.reduce(builder.mul, shape[axis + 1 :], _WORD(1)) for axis in range(kind.ndim)]
            else:
                steps = [word() for _ in shape]
            size, array = _WORD(context.get_abi_sizeof(element)), context.make_array(kind)(context, builder)
            strides = [builder.mul(step, size) for step in steps]
            context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
            return array._getvalue()

        return value(arguments)

    return intrinsic(lambda typing, words: (_numba_type(arguments)(words), generate))
