import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from stream_outlier.runtime.job import Job
from stream_outlier.runtime.runner import Runner
from tests.runtime.running import config, events, records


def test_a_restart_into_a_backlog_records_every_incident_and_sends_one_summary(tmp_path):
    messages = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    lines = [f"{line}\n" for line in events(21_000, spikes=range(1_000, 20_950, 100))]
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = config(
            tmp_path,
            source={"type": "file", "path": "in.jsonl", "follow": True},
            threshold={"type": "fixed", "value": 20},
            incidents={"close_after": "10s"},
            metrics="127.0.0.1:0",
            sinks=[
                {"type": "jsonl", "path": "out"},
                {"type": "webhook", "url": f"http://127.0.0.1:{server.server_port}"},
            ],
        )

        def run_until(count):
            runner = Runner(Job.of(settings, tmp_path), lambda: runner.summary.events >= count)
            runner.run()

        (tmp_path / "in.jsonl").write_text("".join(lines[:500]))
        run_until(500)
        (tmp_path / "in.jsonl").write_text("".join(lines))
        run_until(20_500)
        server.shutdown()
    assert len(records(tmp_path / "out")) == 400
    (summary,) = map(json.loads, messages)
    assert (summary["kind"], summary["count"]) == ("summary", 200)
