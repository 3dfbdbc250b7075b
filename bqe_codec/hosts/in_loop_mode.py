"""Which configurations the in-loop tools can serve, and switching them on in the encoder."""

from collections.abc import Mapping
from dataclasses import replace

from bqe_codec.errors import BqeError
from bqe_codec.hosts.binary import Codec
from bqe_codec.inloop.settings import TOOLS, LoopSettings
from bqe_codec.plugin.environment import FilterSettings

# An option, the only value that the hooks serve, and what any other value means.
_REQUIRED = {
    "biPredictionEnabled": ("0", "bi-prediction"),
    "spherical_coord_flag": ("0", "spherical coordinates"),
    "geomTreeType": ("0", "predictive geometry"),
    "layerGroupEnabledFlag": ("0", "layer groups"),
    "transformType": ("0", "transforms other than RAHT"),
    "colourMatrix": ("1", "colour matrices other than BT.709"),
    "bitdepth": ("8", "bit depths other than 8"),
}


def available_tools(codec: Codec, options: Mapping[str, str]) -> tuple[str, ...]:
    """The first is the default. Beside the virtual reference, which smooths already, the filter costs luma."""
    codec.require_hook()
    if codec.family == "tmc13" and not codec.predicts:
        raise BqeError(f"{codec.path}: this TMC13 has no inter prediction of RAHT colour; in-loop coding needs v28")
    for name, (value, meaning) in _REQUIRED.items():
        if options.get(name, value) != value:
            raise BqeError(f"in-loop coding does not support {meaning} ({name}={options[name]})")
    if options.get("interPredictionEnabled", "0") == "0" or options.get("randomAccessPeriod", "1") == "1":
        raise BqeError("in-loop coding needs an inter condition")
    return TOOLS if codec.predicts else ("filter",)


def intra_period(options: Mapping[str, str], frames: int) -> int:
    """Frames between random access points; an intra-only stream counts as one period."""
    period = options.get("randomAccessPeriod", "0")
    return int(period) if period.isdecimal() and int(period) > 1 else frames


def loop_variables(
    codec: Codec, options: Mapping[str, str], qp: int, frames: int, tools: tuple[str, ...], settings: FilterSettings
) -> dict[str, str]:
    if missing := set(tools) - set(available_tools(codec, options)):
        raise BqeError(f"{codec.name} has no in-loop tool {missing.pop()!r}")
    loop = LoopSettings("predict" in tools, "filter" in tools, qp, intra_period(options, frames), frames)
    return replace(settings, enhance=False).variables() | loop.variables()
