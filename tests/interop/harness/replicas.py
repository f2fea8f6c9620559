"""Clusters whose brokers are all replicas of one: with fixed roles, or under a controller."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from harness.cluster import DEFAULT_TOPIC, Cluster
from harness.model import Queue
from harness.network import Host
from harness.process import TimedOut, until
from harness.remoting import Request, Response
from harness.server import RINGMQ, Broker, NameServer

BROKER_NAME = "replicated"
MASTER_ID = 0
ROUTE_TIMEOUT = 1.0


def report(broker: Broker) -> dict[str, Any]:
    """How a ringmq broker sees its group."""
    return dict(broker.call(Request.REPLICA_REPORT).json())


class Replicas(Cluster):
    def _join_brokers(self) -> None:
        for broker in self.brokers:
            broker.name = BROKER_NAME
            broker.config |= {
                "brokerName": BROKER_NAME,
                "haListenPort": broker.port + 1,
                "slaveReadEnable": "true",
            }

    def routed(self, namesrv: NameServer) -> dict[int, Broker]:
        """The replicas that a name server lists, by their ids. Empty if it does not answer."""
        try:
            with closing(namesrv.connect(ROUTE_TIMEOUT)) as connection:
                response = connection.call(Request.ROUTE, topic=DEFAULT_TOPIC)
        except OSError:
            return {}
        if response.code == Response.NO_TOPIC:
            return {}
        [data] = response.json()["brokerDatas"]
        brokers = {broker.address: broker for broker in self.brokers}
        return {int(number): brokers[address] for number, address in data["brokerAddrs"].items()}

    def routed_master(self, namesrvs: list[NameServer] | None = None) -> Broker | None:
        """The master, if these name servers, or all of them, agree on one."""
        masters = {self.routed(namesrv).get(MASTER_ID) for namesrv in namesrvs or self.namesrvs}
        return masters.pop() if len(masters) == 1 else None

    @property
    def master(self) -> Broker:
        return until("a master in the routes", self.routed_master)

    def flaw(self) -> str | None:
        """What keeps the group from being whole: every replica routed, linked and in sync."""
        master = self.routed_master()
        if not master:
            return "the name servers do not agree on a master"
        for namesrv in self.namesrvs:
            if missing := set(self.brokers) - set(self.routed(namesrv).values()):
                return f"{namesrv.home.name} does not list {missing.pop().home.name}"
        if master.product != RINGMQ:
            return None
        try:
            seen = report(master)
        except OSError as error:
            return f"{master.home.name} does not answer: {error}"
        in_sync = [copy for copy in seen["replicas"] if copy["is_linked"] and copy["is_in_sync"]]
        if seen["refusal"] or len(in_sync) != len(self.brokers) - 1:
            return f"{master.home.name} reports {seen}"
        return None

    def await_ready(self) -> None:
        try:
            until("every replica to be in sync", lambda: not self.flaw())
        except TimedOut as error:
            raise TimedOut(f"{error}: {self.flaw()}") from None

    def broker_of(self, queue: Queue) -> Broker:
        return self.master

    def create_topic(
        self, topic: str, queues: int, brokers: list[Broker] | None = None, attributes: str = ""
    ) -> list[Queue]:
        created = super().create_topic(topic, queues, brokers or [self.master], attributes)
        until(
            f"every name server to know {topic}",
            lambda: all(n.call(Request.ROUTE, topic=topic).code == 0 for n in self.namesrvs),
        )
        return created


class Pair(Replicas):
    """A master and its slave, in that order, which finds it through the name server."""

    def __init__(
        self, home: Path, namesrv: str, product: str, role: str, new_host: Callable[[], Host] = Host
    ) -> None:
        super().__init__(home, namesrv, [product, product], new_host=new_host)
        self._join_brokers()
        self.brokers[0].config["brokerRole"] = role
        self.brokers[1].config |= {"brokerRole": "SLAVE", "brokerId": 1}


class Controlled(Replicas):
    """Three name servers with controllers, and three brokers with different thread counts."""

    def __init__(self, home: Path, new_host: Callable[[], Host] = Host) -> None:
        super().__init__(home, RINGMQ, [RINGMQ] * 3, namesrvs=3, new_host=new_host)
        self._join_brokers()
        controllers = [f"{server.host.ip}:{server.port + 1}" for server in self.namesrvs]
        for n, namesrv in enumerate(self.namesrvs):
            namesrv.config |= {
                "enableControllerInNamesrv": "true",
                "controllerDLegerPeers": ";".join(f"n{i}-{c}" for i, c in enumerate(controllers)),
                "controllerDLegerSelfId": f"n{n}",
                "controllerStorePath": namesrv.home / "controller",
            }
        for n, broker in enumerate(self.brokers):
            broker.threads = n + 1
            broker.config |= {
                "enableControllerMode": "true",
                "controllerAddr": ";".join(controllers),
                "minInSyncReplicas": 2,
                "logCount": 2,
            }

    def handover_arguments(self, to: Broker) -> list[str]:
        return [
            "cluster",
            "handover",
            BROKER_NAME,
            "--to",
            to.address,
            "-n",
            self.namesrv_addresses,
        ]
