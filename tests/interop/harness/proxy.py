"""The gRPC path as tests see it: Apache's proxy in cluster mode, and the SDK that talks to it."""

import itertools
import json
import subprocess
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from harness.cluster import Cluster
from harness.driver import Driver
from harness.model import Queue
from harness.process import PATIENCE, ROOT, java, spawn, until
from harness.server import ROCKETMQ, Server

_CREATE_GROUP = 200
_serials = itertools.count()


class Proxy(Server):
    """Serves gRPC on `port`, and Remoting, which no test uses, on the next one."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(ROCKETMQ, "proxy", cluster.namesrv.home.with_name("proxy"))
        self.cluster = cluster
        self.config = {
            "proxyMode": "cluster",
            "namesrvAddr": cluster.namesrv.address,
            "rocketMQClusterName": cluster.brokers[0].config["brokerClusterName"],
            "grpcServerPort": self.port,
            "remotingListenPort": self.port + 1,
            "localServeAddr": "127.0.0.1",
            "metricsExporterType": "DISABLE",
            "metricCollectorMode": "off",
            "traceOn": False,
            "enablePrintJstack": False,
            # The defaults, 10 s, 5 s and 20 s, would only make the tests wait.
            "minInvisibleTimeMillsForRecv": 1000,
            "grpcClientConsumerMinLongPollingTimeoutMillis": 1000,
            "transactionHeartbeatPeriodSecond": 1,
        }

    def launch(self) -> None:
        file = self.home / "rmq-proxy.json"
        file.write_text(json.dumps(self.config))
        command = [
            "env",
            f"LD_PRELOAD={ROOT}/target/loopback.so",
            *java(self.home, "grpc/proxy"),
            "-Xmx256m",
            "-Djava.net.preferIPv4Stack=true",  # all that loopback.so confines
            "org.apache.rocketmq.proxy.ProxyStartup",
        ]
        self._process = spawn([*command, "-pc", str(file)], self.home)

    def await_boot(self) -> None:
        def booted() -> bool:
            assert self.running, f"the proxy exited at start:\n{self.output()[-2000:]}"
            return "startup successfully" in self.output()

        until("the proxy to boot", booted, 2 * PATIENCE)
        assert self._listeners() == {self.address, f"127.0.0.1:{self.port + 1}"}

    def create_topic(self, topic: str, message_type: str, queues: int = 4) -> list[Queue]:
        return self.cluster.create_topic(topic, queues, attributes=f"+message.type={message_type}")

    def create_group(self, group: str, *, fifo: bool = False, retries: int = 16) -> None:
        """A push consumer of this group waits 1 s before each retry."""
        policy = {"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [1000] * 18}}
        config = {
            "groupName": group,
            "consumeMessageOrderly": fifo,
            "retryMaxTimes": retries,
            "groupRetryPolicy": policy,
        }
        for broker in self.cluster.brokers:
            broker.call(_CREATE_GROUP, config).ok()

    def _listeners(self) -> set[str]:
        assert self._process
        sockets = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
        return {line.split()[3] for line in sockets if f"pid={self._process.pid}," in line}


@dataclass(frozen=True)
class Message:
    body: str
    tag: str | None = None
    keys: list[str] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    message_group: str | None = None
    deliver_at: int | None = None
    """Milliseconds since the epoch."""
    priority: int | None = None


@dataclass(frozen=True)
class Receipt:
    id: str
    recall_handle: str


@dataclass(frozen=True)
class Delivery:
    id: str
    topic: str
    message: Message
    attempt: int
    at: int
    """When the SDK handed it over, in milliseconds since the epoch."""

    @classmethod
    def parse(cls, json: dict[str, Any]) -> Self:
        return cls(**json | {"message": Message(**json["message"])})

    @property
    def body(self) -> str:
        return self.message.body


class Actor:
    def __init__(self, driver: Driver, options: dict[str, Any]) -> None:
        self._name = f"{options['kind']}{next(_serials)}"
        self._driver = driver
        self.call("open", options=options)

    def call(self, op: str, **arguments: Any) -> Any:
        return self._driver.call(op, actor=self._name, **arguments)

    def journal(self, at_least: int = 0) -> list[Delivery]:
        """A push consumer's deliveries or a producer's check-backs, once there are `at_least`."""
        until(f"{at_least} calls of {self._name}", lambda: len(self.call("journal")) >= at_least)
        return [Delivery.parse(entry) for entry in self.call("journal")]


class Producer(Actor):
    def send(self, message: Message) -> Receipt:
        return Receipt(**self.call("send", message=message))

    def recall(self, receipt: Receipt) -> str:
        """Returns the id of the recalled message."""
        return str(self.call("recall", recall_handle=receipt.recall_handle))

    def prepare(self, message: Message) -> Receipt:
        """Sends a message in a transaction of its own, and leaves that open."""
        return Receipt(**self.call("prepare", message=message))

    def commit(self, receipt: Receipt) -> None:
        self.call("commit", message_id=receipt.id)

    def rollback(self, receipt: Receipt) -> None:
        self.call("rollback", message_id=receipt.id)


class SimpleConsumer(Actor):
    def receive(self, count: int = 32, invisible_millis: int = 600_000) -> list[Delivery]:
        batch = self.call("receive", count=count, invisible_millis=invisible_millis)
        return [Delivery.parse(delivery) for delivery in batch]

    def take(self, count: int, invisible_millis: int = 600_000) -> list[Delivery]:
        """Receives until it has `count` messages."""
        taken: list[Delivery] = []

        def enough() -> bool:
            taken.extend(self.receive(count - len(taken), invisible_millis))
            return len(taken) >= count

        until(f"{count} received messages", enough)
        return taken

    def ack(self, delivery: Delivery) -> None:
        self.call("ack", message_id=delivery.id)

    def hide(self, delivery: Delivery, millis: int) -> None:
        """The SDK's changeInvisibleDuration."""
        self.call("hide", message_id=delivery.id, invisible_millis=millis)


A = TypeVar("A", bound=Actor)


class Sdk:
    """One test's use of the SDK. Closes whatever the test opened."""

    def __init__(self, driver: Driver, proxy: Proxy) -> None:
        self._driver = driver
        self._proxy = proxy
        self._actors: list[Actor] = []

    def producer(self, topic: str, verdicts: dict[str, list[str]] | None = None) -> Producer:
        """`verdicts` has the answers to each body's check-backs; any other body gets UNKNOWN."""
        return self._open(Producer, kind="producer", topic=topic, verdicts=verdicts or {})

    def simple_consumer(
        self, topic: str, group: str, *, tags: str = "*", sql: str = "", wait_millis: int = 1000
    ) -> SimpleConsumer:
        return self._open(
            SimpleConsumer,
            kind="simple",
            topic=topic,
            group=group,
            filter=sql or tags,
            filter_type="SQL92" if sql else "TAG",
            wait_millis=wait_millis,
        )

    def push_consumer(
        self, topic: str, group: str, failures: dict[str, int] | None = None
    ) -> Actor:
        """`failures` says how often it fails each body."""
        return self._open(
            Actor,
            kind="push",
            topic=topic,
            group=group,
            filter="*",
            filter_type="TAG",
            failures=failures or {},
        )

    def close(self) -> None:
        for actor in self._actors:
            actor.call("close")

    def _open(self, actor: type[A], **options: Any) -> A:
        opened = actor(self._driver, options | {"endpoint": self._proxy.address})
        self._actors.append(opened)
        return opened
