"""What every format provides."""

from stream_outlier.options import Component


class FormatOptions(Component):
    """How the bytes of a stream spell its events."""
