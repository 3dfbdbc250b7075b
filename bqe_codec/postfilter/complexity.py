"""A model's size and arithmetic, counted by running it."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.octree import Octree
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import to_ycbcr
from bqe_codec.postfilter.store import Model, driver_class


def complexity(model: Model) -> dict[str, float]:
    """Parameters, and thousands of multiply-accumulates for each point of a solid surface in the enhancement's
    matrix products. Geometry and the quality estimator are not counted.
    """
    cloud, shot = ball(0, 64), Shot()
    shot.add(0, tree := Octree(torch.from_numpy(cloud.positions).int(), to_ycbcr(cloud.colours)))
    network = model.eager().train().requires_grad_(False)
    driver = driver_class(model.config)(model.config, network, torch.device("cpu"))
    with torch.enable_grad():  # the same products as in inference, unfused
        correction = driver.correct(shot, 0, {0: driver.observe(tree)}, 34)
        assert correction
        with FlopCounterMode(display=False) as counter:
            correction()
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return {"parameters": parameters, "kmac_per_point": round(counter.get_total_flops() / 2000 / len(tree), 1)}
