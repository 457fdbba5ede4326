"""Which files a path or glob stands for, and what rotation calls them afterwards."""

import functools
import glob
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from stream_outlier.sources.compression import compression_of

_DATE = r"\d{4}-?\d\d-?\d\d[-\d_.T]*"
_ROTATIONS = (
    re.compile(rf"(.+?)(?:\.(\d{{1,3}})|[-._]{_DATE})()"),  # app.log.1, app.log-20240131
    re.compile(rf"(.+?)(?:\.(\d{{1,3}})|[-._]{_DATE})(\.[a-z]+)"),  # app.1.log, app-20240131.log
)


def name_of(path: str | Path) -> str:
    """A path as text for messages and records, even if it is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


@functools.lru_cache(1 << 16)
def before_rotation(name: str) -> tuple[tuple[str, ...], int]:
    """The names that a file may have had at first, likeliest first, and its rotation number."""
    plain = name[: len(name) - len(compression_of(name))]
    names = () if plain == name else (plain,)
    for rotation in _ROTATIONS:
        if match := rotation.fullmatch(plain):
            return (match[1] + match[3], *names), int(match[2] or 0)
    return names, 0


def rotation_date(path: str) -> str:
    """The date that rotation has put in a file's name, which sorts as text, or else nothing."""
    dates: list[str] = re.findall(_DATE, path.rpartition(os.sep)[2])
    return dates[-1].rstrip(".") if dates else ""


def oldest_first(path: str, status: os.stat_result) -> tuple[int, int, bool, str]:
    """A sort key. File times are coarse, so the names that rotation gives break ties."""
    earlier_names, number = before_rotation(path.rpartition(os.sep)[2])
    return status.st_mtime_ns, -number, not earlier_names, path


class Pattern:
    """A path that may hold `*`, `?`, `[...]` and `**`. A part that exists is taken literally."""

    def __init__(self, path: Path) -> None:
        self.path = path
        root = next(part for part in (path, *path.parents) if os.path.lexists(part))
        self._root = path.parent if root == path else root
        self._parts = path.relative_to(self._root).parts or (".",)
        if root == path:
            self._parts = (glob.escape(path.name),)
        elif self._parts[-1] == "**":
            self._parts += ("*",)
        self.matches_name = functools.lru_cache(1 << 16)(self._matches_name)

    def folders(self) -> list[Path]:
        """The folders whose files may match."""
        return self._folders_at(len(self._parts) - 1)

    def folders_on_the_way(self) -> list[Path]:
        """The folders above those, in which a new folder could bring new matches."""
        return [path for depth in range(len(self._parts) - 1) for path in self._folders_at(depth)]

    def _folders_at(self, depth: int) -> list[Path]:
        if not depth:
            return [self._root]
        below = "/".join(self._parts[:depth]) + "/"
        found = glob.glob(below, root_dir=self._root, recursive=True)  # noqa: PTH207
        # With a root, glob leaves out the root itself, which `**` also stands for.
        return [self._root / folder for folder in found + [""] * (below == "**/")]

    def files(self) -> list[Path]:
        """What matches now, oldest first."""
        if self.path.exists():
            return [self.path]
        found = [
            folder / entry.name
            for folder in self.folders()
            for entry in os.scandir(folder)
            if self.matches_name(entry.name) and entry.is_file()
        ]
        return sorted(found, key=lambda path: oldest_first(str(path), path.stat()))

    def matches(self, path: Path) -> bool:
        """Whether this path would match, if it existed."""
        path, root = path.resolve(), self._root.resolve()
        return path == self.path.resolve() or (
            path.is_relative_to(root) and _match(path.relative_to(root).parts, self._parts)
        )

    def _matches_name(self, name: str) -> bool:
        return _match([name], self._parts[-1:])


def _match(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if names[0].startswith(".") and not parts[0].startswith("."):
        return False
    if parts[0] == "**":
        return _match(names, parts[1:]) or _match(names[1:], parts)
    return fnmatchcase(names[0], parts[0]) and _match(names[1:], parts[1:])
