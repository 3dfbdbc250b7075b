"""The in-loop tools' size and arithmetic in the decoder."""

from bqe_codec.geometry.costs import MOTION_MACS, RECOLOURING_MACS
from bqe_codec.inloop.v1.network import SHAPES
from bqe_codec.inloop.v1.predict import COARSEST_FILL, GEOMETRY_STEPS
from bqe_codec.inloop.v1.state import COLOUR_STEPS

_CHILDREN = 4  # of a node, on a solid surface


def tool_complexity(tool: str) -> dict[str, object]:
    """With the keys that a post filter's complexity has. The filter uses each of its weights once for a point."""
    weights = sum(rows * columns for rows, columns in SHAPES.values()) if tool == "filter" else 0
    steps, levels = (COLOUR_STEPS, 1) if tool == "filter" else (GEOMETRY_STEPS, COARSEST_FILL + 1)
    motion = MOTION_MACS * sum(step.iterations / _CHILDREN**step.level for step in steps)
    recolouring = RECOLOURING_MACS * sum(_CHILDREN**-level for level in range(levels))
    return {
        "parameters": weights,
        "kmac_per_point": round(weights / 1000, 1),
        "geometry_kmac_per_point": round((motion + recolouring) / 1000, 1),
        "precision": "integers",
        "delay": 0,
    }
