"""Child processes that cannot outlive the suite, and waiting with a deadline."""

import functools
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pytest

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 60.0
"""Seconds. Only a failing test waits this long."""

T = TypeVar("T")


class TimedOut(AssertionError):
    """What `until` waited for did not happen."""


def spawn(command: list[str], home: Path, *, piped: bool = False) -> subprocess.Popen[bytes]:
    """Runs a command whose files all land in `home`, and its output in `home/output.log`.

    Call this from the main thread: the kernel kills the child when the calling thread ends.
    """
    with (home / "output.log").open("ab") as log:
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *command],
            cwd=home,
            env=os.environ | {"HOME": str(home), "ROCKETMQ_HOME": str(home)},
            stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
            stdout=subprocess.PIPE if piped else log,
            stderr=log,
        )


def attempt(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs the command line as an operator would."""
    command = [os.environ["RINGMQ_BIN"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)


def ringmq(*arguments: object) -> str:
    """The same, and requires success."""
    done = attempt(*arguments)
    assert done.returncode == 0, done
    return done.stdout


def installed(program: str) -> str:
    """The path of a Debian package's program. Without it the test is skipped, or fails in CI."""
    if path := shutil.which(program):
        return path
    reason = f"{program} is not installed"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@functools.cache
def _classpath(*module: str) -> str:
    return subprocess.check_output([ROOT / "maven-classpath", *module], text=True).strip()


def java(home: Path, *module: str) -> list[str]:
    """The start of a command line for a JVM that starts quickly and writes only under `home`."""
    return [
        "java",
        "-Xmx1g",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:-BytecodeVerificationRemote",
        "-XX:-PrintWarnings",
        f"-Duser.home={home}",
        f"-Djava.io.tmpdir={home}",
        "-cp",
        _classpath(*module),
    ]


def kafka_java(home: Path, client: str = "kafka4") -> list[str]:
    """The same with one of Kafka's clients. The default also has its broker and tools."""
    logging = ("defaultLogLevel=warn", "showDateTime=true", "dateTimeFormat=HH:mm:ss.SSS")
    return [*java(home, "kafka/java", client), *(f"-Dorg.slf4j.simpleLogger.{x}" for x in logging)]


def now() -> int:
    """Milliseconds, on the clock that brokers and drivers stamp messages with."""
    return time.time_ns() // 1_000_000


def until(
    what: str, check: Callable[[], T | None], timeout: float = PATIENCE, pause: float = 0.05
) -> T:
    """Polls `check` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimedOut(f"waited {timeout:.0f} s for {what}")
        time.sleep(pause)
    return result
