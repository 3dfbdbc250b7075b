"""What the neighbouring frames saw of each decoded voxel.

A moved voxel overlaps eight cells of another frame, and the surface can lie only in those that are occupied. Each frame
cuts the voxel in another place, so together they show where in it the surface is.

A sighting is one int32: a bit for each of the eight cells, then the move's fraction of a cell on each axis. 0 is none.
"""

import torch
from torch import Tensor

from bqe_codec.geometry.lookup import blocks_of, cell_range, corner, enter, tables_of, window_cell
from bqe_codec.geometry.octree import FRACTION, ONE
from bqe_codec.geometry.shot import Shot
from bqe_codec.kernels.kernel import Array, ScratchKernel, Span, inline, wide

REACH = 4
OFFSETS = tuple(side * distance for distance in range(1, REACH + 1) for side in (-1, 1))  # of the columns
WHOLE_BITS = 15  # of a child that is covered whole


@ScratchKernel
def _sight(span: Span, scratch: Array, flow: Array, own: Array, other: Array, column: int, out: Array) -> None:
    blocks, centre = own
    tables, missing, shift = other
    for b in range(*span):
        move = (flow[b, 0] + shift[0], flow[b, 1] + shift[1], flow[b, 2] + shift[2])
        first, part = enter(blocks, b, move, tables, 0, scratch)
        fractions = (part[0] | part[1] << FRACTION | part[2] << 2 * FRACTION) << 8
        for i in range(*cell_range(blocks, b)):
            cell, occupied = window_cell(centre, i, 0, first), 0
            for k in range(8):
                occupied |= wide(corner(scratch, cell, k) < missing) << k
            out[i, column] = occupied | fractions if occupied else 0


def sightings(shot: Shot, time: int) -> Tensor:
    """(V, len(OFFSETS)) int32 for frame `time`, from the frames and the motion that the shot has."""
    tree = shot.trees[time]
    own = (blocks_of(tree, 0), tree.levels[0].centre)
    out = torch.zeros(len(tree), len(OFFSETS), dtype=torch.int32, device=own[1].device)
    for side in (-1, 1):
        for offset, flow in shot.flows_from(time, side, REACH):
            other = shot.trees[time + offset]
            voxels = int(other.levels[1].first[-1])  # a retired tree has no length
            _sight(
                len(flow), flow, own, (tables_of(other, 0), voxels, tree.shift_to(other)), OFFSETS.index(offset), out
            )
    return out


@inline
def _beyond(sighting: int, axis: int, cell: int, depth: int) -> tuple[int, int]:
    """The 32nds of a cell's two children that lie in the further of the other frame's cells."""
    fraction = sighting >> 8 + FRACTION * axis & ONE - 1
    quarters = 4 * (cell & (1 << depth) - 1)
    sharpness = 2 if depth else 1  # the motion is not known to better than a quarter of a voxel
    low = 16 + sharpness * (((quarters + 1) * ONE >> depth + 2) + fraction - ONE)
    high = 16 + sharpness * (((quarters + 3) * ONE >> depth + 2) + fraction - ONE)
    return min(max(low, 0), 32), min(max(high, 0), 32)


@inline
def _mix(near: int, far: int, share: int) -> int:
    return 32 * near + (far - near) * share


@inline
def add_cover(sighting: int, cell: tuple[int, int, int], depth: int, sums: Array) -> None:
    """Add to 8 `sums` how much of each child of `cell`, on grid `depth`, the other frame covers."""
    xs, ys = _beyond(sighting, 0, cell[0], depth), _beyond(sighting, 1, cell[1], depth)
    zs = _beyond(sighting, 2, cell[2], depth)
    for x in range(2):
        share = xs[1] if x else xs[0]
        a, b = _mix(sighting & 1, sighting >> 4 & 1, share), _mix(sighting >> 1 & 1, sighting >> 5 & 1, share)
        c, d = _mix(sighting >> 2 & 1, sighting >> 6 & 1, share), _mix(sighting >> 3 & 1, sighting >> 7 & 1, share)
        for y in range(2):
            share = ys[1] if y else ys[0]
            near, far = _mix(a, c, share), _mix(b, d, share)
            sums[4 * x + 2 * y] += _mix(near, far, zs[0])
            sums[4 * x + 2 * y + 1] += _mix(near, far, zs[1])
