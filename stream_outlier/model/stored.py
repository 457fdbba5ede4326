"""Versioned plain data: how decoders, sources and sinks keep their state in a checkpoint."""

import functools
from typing import Any, ClassVar, Self

import msgspec

from stream_outlier.errors import StreamOutlierError


class Stored(msgspec.Struct, kw_only=True):
    """State that is saved by field name, with its version.

    A new field needs only a default. For any other change, raise the default of `version` and
    override `migrate`.
    """

    version: int = 1
    version_0_fields: ClassVar[tuple[str, ...]] = ()
    """Version 0 has no number, and is a list of these fields, or the bare value of a single one."""

    def dump(self) -> dict[str, Any]:
        """A copy, as plain data."""
        saved: dict[str, Any] = msgspec.to_builtins(self, builtin_types=(bytes,))
        return saved

    @classmethod
    def load(cls, saved: Any) -> Self:
        """The state from a dump of this version or of any earlier one."""
        found = saved.get("version", 0) if isinstance(saved, dict) else 0
        current = _current_version(cls)
        if found > current:
            raise StreamOutlierError(
                f"the saved {cls.__name__} has version {found}, and this program reads up to "
                f"{current}; use the version that wrote it, or move the state folder away"
            )
        for version in range(found, current):
            saved = cls.migrate(saved, version) | {"version": version + 1}
        return msgspec.convert(saved, cls, builtin_types=(bytes,))

    @classmethod
    def migrate(cls, saved: Any, version: int) -> dict[str, Any]:
        """The fields of the next version, from a dump of this one."""
        names = cls.version_0_fields
        return dict(zip(names, [saved] if len(names) == 1 else saved, strict=True))


@functools.cache
def _current_version(kind: type[Stored]) -> int:
    return next(int(f.default) for f in msgspec.structs.fields(kind) if f.name == "version")
