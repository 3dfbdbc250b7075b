"""`train` and `export`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from bqe_codec.cli.options import AsJson, Device, ModelName, Threads, show
from bqe_codec.errors import BqeError


def train(
    recipe: Path,
    out: Annotated[Path, Option("-o", "--output", metavar="DIR")],
    model: Annotated[str | None, Option(metavar="NAME|FILE", help="Fine-tune this model.")] = None,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="For clips; runs can share it. [default: DIR/cache]")
    ] = None,
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Train or fine-tune a model. Resumes where it stopped; runs under torchrun too."""
    from bqe_codec.settings import read_settings
    from bqe_codec.training.recipe import Recipe
    from bqe_codec.training.restoration_recipe import RestorationRecipe, trains_restoration

    settings = read_settings(recipe, RestorationRecipe) if trains_restoration(recipe) else read_settings(recipe, Recipe)
    from bqe_codec.kernels.device import choose_device, choose_threads, use_threads
    from bqe_codec.training import train as training

    use_threads(threads or max(1, choose_threads(None) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    if isinstance(settings, RestorationRecipe):
        from bqe_codec.training.restoration import train_restoration

        if model or device not in (None, "cpu") or int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise BqeError("geometry restoration is trained from the start, in one process on the CPU")
        weights = train_restoration(settings, out, cache)
    else:
        settings = settings.model_copy(update={"start": model or settings.start})
        weights = training.train(settings, out, choose_device(device), cache)
    if os.environ.get("RANK", "0") == "0":
        show({"model": str(weights)}, f"wrote {weights}", as_json)


def export(
    out: Annotated[Path, Option("-o", "--output", metavar="FILE")],
    model: ModelName = "default",
    as_json: AsJson = False,
) -> None:
    """Write a model's network as one self-contained TorchScript file."""
    from bqe_codec.frames.atomic import refuse_overwrite
    from bqe_codec.postfilter.complexity import complexity
    from bqe_codec.postfilter.registry import model_path
    from bqe_codec.postfilter.store import export_model, load_model

    refuse_overwrite([model_path(model)], [out])
    export_model(loaded := load_model(model), out)
    figures = {"file": str(out), "sha256": loaded.sha256, **complexity(loaded)}
    show(figures, "wrote {file}: {parameters} parameters, {kmac_per_point} kMAC a point".format(**figures), as_json)
