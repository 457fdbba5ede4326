"""The scoreboard: how well one config detects, through the real pipeline.

`python -m benchmarks.quality` prints it. A script calls `figures`, which keeps the data in memory
between calls:

    figures({"scorer": "gaussian"}, ["aiops", "cloud"])["cloud"]["f1"]
"""

import os

# The linear algebra is small, and idle BLAS threads only spin. numpy reads this as it is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.quality.sets import SERIES, SETS, figures

__all__ = ["SERIES", "SETS", "figures"]
