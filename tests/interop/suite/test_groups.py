"""Consumer groups: members, rebalance notices, queue locks and broadcasting."""

import itertools
from contextlib import closing

import pytest

from harness.client import Client
from harness.cluster import Cluster, lock_request
from harness.driver import BINARY_CODEC, STOCK
from harness.model import Message, Options, Queue, bodies, numbered
from harness.process import until
from harness.remoting import Connection, Request, Response
from harness.server import Broker

# Without a notice, clients rebalance only every 20 s.
NOTICE_TIMEOUT = 15


def members(broker: Broker, group: str) -> list[str]:
    """The names of the group's consumers."""
    response = broker.call(Request.CONSUMER_LIST, consumerGroup=group)
    if response.code == Response.SYSTEM_ERROR:
        return []
    return sorted(client_id.split("@")[1] for client_id in response.json()["consumerIdList"])


def join(connection: Connection, name: str, topic: str, group: str) -> None:
    subscription = {"topic": topic, "subString": "*", "subVersion": 1, "expressionType": "TAG"}
    consumer = {
        "groupName": group,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
        "subscriptionDataSet": [subscription],
    }
    heartbeat = {"clientID": f"127.0.0.1@{name}", "consumerDataSet": [consumer]}
    connection.call(Request.HEARTBEAT, heartbeat).ok()


def test_every_broker_lists_the_members(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    def await_members(*names: str) -> None:
        until(
            f"members {names}",
            lambda: all(members(broker, group) == list(names) for broker in cluster.brokers),
        )

    cluster.create_topic(topic, 1)
    first = client.push_consumer(topic, group)
    second = client.push_consumer(topic, group)
    await_members(first.name, second.name)
    first.close()
    await_members(second.name)
    second.close()
    await_members()


def test_members_hear_of_joins_and_lost_connections(
    cluster: Cluster, queue: Queue, group: str
) -> None:
    broker = cluster.broker_of(queue)
    with closing(Connection(broker.port)) as watcher, closing(Connection(broker.port)) as other:

        def await_notice(*names: str) -> None:
            notice = watcher.next_request()
            assert notice.code == Request.CONSUMERS_CHANGED
            assert notice.fields["consumerGroup"] == group
            assert members(broker, group) == list(names)

        join(watcher, "watcher", queue.topic, group)
        await_notice("watcher")
        join(other, "other", queue.topic, group)
        await_notice("other", "watcher")
        other.close()
        await_notice("watcher")


@pytest.mark.clients(*STOCK, *BINARY_CODEC)
@pytest.mark.feature("Push consumers and rebalancing")
def test_notices_move_the_queues(client: Client, cluster: Cluster, topic: str, group: str) -> None:
    queues = cluster.create_topic(topic, 1)
    producer = client.producer()
    rounds = itertools.count()

    def await_owners(*owners: str) -> None:
        """Sends a message to each queue, until a round reaches just the given consumers."""
        expected = list(zip(queues, owners, strict=True))
        sent: set[str] = set()

        def settled() -> bool:
            got = client.deliveries()
            if any(
                sorted((m.queue, m.consumer) for m in got if m.body == body) == expected
                for body in sent
            ):
                return True
            sent.add(body := str(next(rounds)))
            for queue in queues:
                producer.send(queue, [Message(body)])
            return False

        until(f"queues to go to {owners}", settled, NOTICE_TIMEOUT)

    first = client.push_consumer(topic, group)
    await_owners(first.name, first.name)
    second = client.push_consumer(topic, group)
    await_owners(first.name, second.name)
    second.close()
    await_owners(first.name, first.name)


@pytest.mark.feature("Ordered consumption")
def test_an_orderly_consumer_holds_its_queue(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    client.producer().send(queue, numbered(1))
    consumer = client.push_consumer(queue.topic, group, Options(orderly=True))
    client.deliveries(1)
    assert not cluster.lock(group, "rival", queue)
    consumer.close()
    # Well before the lock would expire, after 60 s.
    until("the lock to be released", lambda: cluster.lock(group, "rival", queue), timeout=20)


def test_a_lock_has_one_holder_in_each_group(cluster: Cluster, queue: Queue, group: str) -> None:
    broker = cluster.broker_of(queue)
    assert cluster.lock(group, "holder", queue)
    assert cluster.lock(group, "holder", queue)
    assert cluster.lock(f"{group}-other", "rival", queue)
    broker.call(Request.UNLOCK, lock_request(group, "rival", queue)).ok()
    assert not cluster.lock(group, "rival", queue)
    broker.call(Request.UNLOCK, lock_request(group, "holder", queue)).ok()
    assert cluster.lock(group, "rival", queue)


@pytest.mark.feature("Broadcast groups")
def test_broadcast(client: Client, cluster: Cluster, topic: str, group: str) -> None:
    queues = cluster.create_topic(topic, 2)
    consumers = [client.push_consumer(topic, group, Options(broadcast=True)) for _ in range(2)]
    client.producer().send(topic, numbered(20))
    got = client.deliveries(40)
    for consumer in consumers:
        own = [m for m in got if m.consumer == consumer.name]
        assert sorted(bodies(own)) == sorted(bodies(numbered(20)))
        consumer.close()
    assert not any(cluster.stored_offset(group, queue) for queue in queues)
