"""Duplicate suppression."""

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.model import Message, Queue, bodies, numbered


@pytest.mark.feature("Duplicate suppression")
@pytest.mark.ringmq_only("RocketMQ has no dedup.window")
def test_a_repeated_send_is_stored_once(client: Client, cluster: Cluster, topic: str) -> None:
    broker = cluster.brokers[1]
    queues = cluster.create_topic(topic, 4, [broker], "+dedup.window=3600")
    # A producer takes the queues in turn, so each repeat goes to another.
    sent = client.producer().send(topic, numbered(6), "twice")
    assert sent[0::2] == sent[1::2]

    broker.kill()
    cluster.start()
    repeat = Message("m0", properties={"UNIQ_KEY": sent[0].unique_id})
    assert client.producer().send(topic, [repeat]) == [sent[0]]
    stored = [m for queue in queues for m in client.read(queue)]
    assert sorted(bodies(stored)) == bodies(numbered(6))
    assert {m.offset_id for m in stored} == {s.offset_id for s in sent}


def test_other_topics_store_both(client: Client, queue: Queue) -> None:
    first, second = client.producer().send(queue.topic, numbered(1), "twice")
    assert (first.unique_id, first.offset, second.offset) == (second.unique_id, 0, 1)
