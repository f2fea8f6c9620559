"""The runs: random faults under a controller, crashes of a lone broker, and early answers."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness.cluster import Cluster
from harness.disk import LoopDisk
from harness.network import Host, Network
from harness.process import ringmq, until
from harness.replicas import Controlled, Pair, report
from harness.server import RINGMQ
from soak import probe
from soak.history import History
from soak.nemesis import Injury, Nemesis
from soak.plan import Action, Fault, Round
from soak.rocketmq import RocketMqWorkload
from soak.workload import Workload

_PROBE_PAUSE = 0.02
Protocol = Callable[[Path, Cluster], Workload]

_SHORT_SEGMENTS = {
    "fileReservedTime": "2s",
    "deleteWhen": "*",
    "cleanResourceInterval": "500",
    "mappedFileSizeCommitLog": "16MiB",
}


def archived(protocol: Protocol) -> Protocol:
    """The same workload, whose messages move to each replica's archive within seconds."""

    def workload(home: Path, cluster: Cluster) -> Workload:
        for broker in cluster.brokers:
            broker.config |= _SHORT_SEGMENTS
        made = protocol(home, cluster)
        cluster.create_topic(probe.TOPIC, probe.QUEUES, attributes="+retention.ms=-1")
        return made

    return workload


@dataclass
class Outcome:
    history: History
    faults: int = 0
    failover_seconds: defaultdict[Action, list[float]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """From a lone fault on the master until another is in the routes and has taken a send."""


@contextmanager
def _working(home: Path, cluster: Cluster, clients: Host, protocol: Protocol) -> Iterator[Workload]:
    """Runs a cluster under the workload, with the caller on the clients' host."""
    with ExitStack() as stack:
        stack.enter_context(clients.entered())
        for server in cluster.servers:
            stack.callback(server.kill)
        workload = stack.enter_context(closing(protocol(home, cluster)))
        workload.start()
        try:
            yield workload
            _recover(cluster)
            workload.await_progress()
            workload.finish()
            for server in cluster.servers:
                assert "panicked" not in server.output(), f"{server.home.name} has panicked"
        except (AssertionError, OSError) as error:
            workload.history.breakdown = str(error)


def _recover(cluster: Cluster) -> None:
    def dead() -> list[str]:
        return [server.home.name for server in cluster.servers if not server.running]

    try:
        cluster.await_ready()
    finally:
        assert not dead(), f"exited without a fault: {', '.join(dead())}"


def random_faults(
    home: Path, rounds: list[Round], protocol: Protocol = RocketMqWorkload
) -> Outcome:
    with closing(Network()) as network:
        cluster = Controlled(home, network.add_host)
        clients = network.add_host()
        with _working(home, cluster, clients, protocol) as workload:
            outcome = Outcome(workload.history)
            for each in rounds:
                outcome.history.interludes.append(workload.await_progress())
                nemesis = Nemesis(cluster, network, clients)
                master = nemesis.master
                if each.awaits_failover:
                    _fail_over(each.faults[0], nemesis, cluster, workload, outcome)
                else:
                    _overlap(each.faults, nemesis, outcome)
                healed = time.monotonic()
                _recover(cluster)
                leader = cluster.master
                outcome.history.failovers += leader != master
                _say(
                    f"  whole after {time.monotonic() - healed:.2f} s: {leader.home.name} leads in"
                    f" epoch {report(leader)['epoch']};"
                    f" {len(outcome.history.acknowledged):,} acknowledged"
                )
        return outcome


def _inflict(fault: Fault, nemesis: Nemesis, outcome: Outcome) -> Injury:
    injury = nemesis.inflict(fault)
    outcome.faults += 1
    _say(f"{outcome.faults}. {fault} ({injury})")
    return injury


def _fail_over(
    fault: Fault, nemesis: Nemesis, cluster: Controlled, workload: Workload, outcome: Outcome
) -> None:
    def replaced() -> bool:
        master = cluster.routed_master(nemesis.sound_namesrvs)
        return master is not None and master != nemesis.master and workload.takes_a_send(master)

    started = time.monotonic()
    injury = _inflict(fault, nemesis, outcome)
    until(f"a new master after {fault}", replaced, pause=_PROBE_PAUSE)
    seconds = time.monotonic() - started
    outcome.failover_seconds[fault.action].append(seconds)
    _say(f"  new master after {seconds:.2f} s")
    time.sleep(fault.duration)
    injury.heal()


def _overlap(faults: tuple[Fault, ...], nemesis: Nemesis, outcome: Outcome) -> None:
    moments = [
        (at, fault) for fault in faults for at in (fault.start, fault.start + fault.duration)
    ]
    injuries: dict[Fault, Injury] = {}
    started = time.monotonic()
    for at, fault in sorted(moments, key=lambda moment: moment[0]):
        time.sleep(max(0, started + at - time.monotonic()))
        if fault in injuries:
            injuries[fault].heal()
            _say(f"  healed {fault}")
        else:
            injuries[fault] = _inflict(fault, nemesis, outcome)


def crashes(
    home: Path, seed: int, count: int, protocol: Protocol, *, power: bool, synced: bool = True
) -> Outcome:
    """Kills a lone broker, and with `power` also drops what its disk has not synced."""
    dice = random.Random(seed)
    cluster = Cluster(home, RINGMQ, [RINGMQ])
    [broker] = cluster.brokers
    with ExitStack() as stack:
        disk = stack.enter_context(closing(LoopDisk(home / "disk"))) if power else None
        if disk:
            broker.config["storePathRootDir"] = disk.path / "store"
        if not synced:
            broker.config |= {"flushDiskType": "ASYNC_FLUSH", "flushIntervalCommitLog": "1h"}
        workload = stack.enter_context(_working(home, cluster, Host(), protocol))
        outcome = Outcome(workload.history)
        for _ in range(count):
            outcome.history.interludes.append(workload.await_progress())
            time.sleep(dice.uniform(0, 1.5))
            if disk:
                # A sync that races with the shutdown can report success for what is lost.
                broker.pause()
                disk.cut_power()
            broker.kill()
            if disk:
                disk.remount()
            outcome.faults += 1
            outcome.history.failovers += 1
            fault = "power cut" if power else "kill -9"
            _say(f"{outcome.faults}. {fault}; {len(outcome.history.acknowledged):,} acknowledged")
            broker.threads = dice.randint(1, 3)
            cluster.start()
    return outcome


def too_early(home: Path) -> Outcome:
    """An ASYNC_MASTER acknowledges what its slave cannot get, and then the slave replaces it."""
    with closing(Network()) as network:
        cluster = Pair(home, RINGMQ, RINGMQ, "ASYNC_MASTER", network.add_host)
        master, slave = cluster.brokers
        with _working(home, cluster, network.add_host(), RocketMqWorkload) as workload:
            history = workload.history
            history.interludes.append(workload.await_progress())
            cut = network.cut([master.host], [slave.host])
            # The consumer may be behind, so wait until it has a message from after the cut.
            before = set(history.attempted)
            until(
                "a message that only the master has to be acknowledged and consumed",
                lambda: any(
                    entry.body not in before
                    for entry in set(history.acknowledged) & set(history.consumed)
                ),
            )
            master.kill()
            # The cut stays for now: the dead master's kernel would still deliver its backlog.
            until(
                "the slave to miss its master",
                lambda: not (report(slave)["source"] or {}).get("is_linked"),
            )
            ringmq("cluster", "promote", slave.address)
            until("the slave to lead", lambda: cluster.routed_master() == slave)
            history.failovers += 1
            workload.await_progress()
            network.mend(cut)
            master.launch()
        return Outcome(workload.history, faults=2)


def _say(line: str) -> None:
    """In UTC, like the servers' logs."""
    now = time.time()
    print(
        f"{time.strftime('%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03} {line}", flush=True
    )
