"""docs/decoding-post-filter.md, "Colours" and "Output". Matrices hold exact fractions."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from .conventions import adjugate, determinant, dot, rounded


def fractions(*rows):
    return np.array([[Fraction(number) for number in row.split()] for row in rows])


K = fractions("0.2126 0.7152 0.0722", "-0.1146 -0.3854 0.5", "0.5 -0.4542 -0.0458")
T = fractions("1 -1/2 1/2", "1 1/2 0", "1 -1/2 -1/2")
IDENTITY = fractions("1 0 0", "0 1 0", "0 0 1")
GREY = fractions("0 128 128")[0]


def inverse(matrix):
    return adjugate(matrix) / determinant(matrix)


@dataclass
class Space:
    a: np.ndarray
    o: np.ndarray
    peak: int

    @classmethod
    def numbered(cls, number, frame):
        white, z = 2**frame.bit_depth - 1, frame.chroma_zero
        if number == 1:
            return cls(IDENTITY * 255 / white, 0 * GREY, white)
        if number == 8:
            a = K @ T * 255 / white
            return cls(a, GREY - z * (a[:, 1] + a[:, 2]), white + z)
        return cls(K[:, [1, 2, 0]] * 255 / white, GREY, white)

    @classmethod
    def of_output(cls, frame):
        return cls.numbered(frame.output_matrix, frame)

    @classmethod
    def of_coded(cls, frame):
        space = cls.numbered(frame.matrix, frame)
        o = space.o + space.a.sum(1) * frame.colour_offset
        return cls(space.a * frame.colour_scale / 2**frame.fraction_bits, o, space.peak)

    def to_ycbcr(self, v):
        return ((v.astype(np.int64) @ rounded(2**26 * self.a).T + rounded(2**26 * self.o) + 2**19) >> 20).clip(0, 16383)

    def corrected(self, output, correction):
        output, metric = output.astype(np.int64), self.a.T @ self.a
        exact = (output << 20) + correction @ rounded(2**14 * inverse(self.a)).T
        exact = exact.clip(0, np.maximum(self.peak, output) << 20)[:, None]
        g = rounded(2**20 * metric / metric.max())
        u = np.arange(8)[:, None] >> (0, 1, 2) & 1
        candidates = (exact >> 20) + u * (exact % 2**20 != 0)
        e = ((candidates << 20) - exact).astype(object)
        return candidates[np.arange(len(output)), dot(e @ g.astype(object), e).argmin(1)]
