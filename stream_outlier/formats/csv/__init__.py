"""CSV, in any dialect."""

from stream_outlier.formats.csv.decoder import CsvOptions

__all__ = ["CsvOptions"]
