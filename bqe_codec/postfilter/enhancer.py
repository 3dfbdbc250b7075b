"""The Python API: the post filter for a caller's own arrays."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bqe_codec.errors import BqeError
from bqe_codec.frames.colour import ColourScale
from bqe_codec.frames.decoded import DecodedFrame, in_type_of
from bqe_codec.frames.limits import MAX_POINTS
from bqe_codec.frames.side_info import SideInfo
from bqe_codec.frames.source_grid import SourceGrid
from bqe_codec.kernels.device import choose_device, choose_threads
from bqe_codec.postfilter.driver import Driver
from bqe_codec.postfilter.pipeline import Filtered, Pipeline
from bqe_codec.postfilter.restoration.restorer import Restored, Restorer
from bqe_codec.postfilter.store import Model, load_model

_HIGHEST_QP = 99  # of G-PCC's syntax


def _whole(name: str, value: Any, least: int | None = None) -> int | None:
    if value is None:
        return None
    if not (isinstance(value, Real) and float(value).is_integer() and (least is None or least <= float(value))):
        raise BqeError(f"{name} must be a whole number{'' if least is None else f' from {least} up'}, not {value!r}")
    return int(float(value))


def _array(name: str, given: Any) -> np.ndarray:
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        raise BqeError(f"{name} must be (N, 3) numbers, in rows of one length") from None
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "iuf":
        raise BqeError(f"{name} must be (N, 3) numbers, not {array.shape} of {array.dtype}")
    return array


def _holding(positions: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In the caller's type, unless the restored points reach past what that holds."""
    return cast if np.array_equal(cast := positions.astype(dtype), positions) else positions


def _beside(array: np.ndarray, tensor: torch.Tensor | None) -> Any:
    return array if tensor is None else torch.from_numpy(array).to(tensor.device)


class Enhancer:
    """Enhances a sequence's colours. Push frames in order, then flush; each frame's colours come back once, in order.

    model: a shipped model's name, or a file from `bqe train` or `bqe export`.
    device: `cpu`, `cuda` or `cuda:N`; by default CUDA where there is one.
    threads: CPU threads; by default one for each core.
    delay: the most pushes by which a frame may come back late. With 0, each push returns its own frame.
    bit_depth: of integer colours above 255.
    restore_geometry: also restore the points that scaled geometry lost. Each frame then comes back as `Restored`.
    restoration_model: a file from `bqe train`, in place of the shipped networks for that.
    """

    def __init__(
        self,
        model: str | Path = "default",
        device: str | None = None,
        threads: int | None = None,
        *,
        delay: int | None = None,
        bit_depth: int | None = None,
        restore_geometry: bool = False,
        restoration_model: str | Path | None = None,
    ) -> None:
        self.device, self._threads = choose_device(device), choose_threads(_whole("threads", threads, 1))
        self._most_delay, self._bit_depth = _whole("delay", delay, 0), _whole("bit_depth", bit_depth)
        if restoration_model and not restore_geometry:
            raise BqeError("a restoration model is for restoring geometry")
        # After a fork, OpenMP hangs on the thread that forked if it was used there before. A new thread is safe.
        with ThreadPoolExecutor(1, "bqe-load") as loader:
            self.model, self._driver = loader.submit(self._load, model).result()
            file = Path(restoration_model) if restoration_model else None
            self._restorer = loader.submit(Restorer.load, file).result() if restore_geometry else None
        self._start()

    def _load(self, name: str | Path) -> tuple[Model, Driver]:
        model = load_model(name)
        return model, model.driver(self.device)

    def _start(self) -> None:
        self._pipeline = Pipeline(self._driver, self._threads, self._most_delay, self._restorer)
        self._scale, self._process = ColourScale(self._bit_depth), os.getpid()
        self._returns: deque[Callable[[Filtered], Any]] = deque()  # for each frame that is owed

    @property
    def delay(self) -> int:
        """How many pushes later a frame comes back."""
        return self._pipeline.delay

    def push(self, positions: Any, colours: Any, *, number: int | None = None, qp: float | None = None) -> list[Any]:
        """Add a frame. Returns the enhanced colours of the frame pushed `delay` pushes ago, if there is one.

        positions: (N, 3) array or tensor, on a voxel grid of any step.
        colours: (N, 3) RGB as integers, or floats in 0..1 or 0..255. Results have the same type, device and order.
        number: the frame's number; frames on either side of a jump lend each other nothing.
        qp: the true QP, to use in place of the estimate.
        """
        self._own_the_threads()
        tensor = positions.new_empty(0) if isinstance(positions, torch.Tensor) else None
        positions, rgb, number = (
            _array("positions", positions),
            _array("colours", colours).copy(),
            _whole("number", number),
        )
        if len(positions) != len(rgb):
            raise BqeError(f"positions and colours must both be (N, 3), not {positions.shape} and {rgb.shape}")
        if len(rgb) > MAX_POINTS:
            raise BqeError(f"{len(rgb)} points are past the limit of {MAX_POINTS}")
        if qp is not None and not (isinstance(qp, Real) and 0 <= float(qp) <= _HIGHEST_QP):
            raise BqeError(f"qp must be a number from 0 to {_HIGHEST_QP}, not {qp!r}")
        side = None if qp is None else SideInfo.of_qps(len(rgb), round(qp), round(qp))
        peak = self._scale.peak_of(rgb)
        frame = DecodedFrame.of_rgb(positions, rgb, peak, side, number) if len(rgb) else None
        before = frame.output.values if frame else rgb
        like = colours.new_empty(0) if isinstance(colours, torch.Tensor) else None

        kept = positions.copy() if self._restorer else None
        if self._restorer and frame:
            frame = replace(frame, source_grid=SourceGrid.of_positions(frame.voxels, positions, frame.step))

        def as_colours(after: np.ndarray | None, parents: Any) -> Any:
            result = rgb if after is None else in_type_of(rgb[parents], peak, before[parents], after)
            return result if like is None else torch.from_numpy(result).to(like)

        def as_given(result: Filtered) -> Any:
            if kept is None:
                return as_colours(result.colours, slice(None))
            points, after, parents = result.restored or (kept, result.colours, np.arange(len(kept), dtype=np.int32))
            points = _holding(points, kept.dtype)
            return Restored(_beside(points, tensor), as_colours(after, parents), _beside(parents, tensor))

        def add() -> list[Filtered]:
            self._returns.append(as_given)
            return self._pipeline.push(frame) if frame else self._pipeline.skip("it is empty")

        return self._run(add)

    def flush(self) -> list[Any]:
        """The frames still owed. The enhancer is then ready for a new sequence."""
        self._own_the_threads()
        self._scale = ColourScale(self._bit_depth)
        return self._run(self._pipeline.flush)

    def _run(self, step: Callable[[], list[Filtered]]) -> list[Any]:
        """A failure or an interrupt ends the sequence, and leaves the enhancer ready for another."""
        try:
            return [self._returns.popleft()(result) for result in step()]
        except BaseException:
            self._pipeline.abandon()
            self._start()
            raise

    def _own_the_threads(self) -> None:
        """A forked process inherits none of the worker threads."""
        if self._process != os.getpid():
            owed = len(self._returns)
            self._start()
            if owed:
                raise BqeError(f"the process forked inside a sequence, so its {owed} pending frames are not here")
