"""The files that a followed source looks at: those that match, and those rotated away from them."""

import contextlib
import os
import stat
from collections.abc import Container, Sequence
from typing import NamedTuple

from stream_outlier.sources.patterns import Pattern, before_rotation

Inode = tuple[int, int]


class Listed(NamedTuple):
    """A file as a listing found it."""

    path: str
    origin: str
    """The path that the file had before it was rotated, or else its own."""
    status: os.stat_result
    pattern: Pattern
    matched: bool
    """Whether the pattern asks for this very path."""

    @property
    def rotated(self) -> bool:
        return self.path != self.origin


class Folder(NamedTuple):
    """The names in one folder that a pattern covers."""

    pattern: Pattern
    prefix: str
    names: set[str]


def list_folders(patterns: Sequence[Pattern]) -> list[Folder]:
    folders = []
    for pattern in patterns:
        for path in pattern.folders():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                folders.append(Folder(pattern, f"{path}{os.sep}", set(os.listdir(path))))  # noqa: PTH208
    return folders


def list_files(
    folders: Sequence[Folder], origins: Container[str], sought: Container[Inode]
) -> dict[Inode, Listed]:
    """The files that match or were rotated from `origins`, and those in `sought` by any name."""
    found: dict[Inode, Listed] = {}
    for pattern, folder, names in folders:
        for name in names:
            path, matched = folder + name, pattern.matches_name(name)
            origin = path if matched else None
            for earlier in before_rotation(name)[0]:
                # Under *.log, app-20240131.log is a file of its own unless there is an app.log.
                if pattern.matches_name(earlier) and (
                    not matched
                    or name.startswith(earlier)
                    or earlier in names
                    or folder + earlier in origins
                ):
                    origin = folder + earlier
                    break
            if origin is None and not sought:
                continue
            try:
                status = os.stat(path)  # noqa: PTH116
            except OSError:
                continue
            inode = status.st_dev, status.st_ino
            wanted = matched or (inode not in found and (origin or inode in sought))
            if wanted and stat.S_ISREG(status.st_mode):
                found[inode] = Listed(path, origin or "", status, pattern, matched)
    return found
