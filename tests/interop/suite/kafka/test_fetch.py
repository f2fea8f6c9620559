"""Long polls, limits, sessions, leader epochs, and the ends of a partition."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from harness.kafka.client import Admin, KafkaClient
from harness.kafka.model import Error, Position, Record, numbered, values
from harness.kafka.wire import Probe, batch

from .helpers import SHARED, refused

pytestmark = SHARED
FOR_EVER = 600_000
"""Milliseconds. The probe gives up long before."""


@pytest.fixture
def writer(bootstrap: str) -> Iterator[Probe]:
    with closing(Probe(bootstrap)) as writer:
        yield writer


def test_a_send_ends_a_long_poll(admin: Admin, probe: Probe, writer: Probe, topic: str) -> None:
    admin.create_topic(topic, 4)
    starts = dict.fromkeys(range(4), 0)
    assert probe.fetch(topic, starts, wait=50).offsets() == {0: [], 1: [], 2: [], 3: []}
    probe.begin_fetch(topic, starts, wait=FOR_EVER)
    # Answers leave in order, so this one waits behind the first.
    probe.begin_fetch(topic, {0: 0})
    writer.produce(topic, batch("late"), partition=3)
    assert probe.end_fetch().offsets() == {0: [], 1: [], 2: [], 3: [0]}
    assert probe.end_fetch().offsets() == {0: []}


def test_a_long_poll_waits_for_its_least_bytes(
    admin: Admin, probe: Probe, writer: Probe, topic: str
) -> None:
    admin.create_topic(topic, 2)
    writer.produce(topic, batch("x" * 600))
    assert probe.fetch(topic, {0: 0}, wait=50, min_bytes=1000).offsets() == {0: [0]}
    probe.begin_fetch(topic, {0: 0, 1: 0}, wait=FOR_EVER, min_bytes=1000)
    writer.produce(topic, batch("small"))
    writer.produce(topic, batch("x" * 600), partition=1)
    assert probe.end_fetch().offsets() == {0: [0, 1], 1: [0]}


def test_a_fetch_keeps_to_its_limits_but_always_advances(
    admin: Admin, probe: Probe, topic: str
) -> None:
    admin.create_topic(topic, 3)
    data = batch("x" * 100, "y" * 100)
    for partition in (1, 2) * 3:
        probe.produce(topic, data, partition)
    starts, size = dict.fromkeys(range(3), 0), len(data)

    def fetched(**limits: int) -> list[list[int]]:
        return list(probe.fetch(topic, starts, **limits).offsets().values())

    assert fetched() == [[], [0, 2, 4], [0, 2, 4]]
    assert fetched(partition_bytes=2 * size + 10) == [[], [0, 2], [0, 2]]
    assert fetched(max_bytes=4 * size + 10) == [[], [0, 2, 4], [0]]
    assert fetched(partition_bytes=1) == fetched(max_bytes=1) == [[], [0], []]
    assert probe.fetch(topic, {1: 3}).offsets() == {1: [2, 4]}, "the batch around an offset"


def test_a_consumer_with_small_limits_gets_everything(
    kafka: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic, 3)
    records = [Record(f"{n:02}".ljust(3000, "."), partition=n % 3) for n in range(30)]
    kafka.producer({"batch.size": 7000}).send(topic, records)
    limits = {"max.partition.fetch.bytes": 1000, "fetch.max.bytes": 2000}
    limits |= {} if kafka.is_java else {"message.max.bytes": 2000}
    consumer = kafka.consumer(group, limits).assign(*(Position(topic, n) for n in range(3)))
    assert sorted(values(consumer.take(30))) == values(records)


def test_a_session_names_only_what_has_changed(
    admin: Admin, probe: Probe, writer: Probe, topic: str
) -> None:
    admin.create_topic(topic, 3)
    opened = probe.fetch(topic, dict.fromkeys(range(3), 0), session=(0, 0))
    session = opened.session
    assert session != 0 and opened.offsets() == {0: [], 1: [], 2: []}
    assert probe.fetch(topic, {}, session=(session, 1)).offsets() == {}
    probe.begin_fetch(topic, {}, session=(session, 2), wait=FOR_EVER)
    writer.produce(topic, batch("a"), partition=1)
    assert probe.end_fetch().offsets() == {1: [0]}
    assert probe.fetch(topic, {}, session=(session, 3)).offsets() == {1: [0]}, "it has not moved"
    assert probe.fetch(topic, {1: 1}, session=(session, 4)).offsets() == {}
    for partition in (0, 2):
        writer.produce(topic, batch("b"), partition)
    assert probe.fetch(topic, {}, session=(session, 5), forget=(2,)).offsets() == {0: [0]}
    assert probe.fetch(topic, {}, session=(session, 5)).error == Error.INVALID_FETCH_SESSION_EPOCH
    assert probe.fetch(topic, {0: 0}, session=(session, -1)).session == 0
    assert probe.fetch(topic, {}, session=(session, 6)).error == Error.FETCH_SESSION_ID_NOT_FOUND


def test_a_session_by_names_cannot_go_on_by_ids(admin: Admin, probe: Probe, topic: str) -> None:
    admin.create_topic(topic)
    probe.produce(topic, batch("a"))
    session = probe.fetch(topic, {0: 0}, session=(0, 0)).session
    assert probe.fetch_by_ids(session, 1) == Error.FETCH_SESSION_TOPIC_ID_ERROR
    assert probe.fetch(topic, {}, session=(session, 1)).offsets() == {0: [0]}


def test_a_fetch_names_what_is_wrong_with_each_partition(
    admin: Admin, probe: Probe, topic: str
) -> None:
    admin.create_topic(topic, 2)
    probe.produce(topic, batch("a"))
    found = probe.fetch(topic, {0: 1, 1: 1, 2: 0}, wait=FOR_EVER).partitions
    assert {number: it.error for number, it in found.items()} == {
        0: Error.NONE,
        1: Error.OFFSET_OUT_OF_RANGE,
        2: Error.UNKNOWN_TOPIC_OR_PARTITION,
    }


def test_leader_epochs_agree(kafka: KafkaClient, admin: Admin, probe: Probe, topic: str) -> None:
    admin.create_topic(topic)
    kafka.producer().send(topic, numbered(3))
    epoch = probe.leader_epoch(topic)
    assert epoch >= 0
    assert [it.leader_epoch for it in kafka.read(topic, 3)] == [epoch] * 3
    assert probe.end_of_epoch(topic, epoch, current=epoch) == (Error.NONE, epoch, 3)
    assert probe.end_of_epoch(topic, epoch + 1) == (Error.NONE, -1, -1)
    assert probe.end_of_epoch(topic, epoch, current=epoch + 1)[0] == Error.UNKNOWN_LEADER_EPOCH
    ahead = probe.fetch(topic, {0: 0}, leader_epoch=epoch + 1).partitions[0]
    assert (ahead.error, ahead.batches) == (Error.UNKNOWN_LEADER_EPOCH, [])


def test_deleted_records_are_out_of_range(
    kafka: KafkaClient, probe: Probe, topic: str, group: str
) -> None:
    admin = kafka.admin()
    admin.create_topic(topic)
    probe.produce(topic, batch(*values(numbered(10))))
    assert admin.delete_records(Position(topic, 0, 4)) == 4
    assert admin.delete_records(Position(topic, 0, 2)) == 4
    with refused(Error.OFFSET_OUT_OF_RANGE):
        admin.delete_records(Position(topic, 0, 11))
    assert probe.fetch(topic, {0: 3}).partitions[0].error == Error.OFFSET_OUT_OF_RANGE
    assert probe.fetch(topic, {0: 4}).partitions[0].first == 4

    consumer = kafka.consumer(group)
    assert consumer.bounds(Position(topic)) == (4, 10)
    assert consumer.offset_at(Position(topic), 1) == 4
    received = consumer.assign(Position(topic, 0, 1)).take(6)
    assert [(it.offset, it.value) for it in received] == [(n, f"r{n}") for n in range(4, 10)]


def test_a_newer_api_versions_request_is_told_the_range(bootstrap: str) -> None:
    with closing(Probe(bootstrap)) as probe:
        answer = probe.call(18, 999, b"\0")
        error, count = answer.take("hi")
        ranges = {key: (low, high) for key, low, high in (answer.take("3h") for _ in range(count))}
        assert error == Error.UNSUPPORTED_VERSION and ranges[18][1] >= 3
        assert probe.call(18, 0, b"").number("h") == Error.NONE
