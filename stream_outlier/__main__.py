"""`python -m stream_outlier`."""

from stream_outlier.cli import main

main()
