"""`bqe patch`: inserting the hook into the user's checkout, and taking it out again."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from shutil import copymode

import tomli

from bqe_codec.errors import BqeError
from bqe_codec.frames.atomic import replacing
from bqe_codec.plugin.headers import shipped

HEADERS = ("bqe_abi.h", "bqe_hook.h")
_MARK = "  // bqe-hook"
_OUR_LINE = re.compile(rf"^[^\n]*{_MARK}\r?\n", re.MULTILINE)


@dataclass(frozen=True)
class Insertion:
    file: str
    line: str
    function: str | None = None
    when: str = ""
    unless: str | None = None
    before: str | None = None
    after: str | None = None

    def fits(self, text: str) -> bool:
        return bool(re.search(self.when, text)) and not (self.unless and re.search(self.unless, text))


def _only(pattern: str, text: str, start: int, end: int, what: str) -> re.Match[str]:
    found = list(re.compile(pattern, re.MULTILINE).finditer(text, start, end))
    if len(found) != 1:
        raise BqeError(f"{what} is {f'ambiguous ({len(found)} matches)' if found else 'missing'}; nothing was changed")
    return found[0]


def _place(insertion: Insertion, text: str, path: Path) -> tuple[int, str]:
    """Where the line goes, and the line with its indentation and ending."""
    start, end, pattern = 0, len(text), insertion.before or insertion.after or ""
    if insertion.function:
        start = _only(rf"^{insertion.function}\(", text, 0, end, f"{path}: function {insertion.function}").end()
        end = text.find("\n}", start) % (end + 1)
    found = _only(pattern, text, start, end, f"{path}: pattern `{pattern}` in {insertion.function or 'the file'}")
    line_start = text.rfind("\n", 0, found.start()) + 1
    line = text[line_start : text.find("\n", line_start) + 1]
    inserted = (
        line[: len(line) - len(line.lstrip())] + insertion.line + _MARK + ("\r\n" if line.endswith("\r\n") else "\n")
    )
    if insertion.before:
        return line_start, inserted
    return text.find("\n", text.find(";", found.end()) if insertion.function else found.end()) + 1, inserted


def _source_folder(checkout: Path) -> Path:
    for folder in (checkout / "tmc3", checkout):
        if (folder / "TMC3.cpp").is_file():
            return folder
    raise BqeError(f"{checkout}: is not a TMC13 or GeS-TM checkout (it has no tmc3/TMC3.cpp)")


def changes(checkout: Path, undo: bool = False) -> dict[Path, bytes | None]:
    """The files that differ from the wanted state, with their new content; None removes one."""
    folder = _source_folder(checkout)
    insertions = [Insertion(**entry) for entry in tomli.loads(shipped("insertions.toml").decode())["insert"]]
    wanted: dict[Path, bytes | None] = {folder / name: None if undo else shipped(name) for name in HEADERS}
    for name in dict.fromkeys(insertion.file for insertion in insertions):
        path = folder / name
        text = _OUR_LINE.sub("", path.read_bytes().decode("latin-1"))
        own = [i for i in insertions if not undo and i.file == name and i.fits(text)]
        if name == "decoder.cpp" and own and not any("noteSlice" in insertion.line for insertion in own):
            raise BqeError(f"{path}: no function that parses attribute headers was found; nothing was changed")
        for at, line in sorted((_place(insertion, text, path) for insertion in own), reverse=True):
            text = text[:at] + line + text[at:]
        wanted[path] = text.encode("latin-1")
    return {path: new for path, new in wanted.items() if new != (path.read_bytes() if path.exists() else None)}


def apply(files: dict[Path, bytes | None]) -> None:
    """Write every file beside its place first, so that a failure changes nothing."""
    with ExitStack() as stack:
        for path, content in files.items():
            if content is not None:
                partial = stack.enter_context(replacing(path.resolve()))
                partial.write_bytes(content)
                if path.exists():
                    copymode(path, partial)
    for path, content in files.items():
        if content is None:
            path.unlink()
