"""The restoration networks on disk. The post filter's store does the file's format and the hash."""

import json
from dataclasses import asdict
from pathlib import Path

import torch

from bqe_codec.errors import BqeError
from bqe_codec.frames.sequence import naming
from bqe_codec.network.integer import dense_layers
from bqe_codec.postfilter.registry import RESTORATION
from bqe_codec.postfilter.restoration.network import RestorationConfig, RestorationNetwork
from bqe_codec.postfilter.store import Model, read_tensors, write_tensors

FORMAT = "restoration-1"


def save_restoration(path: Path, network: RestorationNetwork) -> None:
    for layer in dense_layers(network):
        layer.round_parameters()
    model = Model.of(asdict(network.config), network)
    description = json.dumps({"format": FORMAT, "config": model.settings, "sha256": model.sha256})
    write_tensors(path, {name: tensor.half() for name, tensor in network.state_dict().items()}, description)


def load_restoration(path: Path | None = None) -> Model:
    """The shipped networks, or a file from `bqe train`."""
    with naming(path := path or RESTORATION.path):
        try:
            weights, text = read_tensors(path)
            if (description := json.loads(text))["format"] != FORMAT:
                raise ValueError
            with torch.random.fork_rng(devices=[]):
                network = RestorationNetwork(RestorationConfig(**description["config"]))
            network.load_state_dict(weights)
        except (RuntimeError, ValueError, KeyError, TypeError):
            raise BqeError(f"is not a geometry restoration model of format {FORMAT}") from None
        if (model := Model.of(description["config"], network)).sha256 != description["sha256"]:
            raise BqeError("is damaged: its weights do not match their SHA-256")
    return model
