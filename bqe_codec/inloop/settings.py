"""What the in-loop encoder is told through `BQE_LOOP`, and what it learns from the host."""

import json
import os
from dataclasses import asdict, dataclass

from bqe_codec.errors import BqeError
from bqe_codec.frames.host_frame import HostFrame

LOOP_VARIABLE = "BQE_LOOP"
TOOLS = ("predict", "filter")


def learning_variables(tools: tuple[str, ...]) -> dict[str, str]:
    """For an encoder that someone else configures. With no tools named, it gets its default."""
    if unknown := set(tools) - set(TOOLS):
        raise BqeError(f"there is no in-loop tool {unknown.pop()!r}: use {' or '.join(TOOLS)}")
    return {LOOP_VARIABLE: json.dumps({"tools": tools})}


@dataclass(frozen=True)
class LoopSettings:
    predict: bool
    filter: bool
    qp: int
    period: int  # frames between random access points
    frames: int

    def variables(self) -> dict[str, str]:
        return {LOOP_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls, first: HostFrame) -> "LoopSettings | None":
        """None if the host codes no frame from another, so that the stream is to stay plain."""
        if "tools" not in (told := json.loads(os.environ[LOOP_VARIABLE])):
            return cls(**told)
        if not first.intra_period:
            raise BqeError("this codec's hook does not tell its settings; run `bqe patch` and build it again")
        if min(first.intra_period, first.frame_count) < 2 or not first.slices:
            return None
        tools = told["tools"] or ["predict" if first.predicts else "filter"]
        if "predict" in tools and not first.predicts:
            raise BqeError("this codec has no in-loop tool 'predict'")
        return cls("predict" in tools, "filter" in tools, first.base_qp, first.intra_period, first.frame_count)
