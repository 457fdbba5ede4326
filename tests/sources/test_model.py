"""Random file operations against a model: every line that stays on disk is read exactly once."""

import itertools
import random
import shutil
from collections import Counter

import pytest

from stream_outlier.sources.file import open_file, retention
from tests.sources.following import COMPRESSORS, Following, append, compress


class Folder:
    def __init__(self, path, chance, header, meanwhile):
        self.log = path / "app.log"
        self.olddir = path / chance.choice(["", "old"])
        self.olddir.mkdir(exist_ok=True)
        self.chance = chance
        self.header = header
        self.meanwhile = meanwhile
        self.numbers = itertools.count()
        self.written = []
        self.destroyed = set()
        """Lines that were removed, perhaps before they could be read."""

    def rotated(self):
        return sorted(self.olddir.glob("app.log.*"), key=lambda path: -int(path.suffixes[1][1:]))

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
        return self.olddir / "app.log.1"

    def rename(self):
        if self.log.exists():
            self.log.rename(self.shift())

    def copy_and_truncate(self):
        if self.log.exists():
            shutil.copy2(self.log, self.shift())
            self.log.write_bytes(b"")

    def compress(self):
        for path in self.rotated():
            if path.suffix not in COMPRESSORS:
                compress(path, self.chance.choice(list(COMPRESSORS)))

    def save_in_place(self):
        if self.log.exists():
            content = self.log.read_bytes()
            cut = self.chance.randint(0, len(content))
            self.log.write_bytes(content[:cut])
            self.meanwhile()
            append(self.log, content[cut:])
            self.meanwhile()  # Half a line that is then deleted would be given as it is.
            self.append()

    def save_by_rename(self):
        if self.log.exists():
            saved = shutil.copy(self.log, self.log.with_name("saved"))
            self.append(saved)
            saved.replace(self.log)

    def unmount(self):
        away = self.log.parent.rename(self.log.parent.with_name("away"))
        self.meanwhile()
        away.rename(self.log.parent)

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
    monkeypatch.setattr(retention, "GRACE_SECONDS", chance.choice([0, 5]))
    monkeypatch.setattr(open_file, "descriptor_allowance", lambda: chance.choice([2, 500]))

    def meanwhile():
        if following.source and chance.random() < 0.3:
            following.stop()
        following.catch_up()

    folder = Folder(tmp_path, chance, chance.choice(["", "head\n"]), meanwhile)
    folder.append()
    following = Following(tmp_path / chance.choice(["app.log", "app.log*"]))
    following.catch_up()
    changes = [folder.rename, folder.copy_and_truncate, folder.compress]
    changes += [folder.truncate, folder.delete, *[folder.append] * 6]
    changes += [folder.save_in_place, folder.save_by_rename, folder.unmount]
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
