"""Works out, after any renames, copies, truncations and deletions, which file holds which stream.

Names and inodes are only hints. A file continues a stream if it repeats what was read of it. A
rotated file that continues none is a copy of a stream that is known, or was there before the first
run, or else is a generation that came and went unseen, and is read from its start.
"""

import contextlib
import hashlib
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from stream_outlier.sources.base import SourceBatch
from stream_outlier.sources.file.listing import Inode, Listed, list_files, list_folders
from stream_outlier.sources.file.tail import (
    DAMAGED_GZIP,
    SAMPLE_BYTES,
    FileStamp,
    OpenFile,
    Tail,
    stamp,
)
from stream_outlier.sources.patterns import Pattern, is_gzip, name_of, oldest_first
from stream_outlier.sources.positions import Position, Positions

GRACE_SECONDS = 5.0
"""How long a deleted file may still be written to, and a lost one may turn up again."""
_MOVED_AWAY_SECONDS = 3_600.0
_MOST_LOOKS = 10
_MOST_LOOKS_FOR_A_GENERATION = 200
_OPENING_BYTES = 1 << 16
_BEFORE_FIRST_RUN = ""


class _Opening(NamedTuple):
    """How a rotated file begins."""

    passed_name: str
    head: bytes


_UNKNOWN = _Opening("", b"")


class KnownPattern(Position):
    """Marks a pattern as listed before, so that rotated files which are new to it are read."""

    kind = "pattern"
    version_0_fields = ("listed",)

    listed: bool = True


class PassedFile(Position):
    """A rotated file that is not to be read, named by a hash of its opening."""

    kind = "passed"
    version_0_fields = ("copy_of",)

    copy_of: str
    """The stream that it copies. Empty if the file was there before the first run."""


class RotationTracker:
    """Keeps a Tail for each stream, attached to whichever file holds that stream now."""

    def __init__(
        self,
        patterns: Sequence[Pattern],
        encoding: str,
        positions: Positions,
        unreadable: Callable[[str, Exception], None],
    ) -> None:
        self.tails = Tail.restore(positions, encoding)
        self.listed: dict[Inode, Listed] = {}
        self._patterns = patterns
        self._encoding = encoding
        self._unreadable = unreadable
        known = KnownPattern.find_all(positions)
        self._new_patterns = [each for each in patterns if str(each.path) not in known]
        self._passed = {name: each.copy_of for name, each in PassedFile.find_all(positions).items()}
        self._passed_seen = dict.fromkeys(self._passed, time.monotonic())
        self._openings: dict[FileStamp, _Opening] = {}
        self._missed_a_generation = False
        self._has_listed = False
        self.changes = SourceBatch()

    def refresh(self) -> SourceBatch:
        """Look at the folders again. The batch holds the positions that changed."""
        self.changes = SourceBatch()
        # A look taken in mid-rotation misses files, which would then be read out of turn.
        # Other changes may never end, as in a spool, and are given up on sooner.
        for looks in range(1, _MOST_LOOKS_FOR_A_GENERATION):
            self._missed_a_generation = False
            steady = self._look()
            if not self._missed_a_generation and (steady or looks >= _MOST_LOOKS):
                break
        # A disk that is not mounted yet must not make every stream be forgotten, and read anew.
        self._has_listed = self._has_listed or bool(self.listed)
        if self._has_listed:
            self._forget_finished()
        for new in self._new_patterns:
            self.changes.positions.update(KnownPattern().entry(str(new.path)))
        self._new_patterns = []
        return self.changes

    def _look(self) -> bool:
        """Match the files to the streams once. Returns whether the folders stayed the same."""
        # Before listing, so that the copy which precedes a truncation is sure to be listed.
        for tail in self.tails:
            if tail.file and _truncated(tail, tail.file):
                tail.detach()
            tail.note_head()
        lost = [tail for tail in self.tails if not tail.file]
        origins = {tail.origin for tail in self.tails}
        sought = set() if self._has_listed else {tail.inode for tail in lost}
        folders = list_folders(self._patterns)
        self.listed = list_files(folders, origins, sought)
        held = {tail.inode for tail in self.tails if tail.file}
        free = {inode: file for inode, file in self.listed.items() if inode not in held}
        self._note_openings(free)
        self._find_again(lost, free)
        # Originals first, so that their copies can be recognised.
        for file in sorted(free.values(), key=lambda file: (file.rotated, is_gzip(file.path))):
            self._take_in(file)
        return folders == list_folders(self._patterns)

    def in_order(self, changed: list[tuple[Tail, os.stat_result]]) -> list[tuple[Tail, FileStamp]]:
        """Sort changed files oldest first, and each one's generations as they were written."""
        changed.sort(key=lambda change: oldest_first(self._path(change[0]), change[1]))
        families: dict[str, list[tuple[Tail, FileStamp]]] = defaultdict(list)
        for tail, status in changed:
            families[tail.origin].append((tail, stamp(status)))
        # Times alone will not do, since a copy can be younger than the file that follows it.
        for origin, family in families.items():
            family.sort(key=lambda change: (self._path(change[0]) == origin, not change[0].offset))
        return [change for family in families.values() for change in family]

    def forget(self, tail: Tail, changes: SourceBatch) -> None:
        self.tails.remove(tail)
        ending = tail.forget()
        changes.chunks.extend(ending.chunks)
        changes.positions.update(ending.positions)

    def _path(self, tail: Tail) -> str:
        return listed.path if (listed := self.listed.get(tail.inode)) else ""

    def _note_openings(self, free: dict[Inode, Listed]) -> None:
        known, self._openings = self._openings, {}
        for listed in (file for file in free.values() if file.rotated):
            key = stamp(listed.status)
            if key not in known and (file := self._open(listed)):
                with contextlib.closing(file):
                    opening = _opening(file)
                known[key] = _Opening(_passed_name(opening), opening[:SAMPLE_BYTES])
            if key in known:
                self._openings[key] = known[key]
                if (name := known[key].passed_name) in self._passed:
                    self._passed_seen[name] = time.monotonic()

    def _opening_of(self, listed: Listed) -> _Opening:
        return self._openings.get(stamp(listed.status), _UNKNOWN)

    def _owner(self, listed: Listed) -> str | None:
        return self._passed.get(self._opening_of(listed).passed_name)

    def _find_again(self, lost: list[Tail], free: dict[Inode, Listed]) -> None:
        if not free:
            return
        # A file that was saved anew with more lines, as rsync and editors do, is the same stream.
        replaced = [tail for tail in self.tails if _deleted_and_read(tail)]
        by_name = defaultdict(list)
        for inode, file in sorted(free.items(), key=lambda item: _plain_then_oldest(item[1])):
            by_name[Path(file.origin).name].append(inode)
        # The longest first: any file of the same kind continues a stream that is only a header.
        for tail in sorted(lost, key=lambda tail: -tail.offset):
            for inode in (tail.inode, *by_name[Path(tail.origin).name]):
                if self._try_to_continue(tail, inode, free):
                    break
        for tail in replaced:
            for inode in by_name[Path(tail.origin).name]:
                if inode in free and free[inode].path == tail.origin:
                    self._try_to_continue(tail, inode, free)

    def _try_to_continue(self, tail: Tail, inode: Inode, free: dict[Inode, Listed]) -> bool:
        listed = free.get(inode)
        if not listed or self._owner(listed) not in (None, tail.stream):
            return False
        # Opening every rotated file for every lost stream would outlast the next rotation.
        head = self._opening_of(listed).head
        if not (head.startswith(tail.head) or tail.head.startswith(head)):
            return False
        if not (listed.origin or tail.head) or not (file := self._open(listed)):
            return False
        if not tail.continues_in(file) or self._copies_another(listed, file, tail):
            file.close()
            return False
        del free[inode]
        tail.attach(file)
        tail.origin = listed.origin or tail.origin
        self.changes.positions.update(tail.position())
        return True

    def _copies_another(self, listed: Listed, file: OpenFile, tail: Tail) -> bool:
        if not listed.rotated or not (opening := _opening(file)):
            return False
        return any(
            (other.file or other.offset > tail.offset) and _is_copy(file, opening, other)
            for other in self.tails
            if other is not tail and other.origin == listed.origin
        )

    def _take_in(self, listed: Listed) -> None:
        if not listed.origin or self._owner(listed) is not None:
            return
        if not (file := self._open(listed)):
            return
        if listed.rotated and not self._is_unseen_generation(listed, file):
            file.close()
            return
        # The name decides the format, and app.csv.1 has lost its extension.
        name = listed.origin if listed.path.startswith(listed.origin) else listed.path
        tail = Tail(uuid.uuid4().hex[:12], listed.origin, name_of(name), self._encoding)
        tail.attach(file)
        tail.note_head()
        self.tails.append(tail)
        self.changes.positions.update(tail.position())

    def _is_unseen_generation(self, listed: Listed, file: OpenFile) -> bool:
        if file.compressed and Path(listed.path).with_suffix("").exists():
            return False  # gzip removes the original only when it has finished.
        opening = _opening(file)
        if not opening or _passed_name(opening) in self._passed:
            return False
        if not listed.matched and listed.pattern in self._new_patterns:
            self._pass_over(opening, _BEFORE_FIRST_RUN)
            return False
        for tail in (tail for tail in self.tails if tail.origin == listed.origin):
            if _is_copy(file, opening, tail):
                if len(opening) <= tail.offset:  # Until then it may be the only place to read it.
                    self._pass_over(opening, tail.stream)
                return False
            if tail.file and _truncated(tail, tail.file):
                self._missed_a_generation = True  # Just now, so this may be its copy.
                return False
        return True

    def _pass_over(self, opening: bytes, owner: str) -> None:
        name = _passed_name(opening)
        self._passed[name] = owner
        self.changes.positions.update(PassedFile(owner).entry(name))
        self._passed_seen[name] = time.monotonic()

    def _forget_finished(self) -> None:
        now = time.monotonic()
        for tail in [tail for tail in self.tails if now - tail.active_at > GRACE_SECONDS]:
            listed = self.listed.get(tail.inode)
            if tail.file and listed and not listed.rotated:
                continue
            if tail.file and stamp(tail.file.status()) != tail.exhausted:
                continue
            moved_away = not listed and now - tail.active_at > _MOVED_AWAY_SECONDS
            if not tail.file or _deleted_and_read(tail) or moved_away:
                self.forget(tail, self.changes)
            elif tail.lines.unfinished:
                ending = tail.flush()
                self.changes.chunks.extend(ending.chunks)
                self.changes.positions.update(ending.positions)
        for name, seen in list(self._passed_seen.items()):
            if now - seen > _MOVED_AWAY_SECONDS:
                del self._passed[name], self._passed_seen[name]
                self.changes.positions.update(PassedFile.removal(name))

    def _open(self, listed: Listed) -> OpenFile | None:
        try:
            file = OpenFile(listed.path)
        except FileNotFoundError:
            self._missed_a_generation |= listed.rotated
            return None
        except OSError as error:
            self._unreadable(listed.path, error)
            return None
        if file.inode == (listed.status.st_dev, listed.status.st_ino):
            return file
        self._missed_a_generation |= listed.rotated
        file.close()
        return None


def _truncated(tail: Tail, file: OpenFile) -> bool:
    unchanged = stamp(file.status()) == tail.exhausted
    return not (unchanged or file.compressed or tail.continues_in(file))


def _deleted_and_read(tail: Tail) -> bool:
    status = tail.file.status() if tail.file else None
    return status is not None and status.st_nlink == 0 and stamp(status) == tail.exhausted


def _is_copy(file: OpenFile, opening: bytes, tail: Tail) -> bool:
    """Whether the file is the stream, or a start of it, as copytruncate and gzip make."""
    if tail.file and (file.compressed or tail.file.compressed):
        return _opening(tail.file).startswith(opening)
    if tail.file:
        start = max(file.status().st_size - SAMPLE_BYTES, 0)
        ending = file.read(start, SAMPLE_BYTES)
        return _opening(tail.file).startswith(opening) and (
            tail.file.read(start, len(ending)) == ending
        )
    # The stream was truncated, and we had read lines that were written after it was copied.
    if not tail.offset or not tail.head.startswith(opening[:SAMPLE_BYTES]):
        return False
    try:
        return not file.read(tail.offset - 1, 1)
    except DAMAGED_GZIP:
        return True


def _opening(file: OpenFile) -> bytes:
    try:
        return file.read(0, _OPENING_BYTES)
    except DAMAGED_GZIP:
        return b""


def _passed_name(opening: bytes) -> str:
    return hashlib.sha256(opening).hexdigest()[:16]


def _plain_then_oldest(file: Listed) -> tuple[object, ...]:
    return is_gzip(file.path), *oldest_first(file.path, file.status)
