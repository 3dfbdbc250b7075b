"""The sliding window over a sequence: which frames belong together, and when each is ready."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import torch

from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.shot import Shot
from bqe_codec.kernels.device import with_room
from bqe_codec.kernels.fallback import on_cpu, unless_out_of_memory
from bqe_codec.postfilter.driver import Decision, Driver
from bqe_codec.postfilter.picture import Picture
from bqe_codec.postfilter.restoration.restorer import Restoration, Restorer

_TREE_BYTES, _WORKING_BYTES = 80, 1500  # for each point: of every frame in the window, and of two frames in flight

Ready = tuple[Picture | None, Decision, Restoration | None]


class Window:
    """Frames come out in the order in which they went in."""

    def __init__(self, driver: Driver, device: torch.device, restorer: Restorer | None = None) -> None:
        self._restorer = restorer
        self._driver, self._wanted, self._device = driver, device, device
        self._start_shot()

    def _start_shot(self) -> None:
        self._shot, self._origins, self._count = Shot(), OriginSearch(), 0
        self._waiting: deque[Picture] = deque()
        self._seen: dict[int, Any] = {}
        self._last: tuple[int | None, float] | None = None  # the newest frame's number and step
        self._behind = 0

    def _continues(self, frame: DecodedFrame) -> bool:
        if self._last is None:
            return False
        number, step = self._last
        adjacent = frame.number is None or number is None or frame.number == number + 1
        return adjacent and math.isclose(frame.step, step, rel_tol=0.05)

    def push(self, frame: DecodedFrame, behind: int, ahead: int) -> Iterator[Ready]:
        """Each frame sees so many frames `behind` and `ahead` of it."""
        if not self._continues(frame):
            yield from self.flush()
            size = len(frame.voxels) * ((behind + ahead + 1) * _TREE_BYTES + _WORKING_BYTES)
            self._device = with_room(self._wanted, size)
        self._last, self._behind = (frame.number, frame.step), behind
        self._surviving(lambda: self._add(frame))
        while len(self._waiting) > ahead:
            yield self._next()

    def _add(self, frame: DecodedFrame) -> None:
        picture = Picture.of(frame, origins := copy(self._origins), self._device)
        self._seen[self._count] = self._driver.observe(picture, self._seen.get(self._count - 1))
        self._shot.add(self._count, picture.tree)
        self._waiting.append(picture)
        self._origins, self._count = origins, self._count + 1

    def _surviving[Result](self, step: Callable[[], Result]) -> Result:
        """If the GPU fills up, the rest of the shot is done on the CPU."""

        def again() -> Result:
            self._device = torch.device("cpu")
            self._shot, self._waiting, self._seen = on_cpu((self._shot, self._waiting, self._seen))
            return step()

        return unless_out_of_memory(step, again)

    def skip(self, reason: str) -> Iterator[Ready]:
        """A frame that stays as it is ends the shot."""
        yield from self.flush()
        yield None, Decision(reason), None

    def flush(self) -> Iterator[Ready]:
        while self._waiting:
            yield self._next()
        self._start_shot()

    def _next(self) -> Ready:
        time = self._count - len(self._waiting)
        decision = self._surviving(lambda: self._driver.decide(self._shot, time, self._seen, self._waiting[0]))
        restoration = self._surviving(
            lambda: self._restorer.prepare(self._shot, time, self._waiting[0]) if self._restorer else None
        )
        self._surviving(lambda: self._driver.release(self._waiting[0].tree))
        picture = self._waiting.popleft()
        for old in [old for old in self._seen if old <= time - self._behind]:
            self._shot.drop(old)
            del self._seen[old]
        return picture, decision, restoration
