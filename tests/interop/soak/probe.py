"""Sends to and reads from one chosen replica, with no client library and no routes between."""

import struct
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from harness.cluster import DEFAULT_TOPIC
from harness.process import now
from harness.remoting import Connection, Request, Response
from harness.server import Broker
from soak.history import Entry

TOPIC = "soak"
QUEUES = 4
_INLINE_SUBSCRIPTION = 4
_NOTHING_MATCHED = (Response.PULL_NOT_FOUND, 20)
"""A pull may pass over nothing but markers and aborted records."""
# A record with IPv4 hosts: its size, queue, queue offset and the length of the body that follows.
_RECORD = struct.Struct(">i8xi4xq56xi")


@contextmanager
def direct(broker: Broker, timeout: float) -> Iterator[Connection]:
    """A connection that a former master serves itself, rather than passing it on."""
    with closing(broker.connect(timeout)) as connection:
        connection.call(Request.REPLICA_REPORT)
        yield connection


def send(connection: Connection, queue: int, body: str) -> Entry | None:
    """Returns where the message is, if the answer was SEND_OK."""
    response = connection.call(
        Request.SEND,
        body.encode(),
        producerGroup="probes",
        topic=TOPIC,
        defaultTopic=DEFAULT_TOPIC,
        defaultTopicQueueNums=QUEUES,
        queueId=queue,
        sysFlag=0,
        bornTimestamp=now(),
        flag=0,
    )
    if response.code != Response.OK:
        return None
    return Entry(int(response.fields["queueId"]), int(response.fields["queueOffset"]), body)


@dataclass
class Cursor:
    queue: int
    offset: int = 0

    def read(self, connection: Connection) -> Iterator[Entry]:
        """All that the replica will serve from here on."""
        while True:
            response = connection.call(
                Request.PULL,
                consumerGroup="probes",
                topic=TOPIC,
                queueId=self.queue,
                queueOffset=self.offset,
                maxMsgNums=32,
                sysFlag=_INLINE_SUBSCRIPTION,
                commitOffset=0,
                suspendTimeoutMillis=0,
                subscription="*",
                subVersion=0,
                expressionType="TAG",
            )
            following = int(response.fields.get("nextBeginOffset", 0))
            if response.code == Response.OK:
                yield from _records(response.body)
            elif response.code not in _NOTHING_MATCHED or following <= self.offset:
                return
            self.offset = following


def _records(data: bytes) -> Iterator[Entry]:
    at = 0
    while at < len(data):
        size, queue, offset, length = _RECORD.unpack_from(data, at)
        assert size > _RECORD.size + length, f"a record of {size} bytes has a body of {length}"
        body = data[at + _RECORD.size : at + _RECORD.size + length].decode(errors="replace")
        yield Entry(queue, offset, sys.intern(body))
        at += size
