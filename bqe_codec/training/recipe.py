"""The schema of a training recipe."""

import glob
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationInfo, model_validator

from bqe_codec.settings import Located, ModelName, Settings, locate
from bqe_codec.text import read_text


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matches(patterns: object, info: ValidationInfo) -> list[Path]:
    paths: list[Path] = []
    for pattern in _listed(patterns):
        located = locate(pattern, info)
        if not (found := [str(located)] if located.exists() else sorted(glob.glob(str(located)))):
            raise ValueError(f"no file matches {located}")
        paths += map(Path, found)
    return paths


Value = int | float | str
Share = Annotated[float, Field(ge=0, le=1)]
Files = Annotated[list[Path], BeforeValidator(_matches)]


class Coding(Settings):
    """One way in which clips are coded. Without a codec they stay uncoded."""

    codec: str | None = None
    condition: str = "c1-inter"
    rates: list[str] = []  # rate points, one drawn for each clip; its QP is varied a little, in place of `qps`
    options: dict[str, Value | Annotated[list[Value], Field(min_length=1)]] = {}  # of a list, one is drawn
    predict: bool = False  # with the in-loop virtual reference
    share: PositiveFloat = 1


class Pair(Settings):
    """Frames that are already decoded, and their source."""

    source: Located
    decoded: Located
    qp: int = Field(ge=4, le=63)


class Data(Settings):
    pairs: list[Pair] = []
    meshes: Files = []
    photos: Files = []
    sequences: list[Located] = []
    first_frames: PositiveInt | None = None  # of each sequence
    clips: int = Field(ge=2)
    harsh: int = Field(default=0, ge=0)  # the last so many clips from meshes get strong fine detail and low QPs
    compressed: Share = 0  # the share of mesh clips whose source has been through JPEG
    faint: Share = 0  # the share of mesh clips with a fraction of their contrast
    graphics: Share = 0  # the share of mesh clips that show flat colours, cells, lettering or noise
    posterised: Share = 0  # the share of mesh clips with only a few levels of each colour
    relit: Share = 0  # the share of mesh clips with a fade, a flash or a moving shadow
    cuts: Share = 0  # the share of mesh clips in which the picture changes to another
    estimator_only: bool = False
    frames: PositiveInt = 9  # in a clip
    points: int = Field(50_000, ge=2000)  # in a frame made from a mesh
    targets: PositiveInt = 2  # frames of a clip that are learned from
    qps: list[Annotated[int, Field(ge=4, le=63)]] = Field(list(range(4, 55)), min_length=1)
    codings: list[Coding] = []

    @model_validator(mode="after")
    def _has_content(self) -> "Data":
        if self.pairs and (self.meshes or self.sequences or self.codings):
            raise ValueError("pairs need a group of their own, without meshes, sequences or codings")
        if not self.pairs and not ((self.meshes or self.sequences) and self.codings):
            raise ValueError("name some meshes or sequences and their codings, or some pairs")
        return self


class Stage(Settings):
    steps: int = Field(default=0, ge=0)
    epochs: PositiveFloat | None = None  # instead of steps
    batch: PositiveInt = 4  # samples a step, over all processes
    rate: PositiveFloat = 1e-3
    optimiser: Literal["adam", "muon"] = "muon"
    decay: bool = True  # warm up, then lower the rate to zero
    clip: PositiveFloat | None = None  # the largest norm of one sample's gradient; samples then go one by one


class Recipe(Settings):
    version: Literal[1] = 1
    seed: int = Field(default=0, ge=0)
    codecs: dict[str, Located] = {}
    data: Annotated[list[Data], BeforeValidator(_listed), Field(min_length=1)]  # groups of clips
    model: dict[str, Any] = {}  # a model configuration
    start: ModelName | None = None  # a model to fine-tune: a shipped name, or a file
    estimator: Stage = Stage()
    network: Stage = Stage()
    crop: int = Field(20_000, ge=500)  # points in a sample of the default family
    subset: float = Field(1, gt=0, le=1)  # the share of each group's clips that is used
    overlap: Share = 0  # the share of the network's steps during which clips are still being made, and join in turn
    teacher: ModelName | None = None  # a model whose output, being less noisy than the source, is the early target
    relative_loss: bool = False  # paper family: divide by the decoded error, as the default family always does

    @model_validator(mode="before")
    @classmethod
    def _extend(cls, values: Any, info: ValidationInfo) -> Any:
        """`extends` names a recipe beside this one, whose top-level keys are this one's defaults."""
        if not isinstance(values, dict) or "extends" not in values:
            return values
        own = dict(values)
        if (path := locate(own.pop("extends"), info)).parent != info.context:
            raise ValueError("extends must name a file in the recipe's own folder")
        return tomli.loads(read_text(path)) | own

    @model_validator(mode="after")
    def _codecs_are_named(self) -> "Recipe":
        for coding in (coding for data in self.data for coding in data.codings):
            if coding.codec is not None and coding.codec not in self.codecs:
                raise ValueError(f"a coding uses codec {coding.codec!r}, which is not under [codecs]")
        return self
