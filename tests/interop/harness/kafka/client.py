"""Kafka's stock clients as tests see them: one typed interface over every driver."""

import itertools
import shlex
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from harness.driver import LIBRDKAFKA, Driver
from harness.kafka.model import Delivery, Group, Partition, Position, Received, Record, Sent
from harness.process import until

Config = Mapping[str, object]
AwaitLeaders = Callable[[str, int], None]
"""Waits until so many partitions of a new topic can be used."""
Verdict = Literal["ACCEPT", "RELEASE", "REJECT", "RENEW"]
_POLL_MILLIS = 50
_serials = itertools.count()


class Actor:
    """Its name is its client id."""

    def __init__(self, driver: Driver, kind: str, config: Config) -> None:
        self.name = f"{kind}{next(_serials):05}"
        self._driver = driver
        texts = {key: str(value) for key, value in config.items()}
        self.call("open", kind=kind, config={"client.id": self.name} | texts)
        self._open = True

    def call(self, op: str, **arguments: Any) -> Any:
        return self._driver.call(op, actor=self.name, **arguments)

    def close(self) -> None:
        if self._open:
            self._open = False
            self.call("close")

    def dismiss(self) -> None:
        """Closes it without waiting, since a consumer waits for its last fetch."""
        if self._open:
            self._open = False
            self._driver.begin("close", actor=self.name)


class Producer(Actor):
    def try_send(self, topic: str, records: list[Record]) -> list[Sent]:
        """Hands over all the records, and then waits for their answers."""
        return [Sent.parse(sent) for sent in self.call("send", topic=topic, records=records)]

    def send(self, topic: str, records: list[Record]) -> list[Sent]:
        answers = self.try_send(topic, records)
        for sent in answers:
            if sent.error:
                raise sent.error
        return answers

    def init_transactions(self) -> "Producer":
        self.call("init_transactions")
        return self

    def begin(self) -> None:
        self.call("begin")

    def send_offsets(self, positions: list[Position], group: "str | Consumer") -> None:
        """A consumer is named with its generation, unless the client is too old for that."""
        if isinstance(group, Consumer):
            self.call("send_offsets", positions=positions, group=group.group, name=group.name)
        else:
            self.call("send_offsets", positions=positions, group=group, name=None)

    def commit(self) -> None:
        self.call("commit")

    def abort(self) -> None:
        self.call("abort")


class Consumer(Actor):
    def __init__(self, driver: Driver, kind: str, config: Config) -> None:
        super().__init__(driver, kind, config)
        self.group = str(config["group.id"])
        self.received: list[Received] = []

    def subscribe(self, topic: str) -> "Consumer":
        self.call("subscribe", topic=topic)
        return self

    def assign(self, *positions: Position) -> "Consumer":
        self.call("assign", positions=positions)
        return self

    def poll(self, millis: int = _POLL_MILLIS) -> list[Received]:
        """Returns the new records, which `received` gets too."""
        new = [Received.parse(record) for record in self.call("poll", millis=millis)]
        self.received += new
        return new

    def take(self, count: int) -> list[Received]:
        """All that it has received, once that is at least `count` records."""

        def enough() -> bool:
            self.poll()
            return len(self.received) >= count

        until(f"{count} records", enough, pause=0)
        return self.received

    def assignment(self) -> list[int]:
        return sorted(self.call("assignment"))

    def revoked(self) -> list[int]:
        """Every partition that a rebalance has taken from it so far."""
        return sorted(self.call("revoked"))

    def pin_generation(self) -> None:
        """From now on, transactions name it as it is now, as a zombie's would."""
        self.call("pin_generation")

    def commit(self, *positions: Position) -> None:
        """By default, what it has received."""
        self.call("commit", positions=positions)

    def committed(self, at: Position) -> Position | None:
        found = self.call("committed", positions=[at])
        return Position(**found) if found else None

    def bounds(self, at: Position) -> tuple[int, int]:
        first, end = self.call("bounds", positions=[at])
        return first, end

    def offset_at(self, at: Position, millis: int) -> int | None:
        offset: int | None = self.call("offset_at", positions=[at], millis=millis)
        return offset


class ShareConsumer(Actor):
    """Only `kafka4` has it."""

    def poll(self, millis: int = _POLL_MILLIS) -> list[Delivery]:
        return [Delivery(**it) for it in self.call("poll", millis=millis)]

    def acquire(self) -> list[Delivery]:
        """Polls until it is given something."""
        return until("a delivery", self.poll, pause=0)

    def acknowledge(self, verdict: Verdict, *deliveries: Delivery) -> None:
        """The next commit, poll or close sends it."""
        positions = [Position(it.topic, it.partition, it.offset) for it in deliveries]
        self.call("acknowledge", name=verdict, positions=positions)

    def commit(self) -> None:
        self.call("commit")

    def take(self, count: int) -> list[Delivery]:
        """Accepts what comes, until that is at least `count` records."""
        taken: list[Delivery] = []
        while len(taken) < count:
            taken += (new := self.acquire())
            self.acknowledge("ACCEPT", *new)
            self.commit()
        return taken


class Admin(Actor):
    await_leaders: AwaitLeaders | None = None

    def nodes(self) -> dict[int, str]:
        return {int(node): address for node, address in self.call("nodes").items()}

    def topics(self) -> list[str]:
        return sorted(self.call("topics"))

    def create_topic(
        self,
        topic: str,
        count: int = 1,
        configs: dict[str, str] | None = None,
        *,
        replicas: int = 1,
        dry_run: bool = False,
    ) -> None:
        changes = configs or {}
        self.call(
            "create_topic",
            topic=topic,
            count=count,
            replicas=replicas,
            changes=changes,
            dry_run=dry_run,
        )
        if not dry_run:
            until(f"{topic} to be listed", lambda: topic in self.topics())
            if self.await_leaders:
                self.await_leaders(topic, count)

    def delete_topic(self, topic: str) -> None:
        self.call("delete_topic", topic=topic)
        until(f"{topic} to go", lambda: topic not in self.topics())

    def partitions(self, topic: str) -> list[Partition]:
        return [Partition(**partition) for partition in self.call("partitions", topic=topic)]

    def grow(self, topic: str, count: int) -> None:
        self.call("grow", topic=topic, count=count)
        until(f"{count} partitions", lambda: len(self.partitions(topic)) == count)
        if self.await_leaders:
            self.await_leaders(topic, count)

    def configs(self, topic: str) -> dict[str, str]:
        return dict(self.call("configs", topic=topic))

    def configure(self, topic: str, changes: dict[str, str | None]) -> None:
        """None returns a config to its default."""
        self.call("configure", topic=topic, changes=changes)

    def delete_records(self, before: Position) -> int:
        """Returns the partition's first offset."""
        return int(self.call("delete_records", positions=[before]))

    def groups(self) -> list[str]:
        return sorted(self.call("groups"))

    def group(self, group: str) -> Group:
        return Group(**self.call("group", group=group))

    def group_configs(self, group: str) -> dict[str, str]:
        return dict(self.call("configs", group=group))

    def configure_group(self, group: str, changes: dict[str, str]) -> None:
        self.call("configure", group=group, changes=changes)
        until("the group's configs", lambda: changes.items() <= self.group_configs(group).items())

    def group_offsets(self, group: str) -> list[Position]:
        return sorted(Position(**at) for at in self.call("group_offsets", group=group))


class Tools(Actor):
    """The programs behind Kafka's shell scripts. Only `kafka4` has them."""

    def run(self, main: str, arguments: str, text: str = "") -> str:
        """Gives it `text` to read, requires success, and returns its standard output."""
        name, words = f"org.apache.kafka.tools.{main}", shlex.split(arguments)
        outcome = self.call("main", name=name, words=words, input=text)
        assert outcome["status"] == 0, f"{main} {arguments}\n{outcome['output']}"
        return str(outcome["output"])


A = TypeVar("A", bound=Actor)


class KafkaClient:
    """One test's use of a driver against some brokers. Closes whatever the test opened."""

    def __init__(
        self,
        driver: Driver,
        bootstrap: str,
        config: Config | None = None,
        await_leaders: AwaitLeaders | None = None,
    ) -> None:
        self.name = driver.name
        self.is_java = driver.name != LIBRDKAFKA
        self._driver = driver
        self._config = {"bootstrap.servers": bootstrap, **(config or {})}
        self._await_leaders = await_leaders
        self._actors: list[Actor] = []

    def producer(self, config: Config | None = None) -> Producer:
        return self.open(Producer, "producer", config or {})

    def consumer(self, group: str, config: Config | None = None) -> Consumer:
        """It commits only when told to, and without a commit starts at the first offset."""
        defaults = {
            "group.id": group,
            "enable.auto.commit": "false",
            "auto.offset.reset": "earliest",
        }
        return self.open(Consumer, "consumer", {**defaults, **(config or {})})

    def transactor(self, name: str, config: Config | None = None) -> Producer:
        """A producer with that `transactional.id`, ready to begin."""
        return self.producer({"transactional.id": name, **(config or {})}).init_transactions()

    def share_consumer(self, group: str, topic: str, config: Config | None = None) -> ShareConsumer:
        """It must acknowledge each record before it polls again."""
        defaults = {
            "group.id": group,
            "share.acknowledgement.mode": "explicit",
            "fetch.max.wait.ms": 100,
        }
        member = self.open(ShareConsumer, "share", {**defaults, **(config or {})})
        member.call("subscribe", topic=topic)
        return member

    def admin(self) -> Admin:
        admin = self.open(Admin, "admin", {})
        admin.await_leaders = self._await_leaders
        return admin

    def read(self, topic: str, count: int, partitions: int = 1) -> list[Received]:
        """At least `count` records from the start of a topic, by partition and offset."""
        starts = [Position(topic, partition, 0) for partition in range(partitions)]
        received = self.consumer(f"readers-{next(_serials)}").assign(*starts).take(count)
        return sorted(received, key=lambda record: record.partition)

    def open(self, actor: type[A], kind: str, config: Config) -> A:
        opened = actor(self._driver, kind, {**self._config, **config})
        self._actors.append(opened)
        return opened

    def close(self) -> None:
        for actor in self._actors:
            actor.dismiss()


def settle(members: list[Consumer], partitions: int) -> list[list[int]]:
    """Polls the members until they hold equal shares of all the partitions, and returns those."""

    def shares() -> list[list[int]] | None:
        for member in members:
            member.poll()
        held = [member.assignment() for member in members]
        whole = sorted(itertools.chain(*held)) == list(range(partitions))
        return held if whole and len({len(share) for share in held}) == 1 else None

    return until(f"{len(members)} members to share {partitions} partitions", shares, pause=0)
