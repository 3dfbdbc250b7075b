"""The `default` BQE: temporal cross-attention, a progressive extractor on the octree, and adaptive fusion."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bqe_codec.geometry.features import COEFFICIENT_SHIFT, KEY, SPATIAL, temporal_kinds
from bqe_codec.geometry.octree import ONE
from bqe_codec.network.dense import dense, zeroed
from bqe_codec.network.gather import take, tile_rows
from bqe_codec.network.script import exported
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default1.estimator import SpectrumEstimator
from bqe_codec.postfilter.default1.layers import LABELS, Blocks, Regroup
from bqe_codec.postfilter.fusion import fuse, level_label, soft_label

_KEY_WIDTH = 24


def _component_sums(kinds: list[int]) -> Tensor:
    """(8, C): adds up the channels that are differences of Y, of Cb and of Cr. Eight outputs multiply fastest."""
    return (functional.one_hot(torch.tensor(kinds), 8).float() * (torch.arange(8) < 3)).T.contiguous()


def _limit(scale: Tensor) -> Tensor:
    """Inputs count up to 8, once scaled. The scale itself goes into the weights that they meet."""
    return (8 / scale.float()).clamp(max=32767).to(torch.int16)


def _limited(features: Tensor, limit: Tensor, like: Tensor) -> Tensor:
    return features.clamp(-limit, limit).to(like.dtype)


class Tcca(nn.Module):
    """Equations 2 and 3 for each 4-voxel block: how far to trust each aligned frame, for each component."""

    def __init__(self, references: int, learned: bool) -> None:
        super().__init__()
        self.learned = learned
        self.query: Any = nn.Sequential(nn.Linear(len(SPATIAL), 32), nn.ReLU(), nn.Linear(32, _KEY_WIDTH))
        self.key = nn.Linear(2 * len(KEY), _KEY_WIDTH)
        self.offset = nn.Parameter(0.3 * torch.randn(references * _KEY_WIDTH))
        self.heads = zeroed(nn.Linear(_KEY_WIDTH, 8))

    def forward(self, target: Tensor, scale: Tensor, keys: Tensor, key_scale: Tensor) -> Tensor:
        """(B, SPATIAL) and (B, R, KEY) to (B, 3 R) weights. The target has the rest: its difference is zero.

        Each key is embedded beside its difference from the mean key. A block's references lie side by side in one row,
        and the layers are repeated to match, since short rows are slow.
        """
        count, tile = keys.shape[1], tile_rows(scale)
        each, (plain, relative) = torch.eye(count, device=keys.device), self.key.weight.float().chunk(2, 1)
        embed = torch.kron(each, plain * key_scale) + torch.kron(each - 1 / count, relative * key_scale)
        embed, offset = embed.to(scale.dtype), self.key.bias.repeat(count) + self.offset
        query, query_bias = self.query[2].weight.repeat(count, 1), 1 + self.query[2].bias.repeat(count)
        heads = (self.heads.weight[:3, None, None] * each[:, :, None]).view(3 * count, -1).to(scale.dtype)
        heads_bias, limit = self.heads.bias[:3].repeat_interleave(count), _limit(key_scale).repeat(count)
        out: list[Tensor] = []
        for own, theirs in zip(target.split(tile), keys.split(tile)):  # noqa: B905
            x = dense(_limited(own, _limit(scale), scale), self.query[0].weight * scale, self.query[0].bias, "relu")
            embedded = dense(_limited(theirs.flatten(1), limit, scale), embed, offset, "relu")
            scores = dense(dense(x, query, query_bias, "mul", embedded), heads, heads_bias).view(-1, 3, count).float()
            weights = (scores.clamp(max=20) * float(self.learned)).exp() * (theirs[:, None, :, -1] > 0)
            out.append((weights / (1 + weights.sum(2, keepdim=True))).flatten(1).to(embedded.dtype))
        return torch.cat(out)


class Stage(nn.Module):
    """One octree level above the voxels: the way down into it, and the way back up out of it."""

    def __init__(self, config: Config, level: int) -> None:
        super().__init__()
        width, finer, gathered = config.widths[level], config.widths[level - 1], config.gathered[level]
        self.level = level
        self.entry = nn.Linear(len(SPATIAL), width)
        self.down = Regroup(finer, width, config.gathered[level - 1], up=False)
        self.encode = Blocks(1, width, gathered)
        self.decode = Blocks(config.blocks[level], width, gathered)
        self.up = Regroup(width, finer, config.gathered[level - 1], up=True)

    def forward(
        self, finer: Tensor, scale: Tensor, tree: dict[str, list[Tensor]], label: Tensor, room: Tensor
    ) -> Tensor:
        own, tile = tree["features"][self.level], tile_rows(scale)
        x = scale.new_empty(len(own), self.entry.out_features)
        weight, limit = self.entry.weight * scale, _limit(scale)
        for at in range(0, len(own), tile):
            x[at : at + tile] = dense(_limited(own[at : at + tile], limit, scale), weight, self.entry.bias)
        x = self.down(finer, x, tree["children"][self.level - 1], tree["slots"][self.level - 1], room)
        out: Tensor = self.encode(x, tree["neighbours"][self.level], label, room)
        return out

    def back(self, x: Tensor, onto: Tensor, tree: dict[str, list[Tensor]], label: Tensor, room: Tensor) -> Tensor:
        x = self.decode(x, tree["neighbours"][self.level], label, room)
        out: Tensor = self.up(x, onto, tree["slots"][self.level - 1], tree["children"][self.level - 1], room)
        return out


class Enhancement(nn.Module):
    """Everything but the quality estimator; this part may run in bfloat16."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        references = len(config.moved + config.unmoved)
        kinds, width = SPATIAL + temporal_kinds(references), config.widths[0]
        self.spatial, self.values = len(SPATIAL), len(SPATIAL) + 3 * references
        self.attended = self.spatial - -3 * references % 32  # widened to whole vectors, with weights of zero
        self.tcca = Tcca(references, config.tcca)
        self.entry = nn.Linear(len(kinds), width, bias=False)
        self.entry_fused = nn.Linear(8, width, bias=False)
        self.entry_quality = zeroed(nn.Linear(LABELS, width))
        self.level1, self.level2, self.level3, self.level4 = (Stage(config, level) for level in range(1, 5))
        self.decode = Blocks(config.blocks[0], width, config.gathered[0])
        self.gates = zeroed(nn.Linear(width, len(kinds)))
        self.fused_gate = zeroed(nn.Linear(width, 8))
        self.residual = zeroed(nn.Linear(width, 8, bias=False))
        self.kinds: Tensor
        self.key_kinds: Tensor
        self.sums: Tensor
        self.register_buffer("kinds", torch.tensor(kinds), persistent=False)
        self.register_buffer("key_kinds", torch.tensor(KEY), persistent=False)
        self.register_buffer("sums", _component_sums(kinds), persistent=False)

    def _enter(self, x: Tensor, weights: Tensor, sums: Tensor, entry: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 4: the attention's output, and the first features."""
        fused = dense(weights * x[:, self.attended : self.values], sums[:, self.attended : self.values].contiguous())
        return fused, dense(x, entry, bias, "add", dense(fused, self.entry_fused.weight))

    def _leave(self, features: Tensor, x: Tensor, sums: Tensor, fused: Tensor) -> Tensor:
        """A residual, plus a weight for each voxel on each difference: from neighbours, references and their fusion."""
        gated = dense(features, self.gates.weight, self.gates.bias, "mul", x)
        filtered = dense(gated, sums, None, "add", dense(features, self.residual.weight))
        gate = 0.4 + 0.3 * dense(features, self.fused_gate.weight, self.fused_gate.bias)
        return (0.1 * filtered + fused * gate)[:, :3]

    def forward(self, inputs: dict[str, list[Tensor]], scales: Tensor, label: Tensor, taps: Tensor) -> Tensor:
        features, slots, scale = inputs["features"], inputs["slots"], scales[self.kinds]
        limit, sums, entry, tile = _limit(scale), self.sums * scale, self.entry.weight * scale, tile_rows(scale)
        attention = self.tcca(features[2], scale[: self.spatial], inputs["keys"][0], scales[self.key_kinds])
        attention, scale = functional.pad(attention, [self.spatial - self.attended, 0]), scale[: self.spatial]
        block_of, bias = slots[1].index_select(0, slots[0] >> 3) >> 3, self.entry_quality(label)
        if self.training:
            x = _limited(features[0], limit, scale)
            fused, voxels = self._enter(x, take(attention, block_of), sums, entry, bias)
            return self._leave(self._extract(voxels, inputs, scale, label, taps), x, sums, fused).float()
        count = len(block_of)
        fused, voxels = scale.new_empty(count, 8), scale.new_empty(count, len(bias))
        for at in range(0, count, tile):
            x, weights = _limited(features[0][at : at + tile], limit, scale), take(attention, block_of[at : at + tile])
            fused[at : at + tile], voxels[at : at + tile] = self._enter(x, weights, sums, entry, bias)
        voxels = self._extract(voxels, inputs, scale, label, taps)
        out = scale.new_empty(count, 3, dtype=torch.float32)
        for at in range(0, count, tile):
            x = _limited(features[0][at : at + tile], limit, scale)
            out[at : at + tile] = self._leave(voxels[at : at + tile], x, sums, fused[at : at + tile])
        return out

    def _extract(
        self, x0: Tensor, inputs: dict[str, list[Tensor]], scale: Tensor, label: Tensor, taps: Tensor
    ) -> Tensor:
        """The progressive extractor. Its three taps reach nodes of 4, 8 and 16 voxels."""
        room = x0.new_empty(0)
        x1 = self.level1(x0, scale, inputs, label, room)
        low = self.level2(x1, scale, inputs, label, room)
        x3 = self.level3(low, scale, inputs, label, room)
        x4 = self.level4(x3, scale, inputs, label, room)
        medium = self.level3.back(x3.clone(), low.clone(), inputs, label, room)
        high = self.level3.back(self.level4.back(x4, x3, inputs, label, room), low.clone(), inputs, label, room)
        x1 = self.level2.back(fuse([low, medium, high], taps), x1, inputs, label, room)
        out: Tensor = self.decode(self.level1.back(x1, x0, inputs, label, room), inputs["neighbours"][0], label, room)
        return out


class Default1Bqe(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.adaptive, self.labels, self.one, self.coefficient_one = config.qe, LABELS, ONE, ONE >> COEFFICIENT_SHIFT
        self.estimator = SpectrumEstimator()
        self.enhancement = Enhancement(config)

    @exported
    def estimate(self, spectrum: Tensor) -> Tensor:
        out: Tensor = self.estimator(spectrum)
        return out

    def forward(self, inputs: dict[str, list[Tensor]], qp: float) -> Tensor:
        """`network_inputs` and the QP, estimated or known, to (V, 3) corrections of YCbCr, 0..255."""
        like = self.enhancement.sums
        at = torch.tensor(qp if self.adaptive else 37.0, device=like.device)
        taps = level_label(at if self.adaptive else at + 100)  # without QE, the deepest tap alone
        label = soft_label(at, torch.linspace(12, 54, self.labels, device=like.device), 6.0)
        # Coding error grows about as the step's square root, and is smaller in chroma.
        error = 3 * 2 ** ((at - 22) / 13) * torch.tensor([1.0, 0.5, 0.5], device=like.device)
        step = 2 ** ((at[None] - 4) / 6)
        scales = 1 / torch.cat([error * self.one, step * self.coefficient_one, torch.full_like(step, self.one)])
        out: Tensor = self.enhancement(inputs, scales.to(like.dtype), label.to(like.dtype), taps) * error
        return out
