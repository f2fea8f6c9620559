"""kill -9 while timers are pending, transactions are open and popped messages are in flight.

RocketMQ loses nothing here either, but repeats what it did since its last checkpoints.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import settings
from harness.client import Client, Pop
from harness.cluster import Cluster
from harness.model import Options, Received, bodies, numbered, timed, transactional
from harness.process import now, until
from harness.server import RINGMQ

pytestmark = pytest.mark.xdist_group("crash")


@pytest.fixture(scope="module")
def cluster(scratch: Path, product: str) -> Iterator[Cluster]:
    with closing(Cluster(scratch / "crash", product, [product])) as cluster:
        # Open transactions must outlast the restart, however slow it is.
        cluster.brokers[0].config |= settings.QUICK | {"transactionCheckMax": 10_000}
        cluster.brokers[0].threads = 3
        cluster.start()
        yield cluster


def crash(cluster: Cluster) -> None:
    cluster.brokers[0].kill()
    cluster.start()


@pytest.mark.feature("Timers")
@pytest.mark.feature("Delay levels")
def test_timers_across_a_crash(client: Client, cluster: Cluster, product: str, topic: str) -> None:
    queues = cluster.create_topic(topic, 3)
    producer = client.producer()
    expected: list[str] = []
    for queue in queues:
        timers = [timed(f"{queue.id}-{ms}", TIMER_DELAY_MS=ms) for ms in range(500, 3000, 25)]
        timers.append(timed(f"{queue.id}-{1000 * settings.DELAY_LEVELS[1]}-level", DELAY=1))
        producer.send(queue, timers, "async")
        expected += bodies(timers)
    until("the first timers", lambda: cluster.max_offset(queues[-1]) >= 10)
    crash(cluster)

    def all_arrived() -> list[Received]:
        if sum(cluster.max_offset(queue) for queue in queues) < len(expected):
            return []
        got = [m for queue in queues for m in client.read(queue)]
        return got if set(bodies(got)) == set(expected) else []

    got = until("every timer", all_arrived)
    if product == RINGMQ:
        assert sorted(bodies(got)) == sorted(expected)
        for m in got:
            assert m.store_timestamp >= m.born_timestamp + int(m.body.split("-")[1])


@pytest.mark.feature("Transactions")
def test_transactions_across_a_crash(
    client: Client, cluster: Cluster, product: str, topic: str, group: str
) -> None:
    [queue] = cluster.create_topic(topic, 1)
    messages = [
        transactional("to commit", "unknown", "commit"),
        transactional("to roll back", "unknown", "rollback"),
        transactional("rolled back", "rollback", "rollback"),
        transactional("committed", "commit", "commit"),
    ]
    first = client.transactor(group, Options(hesitant=True))
    first.send(topic, messages)
    cluster.await_readable(queue, 1)
    first.close()
    crash(cluster)

    # Another producer of the group answers for the one that has gone.
    second = client.known_transactor(queue, group)

    def checked() -> set[str]:
        return {m.body for m in client.deliveries() if m.consumer == second.name} - {"hello"}

    until("the check-backs", lambda: checked() >= {"to commit", "to roll back"})
    until("the commit", lambda: "to commit" in bodies(client.read(queue)))
    got = bodies(client.read(queue))
    assert set(got) == {"committed", "to commit"}
    if product == RINGMQ:
        assert (len(got), checked()) == (2, {"to commit", "to roll back"})


@pytest.mark.feature("POP")
@pytest.mark.clients("java5")
def test_pop_across_a_crash(
    client: Client, cluster: Cluster, product: str, topic: str, group: str
) -> None:
    [queue] = cluster.create_topic(topic, 1)
    client.producer().send(queue, numbered(8))
    cluster.await_readable(queue, 8)
    popper = client.popper(queue, group)
    started = now()
    popped = popper.take(6, Pop(6, invisible=3000))
    popper.ack(popped[0].receipt, popped[2].receipt)
    popper.hide(popped[3].receipt, 3_600_000)
    crash(cluster)

    popper = client.popper(queue, group)
    popper.ack(popped[4].receipt)
    expected = {"m1": 1, "m5": 1, "m6": 0, "m7": 0}
    got: list[Received] = []

    def all_arrived() -> bool:
        got.extend(popper.pop(Pop(poll=1000)))
        return set(bodies(got)) >= expected.keys()

    until("what was not acknowledged", all_arrived)
    if product == RINGMQ:
        got += popper.pop(Pop(poll=1000))
        assert sorted((m.body, m.reconsume_times) for m in got) == list(expected.items())
        assert all(m.received_at >= started + 3000 for m in got if m.reconsume_times)
