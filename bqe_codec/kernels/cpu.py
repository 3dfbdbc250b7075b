"""Kernels as machine code for this CPU, with their items shared among threads."""

import ctypes
import functools
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from llvmlite import binding as llvm

from bqe_codec.kernels.backend import optimised

_LEAST_ITEMS_PER_THREAD = 1024
_ITEMS = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)  # releases the GIL


@functools.cache
def target() -> tuple[str, str, str]:
    """The triple, the processor and its features. Numba's variables can name others."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else llvm.get_host_cpu_features().flatten())
    return llvm.get_process_triple(), name, features


def machine() -> Any:
    triple, name, features = target()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=3, reloc="pic", codemodel="small")


def compile_ir(source: str) -> bytes:
    """An object file. Kernels choose by occupancy and colour, so LLVM must not turn their choices into branches."""
    processor = machine()
    text = re.sub(r"(?m)= select i1 [^!\n]*$", r"\g<0>, !unpredictable !{}", str(optimised(source, "items", processor)))
    return bytes(processor.emit_object(llvm.parse_assembly(text, llvm.create_context())))


def link(code: bytes) -> Any:
    """The engine that holds the object file `code` in memory, for as long as it lives."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256, "bqe-kernel")  # threads start on demand


os.register_at_fork(after_in_child=_workers.cache_clear)  # the child has none of the threads


def load(name: str, code: bytes) -> Callable[[int, bytes], None]:
    engine = link(code)
    items: Any = _ITEMS(engine.get_function_address("items"))
    items.engine = engine

    def run(count: int, words: bytes) -> None:
        threads = max(1, min(torch.get_num_threads(), count // _LEAST_ITEMS_PER_THREAD))
        ends = [count * (i + 1) // threads for i in range(threads)]
        others = [_workers().submit(items, begin, end, words) for begin, end in zip(ends, ends[1:], strict=False)]
        try:
            status = items(0, ends[0], words)
        finally:  # even on an interrupt, the tensors must outlive the threads that write them
            statuses = [other.result() for other in others]
        if status or any(statuses):
            raise RuntimeError(f"the kernel {name} raised an exception")

    return run
