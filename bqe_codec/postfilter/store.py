"""Weights on disk: safetensors with a description, or an exported TorchScript file."""

import hashlib
import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import replacing, write_whole
from bqe_codec.frames.sequence import naming
from bqe_codec.network import script
from bqe_codec.network.integer import dense_layers
from bqe_codec.postfilter.config import Config
from bqe_codec.postfilter.default1.driver import Default1Driver
from bqe_codec.postfilter.default1.network import Default1Bqe
from bqe_codec.postfilter.default2.driver import Default2Driver
from bqe_codec.postfilter.default2.network import Default2Bqe
from bqe_codec.postfilter.driver import Driver
from bqe_codec.postfilter.paper.driver import PaperDriver
from bqe_codec.postfilter.paper.network import PaperBqe
from bqe_codec.postfilter.registry import model_path

FORMAT = 2  # format 1 differs only in calling the family `default-1` `default`
_NETWORKS = {"default-2": Default2Bqe, "default-1": Default1Bqe, "paper": PaperBqe}


def stored_config(settings: dict[str, Any]) -> Config:
    return Config.of(settings | {"family": "default-1"} if settings["family"] == "default" else settings)


@dataclass(frozen=True)
class Model:
    settings: dict[str, Any]  # the configuration as it was stored, so that new settings leave old hashes alone
    network: Any  # eager, or scripted if it came from an export
    sha256: str  # of the configuration and the weights

    @classmethod
    def of(cls, settings: dict[str, Any], network: Any) -> "Model":
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for name, tensor in sorted(network.named_parameters()):
            digest.update(name.encode() + tensor.detach().cpu().half().numpy().tobytes())
        return cls(settings, network, digest.hexdigest())

    @property
    def config(self) -> Config:
        return stored_config(self.settings)

    def description(self) -> str:
        return json.dumps({"format": FORMAT, "config": self.settings, "sha256": self.sha256})

    def eager(self) -> nn.Module:
        """A new, unscripted network with these weights."""
        with torch.random.fork_rng(devices=[]):
            network = build(self.config)
        network.load_state_dict(dict(self.network.named_parameters()))
        return network

    def driver(self, device: torch.device) -> Driver:
        """Script the network and move it to `device`."""
        if self.config.exact:
            return Default2Driver(self.config, self.scripted, device)
        network = script.script(self.network.eval()).to(device)
        network.enhancement.to(working_dtype(device))
        return driver_for(self.config, network, device)

    def scripted(self, device: torch.device, portable: bool = False) -> Any:
        """An integer model's network, ready to run. The estimator is tiny, and stays on the CPU."""
        network = self.eager()
        for part, place in (("enhancement", device), ("estimator", torch.device("cpu"))):
            for layer in dense_layers(network.get_submodule(part)):
                layer.freeze(place, portable)
        return script.script(network.eval())


def driver_for(config: Config, network: Any, device: torch.device) -> Driver:
    """For a network that is ready to run on `device`, eager or scripted."""
    if config.exact:
        return Default2Driver(config, lambda _: network, device)
    return (PaperDriver if config.family == "paper" else Default1Driver)(config, network, device)


def build(config: Config) -> nn.Module:
    return _NETWORKS[config.family](config)


def working_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it, and float32 elsewhere."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
        native = native and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """A safetensors file's tensors and our description in it."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, (file.metadata() or {}).get("bqe", "")  # noqa: SIM118
    except SafetensorError as error:
        raise BqeError(f"not a weights file: {error}") from None


def write_tensors(path: Path, tensors: dict[str, Tensor], description: str) -> None:
    write_whole(
        path, safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}, {"bqe": description})
    )


def load_model(name: str | Path) -> Model:
    """A shipped model or a file. Only an export, which the user has named, holds code."""
    path = model_path(name)
    with naming(path):
        try:
            network, text = script.load(path) if zipfile.is_zipfile(path) else read_tensors(path)
            description = json.loads(text)
            if description["format"] not in range(1, FORMAT + 1):
                raise BqeError(f"has weights format {description['format']}, and this release reads up to {FORMAT}")
            config = stored_config(description["config"])
            if isinstance(weights := network, dict):
                with torch.random.fork_rng(devices=[]):
                    network = build(config)
                network.load_state_dict({key: tensor.half() for key, tensor in weights.items()})  # as they are hashed
            model = Model.of(description["config"], network)
            if model.sha256 != description["sha256"]:
                raise BqeError("is damaged: its weights do not match their SHA-256")
        except (RuntimeError, ValueError, KeyError, TypeError, AttributeError):
            raise BqeError("is not a model from `bqe train` or `bqe export`") from None
    return model


def save_model(path: Path, config: Config, network: nn.Module) -> None:
    for layer in dense_layers(network):
        layer.round_parameters()
    weights = {name: tensor.half() for name, tensor in network.state_dict().items()}
    write_tensors(path, weights, Model.of(asdict(config), network).description())


def export_model(model: Model, path: Path) -> None:
    with replacing(path) as partial:
        network = (
            model.scripted(torch.device("cpu"), True) if model.config.exact else script.script(model.network.eval())
        )
        script.save(network, partial, model.description())
