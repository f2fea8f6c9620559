"""The values that tests exchange with Kafka's drivers. Bytes are strings of Latin-1."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from harness.model import ClientError

Headers = tuple[tuple[str, str | None], ...]


class Error(IntEnum):
    """Kafka's error codes."""

    NONE = 0
    OFFSET_OUT_OF_RANGE = 1
    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    NOT_LEADER_OR_FOLLOWER = 6
    MESSAGE_TOO_LARGE = 10
    OFFSET_METADATA_TOO_LARGE = 12
    INVALID_TOPIC = 17
    INVALID_REQUIRED_ACKS = 21
    INCONSISTENT_GROUP_PROTOCOL = 23
    UNKNOWN_MEMBER_ID = 25
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    UNSUPPORTED_VERSION = 35
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_CONFIG = 40
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45
    INVALID_PRODUCER_EPOCH = 47
    INVALID_TXN_STATE = 48
    CONCURRENT_TRANSACTIONS = 51
    SECURITY_DISABLED = 54
    NON_EMPTY_GROUP = 68
    GROUP_ID_NOT_FOUND = 69
    FETCH_SESSION_ID_NOT_FOUND = 70
    INVALID_FETCH_SESSION_EPOCH = 71
    FENCED_LEADER_EPOCH = 74
    UNKNOWN_LEADER_EPOCH = 75
    FENCED_INSTANCE_ID = 82
    GROUP_SUBSCRIBED_TO_TOPIC = 86
    INVALID_RECORD = 87
    UNSTABLE_OFFSET_COMMIT = 88
    PRODUCER_FENCED = 90
    FETCH_SESSION_TOPIC_ID_ERROR = 106
    UNSUPPORTED_ASSIGNOR = 112
    INVALID_RECORD_STATE = 121


@dataclass(frozen=True)
class Record:
    value: str | None
    key: str | None = None
    headers: Headers = ()
    partition: int | None = 0
    """None leaves the choice to the client."""
    timestamp: int | None = None


@dataclass(frozen=True)
class Sent:
    partition: int
    offset: int
    timestamp: int
    error: ClientError | None

    @classmethod
    def parse(cls, json: dict[str, Any]) -> Self:
        return cls(**json | {"error": json["error"] and ClientError(**json["error"])})


@dataclass(frozen=True)
class Received:
    topic: str
    partition: int
    offset: int
    key: str | None
    value: str | None
    headers: Headers
    timestamp: int
    append_time: bool
    """The broker set the timestamp."""
    leader_epoch: int | None

    @classmethod
    def parse(cls, json: dict[str, Any]) -> Self:
        return cls(**json | {"headers": tuple(map(tuple, json["headers"]))})


@dataclass(frozen=True)
class Delivery:
    """A record that a member of a share group has acquired."""

    topic: str
    partition: int
    offset: int
    value: str | None
    count: int
    """1 the first time."""


@dataclass(frozen=True, order=True)
class Position:
    topic: str
    partition: int = 0
    offset: int = -1
    """Negative for wherever the group has got to."""
    metadata: str = ""


@dataclass(frozen=True)
class Partition:
    leader: int
    replicas: list[int]
    in_sync: list[int]


@dataclass(frozen=True)
class Group:
    state: str
    assignor: str
    members: dict[str, list[int]]
    """The partitions of each, by client id."""


def numbered(count: int, prefix: str = "r", partitions: int = 1) -> list[Record]:
    return [Record(f"{prefix}{n}", partition=n % partitions) for n in range(count)]


def values(records: list[Record] | list[Received] | list[Delivery]) -> list[str]:
    return [str(record.value) for record in records]


def utf8(text: str) -> str:
    """Its bytes in UTF-8, as the drivers take them."""
    return text.encode().decode("latin-1")
