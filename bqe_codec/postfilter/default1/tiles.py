"""Parts of the default network's input: crops to train on, and slabs for a frame that does not fit its device."""

from collections.abc import Callable

import torch
from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.geometry.lookup import BLOCK
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.driver import Inputs

_SLAB_COUNTS = (1, 2, 4, 8, 16, 32, 64)


def descendants(inputs: Inputs, chosen: Tensor) -> list[Tensor]:
    """From the voxels up, which nodes lie in the `chosen` top-level nodes."""
    masks = [chosen]
    for slots in reversed(inputs["slots"]):
        masks.insert(0, masks[0].index_select(0, slots >> 3))
    return masks


def part(inputs: Inputs, masks: list[Tensor], size: Callable[[int], int] = int) -> Inputs:
    """The inputs of some `descendants`. Each level is filled up to its `size` with nodes that touch nothing."""
    kept = [mask.nonzero()[:, 0] for mask in masks]
    sizes = [size(len(rows)) for rows in kept]
    places = [rows.new_full((len(mask) + 1,), missing) for rows, mask, missing in zip(kept, masks, sizes, strict=True)]
    for place, own in zip(places, kept, strict=True):
        place[own] = torch.arange(len(own), device=own.device)

    def filled(own: Tensor, level: int, fill: int) -> Tensor:
        return torch.cat([own, own.new_full((sizes[level] - len(own), *own.shape[1:]), fill)])

    def rows(x: Tensor, level: int) -> Tensor:
        return filled(x.index_select(0, kept[level]), level, 0)

    def links(index: Tensor, level: int, to: int) -> Tensor:
        own = index.index_select(0, kept[level])
        return filled(places[to].index_select(0, own.flatten()).view_as(own), level, sizes[to])

    def slots(slot: Tensor, level: int) -> Tensor:
        own = slot.index_select(0, kept[level])
        return filled(8 * places[level + 1].index_select(0, own >> 3) + (own & 7), level, 8 * (sizes[level + 1] - 1))

    return {
        "features": [rows(x, level) for level, x in enumerate(inputs["features"])],
        "keys": [rows(inputs["keys"][0], BLOCK)],
        "neighbours": [links(x, level, level) for level, x in enumerate(inputs["neighbours"])],
        "slots": [slots(x, level) for level, x in enumerate(inputs["slots"])],
        "children": [links(x, level + 1, level) for level, x in enumerate(inputs["children"])],
    }


def halo(config: Config) -> int:
    """How many top-level cells the network sees in each direction: each block reaches one cell of its level."""
    cells = 0
    for blocks in config.blocks:
        cells = (cells + 1) // 2 + blocks
    return cells + 2  # the top level's block on the way down, then those of all finer levels together


def in_slabs(run: Callable[[Inputs], Tensor], inputs: Inputs, cells: Tensor, margin: int, count: int) -> Tensor:
    """`run` on overlapping slabs, which leaves no seams. `cells` are the top-level nodes' (N, 3) coordinates."""
    if count == 1:
        return run(inputs)
    along = cells[:, int(cells.float().std(0, correction=0).argmax())]
    starts = along.sort()[0][:: -(-len(along) // count)].unique().tolist()
    out = torch.empty(len(inputs["features"][0]), 3)
    for start, stop in zip(starts, [*starts[1:], int(along.max()) + 1], strict=True):
        masks = descendants(inputs, (start - margin <= along) & (along < stop + margin))
        own = descendants(inputs, (start <= along) & (along < stop))[0]
        out[own.cpu()] = run(part(inputs, masks)).cpu()[own[masks[0]].cpu()]
    return out


def within_memory(run: Callable[[Inputs], Tensor], inputs: Inputs, cells: Tensor, margin: int) -> Tensor:
    """`run` on the whole frame, or on as few slabs as its device has room for."""
    for count in _SLAB_COUNTS:
        try:
            return in_slabs(run, inputs, cells, margin, count)
        except RuntimeError as error:  # TorchScript does not pass on torch.OutOfMemoryError's type
            if "out of memory" not in str(error):
                raise
    raise BqeError(f"the GPU has no room for a {_SLAB_COUNTS[-1]}th of a frame: use the CPU")
