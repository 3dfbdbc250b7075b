"""`bqe demo`."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bqe_codec.frames.atomic import replacing
from bqe_codec.frames.ply import Cloud
from bqe_codec.metrics.projection import Camera
from bqe_codec.metrics.psnr import decibels, errors, weighted
from bqe_codec.plugin.abi import through_plugin
from bqe_codec.plugin.environment import FilterSettings

CLIP = Path(__file__).parent / "demo_clip.npz"
_ZOOM, _CAPTION = 4, 40


def demo_clip() -> tuple[list[Cloud], list[Cloud], int]:
    """The source frames, the same after TMC13, and their QP."""
    with np.load(CLIP) as clip:
        cuts = clip["points"].cumsum()[:-1]
        # Stored as differences from point to point, modulo 256.
        planes = (
            np.split(clip[name].cumsum(axis=1, dtype=np.uint8).T, cuts) for name in ("positions", "source", "decoded")
        )
        frames = [(Cloud.of(at, source), Cloud.of(at, decoded)) for at, source, decoded in zip(*planes, strict=True)]
        return [frame[0] for frame in frames], [frame[1] for frame in frames], int(clip["qp"])


def _draw(panels: dict[str, Cloud], path: Path) -> None:
    camera = Camera.around(next(iter(panels.values())))
    pictures = np.hstack(
        [np.pad(camera.picture(cloud), ((0, 4), (2, 2), (0, 0)), constant_values=127) for cloud in panels.values()]
    )
    pixels = pictures.repeat(_ZOOM, 0).repeat(_ZOOM, 1)
    image = Image.fromarray(np.pad(pixels, ((_CAPTION, 0), (0, 0), (0, 0)), constant_values=127))
    for index, caption in enumerate(panels):
        at = ((index + 0.5) * image.width / len(panels), _CAPTION / 2)
        ImageDraw.Draw(image).text(at, caption, "white", ImageFont.load_default(20), anchor="mm")
    with replacing(path) as partial:
        image.save(partial, "png")


def run_demo(settings: FilterSettings, picture: Path) -> dict[str, Any]:
    source, decoded, qp = demo_clip()
    enhanced = through_plugin(decoded, settings)
    before, after = (
        np.mean([decibels(errors(*pair)) for pair in zip(source, clip, strict=True)], axis=0)
        for clip in (decoded, enhanced)
    )
    at = len(source) // 2
    _draw(
        {
            "synthetic source": source[at],
            f"TMC13, QP {qp}": decoded[at],
            f"BQE, {after[0] - before[0]:+.2f} dB in Y": enhanced[at],
        },
        picture,
    )
    figures = {"decoded": weighted(before), "enhanced": weighted(after), "gain": weighted(after - before)}
    return {"frames": len(source), "qp": qp, **figures, "picture": str(picture)}
