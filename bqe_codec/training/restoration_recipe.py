"""The schema of a recipe for geometry restoration."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

import tomli
from pydantic import Field, PositiveInt, model_validator

from bqe_codec.postfilter.restoration.network import RestorationConfig
from bqe_codec.settings import Located, ModelName, Settings
from bqe_codec.text import read_text
from bqe_codec.training.recipe import Files, Stage


def trains_restoration(path: Path) -> bool:
    """Whether the recipe in `path` is of this kind. One that cannot be read is reported as a post filter's."""
    try:
        return "trains" in tomli.loads(read_text(path))
    except tomli.TOMLDecodeError:
        return False


class Shapes(Settings):
    """Clips for the networks that choose children. Each takes the next of `scales`."""

    scales: list[Annotated[Fraction, Field(gt=0, lt=1)]] = Field(min_length=1)
    points: int = Field(ge=2000, le=1_000_000)  # in a source frame
    clips: PositiveInt


class Coded(Settings):
    """Clips for the network that colours them. Each takes the next of `rates`."""

    codec: str
    condition: str
    rates: list[str] = Field(min_length=1)
    points: int = Field(ge=2000, le=1_000_000)
    clips: PositiveInt


class RestorationRecipe(Settings):
    version: Literal[1] = 1
    trains: Literal["restoration"]
    seed: int = Field(default=0, ge=0)
    meshes: Files = Field(min_length=1)
    photos: Files = []
    codecs: dict[str, Located] = {}
    post_filter: ModelName = "default"  # which the coded clips go through
    model: RestorationConfig = RestorationConfig()
    shapes: list[Shapes] = Field(min_length=1)
    coded: list[Coded] = []
    halving: Stage = Stage()
    uneven: Stage = Stage()
    refining: Stage = Stage()  # more for the halving network, now with the model's own thresholds
    colour: Stage = Stage()

    @model_validator(mode="after")
    def _codecs_are_named(self) -> "RestorationRecipe":
        if unknown := {group.codec for group in self.coded} - set(self.codecs):
            raise ValueError(f"coded clips use codec {min(unknown)!r}, which is not under [codecs]")
        return self
