"""The `file` source."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from stream_outlier.options import STANDARD_STREAM, ConfigPath, as_list
from stream_outlier.sources.base import Source
from stream_outlier.sources.patterns import Pattern, before_rotation
from stream_outlier.sources.positions import Positions
from stream_outlier.sources.text import TextSourceOptions


class FileOptions(TextSourceOptions):
    """Reads files, plain or compressed, to their end or as they grow."""

    type: Literal["file"] = "file"
    path: Annotated[
        tuple[ConfigPath, ...],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    ]
    """A path or a glob, or a list of them. The files of a glob are read oldest first."""
    follow: bool = False
    """Keep running, and read appended lines and new files, through any rotation."""

    @property
    def usual_name(self) -> str:
        return self.path[0].name

    @property
    def live(self) -> bool:
        return self.follow

    @property
    def resumable(self) -> bool:
        return self.follow and not self._has_pipe()

    def reads(self, path: Path) -> bool:
        if path == STANDARD_STREAM:
            return False
        names = (path.name, *before_rotation(path.name)[0]) if self.follow else (path.name,)
        patterns = [Pattern(pattern) for pattern in self.path]
        return any(pattern.matches(path.parent / name) for pattern in patterns for name in names)

    def build(self, pipeline: str, positions: Positions | None) -> Source:
        from stream_outlier.sources.file.source import FileTailSource
        from stream_outlier.sources.finite_files import FileSequence, existing_files

        if self._has_pipe() or (positions is None and not self.follow):
            return FileSequence(self.path, self.format, self.encoding)
        if not self.follow or any(path.is_dir() for path in self.path):
            existing_files(self.path)
        return FileTailSource(
            self.path, self.format, self.encoding, positions or {}, follow=self.follow
        )

    def _has_pipe(self) -> bool:
        return any(path == STANDARD_STREAM or path.is_fifo() for path in self.path)
