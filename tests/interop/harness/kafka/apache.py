"""Apache Kafka: one node on loopback, with a listener for each way of connecting."""

import subprocess
from contextlib import closing
from pathlib import Path

from harness.kafka.model import Error
from harness.kafka.security import MECHANISMS, Certificates, login_module
from harness.kafka.wire import Probe
from harness.process import PATIENCE, kafka_java, spawn, until
from harness.security import ROOT_USER, secret_of
from harness.server import free_port

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_CLUSTER_ID = "cmluZ21xLWludGVyb3AtMQ"


class ApacheKafka:
    def __init__(self, home: Path, certificates: Certificates) -> None:
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in (*PROTOCOLS, "CONTROLLER")}
        home.mkdir()
        file = home / "server.properties"
        config = self._config(home) | _security(home, certificates)
        file.write_text("".join(f"{key}={value}\n" for key, value in config.items()))
        login = f"[name={ROOT_USER},password={secret_of(ROOT_USER)}]"
        users = [f"--add-scram={mechanism}={login}" for mechanism in MECHANISMS[1:]]
        formatting = ["kafka.tools.StorageTool", "format", "-c", str(file), "-t", _CLUSTER_ID]
        status = spawn([*kafka_java(home), *formatting, *users], home).wait(PATIENCE)
        assert status == 0, f"cannot format Kafka's store; see {home}"
        announce = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        command = [*kafka_java(home), announce, "kafka.Kafka", str(file)]
        self._process: subprocess.Popen[bytes] = spawn(command, home)

        def started() -> bool:
            assert self._process.poll() is None, f"Kafka exited at start; see {home}"
            return "Kafka Server started" in (home / "output.log").read_text(errors="replace")

        until("Kafka to start", started, 2 * PATIENCE)

    def await_leaders(self, topic: str, partitions: int) -> None:
        """It lists a partition a moment before it leads it, and a retry then reorders sends."""

        def led() -> bool:
            found = probe.fetch(topic, dict.fromkeys(range(partitions), 0)).partitions
            return [it.error for it in found.values()] == [Error.NONE] * partitions

        with closing(Probe(self.addresses["PLAINTEXT"])) as probe:
            until(f"the leaders of {topic}", led, pause=0.01)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _config(self, home: Path) -> dict[str, object]:
        listeners = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        protocols = ",".join(f"{name}:{name}" for name in PROTOCOLS)
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "log.dirs": home / "store",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "share.coordinator.state.topic.num.partitions": 1,
            "group.share.max.record.lock.duration.ms": 120_000,
            # Some tests send records with times long past.
            "log.retention.ms": -1,
            # The rest only save time.
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.initial.task.delay.ms": 0,
            "log.retention.check.interval.ms": 200,
            "group.initial.rebalance.delay.ms": 0,
            "group.consumer.heartbeat.interval.ms": 200,
            "group.consumer.min.heartbeat.interval.ms": 200,
            "group.consumer.assignment.interval.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "group.share.heartbeat.interval.ms": 200,
            "group.share.min.heartbeat.interval.ms": 200,
            "group.share.assignment.interval.ms": 0,
            "group.share.min.record.lock.duration.ms": 1000,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
        }


def _security(home: Path, certificates: Certificates) -> dict[str, object]:
    identity = home / "identity.pem"
    identity.write_text(certificates.key.read_text() + certificates.certificate.read_text())
    config: dict[str, object] = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": identity,
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
    }
    for listener in ("sasl_plaintext", "sasl_ssl"):
        for mechanism in MECHANISMS:
            key = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
            config[key] = f'{login_module(mechanism)} user_{ROOT_USER}="{secret_of(ROOT_USER)}";'
    return config
