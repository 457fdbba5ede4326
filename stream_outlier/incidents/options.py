"""The `incidents` section of a config."""

from stream_outlier.options import Length, Options, Span


class IncidentOptions(Options):
    """When anomalies become an incident, when it ends, and which sensor faults are reported."""

    open_after: Span = Length(events=1)
    """How many anomalies a key must have, or how long they must go on, before an incident
    fires: `3 events` or `2m`."""
    close_after: Span | None = None
    """The quiet spell that ends an incident: `5m` or `75 events`. By default it is 30 of the
    key's usual intervals, at least five minutes and at most a day, but at least two intervals of a
    key that reports steadily; without times, 30 events."""
    silence: bool = True
    """Report a key that is away for improbably long, whether it reports by a clock, on change or
    at random, or the whole feed when all have stopped."""
    stuck: bool = True
    """Report a feature that used to vary and now repeats one value."""

    @property
    def needs_times(self) -> bool:
        """Whether a span is given as a time, which events without times cannot measure."""
        return any(span and span.seconds for span in (self.open_after, self.close_after))
