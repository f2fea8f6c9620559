"""Carries out the faults of one round, and heals them."""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from harness.network import Host, Network
from harness.process import spawn
from harness.replicas import MASTER_ID, Controlled
from harness.server import Broker, NameServer, Server
from soak.plan import Action, Fault, Role

S = TypeVar("S", bound=Server)


@dataclass(frozen=True)
class Injury:
    victims: list[Server]
    heal: Callable[[], object]

    def __str__(self) -> str:
        return " and ".join(victim.home.name for victim in self.victims)


class Nemesis:
    def __init__(self, cluster: Controlled, network: Network, clients: Host) -> None:
        self.master = cluster.master
        """The last one that it knows of."""
        self._cluster = cluster
        self._network = network
        self._clients = clients
        self._hurt: set[Server] = set()

    @property
    def sound_namesrvs(self) -> list[NameServer]:
        return [server for server in self._cluster.namesrvs if server not in self._hurt]

    def inflict(self, fault: Fault) -> Injury:
        if self._hurt and self.sound_namesrvs:
            self.master = self._cluster.routed(self.sound_namesrvs[0]).get(MASTER_ID, self.master)
        injury = self._strike(fault, self._victim(fault))
        self._hurt.update(injury.victims)
        return injury

    def _victim(self, fault: Fault) -> Server:
        if fault.role == Role.CONTROLLER:
            return self._pick(fault, self._cluster.namesrvs)
        signals = fault.action in (Action.KILL, Action.FREEZE, Action.TERMINATE)
        # Signals to a process that is already dead or frozen would prove nothing.
        if fault.role == Role.MASTER and not (signals and self.master in self._hurt):
            return self.master
        sound = [broker for broker in self._slaves if broker not in self._hurt]
        return self._pick(fault, sound or self._cluster.brokers)

    @property
    def _slaves(self) -> list[Broker]:
        return [broker for broker in self._cluster.brokers if broker != self.master]

    def _pick(self, fault: Fault, servers: list[S]) -> S:
        sound = [server for server in servers if server not in self._hurt] or servers
        return sound[fault.pick % len(sound)]

    def _strike(self, fault: Fault, victim: Server) -> Injury:
        cluster = self._cluster
        match fault.action:
            case Action.KILL:
                victim.kill()
                return Injury([victim], victim.launch)
            case Action.FREEZE:
                victim.signal(signal.SIGSTOP)
                return Injury([victim], lambda: victim.signal(signal.SIGCONT))
            case Action.TERMINATE:
                victim.signal(signal.SIGTERM)
                return Injury([victim], lambda: _restart(victim))
            case Action.ISOLATE:
                return self._isolate(fault, [victim])
            case Action.ISOLATE_WITH_CONTROLLER:
                return self._isolate(fault, [victim, self._pick(fault, cluster.namesrvs)])
            case Action.CUT_FROM_SLAVES:
                return self._cut([victim], [slave.host for slave in self._slaves])
            case Action.CUT_FROM_CONTROLLERS:
                return self._cut([victim], [namesrv.host for namesrv in cluster.namesrvs])
            case Action.HAND_OVER:
                arguments = cluster.handover_arguments(self._pick(fault, self._slaves))
                home = victim.home.with_name("operator")
                home.mkdir(exist_ok=True)
                # Amid other faults it may be refused, or be still at it when the next one comes.
                return Injury([victim], spawn([os.environ["RINGMQ_BIN"], *arguments], home).poll)

    def _isolate(self, fault: Fault, victims: list[Server]) -> Injury:
        others = [server.host for server in self._cluster.servers if server not in victims]
        if fault.cuts_clients and fault.role != Role.CONTROLLER:
            others.append(self._clients)
        return self._cut(victims, others)

    def _cut(self, victims: list[Server], others: list[Host]) -> Injury:
        cut = self._network.cut([victim.host for victim in victims], others)
        return Injury(victims, lambda: self._network.mend(cut))


def _restart(server: Server) -> None:
    server.await_clean_exit()
    server.launch()
