"""Hints from the kernel about which files were written to, where there are too many to poll."""

import contextlib
import os
import sys
from collections.abc import Collection

from stream_outlier.sources.file.open_file import Inode, inode_of


class Notifier:
    """An inotify instance. It only makes reading prompter: polling finds whatever it misses."""

    def __init__(self) -> None:
        self._inotify = None
        self._folders: dict[int, str] = {}
        if sys.platform == "linux":
            import inotify_simple

            self._written = inotify_simple.flags.MODIFY
            with contextlib.suppress(OSError):  # A user may have only so many.
                self._inotify = inotify_simple.INotify()

    def watch(self, folders: Collection[str]) -> None:
        if not self._inotify:
            return
        earlier, self._folders = self._folders, {}
        for folder in folders:
            with contextlib.suppress(OSError):
                self._folders[self._inotify.add_watch(folder, self._written)] = folder
        for watch in earlier.keys() - self._folders.keys():
            with contextlib.suppress(OSError):
                self._inotify.rm_watch(watch)

    def written(self) -> set[Inode]:
        """The files that were written to since the last call."""
        events = self._inotify.read(timeout=0) if self._inotify else ()
        inodes = set()
        for watch, name in {(event.wd, event.name) for event in events}:
            with contextlib.suppress(OSError, KeyError):
                inodes.add(inode_of(os.stat(self._folders[watch] + name)))  # noqa: PTH116
        return inodes

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
