"""What several files of these tests need."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from harness.kafka.client import Config, KafkaClient
from harness.kafka.model import Error
from harness.model import ClientError

Connect = Callable[[str, Config], KafkaClient]
SHARED = pytest.mark.xdist_group("kafka")
"""Keeps a file's tests in one worker, so that the drivers start only once."""


@contextmanager
def refused(*codes: Error) -> Iterator[None]:
    with pytest.raises(ClientError) as caught:
        yield
    assert caught.value.code in codes, caught.value
