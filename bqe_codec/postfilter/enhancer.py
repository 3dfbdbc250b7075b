"""The one enhancer behind the hook, the command line and the Python API."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import ColourSpace, peak_of
from bqe_codec.frames.grid import to_voxels
from bqe_codec.frames.limits import MAX_POINTS
from bqe_codec.geometry.ycbcr import corrected
from bqe_codec.kernels.buffers import LARGE_FRAME, forget_buffers
from bqe_codec.kernels.device import choose_device, choose_threads, use_threads
from bqe_codec.kernels.heap import release_memory
from bqe_codec.kernels.kernel import geometry_device
from bqe_codec.network import script
from bqe_codec.postfilter.driver import Correction
from bqe_codec.postfilter.store import load_model
from bqe_codec.postfilter.window import Entry, Ready, Window

_FRAMES_IN_FLIGHT = 2  # beyond the window: one in each stage
_FRAMES_BETWEEN_TRIMS = 16  # without them, holes in the heap creep up over a long sequence
_POINTS_AHEAD, _LEAST_REACH = 12_000_000, 1  # the window of very large frames narrows, to bound memory


class Enhancer:
    """Enhances a sequence's colours. Push frames in order, then flush; each frame's colours come back once, in order.

    Geometry, network and output run on their own threads, so they overlap whatever the caller does between pushes.

    model: `default`, `paper`, or a file from `bqe train` or `bqe export`.
    device: `cpu`, `cuda` or `cuda:N`; by default CUDA where there is one.
    threads: CPU threads; by default one for each core.
    """

    def __init__(self, model: str | Path = "default", device: str | None = None, threads: int | None = None) -> None:
        self.device, self._threads = choose_device(device), choose_threads(threads)
        self.model = load_model(model)
        self._reach, self._large = self.model.config.reach, False
        driver = self.model.driver(self.device)
        self._window = Window(driver, geometry_device(self.device))
        self._network_threads = max(1, int(self._threads * driver.network_share))
        self._geometry_threads = self._threads - self._threads // 2 if self.device.type == "cpu" else self._threads
        self._geometry = ThreadPoolExecutor(1, "bqe-geometry")
        self._network = ThreadPoolExecutor(1, "bqe-network")
        self._output = ThreadPoolExecutor(1, "bqe-output")
        self._running: Future[Tensor | None] | None = None
        self._tasks: deque[Future[list[Future[np.ndarray]]]] = deque()
        self._results: deque[Future[np.ndarray]] = deque()
        self._owed = self._pushed = 0
        torch.get_num_threads()  # settles the caller's own count before the workers set theirs

    @property
    def delay(self) -> int:
        """How many pushes later a frame comes back."""
        return self._reach + _FRAMES_IN_FLIGHT

    def push(
        self,
        positions: np.ndarray,
        colours: np.ndarray,
        *,
        number: int | None = None,
        qp: float | None = None,
        space: ColourSpace | None = None,
    ) -> list[np.ndarray]:
        """Add a frame. Returns the enhanced colours of the frame pushed `delay` pushes ago, if there is one.

        positions: (N, 3) on a voxel grid of any step.
        colours: (N, 3) RGB as 8- or 16-bit integers, or floats in 0..1 or 0..255. Results have the same type and order.
        number: the frame's number; frames on either side of a jump lend each other nothing.
        qp: the true QP, to use in place of the estimate.
        space: for colours that are not RGB.
        """
        positions, colours = np.asarray(positions), np.array(colours)
        if positions.ndim != 2 or positions.shape[1] != 3 or colours.shape != positions.shape:
            raise BqeError(f"positions and colours must both be (N, 3), not {positions.shape} and {colours.shape}")
        if positions.dtype.kind not in "iuf" or colours.dtype.kind not in "iuf":
            raise BqeError(f"positions and colours must be numbers, not {positions.dtype} and {colours.dtype}")
        if len(positions) > MAX_POINTS:
            raise BqeError(f"{len(positions)} points are past the limit of {MAX_POINTS}")
        if qp is not None and not np.isfinite(qp):
            raise BqeError(f"qp must be a number, not {qp}")
        if not len(positions):
            return self.pass_through(colours)
        space = space or ColourSpace.rgb(peak_of(colours))
        voxels, step = to_voxels(positions)
        self._reach = min(self._reach, max(_LEAST_REACH, _POINTS_AHEAD // len(voxels)))
        self._large |= len(voxels) > LARGE_FRAME
        return self._add(Entry(colours, voxels, step, space, number, qp, self._reach))

    def pass_through(self, colours: np.ndarray) -> list[np.ndarray]:
        """Like `push`, for a frame that is to come back unchanged."""
        return self._add(Entry(colours))

    def flush(self) -> list[np.ndarray]:
        """The frames still owed. The enhancer is then ready for a new sequence."""
        self._tasks.append(self._geometry.submit(self._prepare, self._window.flush, self._large))
        self._reach, self._large = self.model.config.reach, False
        rest = self._collect(0)
        self._geometry.submit(_free_memory)
        return rest

    def _add(self, entry: Entry) -> list[np.ndarray]:
        self._tasks.append(self._geometry.submit(self._prepare, lambda: self._window.push(entry), self._large))
        self._owed, self._pushed = self._owed + 1, self._pushed + 1
        if self._pushed % _FRAMES_BETWEEN_TRIMS == 0:
            self._geometry.submit(release_memory)
        return self._collect(self.delay)

    def _collect(self, keep: int) -> list[np.ndarray]:
        done = []
        while self._owed > keep:
            while not self._results:
                self._results.extend(self._tasks.popleft().result())
            done.append(self._results.popleft().result())
            self._owed -= 1
        return done

    def _prepare(self, advance: Callable[[], Iterator[Ready]], large: bool) -> list[Future[np.ndarray]]:
        """Run the geometry, and start the later stages of each frame that is ready."""
        alone = large or self._threads == 1
        use_threads(self._threads if alone else self._geometry_threads)
        with script.running():
            return [self._in_turn(*ready) if alone else self._overlapped(*ready) for ready in advance()]

    def _overlapped(self, entry: Entry, correction: Correction | None, voxel_of: Tensor | None) -> Future[np.ndarray]:
        if self._running:
            self._running.result()  # prepared inputs are large: let none queue up
        self._running = running = self._network.submit(_change, correction, self._network_threads)
        return self._output.submit(lambda: _colours(entry, running.result(), voxel_of, 1))

    def _in_turn(self, entry: Entry, correction: Correction | None, voxel_of: Tensor | None) -> Future[np.ndarray]:
        """On this thread: OpenMP sleeps between operations once the threads' teams outnumber the cores."""
        if self._running:
            self._running.result()
        result = Future[np.ndarray]()
        result.set_result(_colours(entry, _change(correction, self._threads), voxel_of, self._threads))
        return result


def _free_memory() -> None:
    forget_buffers()
    release_memory()


def _change(correction: Correction | None, threads: int) -> Tensor | None:
    use_threads(threads)
    with script.running():
        return correction() if correction else None


def _colours(entry: Entry, change: Tensor | None, voxel_of: Tensor | None, threads: int) -> np.ndarray:
    if change is None or voxel_of is None or entry.space is None:
        return entry.colours
    use_threads(threads)
    with script.running():
        if not change.sum().isfinite():
            raise BqeError("the model gave NaN or infinity")
        return corrected(entry.colours, entry.space, change, voxel_of)
