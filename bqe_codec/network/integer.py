"""A linear layer in integers, which gives the same bytes on every machine, and its floating-point twin for training.

Activations are bytes, `UNIT` to 1.0. Signed ones have their zero at `ZERO`; the others come out of a ReLU. Each output
has weights of 7 bits, a bias and a shift:

    y = Clip(0, 255, ((sum(weight * x) + bias + 2 ** (shift - 1)) >> shift) + onto)

The sum stays below 2 ** 24, so float32 holds it exactly, and no pair of products can saturate AVX2's 16 bits.
"""

import platform

import torch
from torch import Tensor, nn
from torch.nn import functional

from bqe_codec.network.gather import Convolve, Rearrange, reinterpreted, take_wide, tile_rows
from bqe_codec.network.script import eager_only

UNIT, ZERO = 32, 128
LARGEST_BIAS = 127  # in codes of the output
_LARGEST_WEIGHT, _LARGEST_SHIFT = 63, 14
_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"


def to_float(codes: Tensor, dtype: torch.dtype) -> Tensor:
    """Signed activations as the twin takes them."""
    return codes.to(dtype).sub_(ZERO).mul_(1 / UNIT)


def tiles(rows: Tensor, like: Tensor) -> list[Tensor]:
    """`rows` in parts that suit the integer layers, which work in place; or whole, for the twin."""
    return [rows] if like.is_floating_point() else list(rows.split(tile_rows(like)))


def _padded_rows(x: Tensor) -> Tensor:
    """oneDNN compiles and keeps code for each shape that it meets, so it is shown only a few."""
    return functional.pad(x, [0, 0, 0, -len(x) % 1024]) if len(x) % 1024 else x


def _onednn(x: Tensor, packed: Tensor, scale: Tensor, zeros: Tensor, offset: Tensor, onto: Tensor | None) -> Tensor:
    if onto is None:
        out: Tensor = torch.ops.onednn.qlinear_pointwise(
            _padded_rows(x), 1.0, 0, packed, scale, zeros, offset, 1.0, 0, None, "none", (), ""
        )
        return out[: len(x)]
    out = torch.ops.onednn.qlinear_pointwise(
        _padded_rows(x), 1.0, 0, packed, scale, zeros, _padded_rows(onto), offset, 1.0, 0, None,
        1.0, 0, "sum", 1.0, "none", (), "",
    )  # fmt: skip
    return onto if out.is_set_to(onto) else onto.copy_(out[: len(x)])


def _no_onednn(x: Tensor, packed: Tensor, scale: Tensor, zeros: Tensor, offset: Tensor, onto: Tensor | None) -> Tensor:
    raise RuntimeError("this torch has no oneDNN")


_fused = _onednn if _ONEDNN else _no_onednn


class Dense(nn.Module):
    """Given bytes, it runs in integers, once `freeze` has prepared them. Given floats, it is the twin."""

    def __init__(
        self, inputs: int, outputs: int, *, relu: bool = False, adds: bool = False, taps: int = 0, gain: float = 1
    ) -> None:
        """A layer that `adds` reads a ReLU's output, and its result goes `onto` signed activations. Others read signed
        ones. With `taps`, it is a convolution over that many nodes of a stencil.
        """
        super().__init__()
        inputs *= max(taps, 1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * gain * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.input_zero, self.output_zero = 0 if adds else ZERO, 0 if relu else ZERO
        self.adds, self.stencil = adds, taps > 0
        self.rounding = False  # whether the twin rounds as the integers do
        self.matrix = self.packed = self.scale = self.offset = self.centred_offset = self.zeros = torch.empty(0)
        self.codes = torch.empty(0)  # the frozen biases, in codes of the output

    def integers(self) -> tuple[Tensor, Tensor, Tensor]:
        """Whole weights and biases for centred activations, held in float32, and each output's 2 ** shift."""
        weight = self.weight.detach().float()
        limit = min(_LARGEST_WEIGHT, 2**23 // (256 * weight.shape[1]))
        mantissa, exponent = weight.abs().amax(1).clamp(min=2.0**-20).frexp()
        bits = limit.bit_length()
        shift = (bits - exponent - (mantissa * 2**bits > limit).int()).clamp(1, _LARGEST_SHIFT)
        factor = (torch.ones_like(shift) << shift).float()
        bias = (self.bias.detach().float() * UNIT).clamp(-LARGEST_BIAS, LARGEST_BIAS)
        return (weight * factor[:, None]).round().clamp(-limit, limit), (bias * factor).round(), factor

    def round_parameters(self) -> None:
        weight, bias, factor = self.integers()
        self.weight.data, self.bias.data = weight / factor[:, None], bias / (factor * UNIT)

    def freeze(self, device: torch.device, portable: bool = False) -> None:
        """Derive the integers from the parameters. A `portable` layer can be saved, and is slower on the CPU."""
        weight, bias, factor = (part.double() for part in self.integers())
        self.codes = (bias / factor).float().to(device)
        # With half a unit more, no sum is ever a tie, so rounding to nearest is the rounding that is specified.
        bias = bias + 0.5 + factor * (0 if self.adds else self.output_zero) - self.input_zero * weight.sum(1)
        self.scale, self.offset = (1 / factor).float().to(device), (bias / factor).float().to(device)
        self.centred_offset = ((bias + ZERO * weight.sum(1)) / factor + 0.5).float().to(device)
        self.matrix, self.zeros = weight.to(device, torch.int8), torch.zeros(len(weight), dtype=torch.int64)
        if _ONEDNN and device.type == "cpu" and not portable:
            self.packed = torch.ops.onednn.qlinear_prepack(self.matrix, [tile_rows(self.matrix), weight.shape[1]])

    def _product(self, x: Tensor) -> Tensor:
        """For bytes less `ZERO`, since a GPU's integer products are signed."""
        if x.is_cuda and len(x) > 16 and x.shape[1] % 8 == 0 and len(self.matrix) % 8 == 0:
            return torch._int_mm(reinterpreted(x ^ 128, torch.int8, x.numel()).view(x.shape), self.matrix.t())
        return (x.float() - 128) @ self.matrix.float().t()

    def forward(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """In integers, `onto` is changed in place."""
        if x.is_floating_point():
            return self._twin(x, onto)
        if self.packed.numel():
            return _fused(x, self.packed, self.scale, self.zeros, self.offset, onto)
        y = torch.addcmul(self.centred_offset, self._product(x), self.scale)
        if onto is None:
            return y.clamp_(0, 255).to(torch.uint8)
        return onto.copy_(y.add_(onto).clamp_(0, 255))

    def whole(self, x: Tensor, spare_row: bool = False) -> Tensor:
        """`forward` for a whole level. In integers, a last row of zeros can stand for the missing node."""
        if x.is_floating_point():
            return self._twin(x, None)
        out = x.new_empty(len(x) + int(spare_row), len(self.matrix))
        for rows, part in zip(tiles(out[: len(x)], x), tiles(x, x)):  # noqa: B905 (TorchScript has no `strict`)
            rows.copy_(self.forward(part))
        out[len(x) :].zero_()
        return out

    def gathered(self, source: Tensor, index: Tensor, back: Tensor, onto: Tensor) -> Tensor:
        """`onto` plus this layer on the `source` rows that each row of `index` names, side by side.

        Only gradients need `back`: where each source row went or, for a stencil, each tap's opposite.
        """
        if source.is_floating_point():
            return self._twin_gathered(source, index, back, onto)
        return self.forward(take_wide(source, index), onto)

    @eager_only
    def _parameters_as_used(self) -> tuple[Tensor, Tensor]:
        if not self.rounding:
            return self.weight, self.bias
        weight, _, factor = self.integers()
        return self.weight + (weight / factor[:, None] - self.weight).detach(), self.bias

    @eager_only
    def _activate(self, y: Tensor, onto: Tensor | None) -> Tensor:
        y = y if onto is None else y.add_(onto)
        if self.rounding:  # behind autograd's back, so that the gradient passes straight through
            y.data.mul_(UNIT).round_().mul_(1 / UNIT)
        return functional.hardtanh(y, -self.output_zero / UNIT, (255 - self.output_zero) / UNIT)

    @eager_only
    def _twin(self, x: Tensor, onto: Tensor | None) -> Tensor:
        return self._activate(functional.linear(x, *self._parameters_as_used()), onto)

    @eager_only
    def _twin_gathered(self, source: Tensor, index: Tensor, back: Tensor, onto: Tensor) -> Tensor:
        if not self.stencil:
            return self._twin(Rearrange.apply(source, index, back), onto)
        weight, bias = (part.to(source.dtype) for part in self._parameters_as_used())
        return self._activate(Convolve.apply(source, weight, index, back) + bias, onto)


def dense_layers(network: nn.Module) -> list[Dense]:
    return [layer for layer in network.modules() if isinstance(layer, Dense)]
