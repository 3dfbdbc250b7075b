"""The causal, integer BQE that filters the reference frame.

Each voxel's surroundings and its match in the previous filtered reference go through two hidden layers, which give a
weight for each difference. Activations and weights are whole numbers of at most 8 bits held in float32, and every sum
stays below 2**24. Products and sums are then exact in any order, on any device, even at TF32 or bfloat16 input
precision.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from bqe_codec.geometry.features import CB, CR, LUMA, SPATIAL, node_features, temporal_kinds
from bqe_codec.geometry.octree import ONE, Octree
from bqe_codec.network.gather import tile_rows

WEIGHTS = Path(__file__).parent / "reference-filter-1.safetensors"
KINDS = [*SPATIAL, *temporal_kinds(1)]
HIDDEN = 32
SHAPES = {"first": (len(KINDS) + 4, HIDDEN), "second": (HIDDEN + 4, HIDDEN), "gates": (HIDDEN + 4, len(KINDS))}
UNIT = 32  # an activation of 1
WEIGHT_UNIT = 64
LIMIT = 255
_GATE_UNIT = 512
_TWELFTH_ROOTS = (4096, 4340, 4598, 4871, 5161, 5468, 5793, 6137, 6502, 6889, 7298, 7732)  # 4096 * 2 ** (k / 12)

Weights = dict[str, Tensor]


def _power(twelfths: int) -> int:
    """4096 * 2 ** (twelfths / 12), for twelfths >= 0."""
    return _TWELFTH_ROOTS[twelfths % 12] << twelfths // 12


def multipliers(qp: int) -> list[int]:
    """For each kind of channel, the 256ths that take it to activations."""
    error, step = _power(qp) * ONE * 27 // 32, _power(2 * qp) * ONE // 6  # in 4096ths of the features' unit
    return [max(1, (UNIT << 20) // size) for size in (error, error // 2, error // 2, step, ONE << 12)]


def correction(features: Tensor, qp: int, weights: Weights, floor: Callable[[Tensor], Tensor] = torch.floor) -> Tensor:
    """(N, KINDS) int16 to (N, 3) whole `ONE`ths. Training passes a `floor` that has a gradient."""
    qp = min(max(qp, 16), 54)
    table = multipliers(qp)
    scale = features.new_tensor([table[kind] for kind in KINDS], dtype=torch.float32)
    x = floor(features.float().mul_(scale / 256).add_(0.5)).clamp_(-LIMIT, LIMIT)
    quality = x.new_tensor([4 * UNIT, 4 * (qp - 35), 4 * max(qp - 35, 0), 0])

    def layer(inputs: Tensor, name: str) -> Tensor:
        bias = (quality[:, None] * weights[name][-4:]).sum(0) + WEIGHT_UNIT // 2
        return floor(torch.addmm(bias, inputs, weights[name][:-4]) / WEIGHT_UNIT)

    gates = layer(layer(layer(x, "first").clamp(0, LIMIT), "second").clamp(0, LIMIT), "gates").clamp(-LIMIT, LIMIT)
    terms = gates * x
    sums = torch.stack([(terms * (x.new_tensor(KINDS) == kind)).sum(1) for kind in (LUMA, CB, CR)], 1)
    back = x.new_tensor([(1 << 24) // table[kind] for kind in (LUMA, CB, CR)], dtype=torch.float64)
    return floor(sums.double() * back / (_GATE_UNIT << 16) + 0.5).float()


@functools.cache
def network_id() -> int:
    return int(hashlib.sha256(WEIGHTS.read_bytes()).hexdigest()[:4], 16)


@functools.cache
def _weights(device: torch.device) -> Weights:
    return {name: tensor.to(device, torch.float32) for name, tensor in load_file(WEIGHTS).items()}


def filter_change(tree: Octree, aligned: Tensor, qp: int) -> Tensor:
    """(V, 3) int32 `ONE`ths to add, given the previous reference `aligned` (V, 4)."""
    features = node_features(tree, 0, aligned[None])[0]
    weights = _weights(features.device)
    return torch.cat([correction(rows, qp, weights).int() for rows in features.split(tile_rows(features))])
