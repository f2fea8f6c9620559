"""Kafka's requests by hand, for what no stock client shows or sends. One topic in each."""

import socket
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.process import PATIENCE, now, until

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_MIB = 1 << 20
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


def batch(*values: str, sequence: Sequence = NOT_IDEMPOTENT, count: int | None = None) -> bytes:
    """An uncompressed batch of records with no keys. `count` is how many it claims to have."""
    records = b""
    for delta, value in enumerate(values):
        head = b"\0\0" + _varint(delta) + _varint(-1)
        record = head + _varint(len(value)) + value.encode() + b"\0"
        records += _varint(len(record)) + record
    count, time = count or len(values), now()
    covered = _HEADER.pack(0, count - 1, time, time, *sequence, count) + records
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
        no_tags, empty = b"\0", b"\1"
        # The topics to add and to forget, and the rack.
        reader = self.call(1, 13, no_tags + head + 3 * empty + no_tags)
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
