"""The in-loop tools' size and arithmetic."""

from bqe_codec.inloop.v1.network import SHAPES


def tool_complexity(tool: str) -> dict[str, object]:
    """With the keys that a post filter's complexity has. The filter uses each of its weights once for a point."""
    weights = sum(rows * columns for rows, columns in SHAPES.values()) if tool == "filter" else 0
    return {"parameters": weights, "kmac_per_point": round(weights / 1000, 1), "precision": "integer", "delay": 0}
