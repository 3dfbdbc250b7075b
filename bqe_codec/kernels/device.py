"""Choosing the device and the threads."""

import os

import torch

from bqe_codec.errors import BqeError


def choose_device(name: str | None) -> torch.device:
    """The named device, or CUDA where there is one."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, colon, index = str(name).partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdecimal())):
        raise BqeError(f"device {name!r} is unknown: use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise BqeError(
            f"device {name} is not available: torch {torch.__version__} sees {torch.cuda.device_count()} GPUs"
        )
    return torch.device(str(name))


def with_room(device: torch.device, size: int) -> torch.device:
    """`device`, or the CPU if it is a GPU without `size` bytes to spare."""
    if device.type != "cuda":
        return device
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return device if size < torch.cuda.mem_get_info(device)[0] + cached else torch.device("cpu")


def choose_threads(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise BqeError(f"threads must be at least 1, not {threads}")
    return threads or len(os.sched_getaffinity(0))


def use_threads(count: int) -> None:
    """Set the calling thread's share of the cores."""
    torch.get_num_threads()  # makes torch apply its default now, not later over ours
    torch.set_num_threads(count)
