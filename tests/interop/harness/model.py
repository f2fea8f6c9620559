"""The values that tests exchange with the drivers; each mirrors a JSON object."""

from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True, order=True)
class Queue:
    topic: str
    broker: str
    id: int


@dataclass(frozen=True)
class Options:
    """Settings of a producer or consumer. Consumers of a new group start at the first offset."""

    tags: str = "*"
    orderly: bool = False
    broadcast: bool = False
    flaky: bool = False
    """A concurrent push consumer fails the first delivery that it gets."""
    vip: bool = False
    compress: bool = True
    """Bodies from 4 KiB up, as the clients do by default."""
    access_key: str | None = None
    secret_key: str | None = None


@dataclass(frozen=True)
class Message:
    body: str
    tag: str = ""
    keys: list[str] = field(default_factory=list)
    flag: int = 0
    properties: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Sent:
    status: str
    queue: Queue
    offset: int
    unique_id: str
    offset_id: str

    @classmethod
    def parse(cls, json: dict[str, Any]) -> Self:
        return cls(**json | {"queue": Queue(**json["queue"])})


@dataclass(frozen=True)
class Received:
    consumer: str
    queue: Queue
    """Look-ups may leave its broker empty."""
    offset: int
    body: str
    flag: int
    sys_flag: int
    body_crc: int
    store_size: int
    reconsume_times: int
    properties: dict[str, str]
    unique_id: str
    offset_id: str
    born_host: str
    store_host: str
    born_timestamp: int
    store_timestamp: int

    @classmethod
    def parse(cls, json: dict[str, Any]) -> Self:
        return cls(**json | {"queue": Queue(**json["queue"])})


@dataclass(frozen=True)
class Pulled:
    status: str
    """FOUND, NO_NEW_MSG, NO_MATCHED_MSG or OFFSET_ILLEGAL."""
    next: int
    min: int
    max: int
    messages: list[Received]

    @classmethod
    def parse(cls, json: dict[str, Any]) -> Self:
        return cls(**json | {"messages": [Received.parse(m) for m in json["messages"]]})


class ClientError(Exception):
    """What a client threw or returned; `code` is the response code, if it exposes one."""

    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.code = code


def numbered(count: int, prefix: str = "m") -> list[Message]:
    return [Message(f"{prefix}{n}") for n in range(count)]


def bodies(messages: list[Message] | list[Received]) -> list[str]:
    return [message.body for message in messages]
