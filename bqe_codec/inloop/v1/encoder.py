"""The encoder's side of the in-loop tools: the same process, and the decisions that it signals."""

from collections import deque

import numpy as np
import torch

from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.geometry.recolour import recolour
from bqe_codec.inloop.settings import LoopSettings
from bqe_codec.inloop.v1.network import network_id
from bqe_codec.inloop.v1.predict import geometric_flow
from bqe_codec.inloop.v1.refine import choose_slice
from bqe_codec.inloop.v1.state import LoopState
from bqe_codec.stream.loop import Checksum, Message, Period, Slice, Switch, write_message
from bqe_codec.stream.units import Unit

_LEAST_FILTER_GAIN = 0.01  # share of the luma error that the filter must remove to be switched on


class LoopEncoder:
    def __init__(self, settings: LoopSettings, device: torch.device) -> None:
        self._settings, self._device, self._frames = settings, device, 0
        self._period = Period(settings.predict, settings.filter, settings.qp, network_id() if settings.filter else 0)
        self._state = LoopState(self._period, device)
        self._pending: deque[Message] = deque()

    def emit(self) -> Unit | None:
        return write_message(self._pending.popleft()) if self._pending else None

    def filter_reference(self, frame: HostFrame, source: HostFrame) -> None:
        place, self._frames = self._frames % self._settings.period, self._frames + 1
        last = place == self._settings.period - 1 or self._frames == self._settings.frames
        if place == 0:
            self._state = LoopState(self._period, self._device)
            self._pending.append(self._period)
        elif place == 1 or last:  # the early one stops a mismatched decoder before it goes astray
            self._pending.append(Checksum(self._state.checksum))
        if not last:
            self._state.surviving(lambda: self._store(frame, source))

    def _store(self, frame: HostFrame, source: HostFrame) -> None:
        state, filtered = self._state, None
        tree = state.tree(frame)
        if self._period.filter:
            truth = recolour(tree, state.tree(source), torch.zeros_like(tree.levels[2].centre))
            filtered = state.filtered(tree)
            before, after = (
                ((c[:, 0] - truth[:, 0]) * (truth[:, 3] > 0)).double().square().sum()
                for c in (tree.levels[0].colour, filtered)
            )
            # Once on, it stays on for as long as it does no harm: each switch costs a unit.
            if (pays := bool(after < before * (1 if state.filtering else 1 - _LEAST_FILTER_GAIN))) != state.filtering:
                state.filtering = pays
                self._pending.append(Switch(pays))
        state.store(frame, tree, filtered if state.filtering else None)

    def predict_slice(self, frame: HostFrame, prediction: np.ndarray) -> bool:
        if self._state.reference is None or not self._period.predict:
            return False
        if (message := self._state.surviving(lambda: self._predict(frame, prediction))) != Slice(True):
            self._pending.append(message)
        return message.predict

    def _predict(self, frame: HostFrame, prediction: np.ndarray) -> Slice:
        state = self._state
        assert state.reference is not None
        tree = state.tree(frame)
        flow = geometric_flow(tree, state.reference)
        if (message := choose_slice(tree, state.reference, flow, self._period.qp)).predict:
            state.predict(tree, flow, message, frame.fraction_bits, prediction)
        return message
