"""Stored consumer offsets, and the offsets of a queue by time and at its ends."""

import time

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import JAVA
from harness.model import Queue, bodies, numbered
from harness.process import until


@pytest.mark.feature("Stored offsets")
def test_a_group_resumes_at_its_offset_after_a_restart(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    assert cluster.stored_offset(group, queue) is None
    client.producer().send(queue, numbered(10, "old"))
    consumer = client.lite_consumer(queue.topic, group)
    consumer.take(10)
    consumer.close()
    until("the offset to be stored", lambda: cluster.stored_offset(group, queue) == 10)

    cluster.broker_of(queue).stop()
    cluster.start()
    assert cluster.stored_offset(group, queue) == 10
    assert cluster.stored_offset(f"{group}-other", queue) is None
    assert client.producer().send(queue, numbered(5, "new"))[0].offset == 10
    assert bodies(client.lite_consumer(queue.topic, group).take(5)) == bodies(numbered(5, "new"))


@pytest.mark.feature("Offsets by time")
def test_offset_by_time(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    producer = client.producer()
    for message in numbered(5):
        producer.send(queue, [message])
        time.sleep(0.02)
    cluster.await_readable(queue, 5)
    consumer = client.pull_consumer(queue.topic, group)
    times = [m.store_timestamp for m in consumer.pull(queue, 0).messages]

    expected = {times[0] - 60_000: 0, times[2] - 1: 2, times[2]: 2, times[2] + 1: 3}
    expected |= {times[4]: 4, times[4] + 60_000: 5}
    assert {
        at: consumer.call("offset_at", queue=queue, timestamp=at) for at in expected
    } == expected


@pytest.mark.clients(*JAVA)
def test_the_ends_of_a_queue(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    producer = client.producer()

    def ends() -> list[int]:
        return [producer.call(op, queue=queue) for op in ("min_offset", "max_offset")]

    assert ends() == [0, 0]
    producer.send(queue, numbered(1))
    time.sleep(0.02)
    producer.send(queue, numbered(6))
    cluster.await_readable(queue, 7)
    assert ends() == [0, 7]
    oldest = client.pull_consumer(queue.topic, group).pull(queue, 0).messages[0]
    assert producer.call("earliest_store_time", queue=queue) == oldest.store_timestamp
