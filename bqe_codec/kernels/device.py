"""Choosing the device and the threads."""

import os
import threading
from collections.abc import Callable
from typing import Any

import torch

from bqe_codec.errors import BqeError
from bqe_codec.kernels.cores import choose_threads

__all__ = ["choose_device", "choose_threads", "use_threads", "with_room"]

_setting_threads = threading.Lock()
os.register_at_fork(  # a child would wait for ever on a lock that another thread held
    before=_setting_threads.acquire, after_in_parent=_setting_threads.release, after_in_child=_setting_threads.release
)


def choose_device(name: str | None) -> torch.device:
    """The named device, or CUDA where there is one. A GPU gets its index, since each thread has its own current one."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = str(name).partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdecimal())):
        raise BqeError(f"device {name!r} is unknown: use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise BqeError(
            f"device {name} is not available: torch {torch.__version__} sees {torch.cuda.device_count()} GPUs"
        )
    if kind == "cpu":
        return torch.device("cpu")
    if not colon and torch.cuda.is_initialized():  # before that it is 0, and asking would start CUDA
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cuda", int(index or 0))


def with_room(device: torch.device, size: int) -> torch.device:
    """`device`, or the CPU if it is a GPU without `size` bytes to spare."""
    if device.type != "cuda":
        return device
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return device if size < torch.cuda.mem_get_info(device)[0] + cached else torch.device("cpu")


def use_threads(count: int) -> None:
    """Set the calling thread's share of the cores, and no other thread's.

    torch also makes the last count that it was given the default of new threads, so a new thread puts that back.
    """
    with _setting_threads:
        if torch.get_num_threads() != count:
            default = _on_new_thread(torch.get_num_threads)
            torch.set_num_threads(count)
            _on_new_thread(lambda: torch.set_num_threads(default))


def _on_new_thread(function: Callable[[], Any]) -> Any:
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]
