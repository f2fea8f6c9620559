"""What a producer sends is what a consumer gets."""

from harness.kafka.client import Admin, KafkaClient
from harness.kafka.model import Error, Position, Record, numbered, utf8, values
from harness.kafka.wire import CODECS, Probe, Sequence, batch, batches
from harness.process import now

from .helpers import SHARED, refused

pytestmark = SHARED
EVERY_BYTE = "".join(map(chr, range(256)))


def test_every_codec_is_stored_as_it_came(
    kafka: KafkaClient, admin: Admin, probe: Probe, topic: str
) -> None:
    admin.create_topic(topic, len(CODECS))
    records = []
    for partition, codec in enumerate(CODECS):
        part = [Record(f"{codec} {n} " * 100, partition=partition) for n in range(50)]
        sent = kafka.producer({"compression.type": codec}).send(topic, part)
        assert [(it.partition, it.offset) for it in sent] == [(partition, n) for n in range(50)]
        stored = probe.fetch(topic, {partition: 0}).partitions[partition].batches
        assert {it.codec for it in stored} == {codec}
        records += part
    assert values(kafka.read(topic, len(records), len(CODECS))) == values(records)


def test_every_level_of_acks(kafka: KafkaClient, admin: Admin, topic: str) -> None:
    admin.create_topic(topic)
    records: list[Record] = []
    for acks in ("all", "1", "0"):
        part = numbered(20, f"acks={acks} ")
        offsets = [it.offset for it in kafka.producer({"acks": acks}).send(topic, part)]
        if acks != "0":
            assert offsets == list(range(len(records), len(records) + 20))
        records += part
    assert values(kafka.read(topic, 60)) == values(records)


def test_keys_headers_and_nulls_come_back(kafka: KafkaClient, admin: Admin, topic: str) -> None:
    admin.create_topic(topic)
    records = [
        Record(None),
        Record("", ""),
        Record(None, "a tombstone"),
        Record(EVERY_BYTE, EVERY_BYTE, (("binary", EVERY_BYTE),)),
        Record(utf8("größer 大"), headers=(("größer 大", utf8("ü")),)),
        Record("v", headers=(("twice", "1"), ("null", None), ("twice", "2"), ("empty", ""))),
        Record("x" * 900_000),
    ]
    kafka.producer().send(topic, records)
    received = kafka.read(topic, len(records))
    assert [Record(it.value, it.key, it.headers) for it in received] == records


def test_a_key_keeps_its_partition_and_its_order(
    kafka: KafkaClient, admin: Admin, topic: str
) -> None:
    admin.create_topic(topic, 5)
    records = [Record(f"{n:04}", f"key{n % 20}", partition=None) for n in range(2000)]
    # Small batches, so that several are in flight.
    producer = kafka.producer({"enable.idempotence": "true", "batch.size": 500})
    sent = producer.send(topic, records)
    received = kafka.read(topic, len(records), 5)
    assert {(it.partition, it.offset): it.value for it in received} == {
        (it.partition, it.offset): record.value for it, record in zip(sent, records, strict=True)
    }
    for key in {record.key for record in records}:
        own = values([it for it in received if it.key == key])
        assert own == values([record for record in records if record.key == key])


def test_a_first_send_creates_the_topic(kafka: KafkaClient, topic: str) -> None:
    assert kafka.producer().send(topic, [Record("first")])[0].offset == 0
    assert values(kafka.read(topic, 1)) == ["first"]


def test_a_topic_may_keep_the_producers_time(kafka: KafkaClient, admin: Admin, topic: str) -> None:
    admin.create_topic(topic)
    start = now() - 60_000
    times = [start + offset for offset in (0, 3000, 1000, 5000, 4000)]
    producer = kafka.producer({"compression.type": "lz4", "linger.ms": 100})
    producer.send(topic, [Record("t" * 100, timestamp=time) for time in times[:3]])
    producer.send(topic, [Record("t" * 100, timestamp=time) for time in times[3:]])
    received = kafka.read(topic, 5)
    assert [(it.timestamp, it.append_time) for it in received] == [(t, False) for t in times]
    # The first record at or after the time, although later ones are nearer to it.
    wanted = {-1: 0, 0: 0, 1: 1, 1000: 1, 3001: 3, 4000: 3, 5000: 3, 5001: None}
    consumer = kafka.consumer(f"of-{topic}")
    assert {at: consumer.offset_at(Position(topic), start + at) for at in wanted} == wanted


def test_a_topic_may_stamp_its_own_time(kafka: KafkaClient, admin: Admin, topic: str) -> None:
    admin.create_topic(topic, 1, {"message.timestamp.type": "LogAppendTime"})
    before = now()
    records = [Record("t" * 100, timestamp=1000 + n) for n in range(3)]
    sent = kafka.producer({"compression.type": "gzip"}).send(topic, records)
    assert all(before <= it.timestamp <= now() for it in sent)
    checks = {"check.crcs": "true"}
    consumer = kafka.consumer(f"of-{topic}", checks).assign(Position(topic))
    stamps = [(it.timestamp, it.append_time) for it in consumer.take(3)]
    assert stamps == [(it.timestamp, True) for it in sent]
    assert consumer.offset_at(Position(topic), before) == 0


def test_a_record_over_the_topics_limit_is_refused(
    kafka: KafkaClient, admin: Admin, topic: str
) -> None:
    admin.create_topic(topic, 1, {"max.message.bytes": "10000"})
    producer = kafka.producer()
    with refused(Error.MESSAGE_TOO_LARGE):
        producer.send(topic, [Record("x" * 20_000)])
    assert producer.send(topic, [Record("x" * 9000)])[0].offset == 0


def test_a_bad_batch_stores_nothing(admin: Admin, probe: Probe, topic: str) -> None:
    admin.create_topic(topic)
    good = batch("a", "b")
    assert probe.produce(topic, good[:-2] + b"c\0").error == Error.CORRUPT_MESSAGE
    assert probe.produce(topic, batch("a", "b", count=3)).error == Error.INVALID_RECORD
    assert probe.produce(topic, batch("a", "b", count=1)).error == Error.INVALID_RECORD
    assert probe.produce(topic, good + good).error == Error.INVALID_RECORD
    assert probe.produce(topic, good, acks=2).error == Error.INVALID_REQUIRED_ACKS
    assert probe.produce(topic, good, partition=1).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert probe.produce(f"no-{topic}", good).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert probe.produce(topic, good) == (Error.NONE, 0)
    [stored] = probe.fetch(topic, {0: 0}).partitions[0].batches
    assert stored.covered == batches(good)[0].covered


def test_a_repeated_batch_is_stored_once(admin: Admin, probe: Probe, topic: str) -> None:
    admin.create_topic(topic)
    producer = probe.new_producer()

    def send(epoch: int, first: int) -> tuple[int, int]:
        return probe.produce(topic, batch("a", "b", sequence=Sequence(producer, epoch, first)))

    stored = [(Error.NONE, first) for first in range(0, 12, 2)]
    assert [send(0, first) for first in range(0, 12, 2)] == stored
    assert [send(0, first) for first in range(2, 12, 2)] == stored[1:]
    assert send(0, 0)[0] == Error.OUT_OF_ORDER_SEQUENCE_NUMBER, "only five are remembered"
    assert send(0, 13)[0] == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert send(1, 12)[0] == Error.OUT_OF_ORDER_SEQUENCE_NUMBER, "an epoch starts at 0"
    assert send(1, 0) == (Error.NONE, 12)
    assert send(0, 12)[0] == Error.INVALID_PRODUCER_EPOCH
    assert probe.fetch(topic, {0: 0}).partitions[0].end == 14
