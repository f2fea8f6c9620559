"""Random kills, freezes and partitions of a replicated cluster, or crashes of a lone broker, under
stock Java clients."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import disk, network
from soak.flaws import FLAWS, flawed
from soak.history import check
from soak.kafka import KafkaWorkload
from soak.plan import plan
from soak.rocketmq import RocketMqWorkload
from soak.runs import Protocol, archived, crashes, random_faults, too_early
from soak.summary import summary
from soak.transactions import TransactionWorkload

_PROTOCOLS: dict[str, Protocol] = {
    "rocketmq": RocketMqWorkload,
    "kafka": KafkaWorkload,
    "transactions": TransactionWorkload,
}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="run soak", description=__doc__)
    parser.add_argument("--faults", type=_count, help="default: 200, or 1 with --flaw")
    parser.add_argument("--seed", type=int, help="repeats a run's faults, though not its timing")
    parser.add_argument("--keep", action="store_true", help="keep logs and stores after a success")
    parser.add_argument("--protocol", choices=_PROTOCOLS, default="rocketmq")
    parser.add_argument("--archive", action="store_true", help="move messages to the archive")
    parser.add_argument(
        "--lone", choices=("kill", "power-cut"), help="instead, do this to one broker"
    )
    parser.add_argument(
        "--too-early",
        action="store_true",
        help="see the checker find a loss: fail over an ASYNC_MASTER under RocketMQ's clients, or"
        " with --lone power-cut never sync",
    )
    parser.add_argument(
        "--async-flush",
        action="store_true",
        help="with transactions and --lone power-cut: the broker syncs only what they make it sync",
    )
    parser.add_argument(
        "--flaw",
        choices=FLAWS,
        help="with transactions: see the checker catch a lone broker to which a proxy gives this",
    )
    options = parser.parse_args()
    power, protocol = options.lone == "power-cut", _PROTOCOLS[options.protocol]
    transactional = options.protocol == "transactions"
    if options.async_flush and not (transactional and power):
        parser.error("--async-flush needs --protocol transactions and --lone power-cut")
    if options.flaw and not transactional:
        parser.error("--flaw needs --protocol transactions")
    if options.too_early and transactional:
        parser.error("with transactions, --flaw takes the place of --too-early")
    options.faults = options.faults or (1 if options.flaw else 200)
    if options.flaw:
        options.lone, protocol = options.lone or "kill", flawed(options.flaw)
    if options.archive:
        protocol = archived(protocol)
    if options.too_early and not power and (options.lone or options.protocol != "rocketmq"):
        parser.error("with these options, --too-early needs --lone power-cut")
    if not os.access(binary := os.environ.get("RINGMQ_BIN", ""), os.X_OK):
        sys.exit(f"no ringmq at {binary!r}: run `cargo build` or set RINGMQ_BIN")
    if reason := (disk.obstacle() if power else None if options.lone else network.obstacle()):
        sys.exit(reason)

    seed = random.randrange(1 << 32) if options.seed is None else options.seed
    home = Path(tempfile.mkdtemp(prefix="ringmq-soak-"))
    print(f"seed {seed}; logs and stores: {home}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keep = True
    started = time.monotonic()
    try:
        if options.lone:
            synced = not (options.too_early or options.async_flush)
            outcome = crashes(home, seed, options.faults, protocol, power=power, synced=synced)
        elif options.too_early:
            outcome = too_early(home)
        else:
            outcome = random_faults(home, plan(seed, options.faults), protocol)
        violations = check(outcome.history)
        print(f"\nSeed {seed}, {time.monotonic() - started:.0f} s")
        print(summary(outcome, violations))
        keep = options.keep or bool(violations)
        return 1 if violations else 0
    except KeyboardInterrupt:
        keep = options.keep
        return 128 + signal.SIGINT
    finally:
        if keep:
            print(f"logs and stores are kept in {home}")
        else:
            shutil.rmtree(home)


if __name__ == "__main__":
    sys.exit(main())
