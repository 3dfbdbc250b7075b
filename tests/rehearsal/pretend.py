"""Gives this process a pretend cuda:0. torch must not have been imported yet."""

import contextlib
import ctypes
import importlib.util
import subprocess
import sys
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


def _hide_cuda_kernels(library):
    """A CUDA build would register its own operators. It gets a library of the same name and symbols, all empty."""

    def symbols(which, *paths):
        listed = subprocess.check_output(["nm", "-D", "--format=just-symbols", which, *paths], text=True)
        return set(listed.split())

    def build():
        hidden = symbols("--defined-only", library, *library.parent.glob("libtorch_nvshmem.so"))
        used = symbols("-u", library.with_name("libtorch_python.so")) & hidden
        source = "static long room[64]; extern void* _ZTVN10__cxxabiv117__class_type_infoE[];\n"
        for name in sorted(used):  # importing torch reads types' names, and writes through a function's result
            if name.startswith("_ZTI"):
                source += f'void* {name}[] = {{_ZTVN10__cxxabiv117__class_type_infoE + 2, "{name[4:]}"}};\n'
            else:
                source += f"long* {name}(void) {{ return room; }}\n"
        command = ["g++", "-xc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-", "-o", empty]
        subprocess.run(command, input=source, text=True, check=True)
        return empty.read_bytes()

    with tempfile.TemporaryDirectory() as folder:
        empty = Path(folder, library.name)
        empty.write_bytes(cached("rehearsal-no-cuda", (version("torch"),), build))
        ctypes.CDLL(str(empty))
    ctypes.CDLL(str(library.with_name("libc10_cuda.so")))  # first, so that the backend replaces its device guard

    def without_nccl(name, *_):
        if name == "torch.distributed":  # whose start would call into the empty library
            for start in ("_c10d_init", "_rpc_init", "_dist_autograd_init"):
                vars(sys.modules["torch._C"]).pop(start, None)

    sys.meta_path.insert(0, SimpleNamespace(find_spec=without_nccl))


def capacity():
    """The pretend GPU's memory in bytes, as a `value` that may be set."""
    return ctypes.c_int64.in_dll(libraries.backend, "rehearsal_capacity")


def allocated(device=None):
    return ctypes.c_int64.in_dll(libraries.backend, "rehearsal_allocated").value


def _wait(*_):
    report(b"synchronisation", b"synchronize", 0)


def install():
    root = Path(importlib.util.find_spec("torch").origin).parent
    if (cuda_kernels := root / "lib/libtorch_cuda.so").exists():
        _hide_cuda_kernels(cuda_kernels)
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
