"""The shipped models, by name and by the id that a stream gives. Importing this does not bring torch."""

from dataclasses import dataclass
from pathlib import Path

from bqe_codec.errors import BqeError


@dataclass(frozen=True)
class ModelSpec:
    """A released model never changes: a better one gets the next version."""

    name: str
    # The start of the SHA-256 of the weights and the configuration. That names the window and the family, whose
    # features and gates are fixed.
    id: str
    exact: bool = True  # whether it runs in integers

    @property
    def path(self) -> Path:
        return Path(__file__).parent / "weights" / f"{self.name}.safetensors"


SHIPPED = (
    ModelSpec("default-1", "87239b1b6a69561e", exact=False),
    ModelSpec("small-1", "849a6c36e69f3338"),
    ModelSpec("paper-1", "f9e619293064fb25", exact=False),
)
RESTORATION = ModelSpec("restoration-1", "e802edda75521013")  # geometry restoration follows any of them
# A name without a version means the newest.
_BY_NAME = {spec.name.rpartition("-")[0]: spec for spec in SHIPPED} | {spec.name: spec for spec in SHIPPED}
NAMES = tuple(sorted(_BY_NAME))


def model_path(name: str | Path) -> Path:
    path = _BY_NAME[str(name)].path if name in NAMES else Path(name)
    if not path.is_file():
        raise BqeError(f"{name}: no such model; give a file or one of {', '.join(NAMES)}")
    return path.absolute()


def shipped_with_id(stream_id: int) -> ModelSpec | None:
    """A stream names its model by the id's first 16 bits."""
    return next((spec for spec in SHIPPED if spec.id.startswith(f"{stream_id:04x}")), None)
