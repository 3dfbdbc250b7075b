"""The schema of a test plan."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, ValidationInfo, model_validator

from bqe_codec.frames.colour import BIT_DEPTHS
from bqe_codec.hosts.conditions import preset_names
from bqe_codec.settings import Located, ModelName, Settings, locate


def _locate_condition(value: object, info: ValidationInfo) -> object:
    if value in preset_names():
        return value
    if not (path := locate(value, info)).exists():
        raise ValueError(f"no condition or cfg file named {value!r}; the conditions are {', '.join(preset_names())}")
    return str(path)


Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Qps = Annotated[list[int], Field(min_length=1)]
Rates = Annotated[list[Name], Field(min_length=1)]
ConditionName = Annotated[str, BeforeValidator(_locate_condition)]  # or a cfg file, or a folder of them
Options = dict[str, int | float | str]


class Sequence(Settings):
    name: Name
    frames: Located
    count: PositiveInt | None = None  # only the first so many
    precision: Annotated[int, Field(ge=1, le=24)] | None = None  # geometry bits; by default from the frames
    bit_depth: Annotated[int, Field(ge=BIT_DEPTHS[0], le=BIT_DEPTHS[-1])] | None = None  # of the colours
    normals: Located | None = None  # for D2; by default the frames' own, or estimated


class Variant(Settings):
    """Compared with its anchor: the same codec, condition and options, with no BQE at all."""

    name: Name
    codec: str | None = None  # a key of [codecs]; by default the only one
    condition: ConditionName | None = None
    qps: Qps | None = None
    rates: Rates | None = None
    options: Options = {}
    mode: Literal["plain", "guided", "in-loop"] = "plain"
    tools: list[Literal["predict", "filter"]] = []
    model: ModelName = "default"
    known_qp: bool = True
    delay: NonNegativeInt | None = None
    enhance: bool = True
    restore_geometry: bool = False
    sequences: list[str] | None = None


class Plan(Settings):
    version: Literal[1] = 1
    title: str = "BQE test results"
    condition: ConditionName = "c1-inter"
    qps: Qps | None = None  # by default the condition's
    rates: Rates | None = None
    options: Options = {}
    iwssim: bool = False
    codecs: dict[str, Located] = {}  # by default --codec
    sequences: list[Sequence] = Field(min_length=1)
    variants: list[Variant] = Field([Variant(name="BQE")], min_length=1)
    slurm: dict[str, Any] | None = None  # arguments of dask_jobqueue.SLURMCluster

    def with_model(self, model: str) -> "Plan":
        """Give `model` to the variants that name none."""
        variants = [
            v if "model" in v.model_fields_set else v.model_copy(update={"model": model}) for v in self.variants
        ]
        return self.model_copy(update={"variants": variants})

    @model_validator(mode="after")
    def _names_agree(self) -> "Plan":
        sequences = [sequence.name for sequence in self.sequences]
        for kind, names in (("sequences", sequences), ("variants", [variant.name for variant in self.variants])):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"two {kind} are named {twice[0]!r}")
        for variant in self.variants:
            if variant.codec not in self.codecs and (variant.codec is not None or len(self.codecs) > 1):
                raise ValueError(f"variant {variant.name!r} must name one of [codecs]: {', '.join(self.codecs)}")
            if unknown := set(variant.sequences or ()) - set(sequences):
                raise ValueError(f"variant {variant.name!r} names an unknown sequence, {unknown.pop()!r}")
        parts: list[Plan | Variant] = [self, *self.variants]
        for part in parts:
            if part.qps and part.rates:
                raise ValueError("give qps or rates, not both")
            if len(set(listed := part.qps or part.rates or [])) < len(listed):
                raise ValueError(f"a {'QP' if part.qps else 'rate point'} is listed twice")
        return self
