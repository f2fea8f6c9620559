"""The stock Java client over TLS."""

from contextlib import closing
from pathlib import Path

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import JAVA, Driver
from harness.model import Message, Options, Queue, numbered
from harness.security import mutual_tls
from harness.server import RINGMQ

pytestmark = [pytest.mark.feature("TLS"), pytest.mark.clients(*JAVA)]
SECURE = Options(tls=True, compress=False)


def exchange(client: Client, topic: str, group: str) -> None:
    messages = [*numbered(50), Message("x" * 1_000_000)]
    client.producer(SECURE).send(topic, messages)
    client.push_consumer(topic, group, SECURE)
    assert sorted(it.body for it in client.deliveries(51)) == sorted(it.body for it in messages)


def test_it_works_with_no_setting_on_the_servers(client: Client, queue: Queue, group: str) -> None:
    exchange(client, queue.topic, group)


def test_both_sides_verify_certificates(
    client_name: str, scratch: Path, product: str, topic: str
) -> None:
    if product != RINGMQ:
        pytest.skip("RocketMQ takes these settings only as properties of its JVM")
    home = scratch / topic
    ours, foreign = mutual_tls(home / "ours"), mutual_tls(home / "foreign")
    with closing(Cluster(home, RINGMQ, [RINGMQ])) as cluster:
        for server in cluster.servers:
            server.config |= ours
        cluster.launch()
        with closing(Driver(client_name, home / "member", quick=True, properties=ours)) as driver:
            exchange(Client(driver, cluster), topic, "readers")
            sent, error = Client(driver, cluster).producer().try_send(topic, numbered(1))
            assert sent == [] and error
        assert "turn TLS on in the client" in cluster.namesrv.output()

        posing = foreign | {"tls.client.trustCertPath": ours["tls.client.trustCertPath"]}
        with closing(Driver(client_name, home / "stranger", properties=posing)) as driver:
            sent, error = Client(driver, cluster).producer(SECURE).try_send(topic, numbered(1))
            assert sent == [] and error
        assert "certificate" in cluster.namesrv.output()
