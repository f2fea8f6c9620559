"""How topics and groups come to exist, and how routes follow the brokers."""

import pytest

from harness.client import Client
from harness.cluster import READ_WRITE, Cluster
from harness.model import Queue, bodies, numbered
from harness.process import until


@pytest.mark.feature("Topic creation")
def test_a_send_creates_its_topic(client: Client, cluster: Cluster, topic: str, group: str) -> None:
    assert cluster.route(topic) == {}
    [sent] = client.producer().send(topic, numbered(1))
    created = until("the route", lambda: cluster.route(topic))[sent.queue.broker]
    assert (created["readQueueNums"], created["writeQueueNums"]) == (4, 4)
    assert created["perm"] == READ_WRITE
    client.push_consumer(topic, group)
    assert [(m.queue, m.body) for m in client.deliveries(1)] == [(sent.queue, "m0")]


def test_a_consumer_creates_its_group_and_retry_topic(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    assert cluster.route(f"%RETRY%{group}") == {}
    client.push_consumer(queue.topic, group)
    retry = until("the retry topic", lambda: cluster.route(f"%RETRY%{group}").get(queue.broker))
    assert (retry["readQueueNums"], retry["writeQueueNums"], retry["perm"]) == (1, 1, READ_WRITE)


@pytest.mark.feature("Topic creation")
def test_a_requested_topic_spans_both_masters(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    producer = client.producer()
    addresses = [broker.address for broker in cluster.brokers]
    producer.call("create_topic", topic=topic, count=3, addresses=addresses)
    until("both routes", lambda: len(cluster.route(topic)) == 2)
    queues = [Queue(topic, broker.name, n) for broker in cluster.brokers for n in range(3)]
    assert producer.queues(topic) == queues

    sent = producer.send(topic, numbered(60))
    assert {s.queue for s in sent} == set(queues)
    client.push_consumer(topic, group)
    got = client.deliveries(60)
    assert {m.body: m.queue for m in got} == {f"m{n}": s.queue for n, s in enumerate(sent)}


def test_a_killed_broker_leaves_the_routes_at_once(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    survivor, victim = cluster.brokers
    kept, lost = cluster.create_topic(topic, 1)
    client.producer().send(lost, numbered(10))
    victim.kill()
    # Far less than the two minutes after which a silent broker expires.
    until("the route to go", lambda: list(cluster.route(topic)) == [survivor.name], timeout=10)
    assert client.producer().queues(topic) == [kept]

    cluster.start()
    until("the route to return", lambda: len(cluster.route(topic)) == 2)
    client.push_consumer(topic, group)
    assert sorted(bodies(client.deliveries(10))) == bodies(numbered(10))
