"""Fuzz a target with atheris: `python -m tests.fuzz csv -max_total_time=60`.

Kernels check their bounds here, so they are compiled into a cache of their own.
"""

import inspect
import logging
import os
import sys
import tempfile
from pathlib import Path

import atheris

from tests.fuzz.targets import TARGETS


def instrument(scope):
    """Only plain functions and methods: numba cannot compile an instrumented kernel."""
    for member in list(vars(scope).values()):
        if not str(getattr(member, "__module__", "")).startswith("stream_outlier"):
            continue
        if inspect.isfunction(member):
            atheris.instrument_func(member)
        elif inspect.isclass(member) and member.__module__ == scope.__name__:
            instrument(member)


def main(name, *flags):
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    cache = Path(os.environ.get("NUMBA_CACHE_DIR", "~/.cache")).expanduser()
    os.environ["NUMBA_CACHE_DIR"] = str(cache / "bounds-checked")
    logging.disable()
    check, seeds = TARGETS[name]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            check(seed)
            Path(corpus, str(number)).write_bytes(seed)
        for module in list(sys.modules):
            if module.startswith("stream_outlier"):
                instrument(sys.modules[module])
        caps = ["-timeout=30", "-rss_limit_mb=1500", "-max_len=2000"]
        atheris.Setup([name, corpus, *caps, *flags], check)
        atheris.Fuzz()


main(*sys.argv[1:])
