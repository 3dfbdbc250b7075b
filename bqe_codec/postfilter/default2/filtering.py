"""The network's output is a filter for each voxel: a tap on each of its differences. This applies it.

Where all the differences or all the taps are zero, so is the correction, and the frame stays exactly as decoded.
"""

import torch
from torch import Tensor

from bqe_codec.geometry.octree import TAPS
from bqe_codec.geometry.solve import clamp
from bqe_codec.kernels.buffers import recycled
from bqe_codec.kernels.kernel import Array, ScratchKernel, Span, inline, natural
from bqe_codec.network.integer import ZERO
from bqe_codec.postfilter.default2.features import Scene, slice_at
from bqe_codec.postfilter.default2.settings import ERROR

TAP_BITS = 8
_LARGEST = 8  # differences count up to so many times the usual error
_SPATIAL = TAPS + 2  # the neighbours, the parent, and two more
_STRIDE = 48  # between the components' terms


def term_count(rows: int) -> int:
    """Luma has a tap for each term, and so has chroma, whose components share theirs."""
    return _SPATIAL + rows + 1


@inline
def _gather_terms(i: int, given: Array, terms: Array) -> None:
    neighbours, colour, slot, parent_colour, residual, differences, settings, slice_of = given
    s, parent = slice_at(slice_of, i), natural(slot[i] >> 3)
    for tap in range(1, TAPS):
        j = natural(neighbours[i, tap] if neighbours[i, tap] < len(colour) else i)
        for k in range(3):
            terms[k * _STRIDE + tap] = colour[j, k] - colour[i, k]
    for r in range(differences.shape[1]):
        for k in range(3):
            terms[k * _STRIDE + _SPATIAL + r] = 2 * differences[i, r, k]
    # The last two are plain offsets, apart from luma's second, which is RAHT's residual.
    luma, chroma = 4 * settings[s, ERROR], 4 * settings[s, ERROR + 1]
    for k in range(3):
        terms[k * _STRIDE] = parent_colour[parent, k] - colour[i, k]
    terms[TAPS], terms[TAPS + 1] = luma, residual[i, 0]
    terms[_STRIDE + TAPS], terms[_STRIDE + TAPS + 1] = chroma, 0
    terms[2 * _STRIDE + TAPS], terms[2 * _STRIDE + TAPS + 1] = 0, chroma


@ScratchKernel
def _filter(span: Span, terms: Array, taps: Array, given: Array, out: Array) -> None:
    count, settings, slice_of = taps.shape[1] // 2, given[6], given[7]
    for i in range(*span):
        _gather_terms(i, given, terms)
        luma, chroma = (
            _LARGEST * settings[slice_at(slice_of, i), ERROR],
            _LARGEST * settings[slice_at(slice_of, i), ERROR + 1],
        )
        y = cb = cr = 1 << TAP_BITS - 1
        for t in range(count):
            y += (taps[i, t] - ZERO) * clamp(terms[t], luma)
            cb += (taps[i, count + t] - ZERO) * clamp(terms[_STRIDE + t], chroma)
            cr += (taps[i, count + t] - ZERO) * clamp(terms[2 * _STRIDE + t], chroma)
        out[i, 0], out[i, 1], out[i, 2] = (
            clamp(y >> TAP_BITS, 16383),
            clamp(cb >> TAP_BITS, 16383),
            clamp(cr >> TAP_BITS, 16383),
        )


@ScratchKernel
def _copy_terms(span: Span, terms: Array, given: Array, out: Array) -> None:
    settings, slice_of = given[6], given[7]
    for i in range(*span):
        _gather_terms(i, given, terms)
        for k in range(3):
            for t in range(out.shape[2]):
                out[i, k, t] = clamp(
                    terms[k * _STRIDE + t], _LARGEST * settings[slice_at(slice_of, i), ERROR + min(k, 1)]
                )


def _given(scene: Scene) -> tuple[Tensor, ...]:
    voxels, parents = scene.tree.levels[:2]
    own = (scene.tree.neighbours(0), voxels.colour, voxels.slot, parents.colour, scene.coded[0][0])
    return *own, scene.differences, scene.settings, scene.slice_of[0]


def filtered(scene: Scene, taps: Tensor) -> Tensor:
    """(V, 3) int16 corrections, from the network's (V, 2 * terms) bytes."""
    out = recycled(taps, len(taps), 3, dtype=torch.int16)
    _filter(len(out), taps, _given(scene), out)
    return out


def terms_of(scene: Scene) -> Tensor:
    """(V, 3, terms) int16: what `filtered` multiplies the taps by. For training."""
    out = scene.differences.new_empty(len(scene.tree), 3, term_count(scene.differences.shape[1] - 1))
    _copy_terms(len(out), _given(scene), out)
    return out
