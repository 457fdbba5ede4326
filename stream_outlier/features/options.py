"""The options of one entry of `features`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stream_outlier.options import Options, invalid_at


class FeatureOptions(Options):
    shorthand = "field"

    field: str = Field(min_length=1)
    """The input field."""
    name: str | None = None
    """What alerts call the feature; by default its field."""
    direction: Literal["both", "high", "low"] = "both"
    """Which side of the feature's usual level is worth an alert."""
    min_deviation: float = Field(0, ge=0)
    """The smallest distance from the usual level that is worth an alert, in the feature's units."""
    range: tuple[float | None, float | None] | None = None
    """The lowest and highest valid value; either may be null. Anything outside counts as blank."""

    @property
    def title(self) -> str:
        return self.name or self.field

    @model_validator(mode="after")
    def _range_is_in_order(self) -> Self:
        low, high = self.range or (None, None)
        if low is not None and high is not None and low > high:
            raise invalid_at((("range",), "should be [lowest, highest]"))
        return self
