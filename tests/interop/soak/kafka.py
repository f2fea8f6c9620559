"""The workload of Kafka's Java client: idempotent producers, two groups, and a client that commits.

With one broker group, a partition's number is its queue's. So the readers that follow each replica,
which speak RocketMQ's protocol, see the same places.
"""

import itertools
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness.cluster import Cluster
from harness.driver import Driver
from harness.kafka.client import Config, Consumer, KafkaClient, Producer
from harness.kafka.model import Position, Record
from harness.model import ClientError
from soak import probe
from soak.history import Commit, Entry, Interlude, Step
from soak.workload import CHUNK, Workload

ALERT: Config = {"request.timeout.ms": 500, "batch.size": 300, "linger.ms": 0}
"""Has several batches of a partition in flight, and repeats those whose answers are late."""
PATIENT: Config = {"compression.type": "lz4"}
"""Stays with a deposed master, and waits for any answer that it may give late."""
MEMBER: Config = {"request.timeout.ms": 3000, "default.api.timeout.ms": 3000}


class KafkaWorkload(Workload):
    groups = ("classic", "consumer")
    """Each is named after its `group.protocol`."""

    def __init__(self, home: Path, cluster: Cluster) -> None:
        driver = Driver("kafka4", home / "kafka4")
        self._client = KafkaClient(driver, cluster.serve_kafka())
        super().__init__(cluster, driver)
        self._members: list[Consumer] = []
        self._commit_serials = itertools.count()

    def await_progress(self) -> Interlude:
        """Also waits until each queue has had a new commit."""
        marks = [(steps, len(steps)) for steps in self.history.commits.values()]
        self._await("commits", lambda: all(len(steps) > mark + 2 for steps, mark in marks))
        return super().await_progress()

    def _open_senders(self) -> list[Callable[[], None]]:
        client = self._client
        for group in self.groups:
            member = client.consumer(group, {**MEMBER, "group.protocol": group})
            self._members.append(member.subscribe(probe.TOPIC))
        senders: list[Callable[[], None]] = []
        for config in (ALERT, PATIENT):
            lanes: list[list[str]] = [[] for _ in self._queues]
            self.history.idempotent += lanes
            senders.append(partial(self._send, client.producer(config), lanes))
        for queue in self._queues:
            self.history.commits[queue.id] = []
            senders.append(partial(self._commit, client.consumer("committers"), queue.id))
        return senders

    def _send(self, producer: Producer, lanes: list[list[str]]) -> None:
        sending = [(queue, self._new_body()) for _ in range(CHUNK) for queue in range(len(lanes))]
        for queue, body in sending:
            lanes[queue].append(body)
        records = [Record(body, partition=queue) for queue, body in sending]
        answers = producer.try_send(probe.TOPIC, records)
        self.history.acknowledged.extend(
            [
                Entry(sent.partition, sent.offset, body)
                for sent, (_, body) in zip(answers, sending, strict=True)
                if not sent.error
            ]
        )

    def _commit(self, client: Consumer, queue: int) -> None:
        """Reads first, since the next commit would hide the loss of the last."""
        steps = self.history.commits[queue]
        try:
            found = client.committed(Position(probe.TOPIC, queue))
        except ClientError:
            return
        steps.append(Commit(Step.READ, f"{found.offset} {found.metadata}" if found else None))
        serial = next(self._commit_serials)
        commit = Position(probe.TOPIC, queue, serial, f"commit-{serial}")
        step = Step.UNANSWERED
        with suppress(ClientError):
            client.commit(commit)
            step = Step.ACKNOWLEDGED
        steps.append(Commit(step, f"{commit.offset} {commit.metadata}"))

    def _take_deliveries(self) -> None:
        for turn, member in enumerate(self._members):
            records = member.poll(10)
            member.received.clear()
            # Each answers for half of the queues, so that neither hides what the other skips.
            self.history.consumed.extend(
                [
                    Entry(it.partition, it.offset, sys.intern(it.value or ""))
                    for it in records
                    if it.partition % len(self._members) == turn
                ]
            )
            with suppress(ClientError):
                member.commit()
