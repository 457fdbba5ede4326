"""Read positions: what a source saves so that a restart carries on where it stopped."""

from typing import Any, ClassVar, Self

from stream_outlier.model.stored import Stored

Positions = dict[str, Any]
"""Dumps of positions, each under its own key, so that the journal holds only those that change."""


class Position(Stored):
    """One kind of position. A source keeps any number of them, each under a name of its choice."""

    kind: ClassVar[str]

    def entry(self, name: str) -> Positions:
        """The change that saves this position."""
        return {f"{self.kind} {name}": self.dump()}

    @classmethod
    def removal(cls, name: str) -> Positions:
        """The change that forgets a position."""
        return {f"{cls.kind} {name}": None}

    @classmethod
    def find(cls, positions: Positions, name: str) -> Self | None:
        saved = positions.get(f"{cls.kind} {name}")
        return None if saved is None else cls.load(saved)

    @classmethod
    def find_all(cls, positions: Positions) -> dict[str, Self]:
        """Every position of this kind, by name."""
        prefix = f"{cls.kind} "
        own = (key for key in positions if key.startswith(prefix))
        return {key.removeprefix(prefix): cls.load(positions[key]) for key in own}
