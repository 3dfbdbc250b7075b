"""Bjøntegaard deltas by MPEG's method: PCHIP through every point, integrated over the range that both curves share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bqe_codec.errors import BqeError

LEAST_POINTS = 4
LEAST_OVERLAP = 0.5  # of the PSNR range that either curve covers; less is flagged


class CurveError(BqeError):
    """The curves have no BD figure."""


class TooFewPointsError(CurveError): ...


class InvalidPointError(CurveError): ...


class NotMonotoneError(CurveError): ...


class DisjointError(CurveError): ...


@dataclass(frozen=True)
class Curve:
    rates: Sequence[float]
    psnrs: Sequence[float]

    def checked(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """log10(rate) and PSNR, both rising."""
        if len(self.rates) < LEAST_POINTS:
            raise TooFewPointsError(f"the {name} curve has too few points: {len(self.rates)}, and needs {LEAST_POINTS}")
        rates, psnrs = np.array(sorted(zip(self.rates, self.psnrs, strict=True)), float).T
        if not (np.isfinite([rates, psnrs]).all() and rates[0] > 0):
            raise InvalidPointError(f"the {name} curve has a rate that is not positive, or a value that is not finite")
        if (falls := (np.diff(rates) <= 0) | (np.diff(psnrs) <= 0)).any():
            raise NotMonotoneError(
                f"the {name} curve is not monotone: PSNR does not rise with rate after {rates[falls.argmax()]:g}"
            )
        return np.log10(rates), psnrs


@dataclass(frozen=True)
class Delta:
    rate: float  # percent; negative is a saving
    psnr: float | None  # dB; None if the curves share no rate
    overlap: float

    @property
    def flag(self) -> str | None:
        if self.overlap >= LEAST_OVERLAP:
            return None
        return f"the curves barely overlap ({self.overlap:.0%} of their PSNR range), so the figure is unreliable"


def _mean_gap(anchor: tuple[np.ndarray, ...], test: tuple[np.ndarray, ...]) -> float | None:
    from scipy.interpolate import PchipInterpolator

    low, high = max(anchor[0][0], test[0][0]), min(anchor[0][-1], test[0][-1])
    if low >= high:
        return None
    areas = [PchipInterpolator(*curve).integrate(low, high) for curve in (anchor, test)]
    return float((areas[1] - areas[0]) / (high - low))


def bd_delta(anchor: Curve, test: Curve) -> Delta:
    a, t = anchor.checked("anchor"), test.checked("test")
    if (gap := _mean_gap(a[::-1], t[::-1])) is None:
        raise DisjointError("the curves are disjoint: their PSNR ranges do not overlap")
    ends = sorted([a[1][0], a[1][-1], t[1][0], t[1][-1]])
    return Delta(100 * (10**gap - 1), _mean_gap(a, t), float((ends[2] - ends[1]) / (ends[3] - ends[0])))
