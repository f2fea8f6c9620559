"""Topics, partitions, configs, groups and offsets, through the admin clients."""

import pytest

from harness.driver import LIBRDKAFKA
from harness.kafka.client import Actor, Admin, KafkaClient, settle
from harness.kafka.model import Error, Group, Partition, Position, Record, numbered, values
from harness.model import ClientError
from harness.process import until

from .helpers import SHARED, refused

pytestmark = SHARED


def test_a_topic_is_created_grown_and_deleted(
    kafka: KafkaClient, bootstrap: str, topic: str
) -> None:
    admin = kafka.admin()
    [(node, address)] = admin.nodes().items()
    assert address == bootstrap
    admin.create_topic(topic, 2, dry_run=True)
    with refused(Error.UNKNOWN_TOPIC_OR_PARTITION):
        admin.partitions(topic)
    admin.create_topic(topic, 2)
    with refused(Error.TOPIC_ALREADY_EXISTS):
        admin.create_topic(topic, 2)
    admin.grow(topic, 3)
    with refused(Error.INVALID_PARTITIONS):
        admin.grow(topic, 2)
    assert admin.partitions(topic) == [Partition(node, [node], [node])] * 3
    kafka.producer().send(topic, numbered(6, "old", 3))

    admin.delete_topic(topic)
    with refused(Error.UNKNOWN_TOPIC_OR_PARTITION):
        admin.delete_topic(topic)
    admin.create_topic(topic)
    assert kafka.producer().send(topic, [Record("new")])[0].offset == 0
    assert values(kafka.read(topic, 1)) == ["new"]


def test_a_topic_that_cannot_be_had_is_refused(kafka: KafkaClient, topic: str) -> None:
    admin = kafka.admin()
    with refused(Error.INVALID_REPLICATION_FACTOR):
        admin.create_topic(topic, replicas=3)
    for config in ({"no.such.config": "1"}, {"max.message.bytes": "many"}):
        with refused(Error.INVALID_CONFIG):
            admin.create_topic(topic, 1, config)
    for name in (f"{topic} with spaces", topic.ljust(250, "x")):
        with refused(Error.INVALID_TOPIC):
            admin.create_topic(name)
    assert [name for name in admin.topics() if name.startswith(f"{topic} ") or name == topic] == []


def test_a_name_may_be_long_and_have_dots(java: KafkaClient, admin: Admin, topic: str) -> None:
    name = f"shop.{topic}.v1".ljust(249, "x")
    admin.create_topic(name)
    java.producer().send(name, numbered(2))
    consumer = java.consumer("a group: größer/大 100%").subscribe(name)
    assert values(consumer.take(2)) == ["r0", "r1"]
    consumer.commit()
    assert admin.group_offsets("a group: größer/大 100%") == [Position(name, 0, 2)]


def test_a_config_takes_effect(kafka: KafkaClient, topic: str) -> None:
    admin, limit = kafka.admin(), "max.message.bytes"
    admin.create_topic(topic)
    defaults = admin.configs(topic)
    assert defaults["cleanup.policy"] == "delete"
    assert defaults["message.timestamp.type"] == "CreateTime"
    producer = kafka.producer()

    def outcome() -> int | None:
        [sent] = producer.try_send(topic, [Record("x" * 5000)])
        return sent.error.code if sent.error else Error.NONE

    admin.configure(topic, {limit: "2000"})
    until("the new limit", lambda: admin.configs(topic)[limit] == "2000")
    until("a refusal", lambda: outcome() == Error.MESSAGE_TOO_LARGE)
    with refused(Error.INVALID_CONFIG):
        admin.configure(topic, {limit: "3000", "no.such.config": "1"})
    assert admin.configs(topic)[limit] == "2000"
    admin.configure(topic, {limit: None})
    until("the default", lambda: admin.configs(topic) == defaults)
    until("a send", lambda: outcome() == Error.NONE)


def test_a_group_is_listed_described_and_deleted(
    kafka: KafkaClient, topic: str, group: str
) -> None:
    admin = kafka.admin()
    admin.create_topic(topic, 2)
    kafka.producer().send(topic, numbered(5, partitions=2))
    consumer = kafka.consumer(group).subscribe(topic)
    consumer.take(5)
    consumer.commit()
    assert group in admin.groups()
    assert admin.group(group) == Group("STABLE", "range", {consumer.name: [0, 1]})
    with refused(Error.NON_EMPTY_GROUP):
        admin.call("delete_group", group=group)

    consumer.close()
    until("an empty group", lambda: admin.group(group) == Group("EMPTY", "", {}))
    assert admin.group_offsets(group) == [Position(topic, 0, 3), Position(topic, 1, 2)]
    admin.call("delete_group", group=group)
    assert group not in admin.groups() and admin.group_offsets(group) == []
    with refused(Error.GROUP_ID_NOT_FOUND):
        admin.call("delete_group", group=group)


@pytest.mark.clients("kafka4", LIBRDKAFKA)
def test_offsets_are_set_only_while_a_group_is_empty(
    kafka: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    kafka.producer().send(topic, numbered(5))
    kafka.admin().call("set_offsets", group=group, positions=[Position(topic, 0, 3)])
    consumer = kafka.consumer(group).subscribe(topic)
    assert values(consumer.take(2)) == ["r3", "r4"]
    with refused(Error.UNKNOWN_MEMBER_ID):
        kafka.admin().call("set_offsets", group=group, positions=[Position(topic, 0, 0)])
    with refused(Error.GROUP_SUBSCRIBED_TO_TOPIC):
        admin.call("delete_offsets", group=group, positions=[Position(topic, 0, 0)])
    consumer.close()
    until("an empty group", lambda: admin.group(group).state == "EMPTY")
    admin.call("delete_offsets", group=group, positions=[Position(topic, 0, 0)])
    assert admin.group_offsets(group) == []


def test_a_deleted_topic_takes_its_commits_along(
    java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    java.consumer(group).commit(Position(topic, 0, 0, "old"))
    admin.delete_topic(topic)
    admin.create_topic(topic)
    until("the commit to go", lambda: admin.group_offsets(group) == [])


def test_a_topic_is_copied_as_consoles_do(admin: Admin, topic: str) -> None:
    admin.create_topic(topic, 1, {"max.message.bytes": "2000"})
    configs = admin.configs(topic)
    admin.create_topic(f"{topic}-copy", 1, configs)
    assert admin.configs(f"{topic}-copy") == configs


def test_the_calls_of_kafka_ui(java: KafkaClient, admin: Admin, topic: str, group: str) -> None:
    admin.create_topic(topic)
    java.producer().send(topic, numbered(3))
    consumer = java.consumer(group).subscribe(topic)
    settle([consumer], 1)
    consumer.commit(Position(topic, 0, 2))
    console = java.open(Actor, "console", {})

    def ask(call: str) -> object:
        return console.call(call, topic=topic, group=group)

    cluster = console.call("cluster", topic=topic)
    assert cluster["id"] and [cluster["controller"]] == cluster["nodes"]
    assert console.call("broker_configs", topic=topic)["delete.topic.enable"] == "true"
    assert console.call("topic_configs", topic=topic) == admin.configs(topic)
    assert topic in console.call("all_topics", topic=topic)
    assert isinstance(ask("features"), list)
    assert (ask("offsets"), ask("group_offsets"), ask("log_dirs")) == ([0, 3], 2, True)
    with refused(Error.SECURITY_DISABLED):
        ask("acls")
    assert (ask("quotas"), ask("producers")) == (0, [2])


def test_the_configs_of_retention(kafka: KafkaClient, topic: str) -> None:
    admin, no_limit = kafka.admin(), str(2**63 - 1)
    admin.create_topic(topic)
    defaults = admin.configs(topic)
    expected = {
        "delete.retention.ms": "86400000",
        "local.retention.ms": "-2",
        "max.compaction.lag.ms": no_limit,
        "min.cleanable.dirty.ratio": "0.5",
        "min.compaction.lag.ms": "0",
        "remote.storage.enable": "false",
        "retention.bytes": "-1",
    }
    assert {name: defaults[name] for name in expected} == expected
    changes = {
        "cleanup.policy": "delete,compact",
        "delete.retention.ms": "0",
        "max.compaction.lag.ms": "2000",
        "min.cleanable.dirty.ratio": "1.0",
        "min.compaction.lag.ms": "1000",
        "retention.bytes": "1048576",
        "retention.ms": "-1",
        "segment.bytes": "52428800",
        "segment.ms": "60000",
    }
    admin.configure(topic, {**changes})
    until("the changes", lambda: admin.configs(topic) == defaults | changes)
    for name, value in [
        ("cleanup.policy", "shred"),
        ("delete.retention.ms", "-1"),
        ("max.compaction.lag.ms", "0"),
        ("min.cleanable.dirty.ratio", "1.5"),
        ("min.compaction.lag.ms", "-1"),
        ("retention.bytes", "1GiB"),
        ("retention.ms", "-2"),
        ("segment.ms", "0"),
    ]:
        with refused(Error.INVALID_CONFIG):
            admin.configure(topic, {name: value})
    with pytest.raises(ClientError, match="conflict topic config setting") as caught:
        admin.configure(topic, {"max.compaction.lag.ms": "999"})
    assert caught.value.code == Error.INVALID_CONFIG
    admin.configure(topic, dict.fromkeys(changes))
    until("the defaults", lambda: admin.configs(topic) == defaults)


def test_a_compacted_topic_refuses_a_null_key(kafka: KafkaClient, admin: Admin, topic: str) -> None:
    admin.create_topic(topic, 1, {"cleanup.policy": "compact"})
    producer = kafka.producer()
    [sent] = producer.try_send(topic, [Record("v")])
    # Java 2.3 does not know that code, so Kafka's answer is an unknown error to it.
    assert sent.error and (sent.error.code == Error.INVALID_RECORD or kafka.name == "kafka2")
    assert producer.send(topic, [Record("v", "")])[0].offset == 0
