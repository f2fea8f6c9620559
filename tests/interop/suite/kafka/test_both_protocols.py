"""One topic under Kafka's clients and RocketMQ's."""

import pytest

from harness.client import Client, Pop
from harness.cluster import Cluster
from harness.kafka.client import KafkaClient
from harness.kafka.model import Position, Record, numbered, utf8, values
from harness.kafka.wire import CODECS
from harness.model import Message, Options, Queue, bodies, failing
from harness.process import until

from .helpers import SHARED

pytestmark = [SHARED, pytest.mark.ringmq_only("Kafka speaks one protocol")]
GOODS = [
    Record("apple", "k1", (("TAGS", "fruit"), ("size", "1"))),
    Record("saw", "k2", (("TAGS", "tool"), ("size", "12"))),
    Record("melon", "k3", (("TAGS", "fruit"), ("size", "5"))),
    Record("dust"),
]
ONE_BATCH = {"linger.ms": 1000, "compression.type": "lz4"}


@pytest.fixture
def queue(java: KafkaClient, cluster: Cluster, topic: str) -> Queue:
    """Of a topic that Kafka's client has created."""
    java.admin().create_topic(topic)
    return cluster.await_queue(topic, cluster.brokers[0].name)


def test_rocketmq_pulls_what_kafka_wrote(kafka: KafkaClient, rocket: Client, queue: Queue) -> None:
    headers = (("TAGS", "Tag"), ("colour", utf8("grün")))
    texts = [f"{codec} {n} größer " * 20 for codec in CODECS for n in range(3)]
    for at, codec in enumerate(CODECS):
        records = [
            Record(utf8(text), "key", headers, timestamp=1234) for text in texts[3 * at :][:3]
        ]
        kafka.producer({"compression.type": codec}).send(queue.topic, records)
    messages = rocket.read(queue, len(texts))
    assert [(it.offset, it.body) for it in messages] == list(enumerate(texts))
    for it in messages:
        assert [it.properties[name] for name in ("KEYS", "TAGS", "colour")] == [
            "key",
            "Tag",
            "grün",
        ]
        assert it.born_timestamp == 1234
    for ids in ({it.unique_id for it in messages}, {it.offset_id for it in messages}):
        assert len(ids) == len(texts)
    within = rocket.pull_consumer(queue.topic, "within-a-batch").pull(queue, 4, 1)
    assert (bodies(within.messages), within.next) == ([texts[4]], 5)


def test_kafka_reads_what_rocketmq_wrote(
    kafka: KafkaClient, rocket: Client, cluster: Cluster, topic: str
) -> None:
    [queue] = cluster.create_topic(topic, 1)
    producer, compressed = rocket.producer(), "x" * 10_000
    producer.send(queue, [Message("größer", "Tag", ["key"], properties={"colour": "grün"})])
    kafka.producer().send(topic, numbered(2))
    producer.send(queue, [Message("b0"), Message("b1")], "batch")
    producer.send(queue, [Message(compressed)])
    first, *rest = received = kafka.read(topic, 6)
    assert [it.offset for it in received] == list(range(6))
    assert (first.key, first.value) == ("key", utf8("größer"))
    assert {("TAGS", "Tag"), ("colour", utf8("grün"))} <= set(first.headers)
    assert values(rest) == ["r0", "r1", "b0", "b1", compressed]
    assert {it.key for it in rest} == {None}
    assert bodies(rocket.read(queue, 6)) == ["größer", *values(rest)]


def test_rocketmq_filters_within_a_batch(
    java: KafkaClient, rocket: Client, queue: Queue, group: str
) -> None:
    java.producer(ONE_BATCH).send(queue.topic, GOODS)
    consumer = rocket.pull_consumer(queue.topic, f"sql-{group}")
    for sql, wanted in [("size > 4", ["saw", "melon"]), ("TAGS = 'fruit' AND size < 5", ["apple"])]:
        pulled = consumer.select(queue, sql)
        assert (bodies(pulled.messages), pulled.next) == (wanted, len(GOODS))
    rocket.push_consumer(queue.topic, group, Options(tags="fruit"))
    assert sorted(bodies(rocket.deliveries(2))) == ["apple", "melon"]
    # A popper does not filter again in the client.
    popper = rocket.popper(queue, f"pop-{group}", Options(tags="tool"))
    assert bodies(popper.take(1, Pop())) == ["saw"]


def test_rocketmq_pops_single_records(
    java: KafkaClient, rocket: Client, queue: Queue, group: str
) -> None:
    java.producer(ONE_BATCH).send(queue.topic, GOODS)
    popper = rocket.popper(queue, group)
    first = popper.take(2, Pop(count=2))
    rest = popper.take(2, Pop())
    assert bodies(first + rest) == values(GOODS)
    popper.ack(*(it.receipt for it in (first[0], *rest)))
    popper.hide(first[1].receipt, 100)
    [again] = popper.take(1, Pop(poll=1000))
    assert (again.body, again.reconsume_times, again.properties["KEYS"]) == ("saw", 1, "k2")


def test_rocketmq_retries_and_dead_letters_one_record(
    java: KafkaClient, rocket: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    doomed = Record("doomed", "key", (("TAGS", "Tag"), *failing("").properties.items()))
    java.producer(ONE_BATCH).send(queue.topic, [Record("before"), doomed, Record("after")])
    rocket.push_consumer(queue.topic, group, Options(flaky=True, max_retries=1))
    [dead] = rocket.read(cluster.await_queue(f"%DLQ%{group}", queue.broker), 1)
    got = sorted((it.body, it.reconsume_times) for it in rocket.deliveries(4))
    assert got == [("after", 0), ("before", 0), ("doomed", 0), ("doomed", 1)]
    assert (dead.body, dead.properties["KEYS"], dead.properties["TAGS"]) == ("doomed", "key", "Tag")


def test_a_group_goes_on_under_the_other_protocol(
    java: KafkaClient, rocket: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    java.producer(ONE_BATCH).send(queue.topic, numbered(5))
    java.consumer(group).commit(Position(queue.topic, 0, 3))
    pusher = rocket.push_consumer(queue.topic, group)
    assert sorted(bodies(rocket.deliveries(2))) == ["r3", "r4"]
    until("RocketMQ's commit", lambda: cluster.stored_offset(group, queue) == 5)
    pusher.close()
    java.producer().send(queue.topic, [Record("last")])
    assert values(java.consumer(group).subscribe(queue.topic).take(1)) == ["last"]


def test_rocketmq_sees_only_what_a_transaction_has_committed(
    java: KafkaClient, rocket: Client, queue: Queue, group: str
) -> None:
    topic = queue.topic
    producer, plain = java.transactor(topic), java.producer()
    puller, popper = rocket.pull_consumer(topic, f"pull-{group}"), rocket.popper(queue, group)
    pulled: list[tuple[int, str]] = []
    position = 0

    def pull_to(end: int) -> list[tuple[int, str]]:
        def there() -> bool:
            nonlocal position
            page = puller.pull(queue, position)
            assert page.status != "OFFSET_ILLEGAL", page
            pulled.extend((it.offset, it.body) for it in page.messages)
            position = page.next
            return position >= end

        until(f"offset {end}", there)
        return pulled

    for name, end in [("aborted", producer.abort), ("committed", producer.commit)]:
        producer.begin()
        producer.send(topic, numbered(2, name))
        end()
    producer.begin()
    producer.send(topic, [Record("open")])
    plain.send(topic, [Record("behind")])
    committed = [(3, "committed0"), (4, "committed1")]
    assert pull_to(6) == committed
    assert [(it.offset, it.body) for it in popper.take(2, Pop())] == committed
    waiting = puller.pull(queue, 6)
    assert (waiting.messages, waiting.next) == ([], 6)
    assert popper.pop(Pop()) == []

    producer.commit()
    released = [(6, "open"), (7, "behind")]
    assert pull_to(9) == committed + released
    assert [(it.offset, it.body) for it in popper.take(2, Pop())] == released
    assert popper.pop(Pop()) == []


def test_a_share_group_works_through_what_rocketmq_wrote(
    java: KafkaClient, rocket: Client, queue: Queue, group: str
) -> None:
    java.admin().configure_group(group, {"share.auto.offset.reset": "earliest"})
    rocket.producer().send(queue, [Message("m0"), Message("m1"), Message("m2")], "batch")
    member = java.share_consumer(group, queue.topic)
    first, second, third = held = member.acquire()
    assert values(held) == ["m0", "m1", "m2"]
    member.acknowledge("ACCEPT", first, third)
    member.acknowledge("RELEASE", second)
    assert [(it.offset, it.value, it.count) for it in member.take(1)] == [(1, "m1", 2)]
