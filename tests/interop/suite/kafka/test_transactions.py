"""Transactions. Java 4.4 speaks the second version of KIP-890, and the others the first."""

import pytest

from harness.driver import LIBRDKAFKA
from harness.kafka.client import Admin, Consumer, KafkaClient, settle
from harness.kafka.model import Error, Position, Record, numbered, values
from harness.kafka.wire import Probe, Transactor
from harness.model import ClientError
from harness.process import until

from .helpers import READ_COMMITTED, SHARED, Shell, rows

pytestmark = SHARED
FENCED = "(?i)fenced|old epoch|newer producer"


def reader(client: KafkaClient, isolation: str, *starts: Position) -> Consumer:
    config = {"isolation.level": f"read_{isolation}", "fetch.max.wait.ms": 50}
    if not client.is_java:
        config["fetch.wait.max.ms"] = config.pop("fetch.max.wait.ms")
    return client.consumer(f"of-{starts[0].topic}-readers", config).assign(*starts)


def committed_values(client: KafkaClient, topic: str, partition: int = 0) -> list[str]:
    """Sends one more record, and returns what `read_committed` gives before it."""
    client.producer().send(topic, [Record("end", partition=partition)])
    consumer = reader(client, "committed", Position(topic, partition, 0))
    until("the end", lambda: "end" in values(consumer.poll()), pause=0)
    return values(consumer.received)[:-1]


def test_commits_and_aborts_span_topics_and_partitions(
    kafka: KafkaClient, admin: Admin, topic: str
) -> None:
    topics = [f"{topic}-a", f"{topic}-b"]
    for name in topics:
        admin.create_topic(name, 2)
    producer = kafka.transactor(topic)
    for value, end in [("a", producer.commit), ("b", producer.abort), ("c", producer.commit)]:
        producer.begin()
        for name in topics:
            producer.send(name, [Record(f"{value}{n // 2}", partition=n % 2) for n in range(4)])
        end()

    starts = [Position(name, partition, 0) for name in topics for partition in range(2)]
    # Each marker takes an offset.
    committed = [(0, "a0"), (1, "a1"), (6, "c0"), (7, "c1")]
    everything = sorted([*committed, (3, "b0"), (4, "b1")])
    for isolation, wanted in [("committed", committed), ("uncommitted", everything)]:
        consumer = reader(kafka, isolation, *starts)
        received = consumer.take(len(starts) * len(wanted))
        for at in starts:
            here = [it for it in received if (it.topic, it.partition) == (at.topic, at.partition)]
            assert [(it.offset, it.value) for it in here] == wanted
        if isolation == "committed":
            assert [consumer.bounds(at) for at in starts] == [(0, 9)] * len(starts)


def test_the_oldest_open_transaction_holds_readers_back(
    kafka: KafkaClient, admin: Admin, topic: str
) -> None:
    admin.create_topic(topic)
    at, plain = Position(topic, 0, 0), kafka.producer()
    older, newer = kafka.transactor(f"{topic}-older"), kafka.transactor(f"{topic}-newer")
    plain.send(topic, [Record("before")])
    for producer, value in [(older, "older"), (newer, "newer")]:
        producer.begin()
        producer.send(topic, [Record(value)])
    plain.send(topic, [Record("behind")])
    careful, eager = reader(kafka, "committed", at), reader(kafka, "uncommitted", at)
    assert values(eager.take(4)) == ["before", "older", "newer", "behind"]
    assert values(careful.take(1)) == ["before"]
    assert (careful.bounds(at), eager.bounds(at)) == ((0, 1), (0, 4))

    older.commit()
    assert values(careful.take(2)) == ["before", "older"]
    assert (careful.bounds(at), eager.bounds(at)) == ((0, 2), (0, 5))
    newer.abort()
    assert values(careful.take(3)) == ["before", "older", "behind"]
    assert (careful.bounds(at), eager.bounds(at)) == ((0, 6), (0, 6))
    # One that starts after the first record of an aborted transaction is told of it too.
    older.begin()
    for value in ("first", "second"):
        older.send(topic, [Record(value)])
    older.abort()
    plain.send(topic, [Record("last")])
    assert values(reader(kafka, "committed", Position(topic, 0, 7)).take(1)) == ["last"]


def test_a_new_producer_fences_the_old_and_aborts_its_transaction(
    kafka: KafkaClient, java: KafkaClient, admin: Admin, topic: str
) -> None:
    admin.create_topic(topic)
    old = kafka.transactor(topic)
    old.begin()
    old.send(topic, [Record("unfinished")])
    new = kafka.transactor(topic)
    new.begin()
    new.send(topic, [Record("new")])
    with pytest.raises(ClientError, match=FENCED):
        old.commit()
    new.commit()
    assert committed_values(java, topic) == ["new"]


def test_a_fenced_producer_can_write_nothing(probe: Probe, admin: Admin, topic: str) -> None:
    admin.create_topic(topic)
    old = Transactor(probe, topic, version=1)
    assert (old.add(topic, 0), old.produce(topic, 0, "unfinished", 0)) == (Error.NONE, Error.NONE)
    new = Transactor(probe, topic, version=1)
    assert new.producer == old.producer and new.epoch > old.epoch
    assert old.produce(topic, 0, "zombie", 1) == Error.INVALID_PRODUCER_EPOCH
    # These versions are older than PRODUCER_FENCED.
    assert old.add(topic, 0) == Error.INVALID_PRODUCER_EPOCH
    assert old.end(commit=True) == Error.INVALID_PRODUCER_EPOCH
    assert probe.fetch(topic, {0: 0}).partitions[0].end == 2


def test_a_transaction_that_times_out_is_aborted(
    kafka: KafkaClient, java: KafkaClient, admin: Admin, topic: str
) -> None:
    admin.create_topic(topic)
    producer = kafka.transactor(topic, {"transaction.timeout.ms": 3000})
    producer.begin()
    producer.send(topic, [Record("abandoned")])
    assert committed_values(java, topic) == []
    with pytest.raises(ClientError, match=f"{FENCED}|invalid state"):
        producer.commit()


def test_too_long_a_timeout_is_refused(kafka: KafkaClient, topic: str) -> None:
    with pytest.raises(ClientError, match="timeout is larger than the maximum"):
        kafka.transactor(topic, {"transaction.timeout.ms": 3_600_001})


def test_offsets_share_the_fate_of_their_transaction(
    kafka: KafkaClient, admin: Admin, probe: Probe, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    consumer, producer = kafka.consumer(group), kafka.transactor(topic)
    # Of the same client, since confluent-kafka ends its metadata with a NUL.
    onlooker = kafka.admin()
    consumer.commit(stable := Position(topic, 0, 1, "note 1"))
    for offset, end in [(2, producer.commit), (3, producer.abort), (4, producer.commit)]:
        producer.begin()
        producer.send_offsets([pending := Position(topic, 0, offset, f"note {offset}")], group)
        assert probe.stable_offset(group, topic) == (Error.UNSTABLE_OFFSET_COMMIT, -1)
        assert onlooker.group_offsets(group) == [stable]
        end()
        stable = pending if end == producer.commit else stable
        until("a stable offset", lambda: probe.stable_offset(group, topic)[0] == Error.NONE)
        assert consumer.committed(Position(topic)) == stable


@pytest.mark.clients("kafka4", LIBRDKAFKA)
def test_offsets_of_a_past_generation_are_refused(
    kafka: KafkaClient, admin: Admin, topic: str, group: str
) -> None:
    admin.create_topic(topic, 2)
    zombie, current = (kafka.consumer(group, {"heartbeat.interval.ms": 100}) for _ in range(2))
    settle([zombie.subscribe(topic)], 2)
    zombie.pin_generation()
    _, [partition] = settle([zombie, current.subscribe(topic)], 2)
    producer = kafka.transactor(topic)
    producer.begin()
    with pytest.raises(ClientError, match="(?i)generation"):
        producer.send_offsets([Position(topic, partition, 9)], zombie)
    producer.abort()
    assert admin.group_offsets(group) == []

    producer.begin()
    producer.send_offsets([wanted := Position(topic, partition, 5)], current)
    producer.commit()
    assert current.committed(wanted) == wanted


@pytest.mark.parametrize("commit", [True, False], ids=["commit", "abort"])
def test_a_late_end_cannot_end_the_next_transaction(
    java: KafkaClient, admin: Admin, probe: Probe, topic: str, commit: bool
) -> None:
    admin.create_topic(topic)
    producer = Transactor(probe, topic, version=2)
    first = producer.epoch
    assert producer.produce(topic, 0, "first", 0) == Error.NONE
    assert producer.end(commit=commit) == Error.NONE
    assert producer.epoch == first + 1
    # Until the next one begins, a repeat is answered as the original was.
    assert producer.end(commit=commit, epoch=first) == Error.NONE
    assert producer.epoch == first + 1

    assert producer.produce(topic, 0, "second", 0) == Error.NONE
    assert producer.end(commit=commit, epoch=first) == Error.PRODUCER_FENCED
    assert producer.end(commit=not commit) == Error.NONE
    assert committed_values(java, topic) == ["first" if commit else "second"]


def test_a_batch_outside_its_transaction_is_refused(
    java: KafkaClient, admin: Admin, probe: Probe, topic: str
) -> None:
    admin.create_topic(topic, 2)
    producer = Transactor(probe, topic, version=1)
    assert producer.add(topic, 0) == Error.NONE
    assert producer.produce(topic, 1, "not added", 0) == Error.INVALID_TXN_STATE
    assert producer.produce(topic, 0, "added", 0) == Error.NONE
    assert producer.end(commit=True) == Error.NONE
    until("the marker", lambda: probe.fetch(topic, {0: 0}).partitions[0].end == 2)
    assert producer.produce(topic, 0, "late", 1) == Error.INVALID_TXN_STATE
    assert [committed_values(java, topic, n) for n in range(2)] == [["added"], []]


def test_the_tool_shows_and_aborts_a_transaction(
    shell: Shell, java: KafkaClient, admin: Admin, probe: Probe, topic: str
) -> None:
    def tool(words: str) -> str:
        return shell("TransactionsCommand", words, address_first=True)

    admin.create_topic(topic)
    java.producer({"enable.idempotence": "false"}).send(topic, numbered(2))
    stuck = Transactor(probe, topic, version=1)
    assert (stuck.add(topic, 0), stuck.produce(topic, 0, "stuck", 0)) == (Error.NONE, Error.NONE)
    [node], producer, epoch = map(str, admin.nodes()), str(stuck.producer), str(stuck.epoch)
    assert rows(tool("list"), topic) == [[topic, node, producer, "Ongoing"]]
    [described] = rows(tool(f"describe --transactional-id {topic}"), node)
    assert described[1:6] + described[-1:] == [
        topic,
        producer,
        epoch,
        "Ongoing",
        "60000",
        f"{topic}-0",
    ]
    here = f"--topic {topic} --partition 0"
    [state] = rows(tool(f"describe-producers {here}"), producer)
    # Its epoch, its last sequence number, and where its transaction starts.
    assert (state[1], state[3], state[5]) == (epoch, "0", "2")
    at, careful = Position(topic), java.consumer(f"of-{topic}", READ_COMMITTED)
    assert careful.bounds(at) == (0, 2)

    tool(f"abort {here} --start-offset 2")
    assert careful.bounds(at) == (0, 4)
    assert rows(tool(f"describe-producers {here}"), producer)[0][5] == "None"
    assert committed_values(java, topic) == ["r0", "r1"]
