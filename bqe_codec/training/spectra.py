"""What the `default-2` estimator learns from: spectra of decoded frames, of their sources, and of enhanced ones."""

import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from safetensors import safe_open
from torch import Tensor

from bqe_codec.geometry.raht import BINS
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.network.integer import UNIT, to_float
from bqe_codec.postfilter.default2.driver import Evidence
from bqe_codec.postfilter.default2.estimator import CODES_PER_BIT, QPS, estimator_inputs
from bqe_codec.postfilter.default2.settings import nominal_qps
from bqe_codec.postfilter.fusion import soft_label
from bqe_codec.postfilter.picture import Picture
from bqe_codec.training.clips import Clip, as_host_frame

FIELDS = ("qp", "coding", "spectra", "lattices", "labels")
_CODED_FRAMES = 5  # of a clip, the first among them
_UNCODED = 2  # spectra after those: the source's, and an enhanced frame's
_PER_SAMPLE = 16
_FIRST_SLIDING_BIN = 21  # below lies the noise of rounding, which does not move with the QP

Record = dict[str, np.ndarray]


def of_clip(clip: Clip, blind: list[Picture], rng: Generator) -> dict[str, Tensor]:
    times = [0, *(1 + rng.permutation(len(blind) - 1))][:_CODED_FRAMES]
    pictures, labels = [blind[time] for time in times], []
    for time in times:
        side = clip.frames[time].decoded().side
        labels.append(nominal_qps(side.largest) if side else (clip.qp, clip.qp))
    frame, source = clip.frames[times[-1]], clip.source[times[-1]]
    assert frame.output is not None
    decoded = frame.output[:, [2, 0, 1]].astype(np.float32)
    for share in (1, rng.uniform(0.1, 0.5)):  # a filter removes a part of the error
        rgb = np.rint(decoded + share * (source - decoded))
        pictures.append(Picture.of(as_host_frame(frame.xyz, rgb).decoded(), OriginSearch(), torch.device("cpu")))
    found = [Evidence.of(picture) for picture in pictures]
    return {
        "spectra": torch.tensor(np.stack([evidence.spectrum for evidence in found]), dtype=torch.int32),
        "lattices": torch.tensor([evidence.lattice for evidence in found]),
        "labels": torch.tensor([*labels, *[(0, 0)] * _UNCODED]),
    }


@functools.cache
def _records(paths: tuple[Path, ...]) -> tuple[list[Record], dict[tuple[int, ...], list[Record]]]:
    """Each clip's record, and the same by their `kin` and QP."""
    records, groups = [], defaultdict(list)
    folders = list(dict.fromkeys(path.parent for path in paths))
    for path in paths:
        with safe_open(path, "np") as file:
            record = {name: file.get_tensor(name) for name in FIELDS}
        luma, chroma = record["labels"][0]
        record["kin"] = np.array([folders.index(path.parent), record["coding"], chroma - luma])
        records.append(record)
        groups[*record["kin"].tolist(), int(record["qp"])].append(record)
    return records, dict(groups)


def _slid(spectra: np.ndarray, by: int) -> np.ndarray:
    to = (np.arange(BINS) + by * (np.arange(BINS) >= _FIRST_SLIDING_BIN)).clip(max=BINS - 1)
    slid: np.ndarray = (
        (spectra.reshape(-1, BINS) @ np.eye(BINS, dtype="f4")[to]).reshape(spectra.shape) if by else spectra
    )
    return slid


def _example(
    records: list[Record], groups: dict[tuple[int, ...], list[Record]], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A real frame is larger and more varied than a clip: this adds up several, each slid to the same QP."""
    first, kind = records[rng.integers(len(records))], rng.random()
    kin, qp, coded = first["kin"].tolist(), int(first["qp"]), len(first["labels"]) - _UNCODED
    row = -2 if kind < 0.12 else -1 if kind < 0.2 else int(rng.integers(coded))
    slides = [s for s in range(-2, 3) if (*kin, qp - s) in groups and (qp > 16 or not s)]
    extra, total = int(rng.integers(-2, 3)) * (qp > 16), np.zeros((2, *first["spectra"].shape[1:]), "f4")
    # How much the shot holds of its intra frame and of the others. It may be a single frame.
    alone = row <= 0 and rng.random() < 0.35
    weights = np.array(
        [1, *[0] * coded] if alone else [rng.uniform(0.3, 1), *[2 ** rng.uniform(-1, 2.5)] * coded], "f4"
    )
    for slide in [None, *rng.choice(slides, rng.choice((0, 0, 1, 3, 7))).tolist()]:
        record = first if slide is None else (kindred := groups[*kin, qp - slide])[rng.integers(len(kindred))]
        frames = record["spectra"].astype("f4")
        shot = frames[row] * weights.sum() if row < 0 else np.tensordot(weights[:coded], frames[:coded], 1)
        total += _slid(np.stack([frames[row], shot]), (slide or 0) + extra) * np.float32(2 ** rng.uniform(0, 1))
    if rng.random() < 0.05:  # the shot's other frames may have been coded otherwise
        total[1] = total[0] + records[rng.integers(len(records))]["spectra"][:-_UNCODED].sum(axis=0) * 2 ** rng.uniform(
            0, 3
        )
    labels = first["labels"][row]
    return estimator_inputs(total[0], total[1], tuple(first["lattices"][row])), labels + extra * (labels > 0)


def loss(network: Any, paths: tuple[Path, ...], rngs: list[Generator], device: torch.device) -> Tensor:
    known = _records(paths)
    examples = [_example(*known, rng) for rng in rngs for _ in range(_PER_SAMPLE)]
    inputs, qps = (torch.tensor(np.stack(part)) for part in zip(*examples, strict=True))
    labels = soft_label(qps.float(), torch.arange(QPS), 0.8).transpose(1, 2).to(device)
    with torch.autocast(device.type, enabled=False):
        scores = network.estimate(to_float(inputs.to(device), torch.float32)) * (np.log(2) * UNIT / CODES_PER_BIT)
        entropy: Tensor = -(labels * scores.log_softmax(1)).sum(1).mean()
    return entropy * len(rngs)
