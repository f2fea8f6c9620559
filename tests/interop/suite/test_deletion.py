"""A topic that is deleted and created again inherits nothing."""

import pytest

from harness.client import Client, Pop
from harness.cluster import Cluster
from harness.model import Message, Queue, bodies, numbered, timed
from harness.process import until
from harness.server import CLUSTER_NAME

pytestmark = pytest.mark.feature("Topic deletion")


def recreate(client: Client, cluster: Cluster, queue: Queue) -> None:
    broker = cluster.broker_of(queue)
    client.admin().call(
        "delete_topic", address=broker.address, cluster=CLUSTER_NAME, topic=queue.topic
    )
    until("the route to go", lambda: not cluster.route(queue.topic))
    cluster.create_topic(queue.topic, 1, [broker])


def test_no_messages_or_offsets(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    client.producer().send(queue, numbered(3, "old"))
    consumer = client.lite_consumer(queue.topic, group)
    consumer.take(3)
    consumer.close()
    until("the offset to be stored", lambda: cluster.stored_offset(group, queue) == 3)

    recreate(client, cluster, queue)
    assert (cluster.max_offset(queue), cluster.stored_offset(group, queue)) == (0, None)
    assert [s.offset for s in client.producer().send(queue, numbered(4, "new"))] == [0, 1, 2, 3]
    assert bodies(client.lite_consumer(queue.topic, group).take(4)) == bodies(numbered(4, "new"))


@pytest.mark.ringmq_only("RocketMQ delivers the old topic's timers to the new one")
def test_no_timers(client: Client, cluster: Cluster, queue: Queue) -> None:
    producer = client.producer()
    producer.send(queue, [timed("old timer", TIMER_DELAY_SEC=2), timed("old level", DELAY=1)])
    recreate(client, cluster, queue)
    producer.send(queue, [timed("new", TIMER_DELAY_MS=2100)])
    until("the new timer", lambda: "new" in bodies(client.read(queue)))
    assert bodies(client.read(queue)) == ["new"]


@pytest.mark.clients("java5")
@pytest.mark.ringmq_only("RocketMQ redelivers new messages for the old topic's receipts")
def test_no_receipts(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    producer, popper = client.producer(), client.popper(queue, group)
    producer.send(queue, numbered(2, "old"))
    old = popper.take(2, Pop(invisible=2000))
    recreate(client, cluster, queue)

    producer.send(queue, [Message("acked"), Message("not acked")])
    new = popper.take(2, Pop(invisible=2000))
    assert [(m.body, m.reconsume_times) for m in new] == [("acked", 0), ("not acked", 0)]
    popper.ack(new[0].receipt)
    popper.call("ack", receipts=[old[1].receipt])  # It names the offset of "not acked".
    again = popper.take(1, Pop(poll=5000)) + popper.pop(Pop(poll=1000))
    assert bodies(again) == ["not acked"]
