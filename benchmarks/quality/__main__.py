"""Prints how well one config detects, beside its targets and baselines.

A missed target does not fail the command: a gate at the present figure would freeze the tuning.
"""

import argparse
import os
import time
from pathlib import Path

import yaml
from pydantic import ValidationError

from benchmarks.quality import report
from benchmarks.quality.baselines import baseline_figures
from benchmarks.quality.detection import INPUT_SECTIONS, first_problem
from benchmarks.quality.recordings import DATA_VARIABLE, has_data
from benchmarks.quality.sets import DEFAULT_SEEDS, GENERATED, SERIES, SETS, figures
from stream_outlier.config import Config


def sections_of(given):
    """A config's sections, from YAML or from the file of that name."""
    try:
        # Unlike Path.is_file, this takes a text that is too long for a name.
        is_file = os.path.isfile(given)  # noqa: PTH113
        sections = yaml.safe_load(Path(given).read_text() if is_file else given) or {}
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not isinstance(sections, dict):
        raise argparse.ArgumentTypeError(f"{given!r} is neither a file nor a YAML mapping")
    if taken := [name for name in INPUT_SECTIONS if name in sections]:
        raise argparse.ArgumentTypeError(f"each set brings its own `{taken[0]}`; leave it out")
    try:
        Config.model_validate(sections | {"time": "timestamp", "features": ["value"]})
    except ValidationError as invalid:
        raise argparse.ArgumentTypeError(first_problem(invalid)) from None
    return sections


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument(
        "--config",
        type=sections_of,
        default={},
        metavar="YAML_OR_FILE",
        help="sections to add to each set's time and features, such as 'scorer: gaussian'",
    )
    parser.add_argument(
        "--seeds", type=int, default=DEFAULT_SEEDS, metavar="N", help="runs of each generated case"
    )
    parser.add_argument("--no-baselines", action="store_true", help="measure only the config")
    parser.add_argument(
        "sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)}; by default all but tabular"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sets if name not in SETS]:
        parser.error(f"there is no set {unknown[0]!r}; choose from {', '.join(SETS)}")
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    return arguments


def main():
    arguments, started = parse_arguments(), time.monotonic()
    wanted = arguments.sets or [name for name in SETS if name != "tabular"]
    sets = [name for name in SETS if name in wanted and (has_data() or name in GENERATED)]
    if skipped := [name for name in wanted if name not in sets]:
        print(
            f"Set {DATA_VARIABLE} to the folder of public data (see docs/performance.md) "
            f"to measure {', '.join(skipped)}."
        )
    if any(name in SERIES for name in sets):
        print(report.SERIES_HEADING)
    for name in sets:
        measured = figures(arguments.config, [name], arguments.seeds)[name]
        if name in SERIES:
            baselines = {} if arguments.no_baselines else baseline_figures(name)
            print(report.describe_series(name, measured, baselines), flush=True)
        else:
            print(report.describe(name, measured), flush=True)
    print(f"Took {time.monotonic() - started:.0f} s, {time.process_time():.0f} s of CPU.")


if __name__ == "__main__":
    main()
