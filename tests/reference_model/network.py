"""docs/decoding-network.md."""

import json

import numpy as np
from safetensors import safe_open

from .conventions import clamp, take

DILATIONS = (1, 2, 4, 8, 16, 32, 1)


class Model:
    def __init__(self, path, step=0, levels=()):
        with safe_open(path, "np") as file:
            self.config = json.loads(file.metadata()["bqe"])["config"]
            self._tensors = {name: file.get_tensor(name).astype(np.float64) for name in file.keys()}  # noqa: SIM118
        self._changes, first, levels = {}, 0, dict(levels)
        for name in sorted(
            name for name in self._tensors if name.startswith("enhancement.") and name.endswith(".bias")
        ):
            count = len(self._tensors[name])
            self._changes[name] = np.array([step * levels.get(first + i, 0) for i in range(count)])
            first += count

    def _y(self, name, inputs):
        weight, bias = self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"]
        limit = min(63, 32768 // weight.shape[1])
        s = np.array([max(s for s in range(1, 15) if largest * 2**s <= limit) for largest in abs(weight).max(1)])
        w = np.rint(weight * 2 ** s[:, None]).astype(np.int64)
        b = np.rint(clamp(32 * bias, 127) * 2**s).astype(np.int64)
        b = clamp(b + self._changes.get(f"{name}.bias", 0) * 2**s, 127 * 2**s)
        return (inputs @ w.T + b + 2 ** (s - 1)) >> s

    def linear(self, name, inputs):
        return self._y(name, inputs).clip(-128, 127)

    def relu(self, name, inputs):
        return self._y(name, inputs).clip(0, 255)

    def add(self, name, inputs, onto):
        return (self._y(name, inputs) + onto).clip(-128, 127)

    def block(self, name, x, neighbours):
        p = self.relu(f"{name}.project", x)
        x = self.add(f"{name}.convolve", take(p, neighbours).reshape(len(x), -1), x)
        return self.add(f"{name}.contract", self.relu(f"{name}.expand", x), x)

    def u_net(self, tree, features):
        prefix = ["enhancement" + ".coarser" * level for level in range(5)]
        x = [self.linear(f"{prefix[level]}.entry", features[level]) for level in range(5)]
        for level in range(1, 5):
            name, below = prefix[level], tree[level - 1]
            p = self.relu(f"{name}.down.before", x[level - 1])
            children = np.zeros((len(tree[level]), 8, p.shape[1]), np.int64)
            children[below.parent, below.octant] = p
            x[level] = self.add(f"{name}.down.after", children.reshape(len(children), -1), x[level])
            x[level] = self.block(f"{name}.encode", x[level], tree[level].neighbours)
        for level in range(4, -1, -1):
            name = prefix[level]
            for i in range(self.config["blocks"][level]):
                x[level] = self.block(f"{name}.decode.layers.{i}", x[level], tree[level].neighbours)
            if level:
                below, runs = tree[level - 1], self.relu(f"{name}.up.before", x[level]).reshape(len(x[level]), 8, -1)
                x[level - 1] = self.add(f"{name}.up.after", runs[below.parent, below.octant], x[level - 1])
        return self.linear("enhancement.exit", x[0])

    def estimator(self, inputs):
        x = self.linear("estimator.entry", inputs)
        for i, d in enumerate(DILATIONS):
            bins = np.arange(len(x))[:, None] + (-d, 0, d)
            x = self.block(f"estimator.layers.{i}", x, np.where((bins >= 0) & (bins < len(x)), bins, -1))
        return self.linear("estimator.exit", x)
