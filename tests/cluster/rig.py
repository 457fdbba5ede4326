"""Workers of the example config, on librdkafka's mock cluster."""

import json
import re
import subprocess
import sys
import uuid
from contextlib import closing

import httpx
import yaml
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tests.brokers.rig import example
from tests.servers import wait_for

QUICK_FAILOVER = {"session.timeout.ms": 3_000, "heartbeat.interval.ms": 200}


class Worker:
    def __init__(self, folder, config, prefix=()):
        folder.mkdir()
        self.folder = folder
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        command = [*prefix, sys.executable, "-m", "stream_outlier", "run", "--engine", "quix"]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*command, folder / "config.yaml"], stdout=log, stderr=log
            )
        self._client = httpx.Client(trust_env=False, verify=False, timeout=60)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def get(self, path):
        address = re.search(r"metrics at (\S+)/metrics", self.log)
        return self._client.get(address[1] + path).text if address else ""

    def metric(self, name):
        """Its value for each partition that the worker holds."""
        pattern = rf'^stream_outlier_{name}{{keyed_partition="(\d+)".*}} (\S+)$'
        found = re.findall(pattern, self.get("/metrics"), re.MULTILINE)
        return {int(partition): float(value) for partition, value in found}

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Group:
    """A source topic, the workers that read it, and the records that they write."""

    def __init__(self, kafka, folder, emits=("scores", "incidents"), **sections):
        self.kafka, self._folder, self.workers, self._started = kafka, folder, [], 0
        name = f"test-{uuid.uuid4().hex[:8]}"
        self.topic = f"{name}-events"
        self._fanout = {f"{name}-{emit}": emit for emit in emits}
        self.config = example("cluster") | {"metrics": "127.0.0.1:0"} | sections
        self.config["source"] |= {"brokers": kafka.brokers, "topic": self.topic, "group": name}
        # A real broker allows no session this short.
        self.config["source"]["client"] = QUICK_FAILOVER if kafka.process else {}
        self.config["sinks"] = sections.get("sinks", []) + [
            {"type": "kafka", "brokers": kafka.brokers, "topic": topic, "emit": emit}
            for topic, emit in self._fanout.items()
        ]
        self.producer = kafka.client(Producer, enable_idempotence=True)
        self.partitions = len(self._create(self.topic))
        if kafka.process:  # The mock takes no request to create a topic.
            self._create(f"repartition__{name}--{self.topic}--keyed")
            self._create(f"changelog__{name}--repartition.{self.topic}.keyed--default")
        self._reader = kafka.client(Consumer, group_id="tests", fetch_wait_max_ms=50)
        self._reader.assign(
            [
                TopicPartition(topic, partition, OFFSET_BEGINNING)
                for topic in self._fanout
                for partition in self._create(topic)
            ]
        )
        self._received = {emit: [] for emit in emits}

    def start(self, prefix=(), **changes):
        self._started += 1
        folder = self._folder / f"worker-{self._started}"
        self.workers.append(Worker(folder, self.config | changes, prefix))
        return self.workers[-1]

    def remove(self, worker):
        self.workers.remove(worker)
        return worker

    def send(self, event, **envelope):
        self.producer.produce(self.topic, json.dumps(event), **envelope)

    def received(self, emit):
        """The messages so far, repeats included."""
        for message in self._reader.consume(100_000, 0):
            self._received[self._fanout[message.topic()]].append(message.value())
        return self._received[emit]

    def records(self, emit):
        """With exact repeats left out."""
        return list(map(json.loads, dict.fromkeys(self.received(emit))))

    def committed(self):
        """How many of the source's messages no worker will read again."""
        places = [TopicPartition(self.topic, each) for each in range(self.partitions)]
        with closing(self.kafka.client(Consumer, group_id=self.config["source"]["group"])) as ask:
            return sum(max(place.offset, 0) for place in ask.committed(places, 30))

    def until(self, condition):
        def met():
            for worker in self.workers:
                assert worker.process.poll() is None, worker.log
            return condition()

        return wait_for(met, 240)

    def settled(self):
        """Whether every worker has partitions, each partition has a worker, and none is behind."""
        backlogs = [worker.metric("backlog") for worker in self.workers]
        held = sorted(p for each in backlogs for p, backlog in each.items() if not backlog)
        return all(backlogs) and held == list(range(self.partitions))

    def close(self):
        for worker in self.workers:
            worker.kill()
        self._reader.close()

    def _create(self, topic):
        return wait_for(lambda: self.producer.list_topics(topic, 30).topics[topic].partitions)
