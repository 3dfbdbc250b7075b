"""The `paper` BQE, as published: three networks, one for each component, on patches of points.

Shapes: P patches of n points, k neighbours, T = 2R + 1 frames. Colours are scaled by the driver.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bqe_codec.network.dense import zeroed
from bqe_codec.network.script import exported
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.fusion import fuse

NEIGHBOURS = 20
_SLOPE = 0.2
_EMBEDDING, _GROWTH, _WIDTH, _DENSE = 32, 32, 128, 2
_START_GAINS = {"centre": 0.2, "neighbour": 3}  # coding shows in the small steps between neighbours
_QE_HIDDEN = 240  # brings the three networks to the paper's 0.71 M parameters


def _mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(before, after), nn.LeakyReLU(_SLOPE)]
    return nn.Sequential(*layers[:-1])


class Tcca(nn.Module):
    """Equations 2 to 4, attending over the frames at each point. Without it, an MLP of the frames."""

    def __init__(self, frames: int, attend: bool) -> None:
        super().__init__()
        self.attend = attend
        self.query, self.key, self.value = (_mlp(1, _EMBEDDING, _EMBEDDING, _EMBEDDING) for _ in range(3))
        self.plain = nn.Identity() if attend else _mlp(frames, _EMBEDDING, _EMBEDDING, _EMBEDDING)
        self.out = nn.Linear(_EMBEDDING, _EMBEDDING)

    def forward(self, frames: Tensor) -> Tensor:
        """(P n, T) to (P n, C): F_t plus the target's own attribute."""
        target = frames[:, frames.shape[1] // 2, None]
        if self.attend:
            key = self.key(frames[:, :, None])
            scores = (key * self.query(target)[:, None]).sum(2, keepdim=True) / key.shape[2] ** 0.5
            mixed = (scores.softmax(1) * self.value(frames[:, :, None])).sum(1)
        else:
            mixed = self.plain(frames)
        out: Tensor = self.out(mixed) + target
        return out


class NeighbourhoodAttention(nn.Module):
    """Figure 3. The first 1 x 1 convolution of (centre, neighbour) is split, so that it runs once for each point."""

    def __init__(self, width: int, config: Config) -> None:
        super().__init__()
        self.attend, self.positional, self.slope = config.na, config.pe, _SLOPE
        self.centre = nn.Linear(width, _GROWTH)
        self.neighbour = nn.Linear(width, _GROWTH, bias=False)
        self.second = nn.Linear(_GROWTH, _GROWTH)
        self.distance = nn.Parameter(torch.randn(_GROWTH) * 0.3)

    def forward(self, x: Tensor, nearest: Tensor, distance: Tensor) -> Tensor:
        centre, neighbour = self.centre(x), self.neighbour(x)
        if not self.attend:
            return functional.leaky_relu(self.second(functional.leaky_relu(centre + neighbour, self.slope)), self.slope)
        pairs = neighbour.index_select(0, nearest.flatten()).view(nearest.shape[0], nearest.shape[1], -1)
        pairs = functional.leaky_relu(pairs + (centre - neighbour), self.slope)
        pairs = functional.leaky_relu(self.second(pairs), self.slope)
        scores = torch.addcmul(pairs, distance, self.distance.to(pairs.dtype)) if self.positional else pairs
        weights = scores.clamp(-30, 30).exp()  # softmax over the neighbours, which are the first axis
        return (weights * pairs).sum(0) / weights.sum(0)


class Dcna(nn.Module):
    """Densely connected NA modules, and a 1 x 1 convolution over all their outputs."""

    def __init__(self, width: int, config: Config) -> None:
        super().__init__()
        self.layers = nn.ModuleList(NeighbourhoodAttention(width + i * _GROWTH, config) for i in range(_DENSE))
        self.merge = nn.Sequential(nn.Linear(width + _DENSE * _GROWTH, _WIDTH), nn.LeakyReLU(_SLOPE))

    def forward(self, x: Tensor, nearest: Tensor, distance: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.cat([x, layer(x, nearest, distance)], 1)
        out: Tensor = self.merge(x)
        return out


class Estimator(nn.Module):
    """QE: dense NA, 1 x 1 convolutions, average pooling, a fully connected layer and softmax."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.features = Dcna(4, config)
        self.convolutions = nn.Sequential(_mlp(_WIDTH, _QE_HIDDEN, _WIDTH // 2), nn.LeakyReLU(_SLOPE))
        self.classify = nn.Linear(_WIDTH // 2, 3)

    def forward(self, colour: Tensor, positions: Tensor, nearest: Tensor, distance: Tensor) -> Tensor:
        """(P, n) to (P, 3) logits."""
        x = self.features(torch.cat([colour.reshape(-1, 1), positions], 1), nearest, distance)
        out: Tensor = self.classify(self.convolutions(x).view(colour.shape[0], colour.shape[1], -1).mean(1))
        return out


class Component(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.tcca = Tcca(2 * config.radius + 1, config.tcca and config.radius > 0)
        self.shallow, self.medium, self.deep = Dcna(_EMBEDDING + 3, config), Dcna(_WIDTH, config), Dcna(_WIDTH, config)
        self.reconstruct = nn.Sequential(_mlp(_WIDTH, 2 * _WIDTH, 96), nn.LeakyReLU(_SLOPE), zeroed(nn.Linear(96, 1)))

    def forward(self, frames: Tensor, positions: Tensor, nearest: Tensor, distance: Tensor, quality: Tensor) -> Tensor:
        fused = self.tcca(frames)
        low = self.shallow(torch.cat([fused, positions.to(fused.dtype)], 1), nearest, distance)
        medium = low + self.medium(low, nearest, distance)
        high = medium + self.deep(medium, nearest, distance)
        out: Tensor = self.reconstruct(fuse([low, medium, high], quality))
        return out


class PaperBqe(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.adaptive = config.qe
        self.estimator = nn.ModuleList(Estimator(config) for _ in range(3))
        self.enhancement = nn.ModuleList(Component(config) for _ in range(3))
        self.enhancement.register_buffer("like", torch.zeros(1), persistent=False)
        for name, layer in self.named_modules():  # torch's own start shrinks the signal at every layer
            if isinstance(layer, nn.Linear) and layer.weight.any():
                gain = _START_GAINS.get(name.rpartition(".")[2], 1)
                nn.init.normal_(layer.weight, std=gain * layer.in_features**-0.5)

    def _graph(self, positions: Tensor, nearest: Tensor, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Patches side by side: (P n, 3) positions, (k, P n) neighbours and (k, P n, 1) distances."""
        starts = torch.arange(len(positions), device=nearest.device) * positions.shape[1]
        nearest = (nearest + starts[:, None, None]).flatten(0, 1).t().contiguous()
        flat = positions.flatten(0, 1)
        distance = (flat[nearest] - flat).norm(2, 2, True)
        return (flat / 32).to(like.dtype), nearest, distance.to(like.dtype)

    @exported
    def estimate(self, colours: Tensor, positions: Tensor, nearest: Tensor) -> Tensor:
        """(P, n, 3) colours, (P, n, 3) voxels from the patch's middle and (P, n, k) to (P, 3 components, 3) logits."""
        flat, nearest, distance = self._graph(positions, nearest, colours)
        logits = []
        for index, estimator in enumerate(self.estimator):
            logits.append(estimator(colours[:, :, index], flat, nearest, distance))
        return torch.stack(logits, 1)

    def forward(self, frames: Tensor, positions: Tensor, nearest: Tensor, quality: Tensor) -> Tensor:
        """(P, n, 3, T) aligned frames and (3 components, 3) quality vectors to (P, n, 3) corrections."""
        like = torch.empty(0, dtype=self.enhancement.like.dtype)  # type: ignore[arg-type]
        flat, nearest, distance = self._graph(positions, nearest, like)
        if not self.adaptive:
            quality = torch.zeros_like(quality)
            quality[:, 2] = 1
        out = []
        for index, component in enumerate(self.enhancement):
            own = frames[:, :, index].flatten(0, 1).to(like.dtype)
            out.append(component(own, flat, nearest, distance, quality[index]))
        return torch.cat(out, 1).float().view(positions.shape)
