"""The one post filter behind the hook, the command line and the Python API: decoded frames in, colours out."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.kernels.buffers import LARGE_FRAME, forget_buffers
from bqe_codec.kernels.device import use_threads
from bqe_codec.kernels.heap import release_memory
from bqe_codec.kernels.kernel import geometry_device
from bqe_codec.network import script
from bqe_codec.postfilter.driver import Driver
from bqe_codec.postfilter.guidance import UNGUIDED, Steering, blend
from bqe_codec.postfilter.restoration.restorer import Restored, Restorer
from bqe_codec.postfilter.window import Ready, Window
from bqe_codec.stream.guide import BLIND

_FRAMES_IN_FLIGHT = 2  # beyond the window: one in each stage
_FRAMES_BETWEEN_TRIMS = 16  # without them, holes in the heap creep up over a long sequence


@dataclass(frozen=True)
class Filtered:
    colours: np.ndarray | None  # (N, 3) uint16 in place of the frame's output colours; None if they stay
    reason: str
    restored: Restored | None = None  # other points in place of the frame's own


class Pipeline:
    """Geometry and network each have a thread, so they overlap each other and whatever the caller does."""

    def __init__(
        self, driver: Driver, threads: int, most_delay: int | None = None, restorer: Restorer | None = None
    ) -> None:
        self._driver, self._threads, self._most_delay = driver, threads, most_delay
        self._reach, self._large = driver.config.reach, False
        self._window = Window(driver, geometry_device(driver.device), restorer)
        self._network_threads = max(1, int(threads * driver.network_share))
        self._geometry_threads = threads - threads // 2 if driver.device.type == "cpu" else threads
        self._geometry = ThreadPoolExecutor(1, "bqe-geometry")
        self._network = ThreadPoolExecutor(1, "bqe-network")
        self._running: Future[Filtered] | None = None
        self._tasks: deque[Future[list[Future[Filtered]]]] = deque()
        self._results: deque[Future[Filtered]] = deque()
        self._steerings: deque[Steering] = deque()  # for each frame that is not yet ready
        self._owed = self._pushed = 0

    @property
    def delay(self) -> int:
        """How many pushes later a frame comes back."""
        wanted = self._reach + _FRAMES_IN_FLIGHT
        return wanted if self._most_delay is None else min(wanted, self._most_delay)

    def push(self, frame: DecodedFrame, steering: Steering = UNGUIDED) -> list[Filtered]:
        """`frame`'s arrays must stay as they are until it has come back."""
        self._steerings.append(steering)
        self._reach = min(self._reach, max(1, self._driver.window_points // len(frame.voxels)))
        self._large |= len(frame.voxels) > LARGE_FRAME
        return self._add(functools.partial(self._window.push, frame, self._reach, min(self._reach, self.delay)))

    def skip(self, reason: str) -> list[Filtered]:
        """Like `push`, for a frame that is to stay as it is."""
        self._steerings.append(UNGUIDED)
        return self._add(functools.partial(self._window.skip, reason))

    def flush(self) -> list[Filtered]:
        """The frames still owed. The pipeline is then ready for a new sequence."""
        self._tasks.append(self._geometry.submit(self._prepare, self._window.flush, self._large))
        self._reach, self._large = self._driver.config.reach, False
        rest = self._collect(0)
        self._tasks.clear()
        self._geometry.submit(_free_memory)
        return rest

    def abandon(self) -> None:
        """Drop the work that has not started, and let the threads end."""
        for stage in (self._geometry, self._network):
            stage.shutdown(wait=False, cancel_futures=True)

    def _add(self, advance: Callable[[], Iterator[Ready]]) -> list[Filtered]:
        # Without room for frames in flight the stages cannot overlap, so each may as well have every core.
        self._tasks.append(self._geometry.submit(self._prepare, advance, self._large or self.delay <= self._reach))
        self._owed, self._pushed = self._owed + 1, self._pushed + 1
        if self._pushed % _FRAMES_BETWEEN_TRIMS == 0:
            self._geometry.submit(release_memory)
        return self._collect(self.delay)

    def _collect(self, keep: int) -> list[Filtered]:
        done = []
        while self._owed > keep:
            while not self._results:
                self._results.extend(self._tasks.popleft().result())
            done.append(self._results.popleft().result())
            self._owed -= 1
        return done

    def _prepare(self, advance: Callable[[], Iterator[Ready]], in_turn: bool) -> list[Future[Filtered]]:
        """Run the geometry, and start the network on each frame that is ready."""
        in_turn |= self._threads == 1
        use_threads(self._threads if in_turn else self._geometry_threads)
        results = []
        with script.running():
            for ready in advance():
                steering = self._steerings.popleft()
                if self._running:
                    self._running.result()  # prepared inputs are large: let none queue up
                if in_turn:  # on this thread: OpenMP sleeps between operations once its teams outnumber the cores
                    self._running = Future()
                    self._running.set_result(_finish(self._driver, ready, steering, self._threads))
                else:
                    self._running = self._network.submit(_finish, self._driver, ready, steering, self._network_threads)
                results.append(self._running)
        return results


def _free_memory() -> None:
    forget_buffers()
    release_memory()


def _finish(driver: Driver, ready: Ready, steering: Steering, threads: int) -> Filtered:
    picture, decision, restoration = ready
    if picture is None:
        return Filtered(None, decision.reason)
    use_threads(threads)
    with script.running():
        driver.use_update(steering.update)
        correction = decision.correction() if decision.correction else None
        colours = None if correction is None else picture.corrected(correction)
        if colours is not None and steering.strengths != BLIND:
            colours = blend(picture.plain, colours, steering.strengths, picture.space, steering.version)
            correction = None
        if restoration is None:
            return Filtered(colours, decision.reason)
        base = colours if correction is None and colours is not None else picture.plain
        restored, outcome = restoration(base, correction)
    return Filtered(colours, f"{decision.reason}; {outcome}", restored)
