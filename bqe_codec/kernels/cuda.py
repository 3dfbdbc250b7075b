"""Kernels as PTX, launched through the CUDA driver on torch's current stream, with one thread for each item."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any

import torch
from llvmlite import binding as llvm

from bqe_codec.errors import BqeError
from bqe_codec.kernels.backend import optimised

# The driver compiles PTX for its own GPU, which may be this one or any later, and caches the result.
TARGET = ("nvptx64-nvidia-cuda", "sm_52")
BLOCK_THREADS = 128
_OUT_OF_MEMORY = 2

# As cuda.h declares them. Each returns 0 for success.
_PROTOTYPES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    # The function, the grid's and the block's sizes, shared memory, the stream, the parameters, and extra options.
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_char_p), c_void_p],
}

# The kernel's one parameter is an array of words: the number of items, then the arguments.
_ENTRY = """
define ptx_kernel void @{name}([{size} x i64] %given) {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, {threads}
  %index = add i32 %first, %thread
  %bounded = and i32 %index, 2147483647  ; shows that the kernel's loop runs once
  %item = zext i32 %bounded to i64
  %next = add i64 %item, 1
  %count = extractvalue [{size} x i64] %given, 0
  %words = alloca [{size} x i64]
  %wanted = icmp slt i64 %item, %count
  br i1 %wanted, label %run, label %done
run:{stores}
  call i32 @items(i64 %item, i64 %next, ptr %words)
  br label %done
done:
  ret void
}}
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
"""
_WORD = """
  %word{i} = extractvalue [{size} x i64] %given, {place}
  %at{i} = getelementptr i64, ptr %words, i64 {i}"""
_NUMBER = """
  store i64 %word{i}, ptr %at{i}"""
_ADDRESS = """
  %global{i} = inttoptr i64 %word{i} to ptr addrspace(1)
  %address{i} = addrspacecast ptr addrspace(1) %global{i} to ptr
  store ptr %address{i}, ptr %at{i}"""

# A GPU has no C library. These functions of it are single instructions, which round as the CPU's do.
_EXACT = ("sqrt", "floor", "ceil", "trunc", "rint", "fabs")
_INEXACT = (
    "llvm.exp",
    "llvm.log",
    "llvm.pow",
    "llvm.sin",
    "llvm.cos",
    "llvm.tan",
    "llvm.asin",
    "llvm.acos",
    "llvm.atan",
)
_MATHS = """
define {kind} @{name}({kind} %x) alwaysinline {{
  %y = call {kind} @llvm.{function}.{suffix}({kind} %x)
  ret {kind} %y
}}
"""


def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TARGET[0]).create_target_machine(TARGET[1], opt=3, codemodel="default")


def device_ir(name: str, source: str, addresses: list[bool]) -> Any:
    """The optimised module of the kernel `name`, around the `items` in `source`."""
    size = len(addresses) + 1
    stores = "".join(
        (_WORD + (_ADDRESS if address else _NUMBER)).format(i=i, place=i + 1, size=size)
        for i, address in enumerate(addresses)
    )
    module = llvm.parse_assembly(source + _ENTRY.format(name=name, size=size, threads=BLOCK_THREADS, stores=stores))
    for function in _EXACT:
        for called, kind, suffix in ((function, "double", "f64"), (f"{function}f", "float", "f32")):
            module.link_in(llvm.parse_assembly(_MATHS.format(name=called, function=function, kind=kind, suffix=suffix)))
    module = optimised(str(module), name, _machine())
    for called in (function.name for function in module.functions if function.is_declaration):
        if not called.startswith("llvm.") or called.startswith(_INEXACT):
            raise TypeError(f"the kernel {name} calls {called}, which CUDA does not compute as the CPU does")
    return module


def compile_ir(name: str, source: str, addresses: list[bool]) -> bytes:
    """PTX."""
    return str(_machine().emit_assembly(device_ir(name, source, addresses))).encode()


@functools.cache
def _driver() -> Any:
    library = ctypes.PyDLL("libcuda.so.1")  # keeps the GIL: a call takes less time than getting it back would
    for name, arguments in _PROTOTYPES.items():
        getattr(library, name).argtypes = arguments
    return library


def _check(status: int, doing: str) -> None:
    if status:
        _driver().cuGetErrorString(status, byref(text := c_char_p()))
        kind = torch.OutOfMemoryError if status == _OUT_OF_MEMORY else BqeError
        raise kind(f"CUDA error {status} {doing}: {(text.value or b'unknown').decode()}")


@functools.cache
def _context(index: int) -> c_void_p:
    """The GPU's primary context, which is the one that torch uses."""
    device, context, doing = c_int(), c_void_p(), f"opening cuda:{index}"
    _check(_driver().cuInit(0), doing)
    _check(_driver().cuDeviceGet(byref(device), index), doing)
    _check(_driver().cuDevicePrimaryCtxRetain(byref(context), device), doing)
    return context


def load(name: str, code: bytes, index: int) -> Callable[[int, bytes], None]:
    """The context is pushed for each call, since a thread may have another GPU's, or none yet."""
    cuda, context, module, function = _driver(), _context(index), c_void_p(), c_void_p()
    push, pop, popped = cuda.cuCtxPushCurrent_v2, cuda.cuCtxPopCurrent_v2, byref(c_void_p())
    _check(push(context), f"loading {name}")
    try:
        _check(cuda.cuModuleLoadData(byref(module), code), f"loading {name}")
        _check(cuda.cuModuleGetFunction(byref(function), module, name.encode()), f"loading {name}")
    finally:
        pop(popped)
    launch, current_stream, doing = cuda.cuLaunchKernel, torch._C._cuda_getCurrentRawStream, f"launching {name}"

    def run(count: int, words: bytes) -> None:
        blocks, stream = -(-count // BLOCK_THREADS), current_stream(index)
        parameter = c_char_p(count.to_bytes(8, "little") + words)
        _check(push(context), doing)
        try:
            _check(launch(function, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, byref(parameter), None), doing)
        finally:
            pop(popped)

    return run
