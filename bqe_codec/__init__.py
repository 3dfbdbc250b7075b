"""Blind colour enhancement for G-PCC point cloud video."""

from typing import TYPE_CHECKING, Any

from bqe_codec.errors import BqeError

if TYPE_CHECKING:
    from bqe_codec.postfilter.enhancer import Enhancer

__all__ = ["BqeError", "Enhancer"]


def __getattr__(name: str) -> Any:
    if name == "Enhancer":  # on first use, since it brings torch
        from bqe_codec.postfilter.enhancer import Enhancer

        return Enhancer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
