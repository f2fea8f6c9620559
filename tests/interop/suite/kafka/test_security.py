"""SASL and TLS."""

from collections.abc import Callable
from contextlib import closing

import pytest

from harness.kafka.client import KafkaClient
from harness.kafka.model import Record, numbered, values
from harness.kafka.security import MECHANISMS, Certificates, sasl
from harness.kafka.wire import Probe
from harness.model import ClientError
from harness.security import ROOT_USER

from .helpers import SHARED, Connect

pytestmark = SHARED


def exchange(client: KafkaClient, topic: str, records: list[Record]) -> None:
    client.admin().create_topic(topic)
    client.producer().send(topic, records)
    consumer = client.consumer(f"of-{topic}").subscribe(topic)
    assert values(consumer.take(len(records))) == values(records)
    consumer.commit()


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_only_the_right_password_logs_in(
    connect: Connect, client_name: str, topic: str, mechanism: str
) -> None:
    client = connect(client_name, sasl(client_name, ROOT_USER, mechanism))
    client.admin().create_topic(topic)
    for user, password in [(ROOT_USER, "a guess"), ("nobody", "a guess")]:
        stranger = connect(client_name, sasl(client_name, user, mechanism, password))
        with pytest.raises(ClientError, match="(?i)authentication"):
            stranger.producer().send(topic, numbered(1))
    assert client.producer().send(topic, numbered(1))[0].offset == 0


@pytest.mark.parametrize("protocol", ["SSL", "SASL_SSL"])
def test_a_client_verifies_the_broker(
    connect: Connect,
    certificates: Certificates,
    client_name: str,
    topic: str,
    protocol: str,
) -> None:
    login = sasl(client_name, ROOT_USER, "SCRAM-SHA-512") if "SASL" in protocol else {}
    config = login | certificates.trust(client_name) | {"security.protocol": protocol}
    exchange(connect(client_name, config), topic, [*numbered(50), Record("x" * 900_000)])


def test_nothing_is_served_before_the_login(address_for: Callable[[str], str], topic: str) -> None:
    with closing(Probe(address_for("SASL_PLAINTEXT"))) as probe, pytest.raises(ConnectionError):
        probe.fetch(topic, {0: 0})
