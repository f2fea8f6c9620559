"""Brokers with known flaws, for the checker to catch: a proxy in front of a lone ringmq.

It alters only the versions that Java 2.3 uses, which have no tagged fields. The rest pass through.
"""

import io
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from harness.cluster import Cluster
from harness.kafka.model import Error
from harness.kafka.wire import _crc32c
from harness.server import Broker, free_port
from soak.history import Rule
from soak.runs import Protocol
from soak.transactions import TransactionWorkload

_PRODUCE, _FETCH, _OFFSET_FETCH, _END_TXN = (0, 7), (1, 11), (9, 5), (26, 1)
# Places in a batch. Its CRC covers all that follows it.
_CRC, _ATTRIBUTES, _SEQUENCE, _RECORDS = 17, 21, 53, 61
_VICTIM = 0
"""The partition whose batches are dropped or doubled."""
_REWIND_AT = 20
"""The offset from which a consumer is sent back, once for each of its connections."""

Forward = Callable[[bytes], bytes]
"""Sends the body of a request to the broker, and returns that of its answer."""


class _Body(io.BytesIO):
    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))

    def sized(self, length: str = "h") -> bytes:
        return self.read(max(0, self.take(length)[0]))

    def partitions(self) -> range:
        """Passes over the name of the only topic, if there is one."""
        if self.take("i") == (0,):
            return range(0)
        self.sized()
        return range(self.take("i")[0])

    def so_far(self) -> bytes:
        return self.getvalue()[: self.tell()]


def _sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def _produce(alter: Callable[[bytes], list[bytes]], request: bytes, forward: Forward) -> bytes:
    """Stores what `alter` makes of the victim's batch, and the other batches as they are."""
    body = _Body(request)
    _id, _acks_and_timeout = body.sized(), body.take("hi")
    start = body.tell()
    partitions = body.partitions()
    head, answers = body.so_far(), b""
    for _ in partitions:
        [partition], batch = body.take("i"), body.sized("i")
        outcomes = []
        for each in alter(batch) if partition == _VICTIM else [batch]:
            answer = _Body(forward(head[:-4] + struct.pack(">ii", 1, partition) + _sized(each)))
            answer.partitions()
            outcomes.append(answer.take("ihqqq"))
        outcomes.sort(key=lambda outcome: outcome[1] == Error.NONE)
        answers += struct.pack(">ihqqq", *(outcomes or [(partition, Error.NONE, -1, -1, 0)])[0])
    return head[start:] + answers + struct.pack(">i", 0)


def _twice(batch: bytes) -> list[bytes]:
    """Sequence numbers are doubled, which leaves room for the second."""
    first, count = struct.unpack_from(">ii", batch, _SEQUENCE)
    covered = [
        batch[_ATTRIBUTES:_SEQUENCE] + struct.pack(">ii", sequence, count) + batch[_RECORDS:]
        for sequence in (2 * first, 2 * first + count)
    ]
    return [batch[:_CRC] + struct.pack(">I", _crc32c(each)) + each for each in covered]


def _abort_instead(request: bytes, forward: Forward) -> bytes:
    return forward(request[:-1] + b"\0")


def _hide_aborts(request: bytes, forward: Forward) -> bytes:
    body = _Body(forward(request))
    body.take("ihi")
    partitions = body.partitions()
    answer = body.so_far()
    for _ in partitions:
        answer += body.read(struct.calcsize(">ihqqq"))
        body.read(16 * max(0, body.take("i")[0]))
        answer += struct.pack(">ii", 0, *body.take("i")) + _sized(body.sized("i"))
    return answer


def _earlier_offsets(request: bytes, forward: Forward) -> bytes:
    body = _Body(forward(request))
    body.take("i")
    for _ in body.partitions():
        _, offset, _ = body.take("iqi")
        if offset > 0:
            struct.pack_into(">q", body.getbuffer(), body.tell() - 12, offset - 1)
        _metadata, _error = body.sized(), body.take("h")
    return body.getvalue()


class _OutOfRange:
    """Tells a consumer that its offset is gone, as a broker that has lost its log's end would."""

    def __init__(self) -> None:
        self._done = False

    def __call__(self, request: bytes, forward: Forward) -> bytes:
        body = _Body(forward(request))
        body.take("ihi")
        if not self._done and body.partitions():
            at = body.tell()
            *_, aborted = body.take("ihqqqi")
            body.read(16 * max(0, aborted) + 4)
            first_offset = int.from_bytes(body.sized("i")[:8])
            if first_offset >= _REWIND_AT:
                self._done = True
                struct.pack_into(">h", body.getbuffer(), at + 4, Error.OFFSET_OUT_OF_RANGE)
        return body.getvalue()


class Flaw(NamedTuple):
    rule: Rule
    """What it must be caught by."""
    request: tuple[int, int]
    """The key and version that it affects."""
    server: Callable[[], Callable[[bytes, Forward], bytes]]
    """Makes what answers those on one connection."""


FLAWS = {
    "aborted-read": Flaw(Rule.ABORTED_READ, _FETCH, lambda: _hide_aborts),
    "lost-write": Flaw(Rule.LOST_WRITE, _END_TXN, lambda: _abort_instead),
    "torn": Flaw(Rule.TORN, _PRODUCE, lambda: partial(_produce, lambda _: [])),
    "duplicate": Flaw(Rule.DUPLICATE, _PRODUCE, lambda: partial(_produce, _twice)),
    "consumer-back": Flaw(Rule.CONSUMER_REWOUND, _FETCH, _OutOfRange),
    "group-back": Flaw(Rule.GROUP_REWOUND, _OFFSET_FETCH, lambda: _earlier_offsets),
}


def _frame(stream: BinaryIO) -> bytes:
    size = int.from_bytes(stream.read(4))
    if not size or len(frame := stream.read(size)) < size:
        raise ConnectionResetError
    return frame


class _Proxy:
    def __init__(self, broker: Broker, flaw: Flaw) -> None:
        self._flaw = flaw
        self._target = (broker.host.ip, int(str(broker.config["kafkaListenPort"])))
        port = free_port()
        self._listener = socket.create_server((broker.host.ip, port))
        broker.config["kafkaAdvertisedAddress"] = f"{broker.host.ip}:{port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        """One request at a time, like Kafka."""
        with (
            suppress(OSError),
            closing(client),
            socket.create_connection(self._target) as broker,
            client.makefile("rb") as requests,
            broker.makefile("rb") as answers,
        ):

            def forward(head: bytes, body: bytes) -> bytes:
                broker.sendall(_sized(head + body))
                return _frame(answers)[4:]

            flawed_answer = self._flaw.server()
            while True:
                request = _Body(_frame(requests))
                kind, serial, _client_id = request.take("hh"), request.read(4), request.sized()
                onward, body = partial(forward, request.so_far()), request.read()
                answer = flawed_answer(body, onward) if kind == self._flaw.request else onward(body)
                client.sendall(_sized(serial + answer))


class _FlawedWorkload(TransactionWorkload):
    def __init__(self, flaw: Flaw, home: Path, cluster: Cluster) -> None:
        cluster.serve_kafka()
        [broker] = cluster.brokers
        self._proxy = _Proxy(broker, flaw)
        super().__init__(home, cluster)

    def close(self) -> None:
        super().close()
        self._proxy.close()


def flawed(name: str) -> Protocol:
    return partial(_FlawedWorkload, FLAWS[name])
