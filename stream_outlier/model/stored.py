"""Versioned plain data: how decoders, sources and sinks keep their state in a checkpoint."""

from typing import Any, ClassVar, Self

import msgspec

from stream_outlier.errors import StreamOutlierError


class Stored(msgspec.Struct):
    """State that is saved by field name, with its version.

    A new field needs only a default. For any other change, raise `version` and override
    `migrate`.

    Only the outermost struct is saved with a version, so hold another Stored as its dump.
    """

    version: ClassVar[int] = 1
    version_0_fields: ClassVar[tuple[str, ...]] = ()
    """Version 0 has no number, and is a list of these fields, or the bare value of a single one."""

    def dump(self) -> dict[str, Any]:
        """A copy, as plain data."""
        return {"version": self.version, **msgspec.to_builtins(self, builtin_types=(bytes,))}

    @classmethod
    def load(cls, saved: Any) -> Self:
        """The state from a dump of this version or of any earlier one."""
        found = saved.get("version", 0) if isinstance(saved, dict) else 0
        if found > cls.version:
            raise StreamOutlierError(
                f"the saved {cls.__name__} has version {found}, and this program reads up to "
                f"{cls.version}; use the version that wrote it, or move the state folder away"
            )
        for version in range(found, cls.version):
            saved = cls.migrate(saved, version)
        return msgspec.convert(saved, cls, builtin_types=(bytes,))

    @classmethod
    def migrate(cls, saved: Any, version: int) -> dict[str, Any]:
        """The fields of the next version, from a dump of this one."""
        names = cls.version_0_fields
        return dict(zip(names, [saved] if len(names) == 1 else saved, strict=True))
