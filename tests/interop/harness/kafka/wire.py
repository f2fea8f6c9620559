"""Kafka's requests by hand, for what no stock client shows or sends. One topic in each."""

import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.kafka.model import Error
from harness.process import PATIENCE, now, until

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_MIB = 1 << 20
_TRANSACTIONAL = 0x10
# In versions with tagged fields: none of them, and the length of an array of one.
_NO_TAGS, _ONE = b"\0", b"\2"
# Base offset, length, leader epoch, magic and CRC, and then what the CRC covers.
_PREFIX = struct.Struct(">qiibI")
_HEADER = struct.Struct(">hiqqqhii")


def _crc32c(data: bytes) -> int:
    crc = 0xFFFF_FFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F6_3B78 if crc & 1 else 0)
    return crc ^ 0xFFFF_FFFF


def _varint(number: int) -> bytes:
    rest, encoded = number << 1 ^ number >> 63, bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def _compact(data: bytes) -> bytes:
    """A string or bytes in a version with tagged fields."""
    assert len(data) < 0x7F, "its length must fit in one byte"
    return bytes([len(data) + 1]) + data


def _one_topic(topic: str, partitions: list[bytes]) -> bytes:
    if not partitions:
        return struct.pack(">i", 0)
    count = struct.pack(">i", len(partitions))
    return struct.pack(">i", 1) + _string(topic) + count + b"".join(partitions)


class Sequence(NamedTuple):
    producer: int = -1
    epoch: int = -1
    first: int = -1


NOT_IDEMPOTENT = Sequence()


def batch(
    *values: str, sequence: Sequence = NOT_IDEMPOTENT, count: int | None = None, attributes: int = 0
) -> bytes:
    """An uncompressed batch of records with no keys. `count` is how many it claims to have."""
    records = b""
    for delta, value in enumerate(values):
        head = b"\0\0" + _varint(delta) + _varint(-1)
        record = head + _varint(len(value)) + value.encode() + b"\0"
        records += _varint(len(record)) + record
    count, time = count or len(values), now()
    covered = _HEADER.pack(attributes, count - 1, time, time, *sequence, count) + records
    return _PREFIX.pack(0, 9 + len(covered), -1, 2, _crc32c(covered)) + covered


class Batch(NamedTuple):
    offset: int
    records: int
    codec: str
    leader_epoch: int
    covered: bytes
    """All that its CRC covers."""


def batches(data: bytes) -> list[Batch]:
    """Leaves out a last batch that is cut short, as clients do."""
    found = []
    while len(data) >= _PREFIX.size:
        offset, length, leader_epoch, _, _ = _PREFIX.unpack_from(data)
        if len(data) < 12 + length:
            break
        covered, data = data[_PREFIX.size : 12 + length], data[12 + length :]
        attributes, *_, count = _HEADER.unpack_from(covered)
        found.append(Batch(offset, count, CODECS[attributes & 7], leader_epoch, covered))
    return found


class Produced(NamedTuple):
    error: int
    offset: int


@dataclass(frozen=True)
class FetchedPartition:
    error: int
    end: int
    first: int
    batches: list[Batch]


@dataclass(frozen=True)
class Fetched:
    throttle: int
    error: int
    session: int
    partitions: dict[int, FetchedPartition]

    def offsets(self) -> dict[int, list[int]]:
        """Where each batch starts, by partition."""
        return {n: [it.offset for it in part.batches] for n, part in self.partitions.items()}


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        fields = struct.unpack_from(f">{layout}", self._data, self._at)
        self._at += struct.calcsize(f">{layout}")
        return fields

    def number(self, layout: str = "i") -> int:
        return int(self.take(layout)[0])

    def sized(self, length: str = "h") -> bytes:
        return bytes(self.take(f"{max(0, self.number(length))}s")[0])

    def compact(self) -> bytes:
        return bytes(self.take(f"{max(0, self.number('B') - 1)}s")[0])

    def partitions(self) -> int:
        """Passes over the name of the only topic, if there is one."""
        if self.number() == 0:
            return 0
        self.sized()
        return self.number()


class Probe:
    """A connection. Most of its requests are of the last versions without tagged fields."""

    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self._socket = socket.create_connection((host, int(port)), PATIENCE)
        self._input = self._socket.makefile("rb")
        self._sent = self._answered = 0
        self.throttle = 0
        """The milliseconds in the last answer to a produce."""

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def send(self, key: int, version: int, body: bytes) -> None:
        self._sent += 1
        request = struct.pack(">hhi", key, version, self._sent) + _string("probe") + body
        self._socket.sendall(struct.pack(">i", len(request)) + request)

    def receive(self) -> _Reader:
        if not (size := self._input.read(4)):
            raise ConnectionResetError("the broker closed the connection")
        reader = _Reader(self._input.read(int.from_bytes(size)))
        self._answered += 1
        assert reader.number() == self._answered, "an answer is out of order"
        return reader

    def call(self, key: int, version: int, body: bytes) -> _Reader:
        self.send(key, version, body)
        return self.receive()

    def new_producer(self) -> int:
        """Asks until the broker has an id to give."""

        def granted() -> list[int]:
            _, error, producer, _ = self.call(22, 1, struct.pack(">hi", -1, 0)).take("ihqh")
            return [] if error else [producer]

        return until("a producer id", granted)[0]

    def produce(self, topic: str, data: bytes, partition: int = 0, acks: int = -1) -> Produced:
        entry = struct.pack(">ii", partition, len(data)) + data
        reader = self.call(0, 7, struct.pack(">hhi", -1, acks, 30_000) + _one_topic(topic, [entry]))
        assert reader.partitions() == 1
        _, error, offset, _, _, self.throttle = reader.take("ihqqqi")
        return Produced(error, offset)

    def begin_fetch(
        self,
        topic: str,
        offsets: dict[int, int],
        *,
        wait: int = 0,
        min_bytes: int = 1,
        max_bytes: int = _MIB,
        partition_bytes: int = _MIB,
        session: tuple[int, int] = (0, -1),
        forget: tuple[int, ...] = (),
        leader_epoch: int = -1,
    ) -> None:
        """`session` is an id and an epoch."""
        wanted = [
            struct.pack(">iiqqi", partition, leader_epoch, offset, -1, partition_bytes)
            for partition, offset in offsets.items()
        ]
        head = struct.pack(">iiiibii", -1, wait, min_bytes, max_bytes, 0, *session)
        forgotten = _one_topic(topic, [struct.pack(">i", partition) for partition in forget])
        self.send(1, 11, head + _one_topic(topic, wanted) + forgotten + _string(""))

    def end_fetch(self) -> Fetched:
        reader = self.receive()
        throttle, error, session = reader.take("ihi")
        partitions = {}
        for _ in range(reader.partitions()):
            number, code, end, _, first, aborted, _ = reader.take("ihqqqii")
            assert aborted <= 0
            partitions[number] = FetchedPartition(code, end, first, batches(reader.sized("i")))
        return Fetched(throttle, error, session, partitions)

    def fetch(self, topic: str, offsets: dict[int, int], **options: Any) -> Fetched:
        self.begin_fetch(topic, offsets, **options)
        return self.end_fetch()

    def fetch_by_ids(self, session: int, epoch: int) -> int:
        """Continues a session in version 13, which has tagged fields. Returns the error."""
        head = struct.pack(">iiiibii", -1, 0, 1, _MIB, 0, session, epoch)
        empty = b"\1"
        # The topics to add and to forget, and the rack.
        reader = self.call(1, 13, _NO_TAGS + head + 3 * empty + _NO_TAGS)
        _tags, _throttle, error = reader.take("bih")
        return int(error)

    def leader_epoch(self, topic: str) -> int:
        """Of partition 0, as Metadata gives it."""
        reader = self.call(3, 7, struct.pack(">i", 1) + _string(topic) + b"\0")
        for _ in range(reader.take("ii")[1]):
            _node = reader.number(), reader.sized(), reader.number(), reader.sized()
        _cluster = reader.sized(), reader.number()
        assert reader.take("ih") == (1, 0), f"no topic {topic}"
        _topic = reader.sized(), reader.take("?i")
        return int(reader.take("hiii")[3])

    def end_of_epoch(self, topic: str, epoch: int, current: int = -1) -> tuple[int, int, int]:
        """For partition 0: the error, the last epoch up to `epoch`, and the offset after it."""
        wanted = _one_topic(topic, [struct.pack(">iii", 0, current, epoch)])
        reader = self.call(23, 3, struct.pack(">i", -1) + wanted)
        reader.number()
        assert reader.partitions() == 1
        error, _, found, end = reader.take("hiiq")
        return error, found, end

    def commit(self, group: str, topic: str, offset: int) -> None:
        """For partition 0, as a tool. It waits for the group's coordinator."""
        entry = struct.pack(">iq", 0, offset) + _string("")
        head = _string(group) + struct.pack(">i", -1) + _string("") + struct.pack(">q", -1)

        def stored() -> bool:
            self.call(10, 0, _string(group))
            reader = self.call(8, 2, head + _one_topic(topic, [entry]))
            return reader.partitions() == 1 and reader.take("ih") == (0, 0)

        until("a commit", stored)

    def committed(self, group: str, topic: str) -> int:
        """For partition 0."""
        reader = self.call(9, 1, _string(group) + _one_topic(topic, [struct.pack(">i", 0)]))
        assert reader.partitions() == 1
        (_, offset), _, error = reader.take("iq"), reader.sized(), reader.number("h")
        assert error == 0
        return int(offset)

    def stable_offset(self, group: str, topic: str) -> tuple[int, int]:
        """The error and the offset of partition 0, for one who will not overlook a transaction."""
        wanted = _ONE + _compact(topic.encode()) + _ONE + struct.pack(">i", 0) + _NO_TAGS
        reader = self.call(9, 7, _NO_TAGS + _compact(group.encode()) + wanted + b"\1" + _NO_TAGS)
        _topic = reader.take("bib"), reader.compact()
        (_, _, offset, _), _ = reader.take("biqi"), reader.compact()
        return reader.number("h"), offset


class Transactor:
    """A transactional producer by hand, on the only broker. Its calls return Kafka's errors.

    In `version` 2 of KIP-890 a batch adds its own partition, and each end raises the epoch.
    """

    def __init__(self, probe: Probe, name: str, version: int) -> None:
        self._probe, self._name, self._version = probe, name, version

        def granted() -> tuple[int, int] | None:
            probe.call(10, 1, _string(name) + b"\1")
            reader = probe.call(22, 1, _string(name) + struct.pack(">i", 60_000))
            _, error, producer, epoch = reader.take("ihqh")
            return None if error else (producer, epoch)

        self.producer, self.epoch = until("a producer id", granted)

    def add(self, topic: str, partition: int) -> int:
        head = _string(self._name) + struct.pack(">qh", self.producer, self.epoch)

        def attempt() -> int:
            reader = self._probe.call(
                24, 1, head + _one_topic(topic, [struct.pack(">i", partition)])
            )
            reader.number()
            assert reader.partitions() == 1
            return int(reader.take("ih")[1])

        return _after_the_last_transaction(attempt)

    def produce(self, topic: str, partition: int, value: str, sequence: int) -> int:
        place = Sequence(self.producer, self.epoch, sequence)
        data = batch(value, sequence=place, attributes=_TRANSACTIONAL)
        acks = struct.pack(">hi", -1, 30_000)

        def first_version() -> int:
            entry = struct.pack(">ii", partition, len(data)) + data
            reader = self._probe.call(0, 7, _string(self._name) + acks + _one_topic(topic, [entry]))
            assert reader.partitions() == 1
            return int(reader.take("ih")[1])

        def second_version() -> int:
            entry = _ONE + struct.pack(">i", partition) + _compact(data) + _NO_TAGS
            topics = _ONE + _compact(topic.encode()) + entry + _NO_TAGS
            body = _NO_TAGS + _compact(self._name.encode()) + acks + topics + _NO_TAGS
            reader = self._probe.call(0, 12, body)
            _topic = reader.take("bb"), reader.compact()
            return int(reader.take("bih")[2])

        return _after_the_last_transaction(first_version if self._version == 1 else second_version)

    def end(self, *, commit: bool, epoch: int | None = None) -> int:
        """With an `epoch`, it is a request that was sent at that one and has been delayed."""
        fields = struct.pack(">qh?", self.producer, self.epoch if epoch is None else epoch, commit)

        def first_version() -> int:
            return int(self._probe.call(26, 1, _string(self._name) + fields).take("ih")[1])

        def second_version() -> int:
            body = _NO_TAGS + _compact(self._name.encode()) + fields + _NO_TAGS
            _, _, error, *identity = self._probe.call(26, 5, body).take("bihqh")
            if not error:
                self.producer, self.epoch = identity
            return int(error)

        return _after_the_last_transaction(first_version if self._version == 1 else second_version)


def _after_the_last_transaction(attempt: Callable[[], int]) -> int:
    """Repeats a request while the coordinator is still writing markers."""

    def answered() -> list[int]:
        return [] if (error := attempt()) == Error.CONCURRENT_TRANSACTIONS else [error]

    return until("the last transaction to end", answered, pause=0.01)[0]
