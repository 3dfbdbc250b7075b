"""Named test conditions."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import resources

import tomli

from bqe_codec.errors import BqeError
from bqe_codec.hosts.binary import FAMILIES, Codec

Options = Mapping[str, str | int | float]


@dataclass(frozen=True)
class Condition:
    name: str
    qps: tuple[int, ...] = ()
    by_family: Mapping[str, Options] = field(default_factory=lambda: {family: {} for family in FAMILIES})
    is_preset: bool = True  # and so known to keep every point

    def with_options(self, options: Options) -> "Condition":
        by_family = {family: {**own, **options} for family, own in self.by_family.items()}
        return replace(self, by_family=by_family, is_preset=self.is_preset and not options)

    def options_for(self, codec: Codec) -> dict[str, str]:
        if codec.family not in self.by_family:
            raise BqeError(f"{codec.path}: {codec.name} cannot code condition {self.name}")
        options = {
            name.removesuffix("?"): str(int(value) if isinstance(value, bool) else value)
            for name, value in self.by_family[codec.family].items()
            if not name.endswith("?") or name[:-1] in codec.options
        }
        codec.require_options(list(options))
        return options


@functools.cache
def condition(name: str) -> Condition:
    presets = tomli.loads(resources.files(__package__).joinpath("conditions.toml").read_text())
    if name not in presets:
        raise BqeError(f"no condition named {name!r}; there are {', '.join(presets)}")
    preset = presets[name]
    base = condition(preset["base"]) if "base" in preset else Condition(name)
    families = preset.get("families", base.by_family)
    by_family = {family: {**base.by_family[family], **preset.get(family, {})} for family in families}
    return Condition(name, tuple(preset.get("qps", base.qps)), by_family)
