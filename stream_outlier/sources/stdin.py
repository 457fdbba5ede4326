"""The `stdin` source."""

from typing import Literal

from stream_outlier.options import STANDARD_STREAM
from stream_outlier.sources.base import Source
from stream_outlier.sources.positions import Positions
from stream_outlier.sources.text import TextSourceOptions


class StdinOptions(TextSourceOptions):
    """Reads standard input, and scores each line as soon as it arrives."""

    type: Literal["stdin"] = "stdin"
    follow: bool = False
    """Treat the pipe as a live feed: stamp events on arrival, notice silence and serve metrics."""

    @property
    def live(self) -> bool:
        return self.follow

    @property
    def resumable(self) -> bool:
        return False

    def build(self, pipeline: str, positions: Positions | None) -> Source:
        from stream_outlier.sources.finite_files import FileSequence

        return FileSequence([STANDARD_STREAM], self.format, self.encoding)
