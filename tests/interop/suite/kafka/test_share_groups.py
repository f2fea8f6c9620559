"""Share groups, with Java's `KafkaShareConsumer`."""

import time
from collections.abc import Callable

import pytest

from harness.kafka.client import Admin, KafkaClient, ShareConsumer
from harness.kafka.model import Delivery, Error, Record, numbered, values
from harness.process import now, until

from .helpers import SHARED, Shell, refused, rows

pytestmark = SHARED
EARLIEST = {"share.auto.offset.reset": "earliest"}
ONE_BATCH = {"linger.ms": 1000}
LOCK = "share.record.lock.duration.ms"
Join = Callable[[], ShareConsumer]


@pytest.fixture
def join(java: KafkaClient, admin: Admin, topic: str, group: str) -> Join:
    """Adds a member to a group that starts at the beginning of a topic with one partition."""
    admin.create_topic(topic)
    admin.configure_group(group, EARLIEST)
    return lambda: java.share_consumer(group, topic)


def counts(deliveries: list[Delivery]) -> list[tuple[str | None, int]]:
    return [(it.value, it.count) for it in deliveries]


def assert_nothing_left(java: KafkaClient, member: ShareConsumer, topic: str) -> None:
    """Whatever could be delivered would come before a new record."""
    java.producer().send(topic, [Record("end")])
    assert counts(member.take(1)) == [("end", 1)]


def test_each_record_of_a_batch_has_its_own_fate(join: Join, java: KafkaClient, topic: str) -> None:
    java.producer(ONE_BATCH).send(topic, numbered(4))
    member = join()
    accepted, released, rejected, last = first = member.acquire()
    assert [(it.offset, it.value, it.count) for it in first] == [(n, f"r{n}", 1) for n in range(4)]
    member.acknowledge("ACCEPT", accepted, last)
    member.acknowledge("RELEASE", released)
    member.acknowledge("REJECT", rejected)
    member.commit()
    assert counts(member.take(1)) == [("r1", 2)]
    member.close()
    assert_nothing_left(java, join(), topic)


def test_a_poll_accepts_what_the_last_one_gave(
    join: Join, java: KafkaClient, topic: str, group: str
) -> None:
    member = java.share_consumer(group, topic, {"share.acknowledgement.mode": "implicit"})
    for value in ("done", "in hand"):
        java.producer().send(topic, [Record(value)])
        assert counts(member.acquire()) == [(value, 1)]
    member.close()
    assert counts(join().take(1)) == [("in hand", 2)]


@pytest.mark.parametrize("limit", [None, 2])
def test_a_record_is_given_up_at_the_delivery_limit(
    join: Join, java: KafkaClient, admin: Admin, topic: str, group: str, limit: int | None
) -> None:
    if limit:
        admin.configure_group(group, {"share.delivery.count.limit": str(limit)})
    java.producer().send(topic, [Record("poison")])
    member = join()
    for count in range(1, (limit or 5) + 1):
        held = member.acquire()
        assert counts(held) == [("poison", count)]
        member.acknowledge("RELEASE", *held)
        member.commit()
    assert_nothing_left(java, member, topic)


def test_closing_releases_what_was_not_acknowledged(
    join: Join, java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    # Longer than the test waits.
    admin.configure_group(group, {LOCK: "120000"})
    java.producer(ONE_BATCH).send(topic, numbered(3))
    leaver = join()
    leaver.acknowledge("ACCEPT", leaver.acquire()[1])
    leaver.close()
    assert counts(join().take(2)) == [("r0", 2), ("r2", 2)]


def test_a_lock_runs_out(
    join: Join, java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.configure_group(group, {LOCK: "2000"})
    java.producer().send(topic, [Record("job")])
    slow = join()
    held = slow.acquire()
    assert slow.call("lock_millis") == 2000
    assert counts(join().acquire()) == [("job", 2)]
    slow.acknowledge("ACCEPT", *held)
    with refused(Error.INVALID_RECORD_STATE):
        slow.commit()


def test_renewing_keeps_a_lock(
    join: Join, java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.configure_group(group, {LOCK: "3000"})
    java.producer().send(topic, [Record("job")])
    worker = join()
    held, rival = worker.acquire(), join()
    done = time.monotonic() + 4
    while time.monotonic() < done:
        worker.acknowledge("RENEW", *held)
        worker.commit()
        assert rival.poll(200) == []
        # The client hands a renewed record out again.
        held = worker.acquire()
        assert counts(held) == [("job", 1)]
    worker.acknowledge("ACCEPT", *held)
    worker.commit()
    worker.close()
    assert_nothing_left(java, rival, topic)


def test_members_share_a_partition_and_never_a_record(
    join: Join, java: KafkaClient, topic: str, group: str
) -> None:
    records = numbered(200)
    java.producer({"batch.size": 200}).send(topic, records)
    limited = {"max.poll.records": 7, "share.acquire.mode": "record_limit"}
    members = [java.share_consumer(group, topic, limited) for _ in range(2)]
    held = [member.acquire() for member in members]
    taken: list[Delivery] = []

    def drained() -> bool:
        for n, member in enumerate(members):
            assert len(held[n]) <= 7
            taken.extend(held[n])
            member.acknowledge("ACCEPT", *held[n])
            held[n] = member.poll()
        return len(taken) >= len(records)

    until("every record", drained, pause=0)
    assert counts(sorted(taken, key=lambda it: it.offset)) == [(it.value, 1) for it in records]


@pytest.mark.parametrize(
    ("reset", "first"), [(None, "new"), ("earliest", "old"), ("by_duration:PT1H", "recent")]
)
def test_where_a_new_group_starts(
    java: KafkaClient, admin: Admin, topic: str, group: str, reset: str | None, first: str
) -> None:
    admin.create_topic(topic)
    producer = java.producer()
    for value, age in [("old", 7_200_000), ("recent", 0)]:
        producer.send(topic, [Record(value, timestamp=now() - age)])
    if reset:
        admin.configure_group(group, {"share.auto.offset.reset": reset})
    member = java.share_consumer(group, topic)

    def offered() -> list[Delivery]:
        producer.send(topic, [Record("new")])
        return member.poll()

    assert until("a delivery", offered)[0].value == first


def test_isolation_is_a_setting_of_the_group(
    join: Join, java: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    careful_group = f"{group}-careful"
    admin.configure_group(careful_group, EARLIEST | {"share.isolation.level": "read_committed"})
    producer = java.transactor(topic)
    for value, end in [("aborted", producer.abort), ("committed", producer.commit)]:
        producer.begin()
        producer.send(topic, [Record(value)])
        end()
    producer.begin()
    producer.send(topic, [Record("open")])
    java.producer().send(topic, [Record("behind")])
    assert values(join().take(4)) == ["aborted", "committed", "open", "behind"]
    careful = java.share_consumer(careful_group, topic)
    assert values(careful.take(1)) == ["committed"]
    producer.abort()
    assert values(careful.take(1)) == ["behind"]


def test_the_configs_of_a_group(admin: Admin, group: str) -> None:
    defaults = {
        "share.auto.offset.reset": "latest",
        "share.delivery.count.limit": "5",
        "share.isolation.level": "read_uncommitted",
        LOCK: "30000",
    }
    assert defaults.items() <= admin.group_configs(group).items()
    for name, value in zip(defaults, ["by_duration:soon", "0", "serializable", "999"], strict=True):
        with refused(Error.INVALID_CONFIG):
            admin.configure_group(group, {name: value})
    admin.configure_group(group, EARLIEST | {LOCK: "1000"})
    admin.call("configure", group=group, changes={LOCK: None})
    until("the default", lambda: admin.group_configs(group)[LOCK] == defaults[LOCK])
    assert (defaults | EARLIEST).items() <= admin.group_configs(group).items()


def test_the_tool(join: Join, shell: Shell, java: KafkaClient, topic: str, group: str) -> None:
    def tool(words: str) -> str:
        return shell("consumer.group.ShareGroupCommand", words)

    def offsets() -> list[list[str]]:
        """The topic, the partition, the start offset and the lag."""
        return [row[1:3] + row[-2:] for row in rows(tool(f"--describe {this}"), group)]

    this = f"--group {group}"
    java.producer(ONE_BATCH).send(topic, numbered(5))
    member = join()
    held = member.acquire()
    # In two steps, since Kafka stores a new start offset only with the next change.
    for done in (held[:2], held[3:4]):
        member.acknowledge("ACCEPT", *done)
        member.commit()
    assert rows(tool("--list --state"), group) == [[group, "Stable"]]
    assert rows(shell("GroupsCommand", "--list"), group) == [[group, "Share", "share"]]
    assert rows(tool(f"--describe {this} --state"), group)[0][-2:] == ["Stable", "1"]
    [described] = rows(tool(f"--describe {this} --members"), group)
    assert {"/127.0.0.1", member.name, f"{topic}:0"} <= set(described)
    until("the start offset and the lag", lambda: offsets() == [[topic, "0", "2", "2"]])
    with refused(Error.NON_EMPTY_GROUP):
        java.admin().call("delete_share_group", group=group)

    def leave(member: ShareConsumer) -> None:
        member.close()
        until("an empty group", lambda: rows(tool("--list --state"), group) == [[group, "Empty"]])

    leave(member)
    tool(f"--reset-offsets {this} --topic {topic} --to-earliest --execute")
    until("the reset", lambda: [row[:3] for row in offsets()] == [[topic, "0", "0"]])
    member = join()
    assert counts(member.take(5)) == [(f"r{n}", 1) for n in range(5)]
    leave(member)
    assert "Successful" in tool(f"--delete-offsets {this} --topic {topic}")
    assert offsets() == []
    assert "successful" in tool(f"--delete {this}")
    assert group not in tool("--list").split()
