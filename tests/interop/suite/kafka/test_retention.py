"""What a topic keeps: retention by time and by size, and compaction.

Kafka deletes and compacts only closed segments, and a send closes one that is `segment.ms` old. So
these tests go on sending while they wait.
"""

import subprocess
import time
from collections.abc import Callable

import pytest

from harness.kafka.client import Admin, KafkaClient
from harness.kafka.model import Position, Record, numbered
from harness.kafka.wire import CODECS
from harness.process import PATIENCE, installed, now, until

from .helpers import SHARED

pytestmark = SHARED

SHORT_SEGMENTS = {"segment.ms": "100"}
COMPACTED = SHORT_SEGMENTS | {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}
FILLER = "filler"
"""The key of the records that only close segments."""

Entry = tuple[int, str | None, str | None]
"""A record's offset, key and value."""


class Log:
    """One partition, as Java's clients see it."""

    def __init__(
        self, java: KafkaClient, topic: str, partition: int = 0, codec: str = "none"
    ) -> None:
        self._topic, self._partition = topic, partition
        self._producer = java.producer({"compression.type": codec})
        self._consumer = java.consumer(f"{topic}-readers", {"fetch.max.wait.ms": 10})

    def send(self, pairs: list[tuple[str, str | None]]) -> list[Entry]:
        records = [Record(value, key, partition=self._partition) for key, value in pairs]
        sent = self._producer.send(self._topic, records)
        return [(it.offset, *pair) for it, pair in zip(sent, pairs, strict=True)]

    def first_offset(self) -> int:
        return self._consumer.bounds(Position(self._topic, self._partition))[0]

    def read(self) -> list[Entry]:
        """Sends a filler, and returns all the other records before it."""
        [(end, _, _)] = self.send([(FILLER, "")])
        self._consumer.received.clear()
        self._consumer.assign(Position(self._topic, self._partition, self.first_offset()))
        until("the end", lambda: any(it.offset == end for it in self._consumer.poll()), pause=0)
        return [(it.offset, it.key, it.value) for it in self._consumer.received if it.key != FILLER]

    def await_only(self, what: str, entries: list[Entry]) -> None:
        until(what, lambda: self.read() == entries, pause=0.1)


@pytest.fixture
def create(java: KafkaClient, admin: Admin, topic: str) -> Callable[[dict[str, str]], Log]:
    def create(configs: dict[str, str]) -> Log:
        admin.create_topic(topic, 1, configs)
        return Log(java, topic)

    return create


def test_a_shorter_retention_deletes_old_records(
    java: KafkaClient, admin: Admin, topic: str
) -> None:
    neighbour = f"{topic}-kept"
    for name in (topic, neighbour):
        admin.create_topic(name, 1, SHORT_SEGMENTS | {"retention.ms": "-1"})
        java.producer().send(name, numbered(10))
    log = Log(java, topic)
    assert len(log.read()) == 10

    admin.configure(topic, {"retention.ms": "500"})
    until("the deletion", lambda: log.send([(FILLER, "")]) and log.first_offset() >= 10)
    assert len(Log(java, neighbour).read()) == 10

    admin.configure(topic, {"retention.ms": "-1"})
    until("the change", lambda: admin.configs(topic)["retention.ms"] == "-1")
    kept = log.send([("k", "new")])
    assert log.read() == kept


def test_a_size_limit_deletes_the_oldest_records(
    create: Callable[[dict[str, str]], Log], admin: Admin, topic: str
) -> None:
    log = create(SHORT_SEGMENTS)
    sent: list[Entry] = []
    for _ in range(8):
        sent += log.send([("k", "x" * 10_000)] * 5)
        time.sleep(0.15)  # so that each is a segment of Kafka's
    assert log.read() == sent

    admin.configure(topic, {"retention.bytes": "120000"})
    until("the deletion", lambda: log.first_offset() >= 20)
    # Of 400 kB, at least about the limit stays.
    left = log.read()
    assert len(left) >= 10 and left == sent[-len(left) :]


def test_compaction_keeps_the_latest_value_of_each_key_at_its_offset(
    java: KafkaClient, admin: Admin, bootstrap: str, topic: str
) -> None:
    admin.create_topic(topic, len(CODECS), COMPACTED)
    logs = []
    for partition, codec in enumerate(CODECS):
        log = Log(java, topic, partition, codec)
        sent: list[Entry] = []
        # The first batch keeps some of its records, the second none, and the third its last ones.
        for keys in (range(20), range(5, 10), [*range(5, 15), *range(5, 15)]):
            sent += log.send([(f"k{key}", f"{codec} {len(sent)} {key} " * 20) for key in keys])
        logs.append((log, sorted({entry[1]: entry for entry in sent}.values())))

    for partition, (log, latest) in enumerate(logs):
        log.await_only(f"the compaction of partition {partition}", latest)
        assert log.first_offset() == 0
        where = ["-b", bootstrap, "-t", topic, "-p", str(partition), "-X", "check.crcs=true"]
        command = [installed("kcat"), "-C", "-e", "-q", *where, "-f", "%o:%k:%s\n"]
        lines = subprocess.check_output(command, text=True, timeout=PATIENCE).splitlines()
        expected = [":".join(map(str, entry)) for entry in latest]
        assert [line for line in lines if f":{FILLER}:" not in line] == expected


def test_compaction_drops_aborted_records_and_spares_what_they_would_replace(
    create: Callable[[dict[str, str]], Log], java: KafkaClient, topic: str
) -> None:
    log, producer = create(COMPACTED), java.transactor(topic)
    log.send([("k", "old")])
    producer.begin()
    [kept] = producer.send(topic, [Record("committed", "k")])
    producer.commit()
    producer.begin()
    producer.send(topic, [Record("aborted", "k"), Record("aborted", "lone")])
    producer.abort()
    # Its reader is shown aborted records for as long as they are there.
    log.await_only("the compaction", [(kept.offset, "k", "committed")])


def test_a_tombstone_stays_for_its_time_and_then_goes(
    create: Callable[[dict[str, str]], Log],
) -> None:
    log, began = create(COMPACTED | {"delete.retention.ms": "5000"}), now()
    _, kept, tombstone = log.send([("gone", "old"), ("kept", "value"), ("gone", None)])
    log.await_only("the old value to go", [kept, tombstone])
    log.await_only("the tombstone to go", [kept])
    assert now() - began >= 5000


def test_the_least_lag_holds_compaction_back(
    create: Callable[[dict[str, str]], Log], java: KafkaClient, admin: Admin, topic: str
) -> None:
    held = create(COMPACTED | {"min.compaction.lag.ms": "3600000"})
    admin.create_topic(f"{topic}-prompt", 1, COMPACTED)
    prompt = Log(java, f"{topic}-prompt")
    both = held.send([("k", "old"), ("k", "new")])
    # By the second compaction of its neighbour, this topic has had its turn.
    for _ in range(2):
        latest = prompt.send([("k", "old"), ("k", "new")])[1:]
        assert held.read() == both
        prompt.await_only("the neighbour's compaction", latest)
    assert held.read() == both

    admin.configure(topic, {"min.compaction.lag.ms": "0"})
    held.await_only("the compaction", both[1:])
