"""A file source as the runner uses it: positions are kept as plain data, and survive restarts."""

import bz2
import gzip
import itertools
import lzma
import os

import msgspec

from stream_outlier.sources.compression import zstd
from stream_outlier.sources.file import FileOptions

COMPRESSORS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
_file_times = itertools.count(1_700_000_000)


def append(path, text):
    """Every write gets a later file time, as if seconds lay between them."""
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    os.utime(path, (time := next(_file_times), time))


def compress(path, extension=".gz"):
    status = path.stat()
    zipped = path.with_name(path.name + extension)
    zipped.write_bytes(COMPRESSORS[extension].compress(path.read_bytes()))
    os.utime(zipped, ns=(status.st_mtime_ns, status.st_mtime_ns))
    path.unlink()


def started(log, text, pattern=None, **options):
    append(log, text)
    following = Following(pattern or log, **options)
    following.catch_up()
    return following


def numbered(start, stop):
    return [f"line {number}" for number in range(start, stop)]


def text(lines):
    return "".join(f"{line}\n" for line in lines)


class Following:
    def __init__(self, path, **options):
        self.options = FileOptions(path=path, **{"follow": True, **options})
        self.positions = {}
        self.chunks = []
        self.rejected = []
        self.source = None
        self.start()

    def start(self):
        saved = msgspec.msgpack.decode(msgspec.msgpack.encode(self.positions))
        self.source = self.options.build("test", saved)

    def stop(self):
        self.source.close()
        self.source = None

    def step(self):
        batch = self.source.read(0)
        merged = self.positions | batch.positions
        self.positions = {name: value for name, value in merged.items() if value is not None}
        self.chunks += batch.chunks
        self.rejected += batch.rejected
        return bool(batch.chunks or batch.positions or batch.rejected)

    def catch_up(self):
        """Every line so far."""
        if not self.source:
            self.start()
        while self.step():
            pass
        return self.lines

    @property
    def lines(self):
        return b"".join(chunk.data for chunk in self.chunks).decode().splitlines()
