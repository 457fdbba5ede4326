"""Runs the detection cases through what `scan` and `run` use, and judges their incidents."""

import random
import tempfile
from datetime import datetime
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from benchmarks.quality.cases import CASES, SCAN, START
from benchmarks.quality.detection import first_problem
from stream_outlier.analysis.inference.choices import Overrides
from stream_outlier.analysis.inference.draft import draft_config
from stream_outlier.analysis.replay import feed
from stream_outlier.analysis.totals import ReplayTotals
from stream_outlier.config import Config
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.errors import StreamOutlierError


def cases(sections, seeds):
    """How many runs held, in all and by case. `failures` has a reason for each seed that failed."""
    by_case = {}
    for name in CASES:
        reasons = {seed: failure(name, seed, sections) for seed in range(1, seeds + 1)}
        failures = {seed: reason for seed, reason in reasons.items() if reason}
        by_case[name] = {"held": seeds - len(failures), "runs": seeds, "failures": failures}
    held = sum(case["held"] for case in by_case.values())
    return {"held": held, "runs": seeds * len(by_case), "by_case": by_case}


def failure(name, seed, sections):
    """Why a case fails on this seed, or an empty text if all its tries hold."""
    case, path = written_case(name, seed)
    reasons = []
    for label, own in case.tries.items():
        try:
            starts = incident_starts(path, own, sections)
        except ValidationError as invalid:
            reasons.append(f"{label}: cannot run, {first_problem(invalid)}")
        except StreamOutlierError as error:
            reasons.append(f"{label}: cannot run, {error}")
        else:
            found, false = tally(case, starts)
            if found < len(case.faults) or false > case.allowed:
                excess = f", {false} false ({case.allowed} allowed)" * (false > case.allowed)
                reasons.append(f"{label}: {found} of {len(case.faults)} found{excess}")
    return "; ".join(reasons)


def tally(case, starts):
    """The faults in which an incident started, and the incidents that started for nothing."""
    found = sum(any(first <= start <= last for start in starts) for first, last in case.faults)
    excused = [*case.faults, *case.ignored]
    false = sum(
        not (0 <= start < case.judged_from or any(a <= start <= b for a, b in excused))
        for start in starts
    )
    return found, false


def incident_starts(path, own, sections):
    """When each incident of one try started, in seconds from START, or -1 if it has no time."""
    config = _inferred_sections(path) | sections if own is SCAN else sections | own
    totals = ReplayTotals(Pipeline(Config.model_validate(config)))
    feed([totals], [path], None)
    stamps = (incident["started"] for incident in totals.fired)
    return [datetime.fromisoformat(each).timestamp() - START if each else -1 for each in stamps]


@cache
def written_case(name, seed):
    """A case without its lines, and the file that holds them for as long as the process lasts."""
    case = CASES[name](random.Random(seed))
    path = Path(_scratch_folder().name, f"{name}-{seed}{case.suffix}")
    path.write_bytes(("\n".join(case.lines) + "\n").encode())
    return case._replace(lines=()), path


@cache
def _scratch_folder():
    return tempfile.TemporaryDirectory(prefix="stream-outlier-cases-")


@cache
def _inferred_sections(path):
    choices = draft_config(path, Overrides()).choices
    return {section: choice.value for section, choice in choices.items() if choice.value}
