"""TOML files that users write (plans and recipes), checked against a schema."""

import os
import re
from pathlib import Path
from typing import Annotated

import tomli
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo

from bqe_codec.errors import BqeError
from bqe_codec.postfilter.registry import NAMES
from bqe_codec.text import read_text


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def locate(value: object, info: ValidationInfo) -> Path:
    """Expand `~` and `$VARIABLE`; a relative path starts at the file that holds it."""
    if not isinstance(value, str | Path):
        raise ValueError("should be a path")
    if info.context is None:
        return Path(value)
    text = os.path.expandvars(os.path.expanduser(value))
    if unset := re.search(r"\$\{?([A-Z_][A-Z0-9_]*)", text):
        raise ValueError(f"the variable {unset[1]} is not set")
    folder: Path = info.context
    return folder / text


def _locate_model(value: object, info: ValidationInfo) -> object:
    return value if value in NAMES else str(locate(value, info))


ModelName = Annotated[str, BeforeValidator(_locate_model)]
Located = Annotated[Path, BeforeValidator(locate)]


def read_settings[Schema: Settings](path: Path, schema: type[Schema]) -> Schema:
    try:
        return schema.model_validate(tomli.loads(read_text(path)), context=path.absolute().parent)
    except tomli.TOMLDecodeError as error:
        raise BqeError(f"{path}: not valid TOML: {error}") from None
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        where = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        message = (
            "no such setting" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        )
        raise BqeError(f"{path}: {where + ': ' if where else ''}{message}") from None
