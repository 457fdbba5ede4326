"""The `encoding` option, which the sources that read text share."""

import codecs
from typing import Annotated

from pydantic import AfterValidator

from stream_outlier.sources.base import SourceOptions


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding {name!r}; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name


class TextSourceOptions(SourceOptions):
    """The options of a source that reads text in some encoding."""

    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """The text encoding, such as `utf-16` or `cp1252`."""

    @property
    def text_encoding(self) -> str:
        return self.encoding
