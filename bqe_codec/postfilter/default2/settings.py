"""Each slice's side information, as the numbers that the kernels take."""

import torch
from torch import Tensor

from bqe_codec.frames.side_info import SideInfo, SliceInfo, Transform
from bqe_codec.geometry.octree import ONE

LEVELS = 5  # that the network works on
CONDITIONS = 7
# The columns. The first four have luma's value and then chroma's; `STEP` has such a pair for each level.
ERROR, ERROR_SCALE, STEP_SCALE, CONDITION = 0, 2, 4, 6
STEP = CONDITION + CONDITIONS
SCALE_BITS = 12
_CODES_PER_UNIT = 24  # a difference of the usual error, or a coefficient of one step, moves an input by this much
_HIGHEST_QP = 57  # training has seen none coarser
_UNBOUNDED = 1 << 24


def _step(qp: int) -> int:
    return round(ONE * 2 ** ((qp - 4) / 6))


def _flag(value: bool | None) -> int:
    return 0 if value is None else 32 if value else -32


def nominal_qps(piece: SliceInfo) -> tuple[int, int]:
    """Luma's and chroma's mean over the layers that code the finest levels."""
    luma, chroma = (
        sum(_at_level(qps, level) for level in range(4)) + 2 >> 2 for qps in (piece.luma_qps, piece.chroma_qps)
    )
    return min(max(luma, 4), _HIGHEST_QP), min(max(chroma, 4), _HIGHEST_QP)


def _at_level(qps: tuple[int, ...], level: int) -> int:
    return qps[max(len(qps) - 1 - level, 0)]


def settings_row(piece: SliceInfo, side: SideInfo) -> list[int]:
    luma, chroma = nominal_qps(piece)
    # Coding error grows about as the step's square root, and is smaller in chroma.
    errors = [round(ONE * size * 2 ** ((qp - 22) / 13)) for qp, size in ((luma, 3), (chroma, 1.5))]
    scales = [(_CODES_PER_UNIT << SCALE_BITS) // size for size in (*errors, _step(luma), _step(chroma))]
    told = piece.transform is not None
    flags = (
        piece.transform != Transform.RAHT if told else None,
        piece.inter,
        side.matrix != 1 if told else None,
        side.geometry_scale < 1 if told else None,
        side.trisoup if told else None,
    )
    # The predicting transform is not orthogonal, so its step does not bound a region's mean error.
    steps = [
        _UNBOUNDED if piece.transform == Transform.PREDICTING else _step(_at_level(qps, level))
        for level in range(LEVELS + 1)
        for qps in (piece.luma_qps, piece.chroma_qps)
    ]
    return [*errors, *scales, 4 * (luma - 32), 4 * (chroma - 32), *map(_flag, flags), *steps]


def settings_table(rows: list[list[int]], device: torch.device) -> Tensor:
    return torch.tensor(rows, dtype=torch.int32, pin_memory=device.type == "cuda").to(device, non_blocking=True)
