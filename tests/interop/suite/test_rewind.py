"""Resetting a group's offsets."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import Driver
from harness.model import Message, Options, Queue, bodies, numbered
from harness.process import now, until

pytestmark = pytest.mark.feature("Rewind")

TO_THE_END = -1


@dataclass
class Rewinder:
    """Go cannot ask for a rewind, nor Java 4 for one by offset. Java 5 does it for them."""

    own: Client
    java5: Client
    address: str

    def to_time(self, group: str, topic: str, timestamp: int) -> dict[Queue, int]:
        admin = (self.java5 if self.own.name == "go" else self.own).admin()
        answer = admin.call(
            "rewind_to_time", address=self.address, group=group, topic=topic, timestamp=timestamp
        )
        return {Queue(**entry["queue"]): entry["offset"] for entry in answer}

    def to_offset(self, group: str, queue: Queue, offset: int) -> None:
        answer = self.java5.admin().call(
            "rewind_to_offset", address=self.address, group=group, queue=queue, offset=offset
        )
        assert answer == [{"queue": vars(queue), "offset": offset}]


@pytest.fixture
def rewind(
    client: Client, drivers: Callable[[str], Driver], cluster: Cluster
) -> Iterator[Rewinder]:
    with closing(Client(drivers("java5"), cluster)) as java5:
        yield Rewinder(client, java5, cluster.brokers[1].address)


def send_old_and_new(client: Client, cluster: Cluster, queues: list[Queue]) -> int:
    """Sends three old and two new messages to each queue, and returns a time between them."""
    producer = client.producer()
    for queue in queues:
        producer.send(queue, numbered(3, "old"))
    between = now() + 10
    until("the clock", lambda: now() > between + 10)
    for queue in queues:
        producer.send(queue, numbered(2, "new"))
        cluster.await_readable(queue, 5)
    return between


def test_rewind_while_offline(
    quick: Client, cluster: Cluster, rewind: Rewinder, topic: str, group: str
) -> None:
    queues = cluster.create_topic(topic, 2, cluster.brokers[1:])
    between = send_old_and_new(quick, cluster, queues)
    quick.push_consumer(topic, group).close()
    assert rewind.to_time(group, topic, TO_THE_END) == dict.fromkeys(queues, 5)
    assert rewind.to_time(group, topic, between) == dict.fromkeys(queues, 3)
    rewind.to_offset(group, queues[1], 1)
    assert [cluster.stored_offset(group, queue) for queue in queues] == [3, 1]

    consumer = quick.push_consumer(topic, group)
    expected = [(0, 3), (0, 4), (1, 1), (1, 2), (1, 3), (1, 4)]

    def got() -> list[tuple[int, int]]:
        own = [m for m in quick.deliveries() if m.consumer == consumer.name]
        return sorted((m.queue.id, m.offset) for m in own)

    until("the messages", lambda: len(got()) >= len(expected))
    assert got() == expected


def test_rewind_while_online(
    quick: Client, cluster: Cluster, rewind: Rewinder, queue: Queue, group: str
) -> None:
    between = send_old_and_new(quick, cluster, [queue])
    by_time, by_offset = (quick.push_consumer(queue.topic, f"{group}-{n}") for n in range(2))
    quick.deliveries(10)
    assert rewind.to_time(f"{group}-0", queue.topic, between) == {queue: 3}
    rewind.to_offset(f"{group}-1", queue, 2)

    again = quick.deliveries(15)[10:]
    assert sorted(m.offset for m in again if m.consumer == by_time.name) == [3, 4]
    assert sorted(m.offset for m in again if m.consumer == by_offset.name) == [2, 3, 4]
    quick.producer().send(queue, [Message("next")])
    assert bodies(quick.deliveries(17)[15:]) == ["next", "next"]


@pytest.mark.ringmq_only("RocketMQ moves only the first member that pulls")
def test_a_rewind_moves_every_member_of_a_broadcast_group(
    client: Client, cluster: Cluster, rewind: Rewinder, queue: Queue, group: str
) -> None:
    members = [client.push_consumer(queue.topic, group, Options(broadcast=True)) for _ in range(2)]
    between = send_old_and_new(client, cluster, [queue])
    client.deliveries(10)
    assert rewind.to_time(group, queue.topic, between) == {queue: 3}

    again = client.deliveries(14)[10:]
    for member in members:
        assert sorted(m.offset for m in again if m.consumer == member.name) == [3, 4]
