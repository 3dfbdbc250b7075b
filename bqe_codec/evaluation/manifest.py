"""The list of a run's streams, and of the decodes whose MD5s a cross-checker compares."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from bqe_codec.errors import BqeError
from bqe_codec.text import read_text

STREAMS = "streams"
MANIFEST = "manifest.json"
FileName = Annotated[str, Field(pattern=r"^([\w+=-]+/)?[\w+=-][\w+=.-]*$")]  # under STREAMS


class Filter(BaseModel):
    model_sha256: str
    model_file: FileName | None  # None for a shipped model
    known_qp: bool
    delay: int | None
    restoration: str | None = None  # the id of the networks that restored the geometry


class Decode(BaseModel):
    md5s: FileName  # of the frames, as `md5sum` writes them
    filter: Filter | None  # None for the reconstruction


class CodecFacts(BaseModel):
    name: str
    banner: str
    sha256: str


class Stream(BaseModel):
    file: FileName
    md5: str
    codec: CodecFacts
    decodes: list[Decode]


class Manifest(BaseModel):
    format: Literal[1] = 1
    streams: list[Stream] = []
    files: list[FileName] = []  # all that the run wrote under STREAMS


def read_manifest(folder: Path) -> Manifest:
    if not (path := folder / STREAMS / MANIFEST).exists():
        raise BqeError(f"{folder}: has no {STREAMS}/{MANIFEST}; `bqe ctc` writes one, except in release 0.1")
    try:
        return Manifest.model_validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise BqeError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
