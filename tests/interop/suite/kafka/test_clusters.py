"""Several broker groups, a second network, crashes and failovers."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest

from harness.cluster import Cluster
from harness.driver import Driver
from harness.kafka.client import KafkaClient
from harness.kafka.model import Error, Position, numbered, values
from harness.kafka.wire import Probe, Sequence, batch
from harness.process import until
from harness.replicas import Controlled
from harness.server import RINGMQ, Broker, free_port

from .helpers import READ_COMMITTED, SHARED, Start

pytestmark = [SHARED, pytest.mark.ringmq_only("each starts servers of ringmq's own")]


def test_partitions_spread_and_keep_their_numbers(
    start: Start, scratch: Path, topic: str, group: str
) -> None:
    cluster = Cluster(scratch / topic, RINGMQ, [RINGMQ] * 3)
    client = start(cluster)
    admin = client.admin()
    admin.create_topic(topic, 6)
    nodes, before = admin.nodes(), admin.partitions(topic)
    assert sorted(it.leader for it in before) == sorted([*nodes, *nodes])
    records = numbered(6, partitions=6)
    client.producer().send(topic, records)
    consumer = client.consumer(group).subscribe(topic)
    consumer.take(6)
    consumer.commit()

    for broker in cluster.brokers[:2]:
        [node] = (node for node, address in nodes.items() if address == broker.kafka_address)
        broker.stop()
        left = [-1 if it.leader == node else it.leader for it in before]
        await_leaders(client, topic, left)
        served = [it for it in numbered(6, "more", 6) if left[it.partition or 0] >= 0]
        client.producer({"enable.idempotence": "false"}).send(topic, served)
        records += served
        cluster.start()
        until("its partitions to return", lambda: admin.partitions(topic) == before)
    received = client.read(topic, len(records), 6)
    assert [(it.partition, it.value) for it in received] == sorted(
        ((it.partition or 0, it.value) for it in records), key=lambda it: it[0]
    )
    assert admin.group_offsets(group) == [Position(topic, n, 1) for n in range(6)]


def test_a_transaction_spans_broker_groups_and_their_crashes(
    start: Start, scratch: Path, topic: str, group: str
) -> None:
    cluster = Cluster(scratch / topic, RINGMQ, [RINGMQ] * 2)
    client = start(cluster)
    admin = client.admin()
    admin.create_topic(topic, 2)
    assert len({it.leader for it in admin.partitions(topic)}) == 2
    producer = client.transactor(topic)

    def crash(*brokers: Broker) -> None:
        for broker in brokers:
            broker.kill()
        cluster.start()

    def begin(name: str, offset: int) -> None:
        producer.begin()
        producer.send(topic, numbered(2, name, 2))
        producer.send_offsets([Position(topic, 0, offset)], group)

    # One of the two is the coordinator.
    for n, broker in enumerate(cluster.brokers):
        begin(f"before {n}-", 1 + n)
        crash(broker)
        producer.send(topic, numbered(2, f"after {n}-", 2))
        producer.commit()
    begin("decided ", 3)
    producer.commit()
    crash(*cluster.brokers)
    begin("orphaned ", 4)
    crash(*cluster.brokers)
    client.transactor(topic)
    client.producer().send(topic, numbered(2, "last ", 2))

    names = ["before 0-", "after 0-", "before 1-", "after 1-", "decided ", "last "]
    for partition in range(2):
        reader = client.consumer(f"{group}-readers", READ_COMMITTED)
        reader.assign(Position(topic, partition, 0))
        assert values(reader.take(len(names))) == [f"{name}{partition}" for name in names]
    assert client.consumer(group).committed(Position(topic)) == Position(topic, 0, 3)


def test_a_share_group_spans_broker_groups_and_their_crashes(
    start: Start, scratch: Path, topic: str, group: str
) -> None:
    cluster = Cluster(scratch / topic, RINGMQ, [RINGMQ] * 2)
    client = start(cluster)
    admin = client.admin()
    admin.create_topic(topic, 2)
    admin.configure_group(
        group, {"share.auto.offset.reset": "earliest", "share.record.lock.duration.ms": "3000"}
    )
    producer = client.producer({"linger.ms": 1000, "compression.type": "zstd"})
    producer.send(topic, numbered(4, "done", 2))
    member = client.share_consumer(group, topic)
    assert sorted(values(member.take(4))) == values(numbered(4, "done"))
    producer.send(topic, numbered(3, "held"))
    member.acknowledge("ACCEPT", member.acquire()[1])
    member.commit()
    for broker in cluster.brokers:
        broker.kill()
    cluster.start()

    producer.send(topic, numbered(2, "new", 2))
    taken = client.share_consumer(group, topic).take(4)
    wanted = [("held0", 2), ("held2", 2), ("new0", 1), ("new1", 1)]
    assert sorted((it.value, it.count) for it in taken) == wanted


def await_leaders(client: KafkaClient, topic: str, wanted: list[int]) -> None:
    admin = client.admin()
    until(f"leaders {wanted}", lambda: [it.leader for it in admin.partitions(topic)] == wanted)


def test_each_network_is_told_its_own_address(
    start: Start, drivers: Callable[[str], Driver], scratch: Path, topic: str
) -> None:
    cluster = Cluster(scratch / topic, RINGMQ, [RINGMQ])
    [broker], port = cluster.brokers, free_port()
    broker.config |= {
        "kafkaExternalListenPort": port,
        "kafkaExternalAdvertisedAddress": f"localhost:{port}",
    }
    inside = start(cluster)
    assert list(inside.admin().nodes().values()) == [broker.kafka_address]
    with closing(KafkaClient(drivers("kafka4"), f"127.0.0.1:{port}")) as outside:
        assert list(outside.admin().nodes().values()) == [f"localhost:{port}"]
        inside.producer().send(topic, numbered(1))
        assert values(outside.consumer("outsiders").subscribe(topic).take(1)) == ["r0"]


def identities(client: KafkaClient, topic: str) -> tuple[str, str, dict[int, str]]:
    admin = client.admin()
    return admin.call("cluster_id"), admin.call("topic_id", topic=topic), admin.nodes()


def outlive(client: KafkaClient, leader: Broker, recover: Callable[[], Broker]) -> tuple[int, int]:
    """Ids, sequences, commits and members go on after a `kill -9`. Returns both leader epochs."""
    topic, group = "orders", "billing"
    producer = client.producer()
    consumer = client.consumer(group, {"heartbeat.interval.ms": 200}).subscribe(topic)
    producer.send(topic, numbered(3))
    consumer.take(3)
    with closing(Probe(leader.kafka_address)) as probe:
        sequence, before = Sequence(probe.new_producer(), 0, 0), probe.leader_epoch(topic)
        once = batch("once", sequence=sequence)
        assert probe.produce(topic, once) == (Error.NONE, 3)
    *ids, nodes = identities(client, topic)
    consumer.commit(commit := Position(topic, 0, 3, "the last word"))
    leader.kill()

    leader = recover()
    assert producer.send(topic, numbered(1, "after"))[0].offset == 4
    *same_ids, left = identities(client, topic)
    assert same_ids == ids and left.items() <= nodes.items()
    assert client.admin().group_offsets(group) == [commit]
    with closing(Probe(leader.kafka_address)) as probe:
        assert probe.produce(topic, once) == (Error.NONE, 3)
        skipping = batch("skips one", sequence=sequence._replace(first=2))
        assert probe.produce(topic, skipping).error == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
        assert probe.new_producer() != sequence.producer
        after = probe.leader_epoch(topic)
    assert values(consumer.take(5)) == ["r0", "r1", "r2", "once", "after0"]
    assert [it.leader_epoch for it in consumer.received] == [before] * 4 + [after]
    consumer.commit()
    return before, after


def test_a_crash_forgets_no_sequence_and_no_commit(start: Start, scratch: Path, topic: str) -> None:
    cluster = Cluster(scratch / topic, RINGMQ, [RINGMQ])
    client = start(cluster)
    client.admin().create_topic("orders")

    def restart() -> Broker:
        cluster.start()
        return cluster.brokers[0]

    before, after = outlive(client, cluster.brokers[0], restart)
    assert before <= after


def test_nor_does_a_failover(start: Start, scratch: Path, topic: str) -> None:
    cluster = Controlled(scratch / topic)
    client, old = start(cluster), cluster.master
    admin = client.admin()
    admin.create_topic("orders", replicas=3)
    nodes = admin.nodes()
    until("three in sync", lambda: sorted(admin.partitions("orders")[0].in_sync) == sorted(nodes))
    assert nodes[admin.partitions("orders")[0].leader] == old.kafka_address
    slave = next(broker for broker in cluster.brokers if broker != old)
    with closing(Probe(slave.kafka_address)) as probe:
        assert probe.produce("orders", batch("astray")).error == Error.NOT_LEADER_OR_FOLLOWER

    def successor() -> Broker:
        until("another master", lambda: cluster.routed_master() not in (None, old))
        return cluster.master

    before, after = outlive(client, old, successor)
    assert before < after
    with closing(Probe(cluster.master.kafka_address)) as probe:
        assert probe.end_of_epoch("orders", before, after) == (Error.NONE, before, 4)
        stale = probe.fetch("orders", {0: 0}, leader_epoch=before).partitions[0]
        assert stale.error == Error.FENCED_LEADER_EPOCH
