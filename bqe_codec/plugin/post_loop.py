"""The post filter's side of the plugin: the host's frames, the stream's guidance, and the model that it names."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.host_frame import HostFrame
from bqe_codec.kernels.device import choose_device, choose_threads
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.plugin.frame_log import FrameLog
from bqe_codec.postfilter.guidance import Guidance, Steering
from bqe_codec.postfilter.pipeline import Filtered, Pipeline
from bqe_codec.postfilter.registry import shipped_with_id
from bqe_codec.postfilter.restoration.restorer import Restored, Restorer
from bqe_codec.postfilter.store import load_model
from bqe_codec.stream.guide import model_id


@dataclass(frozen=True)
class _Held:
    frame: HostFrame
    steering: Steering
    blind: bool


Finished = list[Restored | None]  # for each frame, the points that replace its own


class PostLoop:
    """Each call returns the frames that it has finished. Their colours are in the host's own buffers."""

    def __init__(self, settings: FilterSettings, guidance: Guidance) -> None:
        self._settings, self._guidance = settings, guidance
        self._held: deque[_Held] = deque()
        self._log = FrameLog(settings.log) if settings.log else None
        self._restorer = Restorer.load(settings.restoration_model) if settings.restore_geometry else None
        self._load(settings.model)

    def _load(self, name: str) -> None:
        settings, self._model = self._settings, load_model(name)
        driver = self._model.driver(choose_device(settings.device))
        self._pipeline = Pipeline(driver, choose_threads(settings.threads), settings.delay, self._restorer)

    def _follow_the_stream(self) -> Finished:
        """Unless the user has named a model, a guided stream chooses among the shipped ones."""
        wanted = self._guidance.model_id
        if wanted is None or wanted == model_id(self._model.sha256) or self._settings.model != "default":
            return []
        if (spec := shipped_with_id(wanted)) is None:
            return []
        finished = self.flush()
        self._load(spec.name)
        return finished

    def push(self, frame: HostFrame) -> Finished:
        finished = self._follow_the_stream()
        # Guidance holds for the filter that the encoder measured, whatever this decoder is asked.
        blind = not (self._settings.known_qp if self._guidance.model_id is None else self._model.config.exact)
        self._held.append(held := _Held(frame, self._guidance.next_frame(self._model.sha256), blind))
        if frame.output is None or frame.lossless:
            reason = "it has no colours" if frame.output is None else "it is lossless"
            return finished + self._store(self._pipeline.skip(reason))
        decoded = frame.decoded(blind)
        if self._restorer:
            if not frame.takes_points:
                raise BqeError("this codec's hook cannot take restored points: run `bqe patch` and build again")
            decoded = replace(decoded, source_grid=frame.source_grid(decoded.voxels, blind))
        return finished + self._store(self._pipeline.push(decoded, held.steering))

    def flush(self) -> Finished:
        return self._store(self._pipeline.flush())

    def _store(self, results: list[Filtered]) -> Finished:
        finished: Finished = []
        for result in results:
            held = self._held.popleft()
            output, space, change = held.frame.output, held.frame.output_space, np.zeros((0, 3))
            if output is not None and result.colours is not None:
                change = result.colours.astype(np.int32) - output if self._log else change
                output[:] = result.colours
            if self._log:
                self._log.add(held.frame.number, self._model.sha256[:16], result.reason, held.steering, change, space)
            if restored := result.restored:
                restored = restored._replace(positions=held.frame.in_own_axes(restored.positions, held.blind))
            finished.append(restored)
        return finished
