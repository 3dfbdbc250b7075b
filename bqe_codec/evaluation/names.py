"""File names made from users' names."""

import re


class FileNames:
    """Safe in a shell, and distinct even where a file system ignores case."""

    def __init__(self) -> None:
        self._given: dict[object, str] = {}

    def of(self, key: object, *parts: str) -> str:
        if key not in self._given:
            wanted = "_".join(re.sub(r"[^\w+=-]+", "-", part).strip("-")[:50] or "unnamed" for part in parts)
            name, taken = wanted.encode()[:160].decode(errors="ignore"), {n.lower() for n in self._given.values()}
            while name.lower() in taken:
                name += "_"
            self._given[key] = name
        return self._given[key]
