"""`bqe doctor`: tries each part of the set-up for real."""

import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bqe_codec.errors import describe
from bqe_codec.frames.synthetic import ball
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.decoder import decode
from bqe_codec.hosts.encoder import STREAM, run_encoder, stage
from bqe_codec.plugin.abi import through_plugin
from bqe_codec.plugin.environment import ABI_VERSION, FilterSettings, libpython_path, plugin_path
from bqe_codec.postfilter.registry import SHIPPED


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str  # for a failure, how to mend it


def _device(settings: FilterSettings) -> str:
    import torch

    from bqe_codec.kernels.device import choose_device
    from bqe_codec.kernels.kernel import geometry_device
    from bqe_codec.postfilter.store import working_dtype

    device = choose_device(settings.device)
    text = f"{device}, {str(working_dtype(device)).removeprefix('torch.')}, torch {torch.__version__}"
    return text if geometry_device(device) == device else f"{text}; geometry stays on the CPU, since it needs CUDA"


def _models(settings: FilterSettings) -> str:
    from bqe_codec.postfilter.store import load_model

    return ", ".join(
        f"{name} ({load_model(name).sha256[:12]})"
        for name in dict.fromkeys((*(spec.name for spec in SHIPPED), settings.model))
    )


def _plugin(settings: FilterSettings) -> str:
    through_plugin([ball(time, 24) for time in range(2)], settings)
    return f"{plugin_path()}, interface version {ABI_VERSION}"


def _codec(path: str, settings: FilterSettings) -> str:
    codec = Codec.at(path)
    codec.require_hook()
    with tempfile.TemporaryDirectory(prefix="bqe-") as name:
        staged = stage([("a test frame", ball(0, 24))], folder := Path(name), codec)
        run_encoder(codec, staged, condition("c1-intra").options_for(codec), 40, recon=False)
        decode(codec, folder / STREAM, folder / "decoded", settings)
    return f"{codec.name} ({codec.banner}), hook version {codec.hook}; it decoded a frame through the plugin"


def examine(codec: str | None, settings: FilterSettings) -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "python": lambda: f"{platform.python_version()} at {sys.executable}, with {libpython_path()}",
        "device": lambda: _device(settings),
        "models": lambda: _models(settings),
        "plugin": lambda: _plugin(settings),
        "codec": lambda: _codec(codec, settings) if codec else "none named; give --codec BIN to check one",
    }
    for subject, check in checks.items():
        try:
            yield Finding(subject, True, check())
        except Exception as error:
            yield Finding(subject, False, describe(error))
