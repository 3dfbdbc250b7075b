"""The neighbouring frames as the network sees them: recoloured, pooled and matched in exposure."""

import torch
from torch import Tensor

from bqe_codec.geometry.lookup import BLOCK, blocks_of, cell_range
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.geometry.recolour import recolour
from bqe_codec.geometry.shot import Shot, average_in
from bqe_codec.geometry.solve import clamp, isqrt
from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, Kernel, Span, wide
from bqe_codec.postfilter.config import Config

_GAIN_BITS = 12
_SAMPLED_BLOCKS = 2048  # the square of their sum must fit in 63 bits
_FLAT = (2 * ONE) ** 2  # a variance that is added to both frames', so that flat ones get a gain of 1

# A row of references: its side (-1 is the past), and its group. Group 0 is the adjacent frame read in place, which
# shows what inter prediction copied. Groups 1, 2, 3 and 4 are the frames at 1, at 2, at 3 to 4 and at 5 to 8.
Row = tuple[int, int]


def _group(distance: int) -> int:
    return (distance - 1).bit_length() + 1


def rows_of(config: Config) -> list[Row]:
    return [(side, group) for side in (-1, 1) for group in range(_group(config.reach) + 1 if config.reach else 1)]


@Kernel
def _block_means(span: Span, colour: Array, blocks: Array, aligned: Array, stride: int, out: Array) -> None:
    """Terms for the means and variances of both frames. Blocks' means do not feel noise or interpolation's blur."""
    for item in range(*span):
        s, r = item // len(aligned), item % len(aligned)
        n = y = cb = cr = their_y = their_cb = their_cr = 0
        for i in range(*cell_range(blocks, s * stride)):
            if aligned[r, i, 3] > 0:
                n, y, cb, cr = n + 1, y + colour[i, 0], cb + colour[i, 1], cr + colour[i, 2]
                their_y, their_cb, their_cr = (
                    their_y + aligned[r, i, 0],
                    their_cb + aligned[r, i, 1],
                    their_cr + aligned[r, i, 2],
                )
        out[s, r, 0], out[s, r, 1], out[s, r, 2], out[s, r, 3] = n, y, cb, cr
        out[s, r, 4], out[s, r, 5], out[s, r, 6] = their_y, their_cb, their_cr
        out[s, r, 7], out[s, r, 8] = y * y // max(n, 1), their_y * their_y // max(n, 1)


@Kernel
def _exposure(span: Span, sums: Array, out: Array) -> None:
    """The gain, and each component's offset, that give a reference the frame's own means and luma variance."""
    for r in range(*span):
        n = max(sums[r, 0], 1)
        own = max((sums[r, 7] - sums[r, 1] * sums[r, 1] // n) // n, 0) + _FLAT
        theirs = max((sums[r, 8] - sums[r, 4] * sums[r, 4] // n) // n, 0) + _FLAT
        gain = min(isqrt((own << 2 * _GAIN_BITS) // theirs), 4 << _GAIN_BITS)
        out[r, 3] = gain
        for k in range(3):
            out[r, k] = ((sums[r, 1 + k] << _GAIN_BITS) - gain * sums[r, 4 + k]) // n + (1 << _GAIN_BITS - 1)


@Kernel
def _differences(span: Span, own: Array, aligned: Array, exposure: Array, shares: tuple[int, ...], out: Array) -> None:
    colour, rounding = own
    rows = len(shares)
    for i in range(*span):
        for r in range(rows):
            matched = wide(aligned[r, i, 3] > 0)
            for k in range(3):
                theirs = exposure[r, 3] * aligned[r, i, k] + exposure[r, k] >> _GAIN_BITS
                out[i, r, k] = matched * clamp(theirs - colour[i, k], 256 * ONE)
            out[i, r, 3] = aligned[r, i, 3] * shares[r] >> 4
        for k in range(3):
            out[i, rows, k] = rounding[i, k]
        out[i, rows, 3] = 0


def differences(shot: Shot, time: int, config: Config, rounding: Tensor) -> Tensor:
    """(V, rows + 1, 4) int16: each row's Y, Cb and Cr less the voxel's, and a confidence up to `ONE`.

    A row without a match is zero. The last row is the picture's `rounding`.
    """
    tree, rows = shot.trees[time], rows_of(config)
    colour, still = tree.levels[0].colour, torch.zeros_like(tree.levels[BLOCK].centre)
    aligned, found = recycled(colour, len(rows) + 1, len(tree), 4), dict.fromkeys(rows, 0)

    def add(row: Row, other: Octree, flow: Tensor) -> None:
        found[row] += 1
        if found[row] == 1:
            recolour(tree, other, flow, out=aligned[rows.index(row)])
        else:
            average_in(
                len(tree), recolour(tree, other, flow, out=aligned[-1]), (0, 0, 0), found[row], aligned[rows.index(row)]
            )

    for side in (-1, 1):
        offsets = [offset for offset in range(side, side * (config.reach + 1), side) if time + offset in shot.trees]
        if offsets:
            add((side, 0), shot.trees[time + side], still)
        for offset, flow in (
            shot.flows_from(time, side, config.reach) if config.motion else ((o, still) for o in offsets)
        ):
            add((side, _group(abs(offset))), shot.trees[time + offset], flow)
    for index, row in enumerate(rows):
        if not found[row]:
            aligned[index].zero_()
    stride = len(still) // _SAMPLED_BLOCKS + 1
    terms = colour.new_empty(-(-len(still) // stride), len(rows), 9, dtype=torch.int64)
    _block_means(len(terms) * len(rows), colour, blocks_of(tree, 0), aligned[:-1], stride, terms)
    _exposure(len(rows), terms.sum(0), exposure := terms.new_empty(len(rows), 4))
    shares = tuple(16 * found[side, group] >> max(group - 2, 0) for side, group in rows)  # of a full group, in 16ths
    out = recycled(colour, len(tree), len(rows) + 1, 4)
    _differences(len(tree), (colour, rounding), aligned, exposure, shares, out)
    return out
