"""A driver: a process that wraps one stock client and holds no expectations of its own.

It reads requests, `{"id", "op", "actor", ...}`, one JSON object to a line, and runs them
concurrently. Each gets one line back: `{"id", "result"}` or `{"id", "error": {"code", "text"}}`.
`open` and `close` manage actors (producers and consumers), `deliveries` drains the messages that
push consumers and check-backs have received, and every other operation goes to the named actor.
"""

import itertools
import json
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.model import ClientError
from harness.process import PATIENCE, ROOT, java, kafka_java, spawn

JAVA = ("java4", "java5")
STOCK = (*JAVA, "go")
BINARY_CODEC = ("java4-binary", "java5-binary")
GRPC = "grpc"
KAFKA_JAVA = ("kafka4", "kafka2")
LIBRDKAFKA = "librdkafka"
KAFKA_CLIENTS = (*KAFKA_JAVA, LIBRDKAFKA)


def _command(name: str, home: Path, quick: bool) -> list[str]:
    if name == "go":
        return [str(ROOT / "target/go-driver")]
    if name == GRPC:
        return [*java(home, "grpc/sdk"), "interop.Driver"]
    if name in KAFKA_JAVA:
        return [*kafka_java(home, name), "interop.Driver"]
    if name == LIBRDKAFKA:
        return [sys.executable, str(ROOT / "kafka/librdkafka.py")]
    if name.endswith("-tools"):
        (home / "conf").mkdir()
        # mqadmin 4.9 does nothing without it.
        (home / "conf/logback_tools.xml").write_text("<configuration/>")
        return [*java(home, "tools", name.removesuffix("-tools")), "interop.Tools"]
    command = java(home, "java", name.removesuffix("-binary"))
    if name in BINARY_CODEC:
        command.append("-Drocketmq.serialize.type=ROCKETMQ")
    if quick:
        command.append("-Drocketmq.client.rebalance.waitInterval=1000")
        # Out of step with the rebalances: a renewal that races one keeps a queue locked for 60 s.
        command.append("-Drocketmq.client.rebalance.lockInterval=5300")
    return [*command, "interop.Driver"]


class Driver:
    def __init__(
        self,
        name: str,
        home: Path,
        *,
        quick: bool = False,
        properties: dict[str, str] | None = None,
    ) -> None:
        """`quick` actors poll routes and rebalance every second. `properties` are for a JVM."""
        self.name = name
        self.quick = quick
        self._home = home
        self._ids = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._writing = threading.Lock()
        home.mkdir()
        program, *arguments = _command(name, home, quick)
        defined = [f"-D{key}={value}" for key, value in (properties or {}).items()]
        self._process = spawn([program, *defined, *arguments], home, piped=True)
        threading.Thread(target=self._read_replies, daemon=True).start()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def call(self, op: str, **arguments: Any) -> Any:
        return self.begin(op, **arguments).result(2 * PATIENCE)

    def begin(self, op: str, **arguments: Any) -> Future[Any]:
        assert self._process.stdin
        reply: Future[Any] = Future()
        with self._writing:
            request_id = next(self._ids)
            self._pending[request_id] = reply
            line = json.dumps({"id": request_id, "op": op, **arguments}, default=vars)
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()
        return reply

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Stops all of its clients, as a long pause or a cut cable would."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _read_replies(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            reply = json.loads(line)
            waiting = self._pending.pop(reply["id"])
            if error := reply.get("error"):
                waiting.set_exception(ClientError(**error))
            else:
                waiting.set_result(reply.get("result"))
        for waiting in list(self._pending.values()):
            waiting.set_exception(RuntimeError(f"the driver exited; see {self._home}"))
