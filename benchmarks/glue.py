"""The peer of the whole command: river, orjson and prometheus-client, glued as fast as they go."""

import sys

import orjson
from prometheus_client import CollectorRegistry, Counter, Gauge
from river import anomaly

FEATURES = [f"f{index}" for index in range(8)]


def main(source, destination):
    registry = CollectorRegistry()
    events = Counter("events", "", registry=registry)
    anomalies = Counter("anomalies", "", registry=registry)
    latest = Gauge("score", "", ["sensor"], registry=registry)
    keys = {}
    with open(source, "rb") as lines, open(destination, "wb") as output:
        for line in lines:
            event = orjson.loads(line)
            if (key := keys.get(event["sensor"])) is None:
                scorers = [(name, anomaly.GaussianScorer()) for name in FEATURES]
                key = keys[event["sensor"]] = scorers, latest.labels(event["sensor"])
            score = 0.0
            for name, scorer in key[0]:
                value = event[name]
                score = max(score, scorer.score_one(None, value))
                scorer.learn_one(None, value)
            events.inc()
            key[1].set(score)
            if score > 0.9999875:
                anomalies.inc()
                output.write(orjson.dumps({"score": score, "event": event}) + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
