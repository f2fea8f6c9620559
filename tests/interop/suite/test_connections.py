"""Header codecs, the VIP port, signed requests and unknown request codes."""

from pathlib import Path

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import BINARY_CODEC, JAVA, STOCK
from harness.model import Options, Queue, bodies, numbered
from harness.remoting import Response

ESTABLISHED = "01"


def connected_ports(port: int) -> set[int]:
    """The local ports of this machine's connections to `port`."""
    tables = Path("/proc/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {
        int(local[-4:], 16)
        for _, local, remote, state, *_ in rows
        if int(remote[-4:], 16) == port and state == ESTABLISHED
    }


@pytest.mark.clients(*JAVA, *BINARY_CODEC)
@pytest.mark.feature("Binary header codec")
def test_an_unknown_request_code(client: Client, cluster: Cluster) -> None:
    codec = "ROCKETMQ" if client.name in BINARY_CODEC else "JSON"
    producer = client.producer()
    for server in cluster.servers:
        answer = producer.call("invoke", address=server.address, code=29999)
        assert answer == {"code": Response.UNSUPPORTED, "codec": codec}


@pytest.mark.clients(*JAVA)  # Go accepts the option and ignores it.
@pytest.mark.feature("VIP port")
def test_the_vip_port(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    client.producer(Options(vip=True)).send(queue, numbered(1))
    client.push_consumer(queue.topic, group, Options(vip=True))
    [got] = client.deliveries(1)
    assert got.body == "m0"
    producer_port = int(got.born_host.split(":")[1])
    assert producer_port in connected_ports(cluster.broker_of(queue).port - 2)


@pytest.mark.clients(*STOCK, *BINARY_CODEC)
@pytest.mark.feature("Signed requests, with access control off")
def test_signed_requests_pass_without_access_control(
    client: Client, queue: Queue, group: str
) -> None:
    signed = Options(access_key="someone", secret_key="not-a-secret", orderly=True)
    client.producer(signed).send(queue, numbered(3))
    client.push_consumer(queue.topic, group, signed)
    assert bodies(client.deliveries(3)) == bodies(numbered(3))
