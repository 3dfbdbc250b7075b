"""Guided mode's encoder: the strengths for one intra period, and whether to send them."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mode

import numpy as np

from bqe_codec.metrics.psnr import decibels
from bqe_codec.stream.guide import BLIND, FULL_STRENGTH, STRENGTH_BITS, Activation, Guide, Strengths, write_guide

# Luma dB that e times the colour bytes would buy. Rate curves are seldom steeper, so what pays here pays anywhere.
STEEPEST_SLOPE = 5.0
_EXCEPTION_BYTES = 2
_OFF: Strengths = (0, 0, 0)
_CHOICES = np.arange(1 << STRENGTH_BITS)
_TINY = 1e-9


@dataclass(frozen=True)
class FrameFit:
    errors: Callable[[Strengths], np.ndarray]  # the exact (3,) squared errors at these strengths

    def model(self) -> np.ndarray:
        """(strength, component) errors in dB, from a parabola through three exact ones."""
        exact = [self.errors((k * FULL_STRENGTH,) * 3) for k in range(3)]
        parabola = np.polynomial.polynomial.polyfit(np.arange(3) * FULL_STRENGTH, exact, 2)
        return decibels(np.polynomial.polynomial.polyval(_CHOICES, parabola).T.clip(_TINY))

    def losing(self, strengths: Strengths) -> np.ndarray:
        return self.errors(strengths) > self.errors(_OFF)

    def luma(self, strengths: Strengths) -> float:
        return float(decibels(self.errors(strengths) + _TINY)[0])

    def made_safe(self, strengths: Strengths) -> Strengths:
        """Switch losing components off. Rounding to RGB can leak into one that is off: then only luma is tried."""
        if not (losing := self.losing(strengths)).any():
            return strengths
        fewer = (tuple(np.where(losing, 0, strengths).tolist()), (strengths[0], 0, 0))
        return next((tried for tried in fewer if not self.losing(tried).any()), _OFF)


def fit_period(frames: list[FrameFit], bytes_per_frame: float, always: bool) -> Activation | None:
    """None if the filter loses nothing as it is, and guidance would not earn its bytes."""
    price = STEEPEST_SLOPE / max(bytes_per_frame, 1)  # of a byte, in dB on one frame
    models = [frame.model() for frame in frames]
    common = tuple(np.sum(models, axis=0).argmax(axis=0).tolist())
    activation = Activation(len(frames), mode(frame.made_safe(common) for frame in frames))
    for place, (frame, model) in enumerate(zip(frames, models, strict=True)):
        hoped = model[:, 0].max() - model[activation.strengths[0], 0]
        if (losing := frame.losing(activation.strengths).any()) or hoped > price * _EXCEPTION_BYTES:
            own = frame.made_safe(tuple(model.argmax(axis=0).tolist()))
            if losing or frame.luma(own) - frame.luma(activation.strengths) > price * _EXCEPTION_BYTES:
                activation.exceptions[place] = own
    gain = sum(f.luma(activation.exceptions.get(i, activation.strengths)) - f.luma(BLIND) for i, f in enumerate(frames))
    needed = any(frame.losing(BLIND).any() for frame in frames)
    return activation if always or needed or gain > price * len(write_guide(Guide(0, activation))) else None
