"""One name server or broker process, ringmq's or Apache RocketMQ's, by default on loopback."""

import os
import random
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from harness.network import Host
from harness.process import PATIENCE, ROOT, java, spawn, until
from harness.remoting import Connection, Frame

RINGMQ = "ringmq"
ROCKETMQ = "rocketmq"
ROCKETMQ_4 = "rocketmq4"
"""Only as a broker."""
KAFKA = "kafka"
"""Apache Kafka, for the tests in suite/kafka."""
CLUSTER_NAME = "interop"
LOOPBACK = Host()

_MAIN_CLASSES = {
    "namesrv": "org.apache.rocketmq.namesrv.NamesrvStartup",
    "broker": "org.apache.rocketmq.broker.BrokerStartup",
}
# Below the ephemeral ports, so that no connection takes a port while its server restarts, and below
# those of the Rust tests. Each of pytest's workers has a share of its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = range(11000, 22000, 4)[_WORKER :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))]
_unused_ports = iter(random.sample(_PORTS, len(_PORTS)))


def free_port() -> int:
    """A port that is free together with its VIP port (-2) and its replication port (+1)."""
    for port in _unused_ports:
        with ExitStack() as sockets:
            try:
                for neighbour in (port - 2, port, port + 1):
                    sockets.enter_context(socket.socket()).bind(("127.0.0.1", neighbour))
            except OSError:
                continue
            return port
    raise RuntimeError("no free port")


class Server:
    def __init__(self, product: str, role: str, home: Path, host: Host = LOOPBACK) -> None:
        self.product = product
        self.home = home
        self.host = host
        self.port = free_port()
        self.address = f"{host.ip}:{self.port}"
        self.config: dict[str, object] = {"listenPort": self.port, "bindAddress": host.ip}
        """Written out at each start."""
        self._role = role
        self._process: subprocess.Popen[bytes] | None = None
        self._boots = 0
        home.mkdir(parents=True)

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def write_config(self) -> Path:
        file = self.home / f"{self._role}.conf"
        file.write_text("".join(f"{key}={value}\n" for key, value in self.config.items()))
        return file

    def launch(self) -> None:
        file = self.write_config()
        if self.product == RINGMQ:
            program = [os.environ["RINGMQ_BIN"], self._role]
        else:
            program = [*self._jvm(), f"@{ROOT}/rocketmq/jvm.options", _MAIN_CLASSES[self._role]]
        with self.host.entered():
            self._process = spawn([*program, "-c", str(file)], self.home)

    def await_boot(self) -> None:
        def booted() -> bool:
            assert self.running, f"{self.home.name} exited at start:\n{self.output()[-2000:]}"
            return self.output().count("boot success") > self._boots

        until(f"{self.home.name} to boot", booted, 2 * PATIENCE)
        self._boots = self.output().count("boot success")

    def stop(self) -> None:
        """Sends SIGTERM, and requires a clean exit."""
        self.signal(signal.SIGTERM)
        self.await_clean_exit()

    def await_clean_exit(self) -> None:
        assert self._process
        status = self._process.wait(2 * PATIENCE)
        clean = 0 if self.product == RINGMQ else 143
        assert status == clean, f"{self.home.name} exited with {status}:\n{self.output()[-2000:]}"

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def signal(self, number: int) -> None:
        assert self._process
        self._process.send_signal(number)

    def pause(self) -> None:
        """Sends SIGSTOP, and waits until every thread has stopped."""
        assert self._process
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)

    def connect(self, timeout: float = PATIENCE) -> Connection:
        return Connection(self.port, self.host.ip, timeout)

    def call(self, code: int, body: Any = None, **fields: object) -> Frame:
        with closing(self.connect()) as connection:
            return connection.call(code, body, **fields)

    def output(self) -> str:
        return (self.home / "output.log").read_text(errors="replace")

    def _jvm(self) -> list[str]:
        return java(self.home, self.product)


class NameServer(Server):
    def __init__(self, product: str, home: Path, host: Host = LOOPBACK) -> None:
        super().__init__(product, "namesrv", home, host)
        self.config["kvConfigPath"] = home / "kvConfig.json"
        if product == ROCKETMQ:
            # Otherwise it keeps dialling its own port on an address that is not loopback.
            self.config["scanAvailableNameSrv"] = "false"


class Broker(Server):
    def __init__(self, product: str, home: Path, namesrvs: str, host: Host = LOOPBACK) -> None:
        super().__init__(product, "broker", home, host)
        self.name = home.name
        self.threads = 1
        """How many ringmq runs from its next start."""
        self.config |= {
            "namesrvAddr": namesrvs,
            "brokerClusterName": CLUSTER_NAME,
            "brokerName": self.name,
            "brokerIP1": host.ip,
            "storePathRootDir": home / "store",
            # Small, so that the tests cross segment boundaries.
            "mappedFileSizeCommitLog": 16 << 20,
        }
        if product == RINGMQ:
            self.config |= {"diskMinFreeBytes": "64MiB", "httpListenAddress": "off"}
        else:
            self.config |= {
                "brokerIP2": host.ip,
                # A busy test machine is no reason to refuse sends.
                "brokerFastFailureEnable": "false",
                "osPageCacheBusyTimeOutMills": 60_000,
                "syncFlushTimeout": 60_000,
            }

    @property
    def url(self) -> str:
        return f"http://{self.config['httpListenAddress']}"

    @property
    def kafka_address(self) -> str:
        return f"{self.host.ip}:{self.config['kafkaListenPort']}"

    def launch(self) -> None:
        if self.product == RINGMQ:
            cpus = sorted(os.sched_getaffinity(0))
            cores = (str(cpus[n % len(cpus)]) for n in range(self.threads))
            self.config["brokerCores"] = ",".join(cores)
        if self.product == ROCKETMQ_4:
            logging = ROOT / "rocketmq4/src/main/resources"
            shutil.copytree(logging, self.home / "conf", dirs_exist_ok=True)
        super().launch()

    def _jvm(self) -> list[str]:
        if "haListenPort" not in self.config and self.product != ROCKETMQ_4:
            return super()._jvm()
        # RocketMQ opens that port on every address whatever bindAddress says, and 4.9 all ports.
        confined = ["env", f"LD_PRELOAD={ROOT}/target/loopback.so", *super()._jvm()]
        return [*confined, "-Djava.net.preferIPv4Stack=true", "-Dinterop.replicate=true"]
