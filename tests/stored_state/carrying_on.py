"""Carries on from each kind of stored state, through the command and documented names only.

A release records what these functions give, and later code must give the same. So a change to what
they feed in or return has to suit every set of fixtures that exists.
"""

import contextlib
import functools
import gc
import gzip
import io
import json
import logging
import os
import pickle
import runpy
import signal
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import numpy as np

from stream_outlier import Pipeline
from stream_outlier.config import load_config

FIXTURES = Path(__file__).parents[1] / "fixtures"
CONFIG = "plant.yaml"
"""It is named relative to the working folder, so that the state holds only relative paths."""
JSONL_SINKS = [
    {"type": "jsonl", "path": f"out/{emit}.jsonl", "emit": emit} for emit in ("scores", "incidents")
]
_INCIDENT_FIELDS = ("id", "status", "kind", "key", "seq", "started", "ended", "count", "peak")


@functools.cache
def events_of(release):
    """The input that all fixtures of one release share."""
    lines = gzip.decompress((release / "events.jsonl.gz").read_bytes()).splitlines()
    return [json.loads(line) for line in lines]


def read_archive(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def unpack_state(stored, folder):
    (folder / "state").mkdir(parents=True)
    for name, data in read_archive(stored / "state.tar.xz").items():
        (folder / "state" / name).write_bytes(data)


def records(path):
    """The whole lines of a JSONL file, which a run may be writing."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def outcome(scores, incidents):
    """What stored state decides in records. Later releases may explain them differently."""
    return {
        "seq": [each["seq"] for each in scores],
        "scores": [each["score"] for each in scores],
        "anomalies": [each["seq"] for each in scores if each["anomaly"]],
        "incidents": [
            {name: each[name] for name in _INCIDENT_FIELDS}
            | {"values": {feature["name"]: feature["value"] for feature in each["features"]}}
            for each in incidents
        ],
    }


def written_outcome(folder):
    return outcome(records(folder / "out/scores.jsonl"), records(folder / "out/incidents.jsonl"))


def lay_out(folder, files, events):
    """Make the input files anew, oldest first. Each holds a range of the events."""
    (folder / "in").mkdir(exist_ok=True)
    for stale in (folder / "in").iterdir():
        stale.unlink()
    for age, (name, (start, stop)) in enumerate(files.items()):
        text = (_csv if ".csv" in name else _jsonl)(events[start:stop]).encode()
        path = folder / "in" / name
        path.write_bytes(gzip.compress(text, mtime=0) if name.endswith(".gz") else text)
        os.utime(path, (1_700_000_000 + age,) * 2)


def _jsonl(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def _csv(events):
    """With semicolons and decimal commas, which a reader can learn only from what came before."""
    names = ["ts", "meter", "v", "w"]
    rows = [names, *([str(event[name]) for name in names] for event in events)]
    return "".join(";".join(row).replace(".", ",") + "\n" for row in rows)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.up:
            self.server.posts.append((self.path, body))
        self._reply(200 if self.server.up else 503)

    def do_GET(self):
        self._reply(404)

    def _reply(self, status):
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def receiver(*, up=True):
    """A webhook and an Alertmanager at `${RECEIVER}`. Yields the paths and bodies that it takes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.up, server.posts = up, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with mock.patch.dict(os.environ, RECEIVER=f"http://127.0.0.1:{server.server_port}"):
                yield server.posts
        finally:
            server.shutdown()


@contextlib.contextmanager
def _process_settings_kept():
    logger, thresholds = logging.getLogger("stream_outlier"), gc.get_threshold()
    handlers, level, propagate = logger.handlers[:], logger.level, logger.propagate
    signals = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with mock.patch.dict(os.environ):
            yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
        gc.set_threshold(*thresholds)
        for number, handler in signals.items():
            signal.signal(number, handler)


def run_command(folder):
    """`stream-outlier run` in this process, which spares loading the kernels. Returns its log."""
    log, status = io.StringIO(), 0
    with (
        _process_settings_kept(),
        contextlib.chdir(folder),
        contextlib.redirect_stderr(log),
        mock.patch("sys.argv", ["stream-outlier", "run", CONFIG]),
    ):
        try:
            runpy.run_module("stream_outlier", run_name="__main__")
        except SystemExit as ending:
            status = ending.code
    assert not status, log.getvalue()
    return log.getvalue()


def carry_on_run(folder, given, events):
    """Run to the end of the input, from `folder/state`. Returns the outcome and the log."""
    (folder / CONFIG).write_text(json.dumps(given["config"]))
    lay_out(folder, given["files"], events)
    with receiver() as posts:
        log = run_command(folder)
    hooks = [body for path, body in posts if path == "/hook"]
    alerts = [alert["labels"] for path, body in posts if path == "/api/v2/alerts" for alert in body]
    return written_outcome(folder) | {
        "rejected": [[row["reason"], row["place"]] for row in records(folder / "out/bad.jsonl")],
        "webhook": [[each["id"], each["status"], each.get("ids")] for each in hooks],
        # How often an alert is sent, and beside which others, depends on timing.
        "alertmanager": sorted({f"{each['alertname']} {each['incident']}" for each in alerts}),
    }, log


def config_of(folder, sections):
    (folder / CONFIG).write_text(json.dumps(sections))
    return load_config(folder / CONFIG)


def carry_on_dump(folder, path, given, events):
    pipeline = Pipeline(config_of(folder, given["config"]))
    with np.load(path) as arrays:
        discarded = pipeline.load(dict(arrays))
    results = pipeline.process(events[slice(*given["events"])])
    return outcome(results.score_records(), results.incidents) | {"discarded": discarded}


def feed_estimator(estimator, events):
    rows = [{"v": event["v"], "w": event["w"]} for event in events]
    if type(estimator).__name__ == "LabeledKNN":
        return estimator.score_learn_many(rows, y=[event["fault"] for event in events])
    return estimator.score_learn_many(rows)


def carry_on_estimator(path, given, events):
    estimator = pickle.loads(path.read_bytes())
    # In another order than it learned them, so that it must have kept their names.
    found = {"class": type(estimator).__name__, "one": estimator.score_one({"w": 0.5, "v": 12})}
    for name in ("mean", "variance", "covariance_matrix"):
        if name in given["attributes"]:
            found[name] = getattr(estimator, name).tolist()
    if "score_window" in given["attributes"]:
        found["score_window"] = estimator.score_window().tolist()
    return found | {"scores": feed_estimator(estimator, events[slice(*given["events"])]).tolist()}
