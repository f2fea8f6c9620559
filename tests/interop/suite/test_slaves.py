"""A master and a slave with fixed roles, as stock clients see them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness.client import Client, Producer
from harness.driver import JAVA, Driver
from harness.model import Message, Queue, bodies, numbered
from harness.process import until
from harness.remoting import Request, Response
from harness.replicas import Pair
from harness.server import ROCKETMQ, Broker

pytestmark = pytest.mark.xdist_group("slaves")

SLAVE_TIMEOUT = 1000


@pytest.fixture(scope="module")
def pair(scratch: Path, product: str) -> Iterator[Pair]:
    with closing(Pair(scratch / "pair", product, product, "SYNC_MASTER")) as pair:
        pair.brokers[0].config["slaveTimeout"] = SLAVE_TIMEOUT
        if product == ROCKETMQ:
            # Otherwise its SYNC_MASTER waits for no slave.
            pair.brokers[0].config |= {"totalReplicas": 2, "inSyncReplicas": 2}
        yield pair


@pytest.fixture
def cluster(pair: Pair) -> Pair:
    pair.start()
    return pair


@pytest.fixture
def queue(cluster: Pair, topic: str) -> Queue:
    return cluster.create_topic(topic, 1)[0]


def status(producer: Producer, queue: Queue, body: str) -> str:
    [sent], error = producer.try_send(queue, [Message(body)])
    assert error is None
    return sent.status


def await_send_ok(producer: Producer, queue: Queue) -> None:
    until("the slave to keep up", lambda: status(producer, queue, "in sync") == "SEND_OK")


def offset_on(broker: Broker, request: Request, queue: Queue, **more: str) -> int | None:
    response = broker.call(request, topic=queue.topic, queueId=queue.id, **more)
    return int(response.fields["offset"]) if response.code == Response.OK else None


def committed_on(broker: Broker, group: str, queue: Queue) -> int | None:
    return offset_on(broker, Request.QUERY_OFFSET, queue, consumerGroup=group)


@pytest.mark.feature("Synchronous replication")
def test_a_silent_slave(client: Client, cluster: Pair, queue: Queue) -> None:
    slave = cluster.brokers[1]
    producer = client.producer()
    await_send_ok(producer, queue)
    with slave.frozen():
        assert status(producer, queue, "unconfirmed") == "FLUSH_SLAVE_TIMEOUT"
    await_send_ok(producer, queue)
    assert bodies(client.read(queue)).count("unconfirmed") == 1
    until(
        "the slave to have it all",
        lambda: offset_on(slave, Request.MAX_OFFSET, queue) == cluster.max_offset(queue),
    )


@pytest.mark.feature("Synchronous replication")
@pytest.mark.ringmq_only("RocketMQ 5 waits for a slave that is not there; 4.9 says so")
def test_a_missing_slave(client: Client, cluster: Pair, queue: Queue) -> None:
    producer = client.producer()
    await_send_ok(producer, queue)
    cluster.brokers[1].stop()
    # The first may be on its way before the master has seen the link close.
    assert status(producer, queue, "first") in ("SLAVE_NOT_AVAILABLE", "FLUSH_SLAVE_TIMEOUT")
    assert status(producer, queue, "second") == "SLAVE_NOT_AVAILABLE"
    assert bodies(client.read(queue))[-2:] == ["first", "second"]
    cluster.start()
    await_send_ok(producer, queue)


@pytest.mark.feature("Slave reads, with offsets passed back to the master")
@pytest.mark.clients(*JAVA)  # Go asks only a master for offsets, and commits only to one.
@pytest.mark.ringmq_only("RocketMQ copies offsets to a slave once a minute, and never back")
def test_consuming_while_the_master_is_down(
    quick: Client, cluster: Pair, queue: Queue, group: str
) -> None:
    master, slave = cluster.brokers
    producer = quick.producer()
    await_send_ok(producer, queue)
    start = cluster.max_offset(queue)
    first = quick.lite_consumer(queue.topic, group)
    first.take(start)
    first.close()
    until("the group's offset", lambda: committed_on(slave, group, queue) == start)
    producer.send(queue, numbered(50))
    master.kill()

    second = quick.push_consumer(queue.topic, group)
    assert sorted(bodies(quick.deliveries(50))) == sorted(bodies(numbered(50)))
    until("the slave to take the offset", lambda: committed_on(slave, group, queue) == start + 50)
    # It is gone before the master is back, so only the slave can tell how far it got.
    second.close()
    cluster.start()
    until("the master to learn it", lambda: committed_on(master, group, queue) == start + 50)


@pytest.mark.clients("java5")
def test_a_slave_finds_its_master_through_a_java_name_server(
    client_name: str, drivers: Callable[[str], Driver], scratch: Path, product: str, topic: str
) -> None:
    with (
        closing(Pair(scratch / topic, ROCKETMQ, product, "ASYNC_MASTER")) as cluster,
        closing(Client(drivers(client_name), cluster)) as client,
    ):
        cluster.start()
        [queue] = cluster.create_topic(topic, 1)
        client.producer().send(queue, numbered(50))
        slave = cluster.brokers[1]
        until("the slave's copy", lambda: offset_on(slave, Request.MAX_OFFSET, queue) == 50)
