"""What the floating-point families, `default-1` and `paper`, share around their networks."""

from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.geometry.octree import ONE
from bqe_codec.postfilter.picture import Picture

_CHROMA_UNROUNDING = 0.5


def mean_qp(own: float, window: list[float | None]) -> float:
    """GeS-TM moves the QP about its nominal value from frame to frame."""
    near = [qp for qp in window if qp is not None and abs(qp - own) <= 6]
    return sum(near) / len(near)


def known_qp(picture: Picture) -> float | None:
    return picture.side.largest.luma_qps[-1] if picture.side else None


def from_float(change: Tensor, rounding: Tensor) -> Tensor:
    """A network's change to the coded colours, in levels, as a correction of the output.

    The source was whole RGB too, so where chroma is flat the decoder's rounding often hit it: only half is undone.
    """
    if not change.sum().isfinite():
        raise BqeError("the model gave NaN or infinity")
    share = change.new_tensor([1, _CHROMA_UNROUNDING, _CHROMA_UNROUNDING])
    return (change * ONE).addcmul_(rounding.to(change), share).round_().clamp_(-256 * ONE, 256 * ONE).short()
