"""Fixtures for Kafka's clients. Tests share one broker, ringmq's or Apache Kafka's."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import settings
from harness.client import Client
from harness.cluster import Cluster
from harness.driver import Driver
from harness.kafka.apache import ApacheKafka
from harness.kafka.client import Admin, Config, KafkaClient, Tools
from harness.kafka.security import Certificates
from harness.kafka.wire import Probe
from harness.process import until
from harness.security import require_users
from harness.server import KAFKA, RINGMQ

from .helpers import Connect, Shell, Start


@pytest.fixture(scope="session")
def certificates(scratch: Path) -> Certificates:
    return Certificates.make(scratch / "kafka-certificates")


@pytest.fixture(scope="session")
def apache(scratch: Path, certificates: Certificates) -> Iterator[ApacheKafka]:
    with closing(ApacheKafka(scratch / "apache-kafka", certificates)) as apache:
        yield apache


def _lone_broker(home: Path, certificates: Certificates) -> Cluster:
    cluster = Cluster(home, RINGMQ, [RINGMQ])
    [broker] = cluster.brokers
    broker.threads = 2
    broker.config |= settings.QUICK | {
        "maxMessageSize": "10MiB",  # for one of franz-go's topics
        "cleanResourceInterval": 200,
        "tls.server.certPath": certificates.certificate,
        "tls.server.keyPath": certificates.key,
    }
    cluster.serve_kafka()
    return cluster


@pytest.fixture(scope="session")
def open_cluster(scratch: Path, certificates: Certificates) -> Iterator[Cluster]:
    with closing(_lone_broker(scratch / "kafka-open", certificates)) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def guarded_cluster(scratch: Path, certificates: Certificates) -> Iterator[Cluster]:
    with closing(_lone_broker(scratch / "kafka-guarded", certificates)) as cluster:
        require_users(cluster.brokers[0])
        yield cluster


def _running(cluster: Cluster) -> Iterator[Cluster]:
    cluster.start()
    yield cluster
    assert [server.home for server in cluster.servers if not server.running] == []


@pytest.fixture
def cluster(open_cluster: Cluster) -> Iterator[Cluster]:
    """One ringmq broker. If it dies the test fails, and it is back for the next."""
    yield from _running(open_cluster)


@pytest.fixture
def guarded(guarded_cluster: Cluster) -> Iterator[Cluster]:
    """Another, with access control."""
    yield from _running(guarded_cluster)


@pytest.fixture
def address_for(request: pytest.FixtureRequest, product: str) -> Callable[[str], str]:
    """Finds where the server under test takes a `security.protocol`."""

    def find(protocol: str) -> str:
        if product == KAFKA:
            return str(request.getfixturevalue("apache").addresses[protocol])
        cluster: Cluster = request.getfixturevalue("guarded" if "SASL" in protocol else "cluster")
        return cluster.serve_kafka()

    return find


@pytest.fixture
def bootstrap(address_for: Callable[[str], str]) -> str:
    return address_for("PLAINTEXT")


@pytest.fixture
def connect(
    request: pytest.FixtureRequest,
    product: str,
    drivers: Callable[[str], Driver],
    address_for: Callable[[str], str],
) -> Connect:
    """Gives a client by its name, with settings for all that it opens."""

    def connect(name: str, config: Config) -> KafkaClient:
        address = address_for(str(config.get("security.protocol", "PLAINTEXT")))
        wait = request.getfixturevalue("apache").await_leaders if product == KAFKA else None
        client = KafkaClient(drivers(name), address, config, wait)
        request.addfinalizer(client.close)
        return client

    return connect


@pytest.fixture
def kafka(client_name: str, connect: Connect) -> KafkaClient:
    """Each of Kafka's clients in turn."""
    return connect(client_name, {})


@pytest.fixture
def java(connect: Connect) -> KafkaClient:
    """The newest client, for a test that needs only one."""
    return connect("kafka4", {})


@pytest.fixture
def admin(java: KafkaClient) -> Admin:
    return java.admin()


@pytest.fixture
def probe(bootstrap: str) -> Iterator[Probe]:
    with closing(Probe(bootstrap)) as probe:
        yield probe


@pytest.fixture
def start(request: pytest.FixtureRequest, drivers: Callable[[str], Driver]) -> Start:
    """Runs a cluster for the length of the test, and returns a client of it."""

    def start(cluster: Cluster) -> KafkaClient:
        request.addfinalizer(cluster.close)
        client = KafkaClient(drivers("kafka4"), cluster.serve_kafka())
        request.addfinalizer(client.close)
        cluster.start()
        admin = client.admin()
        until("every broker to be listed", lambda: len(admin.nodes()) == len(cluster.brokers))
        return client

    return start


@pytest.fixture
def rocket(quick_drivers: Callable[[str], Driver], cluster: Cluster) -> Iterator[Client]:
    with closing(Client(quick_drivers("java5"), cluster)) as client:
        yield client


@pytest.fixture
def shell(java: KafkaClient, bootstrap: str) -> Shell:
    tools = java.open(Tools, "tools", {})

    def shell(main: str, words: str, text: str = "", *, address_first: bool = False) -> str:
        address = f"--bootstrap-server {bootstrap}"
        return tools.run(
            main, f"{address} {words}" if address_first else f"{words} {address}", text
        )

    return shell
