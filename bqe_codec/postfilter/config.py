"""A model's configuration, which is stored with its weights."""

from dataclasses import dataclass, fields
from typing import Any

from bqe_codec.errors import BqeError

# What each family changes in `Config`'s defaults.
FAMILIES: dict[str, dict[str, Any]] = {
    "default-2": {},
    "default-1": {"widths": (32, 64, 64, 64, 64), "gathered": (16, 24, 32, 32, 32)},
    "paper": {"radius": 2},
}
MAX_RADIUS = 8
_MAX_WIDTH, _MAX_DEPTH = 1024, 16


@dataclass(frozen=True)
class Config:
    family: str = "default-2"
    radius: int = 4  # R: frames on each side; 0 is the paper's BQE_S
    motion: bool = True  # default families: compensate motion before recolouring
    pool: bool = True  # default families: R more frames on each side are averaged into the references
    tcca: bool = True
    qe: bool = True
    pe: bool = True  # paper family: distances in the attention
    na: bool = True  # paper family: neighbourhood attention, or an MLP
    widths: tuple[int, ...] = (48, 64, 80, 80, 80)  # default families: channels at each octree level
    gathered: tuple[int, ...] = (16, 16, 32, 32, 32)  # of which so many go through the stencil
    blocks: tuple[int, ...] = (2, 2, 2, 2, 1)  # on the way up; levels above the voxels have one more on the way down

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Config":
        """Check `values`, which may come from a user's file. The family `default` is the newest."""
        values = {name: given for name, given in values.items() if (name, given) != ("family", "default")}
        defaults = cls(**FAMILIES.get(str(values.get("family")), {}))
        settings = {field.name: getattr(defaults, field.name) for field in fields(cls)}
        for name, given in values.items():
            value = tuple(given) if isinstance(given, list) else given
            if name not in settings:
                raise BqeError(f"model setting {name!r} is unknown; there are {', '.join(settings)}")
            valid = type(value) is type(settings[name])
            if valid and isinstance(value, tuple):
                limit = _MAX_DEPTH if name == "blocks" else _MAX_WIDTH
                valid = len(value) == len(settings[name]) and all(type(n) is int and 0 < n <= limit for n in value)
            elif valid and name in ("family", "radius"):
                valid = value in (*FAMILIES, *range(MAX_RADIUS + 1))
            if not valid:
                raise BqeError(f"model setting {name} cannot be {given!r}")
            settings[name] = value
        return cls(**settings)

    @property
    def offsets(self) -> tuple[int, ...]:
        return tuple(offset for offset in range(-self.radius, self.radius + 1) if offset)

    @property
    def moved(self) -> tuple[int, ...]:
        """The default family's motion-compensated references."""
        return self.offsets if self.motion else ()

    @property
    def pooled(self) -> tuple[int, ...]:
        """For each frame beyond R, the distance of the reference that it joins. The adjacent one stays sharp."""
        wanted = self.pool and self.motion and self.family != "paper" and self.radius > 1
        return (*range(2, self.radius + 1), self.radius) if wanted else ()

    @property
    def reach(self) -> int:
        return self.radius + len(self.pooled)

    @property
    def unmoved(self) -> tuple[int, ...]:
        """Its references read in place. The adjacent ones show what inter prediction copied."""
        return (-1, 1) if self.motion or not self.radius else self.offsets

    @property
    def exact(self) -> bool:
        """Whether the family runs in integers, and so gives the same bytes everywhere."""
        return self.family == "default-2"
