"""Random file operations against a model: every line that stays on disk is read exactly once."""

import itertools
import random
import shutil
from collections import Counter

import pytest

from stream_outlier.sources.file import rotation
from tests.sources.following import Following, append, compress


class Folder:
    def __init__(self, path, chance, header):
        self.log = path / "app.log"
        self.chance = chance
        self.header = header
        self.numbers = itertools.count()
        self.written = []
        self.destroyed = set()
        """LineFramer that were removed, perhaps before they could be read."""

    def rotated(self):
        return sorted(
            self.log.parent.glob("app.log.*"), key=lambda path: -int(path.suffixes[1][1:])
        )

    def append(self, path=None):
        path = path or self.log
        if not path.exists() or not path.stat().st_size:
            append(path, self.header)
        width = self.chance.choice([0, 0, 700])
        lines = [f"{next(self.numbers)}{'.' * width}" for _ in range(self.chance.randint(0, 3))]
        append(path, "".join(f"{line}\n" for line in lines))
        self.written += lines

    def shift(self):
        for path in self.rotated():
            number, *zipped = path.suffixes[1:]
            path.rename(path.with_name(f"app.log.{int(number[1:]) + 1}{''.join(zipped)}"))
        return self.log.with_name("app.log.1")

    def rename(self):
        if self.log.exists():
            self.log.rename(self.shift())

    def copy_and_truncate(self):
        if self.log.exists():
            shutil.copy2(self.log, self.shift())
            self.log.write_bytes(b"")

    def compress(self):
        for path in self.rotated():
            if path.suffix != ".gz":
                compress(path)

    def truncate(self):
        if self.log.exists():
            self.destroyed.update(self.log.read_text().splitlines())
            self.log.write_bytes(b"")

    def delete(self):

        if self.log.exists():
            self.destroyed.update(self.log.read_text().splitlines())
            self.log.unlink()


@pytest.mark.parametrize("seed", range(60))
def test_every_line_is_read_once(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(rotation, "GRACE_SECONDS", chance.choice([0, 5]))
    folder = Folder(tmp_path, chance, header=chance.choice(["", "head\n"]))
    following = Following(tmp_path / chance.choice(["app.log", "app.log*"]))
    following.catch_up()
    changes = [folder.rename, folder.copy_and_truncate, folder.compress]
    changes += [folder.truncate, folder.delete, *[folder.append] * 6]
    for _ in range(80):
        chance.choice(changes)()
        match chance.randrange(6):
            case 0 if following.source:
                following.stop()
            case 1 | 2 if following.source:
                following.step()
            case 3:
                assert set(following.catch_up()) >= set(folder.written) - folder.destroyed
    read = Counter(line for line in following.catch_up() if line != "head")
    assert set(folder.written) - folder.destroyed <= set(read) <= set(folder.written)
    assert set(read.values()) == {1}
    if folder.header:
        starts = [chunk.data for chunk in following.chunks if chunk.first_line == 1 and chunk.data]
        assert all(data.startswith(b"head\n") for data in starts)
