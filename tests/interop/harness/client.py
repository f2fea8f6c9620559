"""The stock clients as tests see them: one typed interface over every driver."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

from harness.cluster import Cluster
from harness.driver import Driver
from harness.model import ClientError, Message, Options, Pulled, Queue, Received, Sent
from harness.process import until

Mode = Literal["sync", "async", "oneway", "batch"]
DEFAULTS = Options()

_serials = itertools.count()


class Actor:
    """A producer or consumer. Its client id ends in `@name`; names sort by age."""

    def __init__(self, driver: Driver, options: dict[str, Any]) -> None:
        self.name = f"{options['kind']}{next(_serials):05}"
        self._driver = driver
        self.call("open", options=options)
        self._open = True

    def call(self, op: str, **arguments: Any) -> Any:
        return self._driver.call(op, actor=self.name, **arguments)

    def close(self) -> None:
        if self._open:
            self._open = False
            self.call("close")


class Producer(Actor):
    def try_send(
        self, to: Queue | str, messages: list[Message], mode: Mode = "sync"
    ) -> tuple[list[Sent], ClientError | None]:
        """Returns the answers before the first error. Only sync sends may name just a topic."""
        topic, queue = (to, None) if isinstance(to, str) else (to.topic, to)
        outcome = self.call("send", topic=topic, queue=queue, messages=messages, mode=mode)
        error = outcome.get("error")
        return [Sent.parse(s) for s in outcome["sent"]], ClientError(**error) if error else None

    def send(self, to: Queue | str, messages: list[Message], mode: Mode = "sync") -> list[Sent]:
        sent, error = self.try_send(to, messages, mode)
        if error:
            raise error
        assert all(s.status == "SEND_OK" for s in sent), sent
        return sent

    def queues(self, topic: str) -> list[Queue]:
        return sorted(Queue(**queue) for queue in self.call("queues", topic=topic))


class PullConsumer(Actor):
    def pull(self, queue: Queue, offset: int, count: int = 32, *, block: bool = False) -> Pulled:
        """Go's pulls always block."""
        return Pulled.parse(self.call("pull", queue=queue, offset=offset, count=count, block=block))


class LiteConsumer(Actor):
    def take(self, count: int) -> list[Received]:
        """Polls and commits until it has at least `count` messages."""
        taken: list[Received] = []

        def enough() -> bool:
            taken.extend(Received.parse(message) for message in self.call("poll"))
            return len(taken) >= count

        until(f"{count} polled messages", enough)
        return taken


A = TypeVar("A", bound=Actor)


class Client:
    """One test's use of a driver against a cluster. Closes whatever the test opened."""

    def __init__(self, driver: Driver, cluster: Cluster) -> None:
        self.name = driver.name
        self._driver = driver
        self._cluster = cluster
        self._actors: list[Actor] = []
        self._deliveries: list[Received] = []

    def producer(self, options: Options = DEFAULTS) -> Producer:
        return self._open(Producer, "producer", "", "producers", options)

    def push_consumer(self, topic: str, group: str, options: Options = DEFAULTS) -> Actor:
        return self._open(Actor, "push", topic, group, options)

    def pull_consumer(self, topic: str, group: str, options: Options = DEFAULTS) -> PullConsumer:
        return self._open(PullConsumer, "pull", topic, group, options)

    def lite_consumer(self, topic: str, group: str, options: Options = DEFAULTS) -> LiteConsumer:
        return self._open(LiteConsumer, "lite", topic, group, options)

    def new_deliveries(self) -> list[Received]:
        """What this test's push consumers received since the last call, in order."""
        names = {actor.name for actor in self._actors}
        drained = self._driver.call("deliveries")
        return [Received.parse(message) for message in drained if message["consumer"] in names]

    def deliveries(self, at_least: int = 0) -> list[Received]:
        """All that this test's push consumers have received, once it is `at_least` messages."""

        def enough() -> bool:
            self._deliveries += self.new_deliveries()
            return len(self._deliveries) >= at_least

        until(f"{at_least} deliveries", enough)
        return list(self._deliveries)

    def close(self) -> None:
        with ThreadPoolExecutor() as threads:
            list(threads.map(Actor.close, self._actors))

    def _open(self, actor: type[A], kind: str, topic: str, group: str, options: Options) -> A:
        settings = vars(options) | {
            "kind": kind,
            "topic": topic,
            "group": group,
            "namesrv": self._cluster.namesrv.address,
            "quick": self._driver.quick,
        }
        opened = actor(self._driver, settings)
        self._actors.append(opened)
        return opened
