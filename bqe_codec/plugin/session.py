"""The Python side of the plugin: one method for each call of `bqe_abi.h`.

Importing this is quick. torch and the model load on a thread while the host decodes its first frame.
"""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.frames.side_info import SliceInfo, Transform
from bqe_codec.inloop.settings import LoopSettings
from bqe_codec.inloop.tools import LoopTools, tools_for
from bqe_codec.kernels.heap import tune_memory
from bqe_codec.plugin.conda import load_linked_torch
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.plugin.headers import read_struct, struct
from bqe_codec.plugin.recording import RECORD_VARIABLE, record
from bqe_codec.postfilter.guidance import Guidance
from bqe_codec.stream.guide import read_guide
from bqe_codec.stream.units import LOOP, Unit

if TYPE_CHECKING:
    import torch

    from bqe_codec.inloop.v1.encoder import LoopEncoder
    from bqe_codec.plugin.post_loop import PostLoop
    from bqe_codec.postfilter.restoration.restorer import Restored


class Session:
    def __init__(self) -> None:
        tune_memory()
        self._settings, self._guidance = FilterSettings.from_environment(), Guidance()
        self._record_in = os.environ.get(RECORD_VARIABLE)
        self._finished: deque[Restored | None] = deque()  # for each frame, the points that replace its own
        self._lent: list[np.ndarray] = []  # what the host is reading
        self._tools: LoopTools | None = None
        self._encoder: LoopEncoder | None = None
        self._encoding = False
        self._loader = ThreadPoolExecutor(1, "bqe-load")
        self._loading = self._loader.submit(self._load)

    def _load(self) -> "PostLoop | None":
        load_linked_torch()
        if not self._settings.enhance:
            return None
        from bqe_codec.plugin.post_loop import PostLoop

        return PostLoop(self._settings, self._guidance)

    @staticmethod
    def frame(
        positions: np.ndarray | None, coded: np.ndarray | None, output: np.ndarray | None, side_address: int
    ) -> HostFrame:
        side, slices = read_struct("bqe_side_info", side_address), []
        address = side.slices
        for _ in range(side.slice_count):
            raw = read_struct("bqe_slice", address)
            luma, chroma, origin = tuple(raw.luma_qp[: raw.layers]), tuple(raw.chroma_qp[: raw.layers]), raw.raht_origin
            slices.append(SliceInfo(raw.points, luma, chroma, Transform(raw.transform), bool(raw.inter), tuple(origin)))
            address += raw.size
        numbers = {field.name: getattr(side, field.name) for field in fields(HostFrame) if hasattr(side, field.name)}
        numbers |= {"slices": tuple(slices), "origin": tuple(side.origin)}
        return HostFrame(positions, coded, output, **numbers)

    def push(self, frame: HostFrame) -> None:
        if self._record_in:
            record(frame, Path(self._record_in))
        post_loop = self._loading.result()
        self._finished += post_loop.push(frame) if post_loop else [None]

    def pull(self, points_address: int = 0) -> bool:
        if not self._finished:
            return False
        if (restored := self._finished.popleft()) and points_address:
            self._lent = [np.ascontiguousarray(array) for array in restored]
            points = struct("bqe_points").from_address(points_address)
            points.positions, points.output, points.parents = (array.ctypes.data for array in self._lent)
            points.points, points.on_source_grid = len(restored.parents), 1
        return True

    def flush(self) -> None:
        if post_loop := self._loading.result():
            self._finished += post_loop.flush()

    def close(self) -> None:
        self._loader.shutdown()

    def _loop_device(self) -> "torch.device":
        self._loading.result()  # two threads must not import torch at once
        from bqe_codec.kernels.device import choose_device, choose_threads, use_threads

        use_threads(choose_threads(self._settings.threads))
        return choose_device(self._settings.device)

    def _start_encoder(self, first: HostFrame) -> "LoopEncoder | None":
        if not (settings := LoopSettings.from_environment(first)):
            return None
        device = self._loop_device()
        from bqe_codec.inloop.v1.encoder import LoopEncoder

        return LoopEncoder(settings, device)

    def read_unit(self, kind: int, payload: bytes) -> bool:
        unit = Unit(kind, payload)
        if kind == LOOP:
            self._tools = self._tools or tools_for(unit, self._loop_device())
            self._tools.read(unit)
        elif self._settings.enhance and (guide := read_guide(unit)):
            self._guidance.read(guide)
        return kind == LOOP

    def emit_unit(self) -> Unit | None:
        return self._encoder.emit() if self._encoder else None

    def filter_reference(self, reference: HostFrame, source: HostFrame | None) -> None:
        if source is not None and not self._encoding:
            self._encoder, self._encoding = self._start_encoder(reference), True
        if source is not None and self._encoder:
            self._encoder.filter_reference(reference, source)
        elif self._tools:
            self._tools.filter_reference(reference)

    def predict_slice(self, frame: HostFrame, prediction: np.ndarray) -> bool:
        predictor = self._encoder or self._tools
        return predictor is not None and predictor.predict_slice(frame, prediction)
