"""docs/decoding-post-filter.md, "The model", "A frame" and "The window".

A frame is any object with the fields of `bqe_frame` and `bqe_side_info`.
"""

import math

import numpy as np

from . import blind as estimation
from .colours import Space
from .correction import Slice, correction, settings_of
from .geometry import Octree
from .references import rows_of

RAW = 3
WINDOW_POINTS, FIXED_QP, FINEST_QP = 72000000, 37, 12
AXES = ("zyx", "xyz", "xzy", "yzx", "zyx", "zxy", "yxz", "xyz")  # G-PCC's geometry_axis_order


def common_divisor(points):
    return math.gcd(*(points - points[0]).ravel().tolist())


def regrid(points):
    if (step := common_divisor(points)) > 1:
        return points // step, step
    planes, spacings = [np.unique(column) for column in points.T], []
    for u in planes:
        n = len(u) - 1
        if n < 15 or (s := (u[n] - u[0]) / n) < 1.05 or (abs(u - u[0] - s * np.arange(n + 1)) > 1).any():
            return points, 1
        spacings.append(s)
    step = sum(spacings) / 3
    columns = [u.searchsorted(column) + round(u[0] / step) for u, column in zip(planes, points.T, strict=True)]
    return np.column_stack(columns), step


def voxels_of(frame, blind):
    positions = frame.positions.astype(np.int64)
    if blind:
        return regrid(positions[:, [AXES[frame.axis_order].index(axis) for axis in "xyz"]])
    points = np.rint(positions / frame.position_step).astype(np.int64)
    return regrid(points) if common_divisor(points[:256]) != 1 or np.ptp(points) >= 2**20 else (points, 1)


def slices_of(frame, positions, step):
    slices = [(piece, piece.points, piece.raht_origin if step == 1 else None) for piece in frame.slices]
    if sum(piece.points for piece in frame.slices) != len(frame.positions):
        slices = [(min(frame.slices, key=lambda piece: piece.luma_qps[-1]), len(frame.positions), None)]
    more = round(6 * math.log2(frame.colour_scale * 255 / (2**frame.bit_depth - 1)))
    facts = (frame.matrix != 1, frame.geometry_scale < 1, bool(frame.trisoup))
    found, start = [], 0
    for s, points, origin in slices:
        own, start = positions[start : start + points] - (origin or 0), start + points
        depth, qps = int((own.min(0) ^ own.max(0)).max()).bit_length(), np.column_stack([s.luma_qps, s.chroma_qps])
        found.append(Slice(points, qps + more, origin, s.transform, s.inter, facts, depth))
    return found


class Picture:
    def __init__(self, frame, blind, points, step, search, previous):
        self.frame, self.blind, self.step = frame, blind, step
        plain = Space.of_output(frame).to_ycbcr(frame.output)
        colour = estimation.blind_colours(plain) if blind else Space.of_coded(frame).to_ycbcr(frame.coded)
        self.slices = [] if blind else slices_of(frame, points, step)
        corner = None if blind else max(self.slices, key=lambda piece: piece.points).origin
        self.tree = Octree(points, colour, search.corner(points, colour) if corner is None else corner)
        self.rounding = self.tree.voxel_means(colour - plain)
        if blind:
            self.spectrum = estimation.spectrum(self.tree)
            self.history = estimation.next_history(
                self.spectrum, previous.history if previous and previous.blind else 0
            )


class PostFilter:
    def __init__(self, model, delay=None, blind=False):
        self._model, self._delay, self._blind, config = model, delay, blind, model.config
        pooled = config["pool"] and config["motion"] and config["radius"] > 1
        self._reach = self._behind = config["radius"] * (2 if pooled else 1)
        self._waiting, self.outputs = [], []
        self.end_shot()

    def end_shot(self):
        while self._waiting:
            self._filter_oldest()
        self._held, self._time, self._last, self._search = {}, 0, None, estimation.CornerSearch()

    def push(self, frame):
        if frame.output is None or any(piece.transform == RAW or max(piece.luma_qps) <= 4 for piece in frame.slices):
            self.end_shot()
            self.outputs.append(frame.output)
            return
        blind, last = self._blind or not frame.slices, self._last
        points, step = voxels_of(frame, blind)
        if last and (frame.number != last.frame.number + 1 or abs(step - last.step) > 0.05 * max(step, last.step)):
            self.end_shot()
        self._behind = min(self._behind, max(1, WINDOW_POINTS // len(points)))
        self._last = Picture(frame, blind, points, step, self._search, self._held.get(self._time - 1))
        self._held[self._time] = self._last
        self._waiting.append(self._time)
        self._time += 1
        while len(self._waiting) > (self._behind if self._delay is None else min(self._behind, self._delay)):
            self._filter_oldest()

    def _filter_oldest(self):
        t = self._waiting.pop(0)
        self.outputs.append(self._filtered(t))
        self._held = {time: picture for time, picture in self._held.items() if time > t - self._behind}

    def _slices(self, picture):
        if not self._model.config["qe"]:
            qps = [FIXED_QP, FIXED_QP]
        elif picture.blind:
            newest = self._held[max(self._held)]
            history, colours = (newest if newest.blind else picture).history, picture.tree[0].colour - picture.rounding
            qps = estimation.estimated_qps(self._model, picture.spectrum, history, colours)
        else:
            return picture.slices
        return [Slice(len(picture.frame.positions), np.array([qps]))]

    def _filtered(self, t):
        picture = self._held[t]
        frame, tree, slices = picture.frame, picture.tree, self._slices(picture)
        settings = settings_of(slices)
        if (settings["nominal"][:, 0] < FINEST_QP).all():
            return frame.output
        trees = {time - t: held.tree for time, held in self._held.items()}
        rows = rows_of(trees, self._reach, self._model.config["motion"], picture.rounding)
        change = correction(self._model, tree, rows, slices, settings)
        return Space.of_output(frame).corrected(frame.output, change[tree.voxel_of])
