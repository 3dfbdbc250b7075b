"""The hook's files, and the layouts of the structs that `bqe_abi.h` declares."""

import ctypes
import functools
import re
from importlib import resources
from pathlib import Path
from typing import Any

_SCALARS = {"int32_t": ctypes.c_int32, "int64_t": ctypes.c_int64, "double": ctypes.c_double}


def shipped(name: str) -> bytes:
    """A file of `patches/`, which lies inside the installed package and beside it in a source tree."""
    inside = resources.files("bqe_codec") / "patches" / name
    return inside.read_bytes() if inside.is_file() else (Path(__file__).parents[2] / "patches" / name).read_bytes()


@functools.cache
def struct(name: str) -> Any:
    """The ctypes class of a struct whose fields are numbers, arrays of them, or pointers, one to a line."""
    body = shipped("bqe_abi.h").decode().partition(f"typedef struct {name} {{")[2].partition("}")[0]
    fields: list[tuple[str, Any]] = []
    for kind, pointer, field, length in re.findall(
        r"^  (?:const )?(\w+)(\*?) (\w+)(?:\[(\d+)\])?;", body, re.MULTILINE
    ):
        scalar: Any = ctypes.c_void_p if pointer else _SCALARS[kind]
        fields.append((field, scalar * int(length) if length else scalar))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def read_struct(name: str, address: int) -> Any:
    """A copy of the size-prefixed struct at `address`. Fields that its writer did not know are zero."""
    found = struct(name)()
    size = min(ctypes.c_int32.from_address(address).value, ctypes.sizeof(found))
    ctypes.memmove(ctypes.addressof(found), address, size)
    return found


def new_struct(name: str, **fields: object) -> Any:
    return struct(name)(size=ctypes.sizeof(struct(name)), **fields)
