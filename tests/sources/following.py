"""A file source as the runner uses it: positions are kept as plain data, and survive restarts."""

import gzip
import itertools
import os

import msgspec

from stream_outlier.sources.file import FileOptions

_file_times = itertools.count(1_700_000_000)


def append(path, text):
    """Every write gets a later file time, as if seconds lay between them."""
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    os.utime(path, (time := next(_file_times), time))


def compress(path):
    status = path.stat()
    zipped = path.with_name(f"{path.name}.gz")
    zipped.write_bytes(gzip.compress(path.read_bytes()))
    os.utime(zipped, ns=(status.st_mtime_ns, status.st_mtime_ns))
    path.unlink()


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
