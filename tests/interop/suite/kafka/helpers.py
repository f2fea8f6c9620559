"""What several files of these tests need."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from harness.cluster import Cluster
from harness.kafka.client import Config, KafkaClient
from harness.kafka.model import Error
from harness.model import ClientError

Connect = Callable[[str, Config], KafkaClient]
Start = Callable[[Cluster], KafkaClient]
Shell = Callable[..., str]
READ_COMMITTED = {"isolation.level": "read_committed"}
SHARED = pytest.mark.xdist_group("kafka")
"""Keeps a file's tests in one worker, so that the drivers start only once."""


@contextmanager
def refused(*codes: Error) -> Iterator[None]:
    with pytest.raises(ClientError) as caught:
        yield
    assert caught.value.code in codes, caught.value


def rows(output: str, first: str) -> list[list[str]]:
    return sorted(row for row in map(str.split, output.splitlines()) if row[:1] == [first])
