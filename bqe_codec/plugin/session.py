"""The Python side of the plugin: one method for each call of `bqe_abi.h`.

Importing this is quick. torch and the model load on a thread while the host decodes its first frame.
"""

import functools
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bqe_codec.frames.colour import ColourSpace
from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.inloop.settings import LoopSettings
from bqe_codec.kernels.heap import tune_memory
from bqe_codec.plugin.conda import load_linked_torch
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.guidance import Guidance, blend
from bqe_codec.stream.guide import BLIND, Strengths, read_guide
from bqe_codec.stream.units import LOOP, Unit

if TYPE_CHECKING:
    import torch

    from bqe_codec.inloop.v1.decoder import LoopDecoder
    from bqe_codec.inloop.v1.encoder import LoopEncoder
    from bqe_codec.postfilter.enhancer import Enhancer

_NO_COLOURS = np.empty((0, 3), np.uint16)


@dataclass(frozen=True)
class _Held:
    colours: np.ndarray  # the host's buffer
    space: ColourSpace | None = None  # None: to be left as it is
    strengths: Strengths = BLIND


class Session:
    Frame = HostFrame

    def __init__(self) -> None:
        tune_memory()
        self._settings, self._guidance = FilterSettings.from_environment(), Guidance()
        self._held: deque[_Held] = deque()
        self._finished = 0
        self._loop: LoopDecoder | LoopEncoder | None = None
        self._loader = ThreadPoolExecutor(1, "bqe-load")
        self._loading = self._loader.submit(self._load)

    def _load(self) -> "Enhancer | None":
        load_linked_torch()
        if not self._settings.enhance:
            return None
        from bqe_codec.postfilter.enhancer import Enhancer

        return Enhancer(self._settings.model, self._settings.device, self._settings.threads)

    def push(self, frame: HostFrame) -> None:
        if (enhancer := self._loading.result()) is None:
            self._finished += 1
            return
        guided, strengths = self._guidance.active, self._guidance.next_frame(enhancer.model.sha256)
        if frame.colours is None or frame.positions is None or frame.lossless:
            self._held.append(_Held(_NO_COLOURS))
            self._store(enhancer.pass_through(_NO_COLOURS))
            return
        space = ColourSpace.coded(frame.matrix, frame.bit_depth)
        qp = frame.qp if self._settings.known_qp and not guided else None  # strengths were fitted to the blind filter
        self._held.append(_Held(frame.colours, space, strengths))
        self._store(enhancer.push(frame.xyz, frame.colours, number=frame.number, qp=qp, space=space))

    def _store(self, results: list[np.ndarray]) -> None:
        for enhanced in results:
            if (held := self._held.popleft()).space is not None:
                held.colours[:] = blend(held.colours, enhanced, held.strengths, held.space)
            self._finished += 1

    def pull(self) -> bool:
        ready = self._finished > 0
        self._finished -= ready
        return ready

    def flush(self) -> None:
        if enhancer := self._loading.result():
            self._store(enhancer.flush())

    def close(self) -> None:
        self._loader.shutdown()

    def _loop_device(self) -> "torch.device":
        self._loading.result()  # two threads must not import torch at once
        from bqe_codec.kernels.device import choose_device, choose_threads, use_threads

        use_threads(choose_threads(self._settings.threads))
        return choose_device(self._settings.device)

    @functools.cached_property
    def _decoder(self) -> "LoopDecoder":
        device = self._loop_device()
        from bqe_codec.inloop.v1.decoder import LoopDecoder

        return LoopDecoder(device)

    @functools.cached_property
    def _encoder(self) -> "LoopEncoder":
        device = self._loop_device()
        from bqe_codec.inloop.v1.encoder import LoopEncoder

        return LoopEncoder(LoopSettings.from_environment(), device)

    def read_unit(self, kind: int, payload: bytes) -> bool:
        unit = Unit(kind, payload)
        if kind == LOOP:
            self._decoder.read(unit)
            self._loop = self._decoder
        elif self._settings.enhance and (guide := read_guide(unit)):
            self._guidance.read(guide)
        return kind == LOOP

    def emit_unit(self) -> Unit | None:
        return self._encoder.emit()

    def filter_reference(self, reference: HostFrame, source: HostFrame | None) -> None:
        if source is not None:
            self._encoder.filter_reference(reference, source)
            self._loop = self._encoder
        elif self._loop:
            self._decoder.filter_reference(reference)

    def predict_slice(self, frame: HostFrame, prediction: np.ndarray) -> bool:
        return self._loop is not None and self._loop.predict_slice(frame, prediction)
