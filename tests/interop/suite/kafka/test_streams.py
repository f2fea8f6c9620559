"""Kafka Streams with `exactly_once_v2`, and the example of docs/streams.md."""

from collections import defaultdict
from pathlib import Path

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.kafka.client import Actor, KafkaClient
from harness.kafka.model import Position, Record
from harness.model import Message, Received, bodies
from harness.process import PATIENCE, kafka_java, now, spawn, until
from harness.replicas import Controlled
from harness.server import RINGMQ

from .helpers import READ_COMMITTED, SHARED, Start

pytestmark = SHARED
PARTITIONS = 2
MINUTE = 60_000


class Shop:
    """Feeds the driver's application, and checks what it says that each customer has paid.

    Order n is paid with 2**n, so a sum shows exactly which payments are in it.
    """

    def __init__(self, client: KafkaClient, name: str, home: Path, orders: int) -> None:
        self._client, self._name, self._home = client, name, home
        admin = client.admin()
        for suffix in ("orders", "payments", "paid"):
            admin.create_topic(f"{name}-{suffix}", PARTITIONS)
        self._epoch = (now() // MINUTE - 2) * MINUTE
        self._producer = client.producer()
        self._results = client.consumer(f"{name}-readers", READ_COMMITTED)
        self._results.assign(*(Position(f"{name}-paid", n, 0) for n in range(PARTITIONS)))
        self._paid: list[int] = []
        self._starts = 0
        placed = [self._record(n, f"customer{n % 3}") for n in range(orders)]
        self._producer.send(f"{name}-orders", placed)

    def start(self) -> Actor:
        """Starts the application with no local state."""
        self._starts += 1
        config = {
            "application.id": self._name,
            "processing.guarantee": "exactly_once_v2",
            "state.dir": self._home / f"state-{self._starts}",
            "statestore.cache.max.bytes": 0,
            "consumer.heartbeat.interval.ms": 200,
        }
        return self._client.open(Actor, "streams", config)

    def pay(self, orders: range) -> None:
        self._paid += orders
        self._producer.send(f"{self._name}-payments", [self._record(n, str(2**n)) for n in orders])

    def check(self, application: Actor) -> None:
        """Each payment has raised the sum of its customer and minute, once."""

        def enough() -> bool:
            application.call("check")
            self._results.poll()
            return len(self._results.received) >= len(self._paid)

        until(f"{len(self._paid)} results", enough, pause=0)
        sums: defaultdict[str | None, int] = defaultdict(int)
        steps = []
        for result in self._results.received:
            total = int(str(result.value))
            steps.append((total - sums[result.key], result.key))
            sums[result.key] = total
        wanted = [(2**n, f"customer{n % 3}@{self._minute(n)}") for n in sorted(self._paid)]
        assert sorted(steps) == wanted

    def _minute(self, order: int) -> int:
        return self._epoch + order % 2 * MINUTE

    def _record(self, order: int, value: str) -> Record:
        return Record(value, f"order{order}", partition=None, timestamp=self._minute(order) + order)


def test_a_join_and_a_window_are_restored_from_their_changelogs(
    java: KafkaClient, scratch: Path, topic: str
) -> None:
    shop = Shop(java, topic, scratch / topic, orders=40)
    for payments in (range(20), range(20, 40)):
        application = shop.start()
        shop.pay(payments)
        shop.check(application)
        application.close()


@pytest.mark.ringmq_only("it kills a broker of ringmq's own")
@pytest.mark.parametrize("recovery", ["restart", "failover"])
def test_results_stay_exact_through_a_crash(
    start: Start, scratch: Path, topic: str, recovery: str
) -> None:
    home = scratch / topic
    cluster = Controlled(home) if recovery == "failover" else Cluster(home, RINGMQ, [RINGMQ])
    client = start(cluster)
    shop = Shop(client, "shop", home, orders=60)
    application = shop.start()
    shop.pay(range(10))
    shop.check(application)
    admin, replicas = client.admin(), len(cluster.brokers)
    until("the replicas", lambda: len(admin.partitions("shop-paid")[0].in_sync) == replicas)
    # One at a time, so that the application is in the middle of its work.
    for order in range(10, 40):
        shop.pay(range(order, order + 1))
    if isinstance(cluster, Controlled):
        cluster.master.kill()
    else:
        cluster.brokers[0].kill()
        cluster.start()
    shop.pay(range(40, 50))
    shop.check(application)
    application.close()

    application = shop.start()
    shop.pay(range(50, 60))
    shop.check(application)
    application.close()


@pytest.mark.ringmq_only("Kafka speaks one protocol")
def test_the_example(
    rocket: Client, cluster: Cluster, scratch: Path, topic: str, group: str
) -> None:
    [orders], _ = cluster.create_topic("orders", 1), cluster.create_topic("totals", 1)
    placed = [("alice", "30"), ("bob", "5"), ("bob", "no amount"), ("alice", "12")]
    rocket.producer().send(orders, [Message(amount, keys=[who]) for who, amount in placed])
    rocket.push_consumer("totals", group)
    (home := scratch / topic).mkdir()
    command = [*kafka_java(home), "example.OrderTotals", cluster.serve_kafka()]

    def run_until(count: int) -> list[Received]:
        example = spawn(command, home)
        try:
            return sorted(rocket.deliveries(count), key=lambda it: it.offset)
        finally:
            example.terminate()
            example.wait(PATIENCE)

    totals = run_until(3)
    assert bodies(totals) == ["alice has spent 30", "bob has spent 5", "alice has spent 42"]
    assert [it.properties["KEYS"] for it in totals] == ["alice", "bob", "alice"]
    rocket.producer().send(orders, [Message("1", keys=["bob"])])
    assert bodies(run_until(4))[3:] == ["bob has spent 6"]
