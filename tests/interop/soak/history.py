"""What clients saw during a run, and the checker that judges it. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Entry(NamedTuple):
    """A claim that a place holds a message. No two messages have the same body."""

    queue: int
    offset: int
    body: str

    def __str__(self) -> str:
        return f"{self.body[:24].rstrip('.')!r} at offset {self.offset} of queue {self.queue}"


@dataclass(frozen=True)
class Interlude:
    """The time before a round of faults, since the one before was healed."""

    acknowledged: int
    consumed: int


class Step(Enum):
    ACKNOWLEDGED = "acknowledged"
    UNANSWERED = "unanswered"
    READ = "read"


class Commit(NamedTuple):
    """A commit of a queue's offset, or a reading of it. No two commits are alike."""

    step: Step
    value: str | None
    """None for a reading that found no commit."""


@dataclass
class History:
    attempted: set[str] = field(default_factory=set)
    """Every body that was handed to a client. Without SEND_OK it may be stored or not."""
    acknowledged: list[Entry] = field(default_factory=list)
    consumed: list[Entry] = field(default_factory=list)
    """By the stock consumer."""
    served: dict[str, list[Entry]] = field(default_factory=dict)
    """By each replica, to a reader that followed it throughout."""
    final: dict[str, list[Entry]] = field(default_factory=dict)
    """What each replica held at the end, in the order of each queue."""
    idempotent: list[list[str]] = field(default_factory=list)
    """Each has the bodies that an idempotent producer was handed for one queue, in order."""
    commits: dict[int, list[Commit]] = field(default_factory=dict)
    """For each queue, what a group's only client did, one step after the other."""
    interludes: list[Interlude] = field(default_factory=list)
    failovers: int = 0
    """A lone broker's restarts count too."""
    breakdown: str | None = None
    """Why the run could not go on: the group did not recover, or a process died by itself."""


class Rule(Enum):
    LOST = "an acknowledged message is not where its answer said"
    UNCONSUMED = "an acknowledged message was never consumed"
    AMBIGUOUS = "a queue offset names two messages"
    VANISHED = "a message that was read has disappeared"
    INVENTED = "a message was never sent"
    DOUBLED = "an idempotent producer's message is stored twice"
    REORDERED = "an idempotent producer's messages are stored out of order"
    COMMIT_LOST = "an acknowledged commit is not what is read back"
    GAP = "a replica's queue skips or repeats an offset"
    DIVERGED = "the replicas end at different offsets"
    BREAKDOWN = "the group did not recover"
    VACUOUS = "the run proves nothing"


class Violation(NamedTuple):
    rule: Rule
    detail: str


def check(history: History) -> list[Violation]:
    checks = (
        _durability,
        _consumption,
        _identity,
        _idempotence,
        _commits,
        _completeness,
        _liveness,
    )
    return [violation for each in checks for violation in each(history)]


def _readings(history: History) -> dict[str, list[Entry]]:
    served = {f"a reader of {name}": entries for name, entries in history.served.items()}
    return {"the consumer": history.consumed} | served


def _durability(history: History) -> Iterator[Violation]:
    for replica, entries in history.final.items():
        held = set(entries)
        for entry in history.acknowledged:
            if entry not in held:
                yield Violation(Rule.LOST, f"{replica} lacks {entry}")
        for reader, read in _readings(history).items():
            for entry in read:
                if entry not in held:
                    yield Violation(Rule.VANISHED, f"{replica} lacks {entry}, which {reader} got")


def _consumption(history: History) -> Iterator[Violation]:
    if history.breakdown:
        return  # The consumer had no chance to finish.
    consumed = set(history.consumed)
    for entry in history.acknowledged:
        if entry not in consumed:
            yield Violation(Rule.UNCONSUMED, str(entry))


def _identity(history: History) -> Iterator[Violation]:
    finals = {f"the end state of {name}": entries for name, entries in history.final.items()}
    witnesses = {"an answer": history.acknowledged} | _readings(history) | finals
    first: dict[tuple[int, int], tuple[str, Entry]] = {}
    for witness, entries in witnesses.items():
        for entry in entries:
            if entry.body not in history.attempted:
                yield Violation(Rule.INVENTED, f"{witness} has {entry}")
            other, known = first.setdefault((entry.queue, entry.offset), (witness, entry))
            if known != entry:
                yield Violation(Rule.AMBIGUOUS, f"{other} has {known}, {witness} has {entry}")


def _idempotence(history: History) -> Iterator[Violation]:
    turns = {
        body: (lane, turn)
        for lane, bodies in enumerate(history.idempotent)
        for turn, body in enumerate(bodies)
    }
    for replica, entries in history.final.items():
        first: dict[str, Entry] = {}
        latest: dict[int, Entry] = {}
        for entry in (entry for entry in entries if entry.body in turns):
            if (known := first.setdefault(entry.body, entry)) != entry:
                yield Violation(Rule.DOUBLED, f"{replica} has {known}, and at {entry.offset}")
                continue
            lane, _ = turns[entry.body]
            if lane in latest and turns[latest[lane].body] > turns[entry.body]:
                yield Violation(Rule.REORDERED, f"{replica} has {latest[lane]} and then {entry}")
            latest[lane] = entry


def _commits(history: History) -> Iterator[Violation]:
    for queue, steps in history.commits.items():
        current: str | None = None
        # Each may take effect once, at any later time.
        unanswered: set[str | None] = set()
        for step, value in steps:
            if step == Step.UNANSWERED:
                unanswered.add(value)
                continue
            if step == Step.READ and value != current and value not in unanswered:
                yield Violation(Rule.COMMIT_LOST, f"queue {queue} has {value}, not {current}")
            unanswered.discard(value)
            current = value
        if not history.breakdown and not any(it.step == Step.READ and it.value for it in steps):
            yield Violation(Rule.VACUOUS, f"no commit of queue {queue} was read back")


def _completeness(history: History) -> Iterator[Violation]:
    ends: dict[str, dict[int, int]] = {}
    for replica, entries in history.final.items():
        following: defaultdict[int, int] = defaultdict(int)
        for entry in entries:
            if entry.offset != following[entry.queue]:
                yield Violation(Rule.GAP, f"{replica} has {entry}, not {following[entry.queue]}")
            following[entry.queue] = entry.offset + 1
        ends[replica] = dict(following)
    if len({frozenset(end.items()) for end in ends.values()}) > 1:
        yield Violation(Rule.DIVERGED, str(ends))


def _liveness(history: History) -> Iterator[Violation]:
    if history.breakdown:
        yield Violation(Rule.BREAKDOWN, history.breakdown)
        return
    if not history.final:
        yield Violation(Rule.VACUOUS, "no replica was read")
    if not history.failovers:
        yield Violation(Rule.VACUOUS, "the master never changed")
    if not history.interludes:
        yield Violation(Rule.VACUOUS, "there was no fault")
    for number, interlude in enumerate(history.interludes, 1):
        if not (interlude.acknowledged and interlude.consumed):
            yield Violation(Rule.VACUOUS, f"before round {number}: {interlude}")
