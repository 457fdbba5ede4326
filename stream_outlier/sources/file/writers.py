"""Tells whether a file's writer may still be at work."""

import contextlib
import os
import stat
from pathlib import Path

SETTLE_SECONDS = 60.0
"""The longest pause that a writer is expected to make within one line, or one save."""


def has_settled(status: os.stat_result, now: float) -> bool:
    # A time far ahead comes from a wrong clock, and must not hold the file up until then.
    return abs(now - status.st_mtime) >= SETTLE_SECONDS


def open_for_writing() -> set[Path]:
    """The files that some process has open for writing, as far as Linux shows them to this user."""
    paths = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for link in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR:
                        paths.add(link.readlink())
    return paths
