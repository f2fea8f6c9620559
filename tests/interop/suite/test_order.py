"""Order when a queue changes hands. test_stream.py adds load, and locks that expire."""

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.model import Message, Options, Queue, bodies, failing, numbered
from harness.process import until

pytestmark = pytest.mark.feature("Ordered consumption")


def test_a_successor_starts_with_the_message_that_kept_failing(
    quick: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    messages = [*numbered(3, "before"), failing("stuck"), *numbered(3, "after")]
    quick.producer().send(queue, messages)
    first = quick.push_consumer(queue.topic, group, Options(orderly=True, flaky=True))
    quick.deliveries(1)
    second = quick.push_consumer(queue.topic, group, Options(orderly=True))
    until("three tries", lambda: bodies(quick.deliveries()).count("stuck") >= 3)
    first.close()

    got = quick.deliveries_until("after2")
    before = bodies([m for m in got if m.consumer == first.name])
    after = bodies([m for m in got if m.consumer == second.name])
    assert bodies(got) == before + after
    assert (before[:3], set(before[3:])) == (bodies(messages[:3]), {"stuck"})
    assert after == bodies(messages[3:])


@pytest.mark.ringmq_only("RocketMQ forgets its locks when it restarts")
def test_a_restart_does_not_hand_over_a_locked_queue(
    client: Client, quick: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    broker = cluster.broker_of(queue)
    quick.producer().send(queue, [failing("in hand")])
    quick.push_consumer(queue.topic, group, Options(orderly=True, flaky=True))
    quick.deliveries(1)
    [holder] = {connection["clientId"] for connection in cluster.connections(group, queue)}

    # The holder can neither renew its lock nor rejoin, so its rival asks for every queue.
    with quick.frozen():
        broker.kill()
        cluster.start()
        _, free = cluster.create_topic(queue.topic, 2, [broker])
        until(
            "the new queue", lambda: cluster.route(queue.topic)[broker.name]["readQueueNums"] == 2
        )
        client.producer().send(free, [Message("free")])
        client.push_consumer(queue.topic, group, Options(orderly=True))
        assert bodies(client.deliveries_until("free")) == ["free"]
        assert cluster.lock(group, holder, queue)
