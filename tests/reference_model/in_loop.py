"""The in-loop units of docs/syntax.md, and docs/decoding-in-loop.md."""

import zlib

import numpy as np
from safetensors.numpy import load_file

from .conventions import clamp
from .geometry import Octree, motion, raht_residuals, recolour

Y, CB, CR, COEFFICIENT, PLAIN = range(5)
WHITE = 16320


class Bits:
    def __init__(self, payload):
        self._bits = iter("".join(f"{byte:08b}" for byte in payload))

    def u(self, count):
        return int("0" + "".join(next(self._bits) for _ in range(count)), 2)

    def ue(self):
        zeros = 0
        while not self.u(1):
            zeros += 1
        return 2**zeros - 1 + self.u(zeros)

    def se(self):
        code = self.ue()
        return (code + 1) // 2 if code % 2 else -code // 2


class InLoopDecoder:
    def __init__(self, weights_file):
        self._weights = {name: matrix.astype(np.int64) for name, matrix in load_file(weights_file).items()}

    def read(self, payload):
        bits = Bits(payload)
        kind = bits.u(2)
        if kind == 0:
            assert bits.u(4) == 1
            self._predict, self._filtering, self._qp = bits.u(1), bits.u(1), bits.u(8)
            self._reference, self.crc, self._slice = None, 0, None
        elif kind == 1:
            self._slice = bits
        elif kind == 2:
            self._filtering = bits.u(1)
        elif bits.u(22) != self.crc % 2**22:
            raise ValueError("checksum mismatch")

    def _hand_over(self, tree, c, fraction_bits):
        self.crc = zlib.crc32(c.astype("<i2").tobytes(), self.crc)
        return (((c << fraction_bits) + 32) >> 6)[tree.voxel_of]

    def predict(self, positions, fraction_bits):
        """The slice's reference colours, or None if the codec keeps its own."""
        bits, self._slice, reference = self._slice, None, self._reference
        if reference is None or not self._predict or (bits and not bits.u(1)):
            return None
        a = Octree(positions, np.zeros_like(positions))
        flow = motion(a, reference, use_colour=False)
        if bits:
            level, node = bits.u(2) + 4, -1
            for _ in range(bits.ue()):
                node += bits.ue() + 1
                flow[a.ancestors(2, level) == node] += [32 * bits.se() for _ in range(3)]
        colours, filled = np.tile(reference[reference.depth].colour, (len(a[0]), 1)), np.zeros(len(a[0]), bool)
        for level in range(5):
            colour, confidence = (part[a.ancestors(0, level)] for part in recolour(a, reference, flow, level))
            takes = (confidence > 0) & ~filled
            colours[takes], filled = colour[takes], filled | takes
            flow = flow[a[level + 3].first_child]
        return self._hand_over(a, colours, fraction_bits)

    def store(self, positions, coded, fraction_bits):
        """The colours that the codec is to keep as its reference."""
        a = Octree(positions, np.minimum((coded.astype(np.int64) << 6) >> fraction_bits, WHITE))
        if self._filtering:
            a[0].colour = np.clip(a[0].colour + self._change(*features(a, self._reference)), 0, WHITE)
            coded = self._hand_over(a, a[0].colour, fraction_bits)
        self._reference = a
        return coded

    def _change(self, values, kinds):
        q = min(max(self._qp, 16), 54)
        size = np.array([54 * power(q), 27 * power(q), 27 * power(q), 64 * power(2 * q) // 6, 2**18])
        scale = np.maximum(1, 2**25 // size)
        x = clamp((values * scale[kinds] + 128) >> 8, 255)
        appended = np.tile([128, 4 * (q - 35), 4 * max(q - 35, 0), 0], (len(x), 1))

        def layer(inputs, name):
            return (np.column_stack([inputs, appended]) @ self._weights[name] + 32) >> 6

        gate = clamp(layer(layer(layer(x, "first").clip(0, 255), "second").clip(0, 255), "gates"), 255)
        sums = np.column_stack([(gate * x)[:, kinds == kind].sum(1) for kind in (Y, CB, CR)])
        return (sums * (2**24 // scale[:3]) + 2**24) >> 25


def power(n):
    return round(4096 * 2 ** (n % 12 / 12)) << (n // 12)


def features(a, reference):
    voxels = a[0]
    aligned, confidence = voxels.colour, np.zeros(len(voxels), np.int64)
    if reference:
        aligned, confidence = recolour(a, reference, motion(a, reference, use_colour=True), 0)
    residual, norms = raht_residuals(a, 0)
    table = [
        voxels.surroundings(),
        (residual, [Y, CB, CR]),
        (a.parent_difference(0), [Y, CB, CR]),
        (residual >> 2, [COEFFICIENT] * 3),
        (norms[voxels.parent] >> 2, [COEFFICIENT] * 2),
        (64 * voxels.present[:, :6], [PLAIN] * 6),
        (16 * (voxels.present.sum(1) - 9), [PLAIN]),
        (np.where(voxels.cell[:, ::-1] & 1, 32, -32), [PLAIN] * 3),
        ((voxels.colour - 8192) >> (7, 6, 6), [PLAIN] * 3),
        ((aligned - voxels.colour) * (confidence > 0)[:, None], [Y, CB, CR]),
        (confidence, [PLAIN]),
    ]
    return np.column_stack([values for values, _ in table]), np.concatenate([kinds for _, kinds in table])
