"""`bqe inspect`: what a stream holds, frame by frame."""

from collections import Counter
from pathlib import Path
from typing import Any

from bqe_codec.frames.sequence import naming
from bqe_codec.postfilter.registry import shipped_with_id
from bqe_codec.stream import loop
from bqe_codec.stream.guide import FULL_STRENGTH, Guide, Strengths, read_guide
from bqe_codec.stream.qps import AttributeQps, read_attribute_qps
from bqe_codec.stream.units import APS, ATTRIBUTE, LOOP, USER_DATA, Unit, read_units, survey

_UNITS = {
    0: "SPS",
    1: "GPS",
    2: "geometry",
    3: "APS",
    4: "attribute",
    5: "tile inventory",
    6: "frame boundary",
    7: "constant attribute",
    8: "attribute parameters",
    9: "user data",
    10: "geometry",
    11: "attribute",
    12: "dependent geometry",
    13: "dependent attribute",
    14: "layer groups",
    LOOP: "in-loop",
}
_COUNTED = {"geometry": "geometry_bits", "attribute": "colour_bits", "data": "side_bits", "in-loop": "side_bits"}


def _strengths(strengths: Strengths) -> str:
    return " ".join(f"{strength}/{FULL_STRENGTH}" for strength in strengths)


def _guidance(guide: Guide) -> str:
    if not (activation := guide.activation):
        return "guidance names its model"
    others = "".join(f", {_strengths(own)} at +{place}" for place, own in activation.exceptions.items())
    update = "; reuses the update" if activation.updated else ""
    update = f"; updates {len(guide.update.levels)} biases" if guide.update else update
    return f"guidance for {activation.frames} frames: {_strengths(activation.strengths)}{others}{update}"


def _tools(period: loop.Period) -> list[str]:
    return [name for name, used in (("predict", period.predict), ("filter", period.filter)) if used]


def _in_loop(message: loop.Message) -> str:
    match message:
        case loop.Period():
            return f"random access point: tools {' and '.join(_tools(message))} at QP {message.qp}"
        case loop.Slice(predict=True):
            return f"motion refined in {len(message.refinements)} blocks"
        case loop.Slice():
            return "a slice without the virtual reference"
        case loop.Switch():
            return f"reference filter {'on' if message.filter else 'off'}"
    return "checksum"


class _Reader:
    def __init__(self) -> None:
        self._qps: dict[int, AttributeQps] = {}
        self.model_id: int | None = None
        self.tools: list[str] = []

    def add(self, unit: Unit, frame: dict[str, Any]) -> None:
        frame["units"][name := _UNITS[unit.type]] += 1
        frame["total_bits"] += 8 * len(unit)
        if (kind := _COUNTED.get(name.split()[-1])) == "side_bits":
            frame["side_bits"] += 8 * len(unit)
            frame["colour_bits"] += 8 * len(unit)
        elif kind:
            frame[kind] += 8 * len(unit.payload)
        if unit.type == APS:
            self._qps[unit.payload[0] >> 4] = read_attribute_qps(unit)
        elif unit.type == ATTRIBUTE and unit.payload and (qps := self._qps.get(unit.payload[0] >> 4)):
            frame["qps"].append(qps.of_slice(unit))
            frame["base_qp"] = qps.base
        elif unit.type == LOOP:
            frame["side"].append(_in_loop(message := loop.read_message(unit)))
            self.tools = _tools(message) if isinstance(message, loop.Period) else self.tools
        elif guide := read_guide(unit):
            frame["side"].append(_guidance(guide))
            self.model_id = self.model_id if guide.model_id is None else guide.model_id


def inspect(path: Path) -> dict[str, Any]:
    """Parameter sets count with the frame that follows them, and side information with the one that it follows."""
    contents, reader = survey(path), _Reader()
    frames: list[dict[str, Any]] = [
        {"frame": index, "points": frame.points, **dict.fromkeys(contents.bits(), 0), "base_qp": None}
        | {"qps": [], "units": Counter(), "side": []}
        for index, frame in enumerate(contents.frames)
    ]
    coded, at = sorted(range(len(frames)), key=lambda index: contents.frames[index].last_unit), 0
    with naming(path):
        for index, unit in enumerate(read_units(path)):
            beyond = index > contents.frames[coded[at]].last_unit and unit.type not in (USER_DATA, LOOP)
            at = min(at + beyond, len(coded) - 1)
            reader.add(unit, frames[coded[at]])
    spec = None if reader.model_id is None else shipped_with_id(reader.model_id)
    return {
        "mode": "in-loop" if contents.in_loop else "plain" if reader.model_id is None else "guided",
        "tools": reader.tools,
        "model": spec and spec.name,
        "model_id": None if reader.model_id is None else f"{reader.model_id:04x}",
        "points": sum(frame.points for frame in contents.frames),
        **contents.bits(),
        "frames": frames,
    }
