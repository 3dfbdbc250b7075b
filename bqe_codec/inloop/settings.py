"""What `bqe encode` tells the in-loop encoder, through `BQE_LOOP`."""

import json
import os
from dataclasses import asdict, dataclass

_VARIABLE = "BQE_LOOP"


@dataclass(frozen=True)
class LoopSettings:
    predict: bool
    filter: bool
    qp: int
    period: int  # frames between random access points
    frames: int

    def variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "LoopSettings":
        return cls(**json.loads(os.environ[_VARIABLE]))
