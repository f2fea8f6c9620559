"""Just enough of the Remoting protocol to set up tests and observe a server independently."""

import json
import socket
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from harness.process import PATIENCE

_VERSION_5_3_3 = 479
_RESPONSE_FLAG = 1


class Request(IntEnum):
    SEND = 10
    PULL = 11
    QUERY_OFFSET = 14
    UPDATE_OFFSET = 15
    CREATE_TOPIC = 17
    CREATE_TOPICS = 18
    RUNTIME_INFO = 28
    MAX_OFFSET = 30
    HEARTBEAT = 34
    CONSUMER_LIST = 38
    CONSUMERS_CHANGED = 40
    LOCK = 41
    UNLOCK = 42
    GET_KV = 101
    ROUTE = 105
    CREATE_GROUP = 200
    ALL_GROUPS = 201
    CONSUMER_CONNECTIONS = 203
    PRODUCER_CONNECTIONS = 204
    RESEND_DEAD_LETTER = 9001
    REPLICA_REPORT = 9002


class Response(IntEnum):
    OK = 0
    SYSTEM_ERROR = 1
    UNSUPPORTED = 3
    MESSAGE_ILLEGAL = 13
    SERVICE_UNAVAILABLE = 14
    NO_PERMISSION = 16
    NO_TOPIC = 17
    PULL_NOT_FOUND = 19
    OFFSET_MOVED = 21
    QUERY_NOT_FOUND = 22
    BAD_SUBSCRIPTION = 23
    INVALID_PARAMETER = 29
    ILLEGAL_OPERATION = 604


@dataclass(frozen=True)
class Frame:
    code: int
    is_response: bool
    remark: str
    fields: dict[str, str]
    body: bytes

    def ok(self) -> Self:
        assert self.code == Response.OK, self
        return self

    def json(self) -> Any:
        return json.loads(self.ok().body)


class Connection:
    """Makes one request at a time, and keeps the server's own requests for `next_request`."""

    def __init__(self, port: int, ip: str = "127.0.0.1", timeout: float = PATIENCE) -> None:
        self._socket = socket.create_connection((ip, port), timeout)
        self._requests: list[Frame] = []

    def close(self) -> None:
        self._socket.close()

    def call(self, code: int, body: Any = None, **fields: object) -> Frame:
        """A body goes as JSON, unless it is bytes."""
        header = {
            "code": code,
            "language": "JAVA",
            "version": _VERSION_5_3_3,
            "opaque": 1,
            "flag": 0,
            "extFields": {name: str(value) for name, value in fields.items()},
        }
        head = json.dumps(header).encode()
        tail = b""
        if body is not None:
            tail = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._socket.sendall(struct.pack(">II", 4 + len(head) + len(tail), len(head)) + head + tail)
        while not (frame := self._read_frame()).is_response:
            self._requests.append(frame)
        return frame

    def next_request(self) -> Frame:
        return self._requests.pop(0) if self._requests else self._read_frame()

    def _read_frame(self) -> Frame:
        length, codec_and_length = struct.unpack(">II", self._read(8))
        assert codec_and_length >> 24 == 0, "a JSON request must get a JSON header back"
        header = json.loads(self._read(codec_and_length))
        return Frame(
            code=header["code"],
            is_response=bool(header["flag"] & _RESPONSE_FLAG),
            remark=header.get("remark", ""),
            fields=header.get("extFields", {}),
            body=self._read(length - 4 - codec_and_length),
        )

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self._socket.recv(count - len(data))):
                raise ConnectionError("the server closed the connection")
            data += more
        return data
