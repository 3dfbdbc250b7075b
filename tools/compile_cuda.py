"""Compile every geometry kernel for an H100, without one: `python tools/compile_cuda.py`. Needs the `cuda` extra."""

import gc
from unittest import mock

import torch
from numba import cuda, types

from bqe_codec import Enhancer
from bqe_codec.cli.demo import demo_clip
from bqe_codec.kernels.kernel import Kernel, ScratchKernel

HOPPER = (9, 0)


def main() -> None:
    torch.set_num_threads(1)
    enhancer = Enhancer(device="cpu")
    for cloud in demo_clip()[1]:  # shows each kernel its argument types
        enhancer.push(cloud.positions, cloud.colours)
    enhancer.flush()
    for kernel in [item for item in gc.get_objects() if type(item) in (Kernel, ScratchKernel)]:
        for _, *arguments in kernel.on_cpu.signatures:
            signature = types.void(types.int64, types.Tuple(arguments[isinstance(kernel, ScratchKernel) :]))
            # Numba asks the device for nothing but its compute capability here.
            with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: mock.Mock(compute_capability=HOPPER)):
                ptx, _ = cuda.compile_ptx(kernel.on_cuda.py_func, signature, cc=HOPPER)
            print(f"{kernel.on_cpu.__name__}: {ptx.count(';')} PTX statements")


if __name__ == "__main__":
    main()
