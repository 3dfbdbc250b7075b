"""The sliding window over a sequence: which frames belong together, and when each is ready."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.colour import ColourSpace
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import as_decoded, to_ycbcr
from bqe_codec.kernels.device import with_room
from bqe_codec.postfilter.driver import Correction, Driver

_TREE_BYTES, _WORKING_BYTES = 80, 1500  # for each point: of every frame in the window, and of two frames in flight


@dataclass
class Entry:
    colours: np.ndarray
    voxels: np.ndarray | None = None  # None: the frame passes through, and ends the shot
    step: float = 1.0
    space: ColourSpace | None = None
    number: int | None = None
    qp: float | None = None
    reach: int = 0  # frames to keep on each side


Ready = tuple[Entry, Correction | None, Tensor | None]  # with the voxel of each point


class Window:
    """Holds at most twice the reach and one frames. Entries come out in the order in which they went in."""

    def __init__(self, driver: Driver, device: torch.device) -> None:
        self._driver, self._wanted, self._device, self._reach = driver, device, device, 0
        self._start_shot()

    def _start_shot(self) -> None:
        self._shot, self._origins, self._count = Shot(), OriginSearch(), 0
        self._waiting: deque[Entry] = deque()
        self._seen: dict[int, Any] = {}
        self._qps: dict[int, float | None] = {}
        self._last: Entry | None = None

    def _continues(self, entry: Entry) -> bool:
        if self._last is None or entry.voxels is None or not math.isclose(entry.step, self._last.step, rel_tol=0.05):
            return False
        return entry.number is None or self._last.number is None or entry.number == self._last.number + 1

    def push(self, entry: Entry) -> Iterator[Ready]:
        if not self._continues(entry):
            yield from self.flush()
        if entry.voxels is None or entry.space is None:
            yield entry, None, None
            return
        if self._last is None:
            size = len(entry.voxels) * ((2 * entry.reach + 1) * _TREE_BYTES + _WORKING_BYTES)
            self._device = with_room(self._wanted, size)
        colours = as_decoded(to_ycbcr(entry.colours, entry.space)).to(self._device)
        tree = self._origins.tree(torch.from_numpy(entry.voxels).to(self._device), colours)
        entry.voxels, self._last, self._reach = None, entry, entry.reach
        self._shot.add(self._count, tree)
        self._seen[self._count], self._qps[self._count] = self._driver.observe(tree), entry.qp
        self._waiting.append(entry)
        self._count += 1
        while len(self._waiting) > self._reach:
            yield self._next()

    def flush(self) -> Iterator[Ready]:
        while self._waiting:
            yield self._next()
        self._start_shot()

    def _next(self) -> Ready:
        time = self._count - len(self._waiting)
        entry, tree = self._waiting.popleft(), self._shot.trees[time]
        qp = entry.qp
        if qp is not None:  # GeS-TM moves the QP about its nominal value from frame to frame
            qp = float(np.mean([other for other in self._qps.values() if other is not None and abs(other - qp) <= 6]))
        correction = self._driver.correct(self._shot, time, self._seen, qp)
        voxel_of = tree.voxel_of
        self._driver.release(tree)
        for old in [old for old in self._seen if old <= time - self._reach]:
            self._shot.drop(old)
            del self._seen[old], self._qps[old]
        return entry, correction, voxel_of
