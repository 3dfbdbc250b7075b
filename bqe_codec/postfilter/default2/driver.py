"""Runs the `default-2` family on a shot."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bqe_codec.frames.side_info import Origin, SideInfo
from bqe_codec.geometry import raht
from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import lattice_counts
from bqe_codec.kernels.fallback import falling_back, unless_out_of_memory
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default2.biases import Updatable
from bqe_codec.postfilter.default2.estimator import cautious_qp, estimator_inputs
from bqe_codec.postfilter.default2.features import Scene, network_inputs
from bqe_codec.postfilter.default2.filtering import filtered
from bqe_codec.postfilter.default2.guard import bounded
from bqe_codec.postfilter.default2.references import differences
from bqe_codec.postfilter.default2.settings import LEVELS, nominal_qps, settings_row, settings_table
from bqe_codec.postfilter.driver import Decision, Driver
from bqe_codec.postfilter.picture import Picture
from bqe_codec.stream.update import Update

FINEST_QP = 12  # a finer step leaves less error than rounding to 8 bits does
FIXED_QP = 37  # for a model without quality adaptation
_MEMORY = 32  # frames over which a shot's spectrum fades


@dataclass
class Evidence:
    """What the estimator reads from a frame without side information."""

    spectrum: np.ndarray
    shot: np.ndarray  # the spectra up to this frame. Inter frames code little, and their intra frame tells more
    lattice: tuple[int, int]
    coded: list[raht.Coded]  # until the frame has been corrected

    @classmethod
    def of(cls, picture: Picture, previous: "Evidence | None" = None) -> "Evidence":
        coded = raht.all_residuals(picture.tree)
        spectrum = raht.spectrum(picture.tree, coded).cpu().numpy()
        picture.tree.trim()
        before = previous.shot * (_MEMORY - 1) // _MEMORY if previous else 0
        return cls(spectrum, spectrum + before, lattice_counts(picture.tree.levels[0].colour - picture.rounding), coded)


class Default2Driver(Driver):
    window_points = 72_000_000

    def __init__(self, config: Config, network_on: Callable[[torch.device], Any], device: torch.device) -> None:
        """The network runs wherever a frame's geometry lies, which is the CPU once a GPU is full."""
        self._network_on = cache(lambda place: Updatable(network_on(place)))
        self._update: Update | None = None
        first = unless_out_of_memory(lambda: self._network_on(device), lambda: self._network_on(torch.device("cpu")))
        super().__init__(config, first.network, device)

    def use_update(self, update: Update | None) -> None:
        self._update = update

    def observe(self, picture: Picture, previous: Evidence | None) -> Evidence | None:
        return None if picture.side or not self.config.qe else Evidence.of(picture, previous)

    def _estimated(self, own: Evidence, newest: Evidence, points: int) -> tuple[SideInfo, str]:
        inputs = torch.from_numpy(estimator_inputs(own.spectrum, newest.shot, own.lattice))
        (luma, likeliest), (chroma, _) = map(cautious_qp, self.network.estimate(inputs[None])[0].numpy().T)
        doubt = f" (unsure: {likeliest} is likeliest)" if abs(likeliest - luma) > 2 else ""
        return SideInfo.of_qps(points, luma, chroma), (f"estimated QP {luma}" if luma else "no mark of a codec") + doubt

    def decide(self, shot: Shot, time: int, seen: dict[int, Evidence | None], picture: Picture) -> Decision:
        side, own, points, coded = picture.side, seen[time], len(picture.voxel_of), None
        if own:
            side, reason = self._estimated(own, seen[max(seen)] or own, points)
            coded, own.coded = own.coded, []
        elif side and self.config.qe:
            reason = f"known QP {nominal_qps(side.largest)[0]}"
        else:
            side, reason = SideInfo.of_qps(points, FIXED_QP, FIXED_QP), "no quality adaptation"
        if all(nominal_qps(piece)[0] < FINEST_QP for piece in side.slices):
            return Decision(reason)
        tree, rows = copy(picture.tree), differences(shot, time, self.config, picture.rounding)
        settings = settings_table([settings_row(piece, side) for piece in side.slices], rows.device)
        if len(side.slices) == 1:
            return Decision(
                reason, partial(falling_back, self._correction, tree, rows, settings, settings.new_zeros(1), coded)
            )
        return Decision(reason, partial(falling_back, self._slice_by_slice, tree, rows, settings, side))

    def _correction(
        self, tree: Octree, rows: Tensor, settings: Tensor, slice_of: Tensor, coded: list[raht.Coded] | None = None
    ) -> Tensor:
        scene, network = Scene.of(tree, rows, settings, slice_of, coded), self._network_on(rows.device)
        return bounded(
            scene, filtered(scene, network.with_update(self._update)(network_inputs(scene, self.config.tcca)))
        )

    def _slice_by_slice(self, tree: Octree, rows: Tensor, settings: Tensor, side: SideInfo) -> Tensor:
        """Slices whose RAHT trees do not line up each get a tree of their own."""
        counts = torch.tensor([piece.points for piece in side.slices], device=rows.device)
        of_points = torch.arange(len(counts), dtype=torch.int32, device=rows.device).repeat_interleave(counts)
        slice_of = of_points.new_zeros(len(tree)).scatter_reduce_(0, tree.voxel_of.long(), of_points, "amax")
        groups: dict[Origin, list[int]] = defaultdict(list)
        for index, piece in enumerate(side.slices):
            groups[tuple(at % 2**LEVELS for at in piece.raht_origin or tree.origin)].append(index)
        if len(groups) == 1:
            return self._correction(tree, rows, settings, slice_of)
        voxels, out = tree.voxels(), rows.new_zeros(len(tree), 3)
        for origin, members in groups.items():
            if len(own := torch.isin(slice_of, slice_of.new_tensor(members)).nonzero()[:, 0]):
                part = Octree(voxels[own], tree.levels[0].colour[own], origin)
                own = own[part.voxel_of.argsort()]
                out[own] = self._correction(part, rows[own], settings, slice_of[own])
        return out

    def release(self, tree: Octree) -> None:
        super().release(tree)
        tree.retire()
