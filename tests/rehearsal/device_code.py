"""Runs what LLVM made for the GPU on the host: the optimised IR from which the PTX was printed."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from bqe_codec.kernels import cpu, cuda
from bqe_codec.kernels.arguments import addresses
from bqe_codec.kernels.cache import cached
from bqe_codec.kernels.kernel import Kernel
from bqe_codec.kernels.sources import source_digest

_SOURCES = source_digest(__name__)
_origins, _engines = {}, []

# One GPU thread. It reads as many bytes as the PTX declares for the parameter.
_THREAD = """
define void @thread(i32 %block, i32 %thread, ptr %parameter) {{
  %words = load [{words} x i64], ptr %parameter, align 1
  call void @{name}(i32 %block, i32 %thread, [{words} x i64] %words)
  ret void
}}
"""


def watch_kernels():
    """Note the kernel and the types behind each PTX text."""
    ptx = Kernel.ptx

    def noted(kernel, types):
        _origins[code := ptx(kernel, types)] = kernel, types
        return code

    Kernel.ptx = noted


def _assemble(ptx):
    """NVIDIA's own check of the PTX, where its compiler is installed."""
    if shutil.which("nvcc"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_bytes(ptx)
            subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "kernel.ptx"], cwd=folder, check=True)


def _for_host(ptx):
    _assemble(ptx)
    kernel, types = _origins[ptx]
    (size,) = re.findall(rb"\.param \.align 8 \.b8 \w+\[(\d+)\]", ptx)
    text = str(cuda.device_ir(kernel.name, kernel.ir(types), addresses(types)))
    text = re.sub(r"ptx_kernel (void @\w+\()", r"\1i32 %ctaid, i32 %tid, ", text)
    text = re.sub(r"= .*call .*@llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\).*", r"= add i32 %\1, 0", text)
    text = re.sub(r"(?m)^(target |declare .*@llvm\.nvvm\.).*", "", text)
    machine, module = (
        cpu.machine(),
        cpu.llvm.parse_assembly(text + _THREAD.format(name=kernel.name, words=int(size) // 8)),
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return machine.emit_object(module)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def translate(ptx):
    code = cached(f"{_origins[ptx][0].name}-rehearsal", (ptx, cpu.target(), _SOURCES), lambda: _for_host(ptx))
    _engines.append(cpu.link(code))
    return _engines[-1].get_function_address("thread")
