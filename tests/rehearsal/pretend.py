"""Gives this process a pretend cuda:0. It needs a CPU build of torch, which must not have been imported yet."""

import contextlib
import ctypes
import importlib.util
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

from bqe_codec.kernels.cache import cached
from tests.rehearsal.events import report

libraries = SimpleNamespace()


def _load(name, *flags):
    source = Path(__file__).with_name(f"{name}.cpp")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, f"{name}.so")

        def build():
            subprocess.run(["g++", "-std=c++20", "-shared", "-fPIC", source, "-o", library, *flags], check=True)
            return library.read_bytes()

        library.write_bytes(cached(f"rehearsal-{name}", (source.read_bytes(), flags, version("torch")), build))
        setattr(libraries, name, ctypes.CDLL(str(library)))


def capacity():
    """The pretend GPU's memory in bytes, as a `value` that may be set."""
    return ctypes.c_int64.in_dll(libraries.backend, "rehearsal_capacity")


def allocated(device=None):
    return ctypes.c_int64.in_dll(libraries.backend, "rehearsal_allocated").value


def _wait(*_):
    report(b"synchronisation", b"synchronize", 0)


def install():
    root = Path(importlib.util.find_spec("torch").origin).parent
    _load("backend", f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lc10", "-ltorch_cpu")
    _load("driver", "-O1", "-Wl,-soname,libcuda.so.1")  # the name under which the product finds it

    import torch

    from tests.rehearsal.device_code import translate, watch_kernels

    libraries.backend.rehearsal_connect(report)
    libraries.driver.rehearsal_connect(translate, report)
    watch_kernels()
    stream = ctypes.c_void_p.in_dll(libraries.driver, "rehearsal_stream").value
    torch._C._cuda_getCurrentRawStream = lambda index: stream

    def current(device=None):
        return SimpleNamespace(cuda_stream=stream, synchronize=_wait)

    vars(torch.cuda).update(
        _lazy_init=lambda: None,
        is_available=lambda: True,
        is_initialized=lambda: True,
        is_bf16_supported=lambda including_emulation=True: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda device=None: "a pretend GPU",
        memory_allocated=allocated,
        memory_reserved=allocated,
        mem_get_info=lambda device=None: (capacity().value - allocated(), capacity().value),
        empty_cache=lambda: None,
        synchronize=_wait,
        current_stream=current,
        Stream=current,
        stream=contextlib.nullcontext,
        Event=lambda **_: SimpleNamespace(record=lambda stream=None: None, query=lambda: True, synchronize=_wait),
    )
