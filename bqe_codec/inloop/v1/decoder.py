"""The decoding process of the in-loop tools."""

import numpy as np
import torch

from bqe_codec.errors import BqeError
from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.inloop.tools import LoopTools
from bqe_codec.inloop.v1.network import network_id
from bqe_codec.inloop.v1.predict import geometric_flow
from bqe_codec.inloop.v1.state import LoopState
from bqe_codec.stream.loop import Checksum, Period, Slice, Switch, read_message
from bqe_codec.stream.units import Unit


class LoopDecoder(LoopTools):
    def __init__(self, device: torch.device) -> None:
        self._device, self._next_slice = device, Slice(True)
        self._state: LoopState | None = None

    def read(self, unit: Unit) -> None:
        match read_message(unit), self._state:
            case Period() as period, _:
                if period.filter and period.network_id != network_id():
                    raise BqeError(f"the stream needs in-loop network {period.network_id:04x}, not {network_id():04x}")
                self._state, self._next_slice = LoopState(period, self._device), Slice(True)
            case _, None:
                raise BqeError("the stream uses in-loop tools before a random access point")
            case Slice() as message, _:
                self._next_slice = message
            case Switch() as switch, LoopState() as state:
                state.filtering = switch.filter
            case Checksum() as checksum, LoopState() as state if checksum.value != state.checksum:
                raise BqeError(
                    "in-loop checksum mismatch: the stream is damaged, or this decoder differs from its encoder"
                )

    def filter_reference(self, frame: HostFrame) -> None:
        if state := self._state:
            state.surviving(lambda: _store(state, frame))

    def predict_slice(self, frame: HostFrame, prediction: np.ndarray) -> bool:
        state, message, self._next_slice = self._state, self._next_slice, Slice(True)
        if state is None or state.reference is None or not (state.period.predict and message.predict):
            return False
        state.surviving(lambda: _predict(state, frame, message, prediction))
        return True


def _store(state: LoopState, frame: HostFrame) -> None:
    tree = state.tree(frame)
    state.store(frame, tree, state.filtered(tree) if state.filtering else None)


def _predict(state: LoopState, frame: HostFrame, message: Slice, prediction: np.ndarray) -> None:
    assert state.reference is not None
    tree = state.tree(frame, coloured=False)
    state.predict(tree, geometric_flow(tree, state.reference), message, frame.fraction_bits, prediction)
