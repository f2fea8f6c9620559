"""Random kills, freezes and partitions of a replicated cluster, under stock Java clients."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness.network import obstacle
from soak.history import check
from soak.plan import plan
from soak.runs import random_faults, too_early
from soak.summary import summary


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="run soak", description=__doc__)
    parser.add_argument("--faults", type=_count, default=200, help="default: 200")
    parser.add_argument("--seed", type=int, help="repeats a run's faults, though not its timing")
    parser.add_argument("--keep", action="store_true", help="keep logs and stores after a success")
    parser.add_argument(
        "--too-early",
        action="store_true",
        help="instead, fail over an ASYNC_MASTER, to see the checker find what that loses",
    )
    options = parser.parse_args()
    if not os.access(binary := os.environ.get("RINGMQ_BIN", ""), os.X_OK):
        sys.exit(f"no ringmq at {binary!r}: run `cargo build` or set RINGMQ_BIN")
    if reason := obstacle():
        sys.exit(reason)

    seed = random.randrange(1 << 32) if options.seed is None else options.seed
    home = Path(tempfile.mkdtemp(prefix="ringmq-soak-"))
    print(f"seed {seed}; logs and stores: {home}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keep = True
    started = time.monotonic()
    try:
        if options.too_early:
            outcome = too_early(home)
        else:
            outcome = random_faults(home, plan(seed, options.faults))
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
