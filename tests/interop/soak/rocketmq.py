"""The workload of RocketMQ's Java 5 client: two producers and a push consumer."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.client import Client, Producer
from harness.cluster import Cluster
from harness.driver import Driver
from harness.model import Message, Options, Queue
from soak import probe
from soak.history import Entry
from soak.workload import CHUNK, Workload

ALERT = Options(route_interval=200, timeout=500)
PATIENT = Options(route_interval=5000, timeout=20_000)
"""Stays with a deposed master, and waits for any answer that it may give late."""


class RocketMqWorkload(Workload):
    groups = ("soakers",)

    def __init__(self, home: Path, cluster: Cluster) -> None:
        driver = Driver("java5", home / "java5", quick=True)
        super().__init__(cluster, driver)
        self._client = Client(driver, cluster)

    def _open_senders(self) -> list[Callable[[], None]]:
        self._client.push_consumer(probe.TOPIC, self.groups[0], ALERT)
        alert, patient = self._client.producer(ALERT), self._client.producer(PATIENT)
        # Only a send that names no queue is retried by the client.
        lanes: list[tuple[Producer, Queue | str]] = [(alert, queue) for queue in self._queues]
        lanes += [(alert, probe.TOPIC), (patient, probe.TOPIC), (patient, probe.TOPIC)]
        return [partial(self._send, *lane) for lane in lanes]

    def _send(self, producer: Producer, to: Queue | str) -> None:
        bodies = [self._new_body() for _ in range(CHUNK)]
        answers, _ = producer.try_send(to, [Message(body) for body in bodies])
        self.history.acknowledged.extend(
            [
                Entry(sent.queue.id, sent.offset, body)
                for sent, body in zip(answers, bodies, strict=False)
                if sent.status == "SEND_OK"
            ]
        )
        self.history.attempted.difference_update(bodies[len(answers) + 1 :])

    def _take_deliveries(self) -> None:
        self.history.consumed.extend(
            [Entry(m.queue.id, m.offset, sys.intern(m.body)) for m in self._client.new_deliveries()]
        )
