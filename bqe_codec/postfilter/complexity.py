"""A model's size and arithmetic, counted by running it."""

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.frames.side_info import SideInfo
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.costs import MOTION_MACS, RECOLOURING_MACS
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.shot import Shot
from bqe_codec.network.integer import dense_layers
from bqe_codec.postfilter.picture import Picture
from bqe_codec.postfilter.store import Model, driver_for

_MOTION_NODES = 0.8  # for each voxel of a solid surface, over all levels and iterations


def complexity(model: Model) -> dict[str, Any]:
    """Parameters, and thousands of multiply-accumulates for each point of a solid surface.

    The enhancement's matrix products are counted by running them. Motion and recolouring are worked out from their
    formulas, and the quality estimator, which runs once for a frame, is left out.
    """
    cloud, shot, device, config = ball(0, 64), Shot(), torch.device("cpu"), model.config
    frame = DecodedFrame.of_rgb(cloud.positions, cloud.colours, 255, SideInfo.of_qps(len(cloud.rows), 34, 34), None)
    picture = Picture.of(frame, OriginSearch(), device)
    shot.add(0, tree := picture.tree)
    network = model.eager().train().requires_grad_(False)
    for layer in dense_layers(network):
        layer.freeze(device, portable=True)
    driver = driver_for(config, network, device)
    with torch.enable_grad():  # the same products as in inference, unfused
        correction = driver.decide(shot, 0, {0: driver.observe(picture, None)}, picture).correction
        assert correction
        with FlopCounterMode(display=False) as counter:
            correction()
    figures = {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "kmac_per_point": round(counter.get_total_flops() / 2000 / len(tree), 1),
        "precision": "8-bit integers" if config.exact else "bfloat16 or float32",
        "delay": config.reach,
    }
    if config.family == "paper":
        return figures
    geometry = 2 * (config.reach + 1) * RECOLOURING_MACS + 2 * config.motion * _MOTION_NODES * MOTION_MACS
    return figures | {"geometry_kmac_per_point": round(geometry / 1000, 1)}
