"""The conformance cases: small generated sequences, and how to code them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from bqe_codec.errors import BqeError
from bqe_codec.frames.ply import Cloud
from bqe_codec.frames.synthetic import ball
from bqe_codec.hosts.conditions import Options

_RADIUS = 40


@dataclass(frozen=True)
class Case:
    name: str
    frames: int = 3
    condition: str = "c1-inter"
    options: Options = field(default_factory=dict)
    # By codec family: more options, or why the host itself cannot code the case.
    hosts: Mapping[str, Options | str] = field(default_factory=dict)
    qp: int = 34
    mode: str = "plain"
    attributes: tuple[str, ...] = ("color",)
    duplicates: bool = False
    offset: int = 0  # of every coordinate
    delay: int | None = None
    enhanced: bool = True  # False: the colours must pass through untouched
    restores: bool = False  # decoded with --restore-geometry

    @property
    def gains_points(self) -> bool:
        return self.restores and bool({"sequenceScale", "codingScale"} & set(self.options))

    def clouds(self) -> Iterator[Cloud]:
        for time in range(self.frames):
            cloud = ball(time, _RADIUS)
            positions, rgb = cloud.positions + self.offset, cloud.colours
            if self.duplicates:
                positions, rgb = np.r_[positions, positions[::7]], np.r_[rgb, rgb[::7] ^ 3]
            others = {"refc": rgb[:, 1].astype("<u2")} if "reflectance" in self.attributes else {}
            yield Cloud.of(positions, rgb, **others)


_SLICES = {"sliceMaxPoints": 9000, "sliceMinPoints": 3000}
_LAYER_OFFSETS = {"qpLayerOffsetsLuma": "-8,-6,-4", "qpLayerOffsetsChroma": "0,2,2"}
_ONLY_RAHT = {"gestm": "GeS-TM has only RAHT"}
_NO_REFLECTANCE = {"gestm": "GeS-TM aborts on reflectance"}
_PREDICTING = {"transformType": 1, "levelOfDetailCount": 12, "adaptivePredictionThreshold": 64}
_TRISOUP: dict[str, Options | str] = {
    "tmc13": {"trisoupNodeSizeLog2": 2, "inferredDirectCodingMode": 0, "mergeDuplicatedPoints": 1},
    "gestm": {"trisoupNodeSize": 4, "keepDuplicatedPoints": 0},
}
_MERGED: dict[str, Options | str] = {"tmc13": {"mergeDuplicatedPoints": 1}, "gestm": {"keepDuplicatedPoints": 0}}
_LOSSLESS: dict[str, Options | str] = {"tmc13": _PREDICTING | {"qpChromaOffset": 0}, "gestm": {"lossless?": 1}}

CASES = (
    Case("one-frame", 1),
    Case("two-frames", 2),
    Case("inter", 5),
    Case("three-periods", 11, options={"randomAccessPeriod": 4}),
    Case("intra", condition="c1-intra"),
    Case("slices", options=_SLICES),
    Case("lifting", condition="c1-lifting", hosts=_ONLY_RAHT),
    Case("predicting", condition="c1-intra", options=_PREDICTING, hosts=_ONLY_RAHT, qp=28),
    Case("scaled-geometry", options={"codingScale": 0.5}, hosts=_MERGED),
    Case("trisoup", condition="c1-intra", hosts=_TRISOUP),
    Case("matrix-gbr", options={"colourMatrix": 0}),
    Case("matrix-ycgco", options={"colourMatrix": 8, "internalBitdepth?": 14}),
    Case("chroma-offset", options={"qpChromaOffset": -12}),
    Case("layer-offsets", options=_LAYER_OFFSETS, hosts={"gestm": "GeS-TM has no layer offsets"}),
    Case("ten-bits", options={"bitdepth": 10, "internalBitdepth?": 16}),
    Case("no-delay", delay=0),
    Case("axes-zyx", options={"geometry_axis_order": 0}),
    Case("duplicates", duplicates=True, hosts={"gestm": "GeS-TM aborts on duplicate points"}),
    Case("reflectance", condition="c1-intra", attributes=("color", "reflectance"), hosts=_NO_REFLECTANCE),
    Case("geometry-only", condition="c1-intra", attributes=(), enhanced=False),
    Case("lossless", condition="c1-intra", options={"colourMatrix": 0}, hosts=_LOSSLESS, qp=4, enhanced=False),
    Case("restore-quarter", 5, "c1-intra", {"sequenceScale": 0.25}, _MERGED, restores=True),
    Case("restore-uneven", 2, "c1-intra", {"sequenceScale": 0.75}, _MERGED, offset=-300, restores=True),
    Case("restore-zyx", options={"codingScale": 0.5, "geometry_axis_order": 0}, hosts=_MERGED, restores=True),
    Case("restore-lossless", 2, restores=True),
    Case("restore-trisoup", 2, "c1-intra", hosts=_TRISOUP, restores=True),
    Case("guided", 5, options={"randomAccessPeriod": 4}, mode="guided"),
    Case("in-loop", 6, options={"randomAccessPeriod": 4}, mode="in-loop"),
    Case("in-loop-slices", options=_SLICES, mode="in-loop", qp=28),
    Case("in-loop-negative", mode="in-loop", offset=-300),
)


def chosen(names: list[str]) -> list[Case]:
    if unknown := set(names) - {case.name for case in CASES}:
        raise BqeError(f"no case named {unknown.pop()!r}; there are {', '.join(case.name for case in CASES)}")
    return [case for case in CASES if not names or case.name in names]
