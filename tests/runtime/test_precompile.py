"""Each case runs in a new process, in which no kernel has been loaded yet."""

import json
import subprocess
import sys

import pytest

from tests.runtime.running import events

SCRIPT = """
import sys
from numba.core.dispatcher import Dispatcher
from stream_outlier.cli import main
from stream_outlier.sources.finite_files import FileSequence

compile, read = Dispatcher.compile, FileSequence.read

def tell(kernel, types):
    print("late:", kernel.py_func.__name__, file=sys.stderr)
    return compile(kernel, types)

def watch(*arguments):
    Dispatcher.compile = tell
    return read(*arguments)

FileSequence.read = watch
main()
"""
EVENTS = [
    json.loads(line) | {"id": number, "is": 0}
    for number, line in enumerate(events(4_000, spikes=range(3_000, 3_010)))
]
LINES = {
    "jsonl": [*map(json.dumps, EVENTS), '{"id": 3999, "is": 1}'],
    "csv": [",".join(EVENTS[0]), *(",".join(map(str, each.values())) for each in EVENTS)],
    "logfmt": [" ".join(f"{name}={value}" for name, value in each.items()) for each in EVENTS],
}


@pytest.mark.parametrize(
    ("format", "sections"),
    [
        ("jsonl", {"scorer": "labeled_knn", "label": {"field": "is", "id": "id"}}),
        ("csv", {"aggregate": "1h", "features": [{"field": "v", "aggregate": "mean"}]}),
        ("logfmt", {}),
        ("logfmt", {"scorer": "gaussian"}),
        ("logfmt", {"scorer": "auto", "time": None}),
        ("logfmt", {"preset": "sensors", "features": ["v", "id"]}),
    ],
)
def test_a_live_run_has_every_kernel_before_its_first_event(tmp_path, format, sections):
    config = {
        "source": {"type": "stdin", "follow": True, "format": format},
        "sinks": [{"type": "jsonl", "emit": emit} for emit in ("scores", "anomalies")],
        "metrics": "127.0.0.1:0",
    }
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps({"time": "ts", "features": ["v"]} | config | sections))
    lines = "\n".join([*LINES[format][:9], "bad", *LINES[format][9:]])
    command = [sys.executable, "-c", SCRIPT, "run", path]
    run = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    assert "4,000 events" in run.stderr
    assert "late:" not in run.stderr
    assert run.stderr.count("warning") == 1
