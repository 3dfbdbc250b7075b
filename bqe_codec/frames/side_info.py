"""What a decoder knows about how a frame's colours were coded."""

from dataclasses import dataclass
from enum import IntEnum

Origin = tuple[int, ...]


class Transform(IntEnum):
    """Numbered as in G-PCC's attribute parameter set."""

    RAHT, PREDICTING, LIFTING, RAW = range(4)


@dataclass(frozen=True)
class SliceInfo:
    """QPs are on the scale of 8-bit colours, from coarse to fine. None means unknown.

    In a `SideInfo` there is one for each octree level: the last is the voxels', and the first holds for all above it.
    """

    points: int
    luma_qps: tuple[int, ...]
    chroma_qps: tuple[int, ...]
    transform: Transform | None = None
    inter: bool | None = None
    raht_origin: Origin | None = None


@dataclass(frozen=True)
class SideInfo:
    slices: tuple[SliceInfo, ...]  # in the order of the frame's points
    matrix: int | None = None  # 0: G, B, R.  1: BT.709.  8: YCgCo-R
    geometry_scale: float = 1.0
    trisoup: bool = False

    @classmethod
    def of_qps(cls, points: int, luma: int, chroma: int) -> "SideInfo":
        return cls((SliceInfo(points, (luma,), (chroma,)),))

    @property
    def largest(self) -> SliceInfo:
        return max(self.slices, key=lambda piece: piece.points)
