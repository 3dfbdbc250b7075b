"""A model's size and arithmetic, counted by running it."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from bqe_codec.frames.decoded import DecodedFrame
from bqe_codec.frames.side_info import SideInfo
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.shot import Shot
from bqe_codec.postfilter.picture import Picture
from bqe_codec.postfilter.store import Model, driver_class


def complexity(model: Model) -> dict[str, float]:
    """Parameters, and thousands of multiply-accumulates for each point of a solid surface in the enhancement's
    matrix products. Geometry and the quality estimator are not counted.
    """
    cloud, shot, device = ball(0, 64), Shot(), torch.device("cpu")
    frame = DecodedFrame.of_rgb(cloud.positions, cloud.colours, 255, SideInfo.of_qps(len(cloud.rows), 34, 34), None)
    picture = Picture.of(frame, OriginSearch(), device)
    shot.add(0, tree := picture.tree)
    network = model.eager().train().requires_grad_(False)
    driver = driver_class(model.config)(model.config, network, device)
    with torch.enable_grad():  # the same products as in inference, unfused
        correction = driver.decide(shot, 0, {0: driver.observe(picture, None)}, picture).correction
        assert correction
        with FlopCounterMode(display=False) as counter:
            correction()
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return {"parameters": parameters, "kmac_per_point": round(counter.get_total_flops() / 2000 / len(tree), 1)}
