"""Options and fixtures. Tests share one cluster, and keep apart by topic and group."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import settings
from harness.client import Client
from harness.cluster import Cluster
from harness.driver import KAFKA_CLIENTS, STOCK, Driver
from harness.model import Queue
from harness.server import KAFKA, RINGMQ, ROCKETMQ, free_port
from harness.tools import Tools

_SCRATCH = pytest.StashKey[Path]()
_SCRATCH_VARIABLE = "RINGMQ_INTEROP_SCRATCH"
_CLIENTS = (*STOCK, *KAFKA_CLIENTS)
_serials = itertools.count()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--server", choices=[RINGMQ, ROCKETMQ, KAFKA], default=RINGMQ)
    parser.addoption("--client", choices=_CLIENTS, action="append", help="default: all")
    parser.addoption("--keep", action="store_true", help="keep logs and stores after a success")


def pytest_configure(config: pytest.Config) -> None:
    binary = os.environ.get("RINGMQ_BIN", "")
    if config.getoption("server") == RINGMQ and not os.access(binary, os.X_OK):
        raise pytest.UsageError(f"no ringmq at {binary!r}: run `cargo build` or set RINGMQ_BIN")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Workers inherit the variable, and each takes a folder within."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "")
    if not worker:
        os.environ[_SCRATCH_VARIABLE] = tempfile.mkdtemp(prefix="ringmq-interop-")
    session.config.stash[_SCRATCH] = Path(os.environ[_SCRATCH_VARIABLE]) / worker
    session.config.stash[_SCRATCH].mkdir(exist_ok=True)


def pytest_report_header(config: pytest.Config) -> str:
    return f"server: {config.getoption('server')}; logs and stores: {config.stash[_SCRATCH]}"


def pytest_terminal_summary(exitstatus: int, config: pytest.Config) -> None:
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    if exitstatus == pytest.ExitCode.OK and not config.getoption("keep"):
        shutil.rmtree(config.stash[_SCRATCH])
    else:
        print(f"\nlogs and stores are kept in {config.stash[_SCRATCH]}")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "client_name" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("clients")
        default = KAFKA_CLIENTS if _speaks_kafka(metafunc.definition) else STOCK
        metafunc.parametrize("client_name", marker.args if marker else default)


def _speaks_kafka(test: pytest.Item) -> bool:
    return test.path.parent.name == "kafka"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def wanted(item: pytest.Item) -> bool:
        name = item.callspec.params.get("client_name") if hasattr(item, "callspec") else None
        if name and not name.startswith(tuple(config.getoption("client") or _CLIENTS)):
            return False
        if server == KAFKA:
            return _speaks_kafka(item) and not item.get_closest_marker("ringmq_only")
        return server == RINGMQ or not _speaks_kafka(item)

    server = config.getoption("server")
    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
    if server == ROCKETMQ:
        for item in items:
            if marker := item.get_closest_marker("ringmq_only"):
                item.add_marker(pytest.mark.xfail(reason=marker.args[0], strict=True))


@pytest.fixture(scope="session")
def scratch(pytestconfig: pytest.Config) -> Path:
    return pytestconfig.stash[_SCRATCH]


@pytest.fixture(scope="session")
def product(pytestconfig: pytest.Config) -> str:
    """The server under test."""
    return str(pytestconfig.getoption("server"))


@pytest.fixture(scope="session")
def shared_cluster(scratch: Path, product: str) -> Iterator[Cluster]:
    with closing(Cluster(scratch, product, [product, product])) as cluster:
        cluster.brokers[0].config["flushDiskType"] = "SYNC_FLUSH"
        cluster.brokers[1].config["flushDiskType"] = "ASYNC_FLUSH"
        cluster.brokers[1].threads = 3
        cluster.brokers[1].config["traceTopicEnable"] = "true"
        for broker in cluster.brokers:
            broker.config |= settings.QUICK
            if product == ROCKETMQ:
                broker.config |= settings.OFF_IN_ROCKETMQ
        yield cluster


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Iterator[Cluster]:
    """Two masters, all running. A server that dies fails the test, and is back for the next."""
    shared_cluster.start()
    yield shared_cluster
    assert [server.home for server in shared_cluster.servers if not server.running] == []


def _drivers(scratch: Path, quick: bool) -> Iterator[Callable[[str], Driver]]:
    started: dict[str, Driver] = {}

    def find(name: str) -> Driver:
        if name not in started or not started[name].running:
            started[name] = Driver(name, scratch / f"{name}-{next(_serials)}", quick=quick)
        return started[name]

    yield find
    for driver in started.values():
        driver.close()


@pytest.fixture(scope="session")
def drivers(scratch: Path) -> Iterator[Callable[[str], Driver]]:
    """Finds a client's driver, which starts on first use."""
    yield from _drivers(scratch, quick=False)


@pytest.fixture(scope="session")
def quick_drivers(scratch: Path) -> Iterator[Callable[[str], Driver]]:
    yield from _drivers(scratch, quick=True)


@pytest.fixture
def client(
    client_name: str, drivers: Callable[[str], Driver], cluster: Cluster
) -> Iterator[Client]:
    with closing(Client(drivers(client_name), cluster)) as client:
        yield client


@pytest.fixture
def quick(
    client_name: str, quick_drivers: Callable[[str], Driver], cluster: Cluster
) -> Iterator[Client]:
    """The same client in another process, where it polls routes and rebalances every second."""
    with closing(Client(quick_drivers(client_name), cluster)) as client:
        yield client


@pytest.fixture
def topic(request: pytest.FixtureRequest) -> str:
    """The name of a topic that does not exist yet."""
    return f"{request.node.originalname}-{next(_serials)}"


@pytest.fixture
def group(topic: str) -> str:
    """The name of a consumer group that does not exist yet."""
    return f"of-{topic}"


@pytest.fixture
def queue(cluster: Cluster, topic: str) -> Queue:
    """The only queue of a new topic, on the broker with several threads."""
    return cluster.create_topic(topic, 1, cluster.brokers[1:])[0]


@pytest.fixture
def tools(client_name: str, drivers: Callable[[str], Driver], cluster: Cluster) -> Tools:
    """Of the same version as the client."""
    return Tools(drivers(f"{client_name}-tools"), cluster)


@pytest.fixture
def watched(scratch: Path, product: str, topic: str) -> Iterator[Cluster]:
    """A cluster of the test's own, whose brokers serve HTTP. It is not running yet."""
    if product != RINGMQ:
        pytest.skip("it tests ringmq's own HTTP server")
    with closing(Cluster(scratch / topic, RINGMQ, [RINGMQ, RINGMQ])) as cluster:
        for broker in cluster.brokers:
            broker.config |= settings.QUICK | {"httpListenAddress": f"127.0.0.1:{free_port()}"}
        yield cluster
