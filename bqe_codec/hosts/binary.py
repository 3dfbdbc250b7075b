"""What a codec binary is and can do, asked of the binary itself."""

import hashlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.plugin.environment import ABI_VERSION

FAMILIES = {"tmc13": "TMC13", "gestm": "GeS-TM"}


@dataclass(frozen=True)
class Codec:
    path: Path
    family: str  # a key of FAMILIES
    banner: str
    options: frozenset[str]
    hook: int | None  # the hook's ABI version; None for a stock binary
    predicts: bool  # whether the hook can replace a slice's inter reference
    sha256: str

    @classmethod
    def at(cls, given: str | Path | None) -> "Codec":
        if not given:
            raise BqeError("no codec named: give --codec BIN or set BQE_CODEC")
        path = Path(given if Path(given).exists() else shutil.which(given) or given).absolute()
        if path.is_dir():
            raise BqeError(f"{given}: is a folder; name the tmc3 binary inside it")
        if not path.exists():
            raise BqeError(f"{given}: no such codec binary")
        if not os.access(path, os.X_OK):
            raise BqeError(f"{given}: is not executable")
        try:
            text = subprocess.run(
                [path, "--help"], capture_output=True, stdin=subprocess.DEVNULL, timeout=20, errors="replace"
            ).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            raise BqeError(f"{given}: does not run as a codec: {error}") from None
        options = frozenset(re.findall(r"^[ \t]*(?:-\w,)?[ \t]*--(\w+)=", text, re.MULTILINE))
        if "compressedStreamPath" not in options:
            raise BqeError(f"{given}: is not TMC13's or GeS-TM's tmc3")
        content = path.read_bytes()
        hook = re.search(rb"bqe-hook-abi-(\d+)", content)
        family = "gestm" if "motionParamPreset" in options and "globalMotionEnabled" not in options else "tmc13"
        digest = hashlib.sha256(content).hexdigest()
        version = int(hook[1]) if hook else None
        return cls(path, family, text.splitlines()[0], options, version, b"bqe-hook-predicts" in content, digest)

    @property
    def name(self) -> str:
        return FAMILIES[self.family]

    def require_hook(self) -> None:
        if self.hook is None:
            raise BqeError(f"{self.path}: is not patched; run `bqe patch` on its checkout and build it again")
        if self.hook != ABI_VERSION:
            raise BqeError(
                f"{self.path}: has hook version {self.hook}, not {ABI_VERSION}; run `bqe patch` and build it again"
            )

    def require_options(self, names: list[str]) -> None:
        if unknown := [name for name in names if name not in self.options]:
            raise BqeError(f"{self.path}: this {self.name} has no option {', '.join(unknown)}")
