"""Consumer groups of both protocols, and their commits."""

import pytest

from harness.driver import LIBRDKAFKA
from harness.kafka.client import Admin, Config, Consumer, KafkaClient, settle
from harness.kafka.model import Error, Group, Position, numbered, values
from harness.kafka.wire import Probe
from harness.model import ClientError
from harness.process import until

from .helpers import SHARED, refused

pytestmark = SHARED
MODERN = pytest.mark.clients("kafka4", LIBRDKAFKA)
CLASSIC: Config = {"heartbeat.interval.ms": 100}
KIP_848: Config = {"group.protocol": "consumer"}
JAVA_ASSIGNORS = {
    "range": "RangeAssignor",
    "roundrobin": "RoundRobinAssignor",
    "cooperative-sticky": "CooperativeStickyAssignor",
}


def classic(kafka: KafkaClient, assignor: str) -> Config:
    java = f"org.apache.kafka.clients.consumer.{JAVA_ASSIGNORS[assignor]}"
    return {**CLASSIC, "partition.assignment.strategy": java if kafka.is_java else assignor}


def share_and_hand_over(kafka: KafkaClient, topic: str, group: str, config: Config) -> Group:
    """Two members come and one goes, and each record is read once. Returns the group of two."""
    admin, producer = kafka.admin(), kafka.producer()
    admin.create_topic(topic, 4)
    first = kafka.consumer(group, config).subscribe(topic)
    producer.send(topic, numbered(8, "alone", 4))
    first.take(8)
    first.commit()

    second = kafka.consumer(group, config).subscribe(topic)
    shares = settle([first, second], 4)
    until("a stable group", lambda: admin.group(group).state == "STABLE")
    both = admin.group(group)
    assert both.members == {first.name: shares[0], second.name: shares[1]}
    is_eager = config.get("group.protocol") is None and both.assignor != "cooperative-sticky"
    assert first.revoked() == ([0, 1, 2, 3] if is_eager else shares[1])
    producer.send(topic, numbered(8, "shared", 4))
    first.take(12)
    first.commit()
    assert {it.partition for it in second.take(4)} == set(shares[1])
    second.commit()

    first.close()
    settle([second], 4)
    producer.send(topic, numbered(8, "left", 4))
    everything = [it for prefix in ("alone", "left", "shared") for it in numbered(8, prefix)]
    assert sorted(values(first.received + second.take(12))) == values(everything)
    return both


def test_members_share_by_range(kafka: KafkaClient, topic: str, group: str) -> None:
    both = share_and_hand_over(kafka, topic, group, classic(kafka, "range"))
    assert (both.assignor, sorted(both.members.values())) == ("range", [[0, 1], [2, 3]])


@MODERN
def test_cooperative_members_give_up_only_what_moves(
    kafka: KafkaClient, topic: str, group: str
) -> None:
    both = share_and_hand_over(kafka, topic, group, classic(kafka, "cooperative-sticky"))
    assert both.assignor == "cooperative-sticky"


@MODERN
def test_the_broker_assigns_under_the_consumer_protocol(
    kafka: KafkaClient, topic: str, group: str
) -> None:
    assert share_and_hand_over(kafka, topic, group, KIP_848).assignor == "uniform"


@MODERN
def test_the_broker_matches_a_pattern(
    kafka: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    for suffix in ("a", "b", "other"):
        admin.create_topic(f"{topic}-{suffix}")
        kafka.producer().send(f"{topic}-{suffix}", numbered(1, suffix))
    consumer = kafka.consumer(group, {**KIP_848, "group.remote.assignor": "range"})
    consumer.call("subscribe_pattern", topic=f"{topic}-[ab]")
    assert sorted(values(consumer.take(2))) == ["a0", "b0"]
    assert consumer.assignment() == [0, 0]
    assert admin.group(group).assignor == "range"


def test_a_group_gets_new_partitions(
    java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    consumer = java.consumer(group, KIP_848).subscribe(topic)
    settle([consumer], 1)
    admin.grow(topic, 3)
    assert settle([consumer], 3) == [[0, 1, 2]]


def test_clients_of_all_kinds_share_a_group(
    kafka: KafkaClient, java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic, 4)
    members = [
        client.consumer(group, classic(client, "roundrobin")).subscribe(topic)
        for client in (kafka, java)
    ]
    assert sorted(settle(members, 4)) == [[0, 2], [1, 3]]
    stranger = java.consumer(group, classic(java, "range")).subscribe(topic)
    with refused(Error.INCONSISTENT_GROUP_PROTOCOL):
        stranger.take(1)


def static_members_return(kafka: KafkaClient, topic: str, group: str, config: Config) -> None:
    def join(instance: str) -> Consumer:
        return kafka.consumer(group, {**config, "group.instance.id": instance}).subscribe(topic)

    kafka.admin().create_topic(topic, 4)
    staying, leaving = join("staying"), join("leaving")
    shares = settle([staying, leaving], 4)
    revoked = staying.revoked()
    leaving.close()
    assert settle([staying, join("leaving")], 4) == shares
    assert staying.revoked() == revoked


@pytest.mark.clients("kafka2", LIBRDKAFKA)
def test_a_static_member_returns_with_no_rebalance(
    kafka: KafkaClient, topic: str, group: str
) -> None:
    static_members_return(kafka, topic, group, classic(kafka, "range"))


def test_a_static_member_returns_under_the_consumer_protocol(
    java: KafkaClient, topic: str, group: str
) -> None:
    static_members_return(java, topic, group, KIP_848)


def test_a_static_member_is_fenced_by_its_successor(
    java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    config = {**CLASSIC, "group.instance.id": "only"}
    old = java.consumer(group, config).subscribe(topic)
    settle([old], 1)
    settle([java.consumer(group, config).subscribe(topic)], 1)
    with refused(Error.FENCED_INSTANCE_ID):
        old.take(1)


def test_an_unknown_assignor_is_refused(
    java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    consumer = java.consumer(group, {**KIP_848, "group.remote.assignor": "none"})
    with refused(Error.UNSUPPORTED_ASSIGNOR):
        consumer.subscribe(topic).take(1)


def test_a_commit_keeps_its_metadata(
    kafka: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic, 2)
    kafka.producer().send(topic, numbered(10))
    consumer = kafka.consumer(group)
    assert consumer.committed(Position(topic)) is None
    # Beyond the end, then back, and the same offset with other metadata.
    for offset, metadata in [(1000, ""), (7, "first"), (7, "größer 大"), (4, "x" * 4000)]:
        commit = Position(topic, 0, offset, metadata)
        consumer.commit(commit)
        assert consumer.committed(Position(topic)) == commit
    assert consumer.committed(Position(topic, 1)) is None
    with refused(Error.OFFSET_METADATA_TOO_LARGE):
        consumer.commit(Position(topic, 0, 9, "x" * 5000))
    assert kafka.admin().group_offsets(group) == [commit]
    assert values(kafka.consumer(group).subscribe(topic).take(6)) == values(numbered(10))[4:]


def test_only_members_commit_for_a_group_that_has_some(
    java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    settle([java.consumer(group).subscribe(topic)], 1)
    with pytest.raises(ClientError, match="CommitFailedException"):
        java.consumer(group).commit(Position(topic, 0, 0))
    assert admin.group_offsets(group) == []


def test_a_reset_as_kafkajs_commits_it_reads_back(
    admin: Admin, probe: Probe, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    earliest, latest = -2, -1
    for offset in (5, earliest, 0, earliest, latest):
        probe.commit(group, topic, offset)
        assert probe.committed(group, topic) == offset
