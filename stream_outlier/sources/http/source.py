"""Hands posted events to the runner, and their results back to those who wait for them."""

import queue

from stream_outlier.batch import Chunk
from stream_outlier.model.results import Results
from stream_outlier.sources.base import CHUNK_BYTES, Source, SourceBatch
from stream_outlier.sources.http import HttpOptions
from stream_outlier.sources.http.bodies import verdicts
from stream_outlier.sources.http.server import Post, Server


class HttpSource(Source):
    """Reads posted events. Posts that wait together share one chunk, and one sync of the disk."""

    acknowledges = True

    def __init__(self, options: HttpOptions) -> None:
        self._server = Server(options)
        self._posts: list[Post] = []
        self._count = 0

    def read(self, timeout: float) -> SourceBatch:
        self._posts, size = [], 0
        try:
            while size < CHUNK_BYTES:
                self._posts.append(self._server.posts.get(timeout=0 if size else timeout))
                size += len(self._posts[-1].lines)
        except queue.Empty:
            if not size:
                return SourceBatch()
        data = b"".join(post.lines for post in self._posts)
        chunk = Chunk(data, "http", first_line=self._count + 1)
        self._count += sum(post.total for post in self._posts)
        return SourceBatch([chunk])

    def on_results(self, chunk: Chunk, results: Results) -> None:
        replies, taken = verdicts(chunk, sum(post.total for post in self._posts), results)
        start = 0
        for post in self._posts:
            own = slice(start, start := start + post.total)
            self._server.reply(post, replies[own], accepted=bool(taken[own].any()))

    def close(self) -> None:
        self._server.close()
