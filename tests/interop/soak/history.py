"""What clients saw during a run, and the checker that judges it. No I/O."""

from collections import Counter, defaultdict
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


class End(Enum):
    COMMITTED = "committed"
    ABORTED = "aborted"
    """Its commit was never asked for, whatever became of its abort."""
    UNKNOWN = "unknown"


@dataclass
class Transaction:
    producer: str
    """Its transactional id. A producer that copies has a group of the same name."""
    end: End = End.ABORTED
    bodies: list[str] = field(default_factory=list)
    stored: list[Entry] = field(default_factory=list)
    """Where the answers to its sends put them."""
    sources: dict[str, str] = field(default_factory=dict)
    """For each of its bodies that is a copy, the body that was read."""


class Mark(NamedTuple):
    """A group's offset, as sent in a transaction or as read back."""

    offset: int
    transaction: str
    """Its name, which is the offset's metadata. Empty for a reading that found no offset."""
    was_read: bool = False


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
    transactions: dict[str, Transaction] = field(default_factory=dict)
    """By name. Their records are in `acknowledged` only once their commit is."""
    polled: dict[str, list[Entry]] = field(default_factory=dict)
    """By each `read_committed` consumer that went through every queue once."""
    marks: dict[tuple[str, int], list[Mark]] = field(default_factory=dict)
    """For each group and queue, in order. No transaction is open during a reading."""
    epilogue: set[str] = field(default_factory=set)
    """The bodies that were sent after the copiers had stopped."""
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
    ABORTED_READ = "a record or an offset of an aborted transaction was read"
    LOST_WRITE = "a committed transaction is lost"
    TORN = "only part of a transaction took effect"
    DUPLICATE = "a transaction's record is stored twice, or was copied twice"
    SKIPPED = "a committed record was passed over"
    CONSUMER_REWOUND = "a consumer's offset went back"
    GROUP_REWOUND = "a group's offset went back"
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
        _isolation,
        _atomicity,
        _exactly_once,
        _polls,
        _marks,
        _completeness,
        _liveness,
        _variety,
    )
    return [violation for each in checks for violation in each(history)]


def _readings(history: History) -> dict[str, list[Entry]]:
    served = {f"a reader of {name}": entries for name, entries in history.served.items()}
    return {"the consumer": history.consumed} | history.polled | served


def _witnesses(history: History) -> dict[str, list[Entry]]:
    finals = {f"the end state of {name}": entries for name, entries in history.final.items()}
    return _readings(history) | finals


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
    witnesses = {"an answer": history.acknowledged} | _witnesses(history)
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


def _sightings(history: History) -> Iterator[tuple[str, str]]:
    """Each time that a transaction showed: its name, and who saw what."""
    owners = {body: name for name, it in history.transactions.items() for body in it.bodies}
    for witness, entries in _witnesses(history).items():
        for entry in entries:
            if entry.body in owners:
                yield owners[entry.body], f"{witness} has {entry}"
    for it in history.transactions.values():
        for body in it.sources.values():
            if body in owners:
                yield owners[body], f"{it.producer} got {body.rstrip('.')!r}"
    for (group, queue), marks in history.marks.items():
        for mark in marks:
            if mark.was_read and mark.transaction in history.transactions:
                yield mark.transaction, f"{group} had offset {mark.offset} of queue {queue}"


def _effective(history: History) -> set[str]:
    """The transactions that were committed, by their answers or by what was seen of them."""
    answered = {name for name, it in history.transactions.items() if it.end == End.COMMITTED}
    seen = {name for name, _ in _sightings(history)}
    return answered | {name for name in seen if history.transactions[name].end == End.UNKNOWN}


def _isolation(history: History) -> Iterator[Violation]:
    for name, sighting in _sightings(history):
        if history.transactions[name].end == End.ABORTED:
            yield Violation(Rule.ABORTED_READ, f"{sighting}, of {name}")


def _atomicity(history: History) -> Iterator[Violation]:
    effective = _effective(history)
    for replica, entries in history.final.items():
        held = {entry.body for entry in entries}
        for name, it in history.transactions.items():
            missing = sum(body not in held for body in it.bodies)
            if missing and name in effective:
                lost = missing == len(it.bodies) and it.end == End.COMMITTED
                detail = f"{replica} lacks {missing} of the {len(it.bodies)} records of {name}"
                yield Violation(Rule.LOST_WRITE if lost else Rule.TORN, detail)


def _exactly_once(history: History) -> Iterator[Violation]:
    transactions = history.transactions.values()
    bodies = {body for it in transactions for body in it.bodies}
    copies = {copy: (it.producer, of) for it in transactions for copy, of in it.sources.items()}
    copiers = {copier for copier, _ in copies.values()}
    for replica, entries in history.final.items():
        held = Counter(entry.body for entry in entries)
        for body, count in held.items():
            if count > 1 and body in bodies:
                yield Violation(Rule.DUPLICATE, f"{replica} has {count} of {body.rstrip('.')!r}")
        made = Counter(copies[body] for body in held if body in copies)
        for entry in entries:
            if entry.body in copies or entry.body in history.epilogue:
                continue
            for copier in copiers:
                if (count := made[copier, entry.body]) != 1:
                    detail = f"{replica} has {count} copies by {copier} of {entry}"
                    yield Violation(Rule.DUPLICATE if count else Rule.SKIPPED, detail)


def _polls(history: History) -> Iterator[Violation]:
    held = {entry for entries in history.final.values() for entry in entries}
    for reader, entries in (history.polled | history.served).items():
        latest: dict[int, int] = {}
        for entry in entries:
            if entry.offset <= latest.get(entry.queue, -1):
                detail = f"{reader} got {entry} after offset {latest[entry.queue]}"
                yield Violation(Rule.CONSUMER_REWOUND, detail)
            latest[entry.queue] = entry.offset
        for entry in sorted(held.difference(entries)) if history.transactions else ():
            # A replica's reader may be stopped before the end.
            if reader in history.polled or entry.offset < latest.get(entry.queue, -1):
                yield Violation(Rule.SKIPPED, f"{reader} never got {entry}")


def _marks(history: History) -> Iterator[Violation]:
    effective = _effective(history)
    for (group, queue), marks in history.marks.items():
        reached = 0
        for offset, transaction, was_read in marks:
            if was_read and offset < reached:
                detail = f"{group} had offset {offset} of queue {queue}, after {reached}"
                yield Violation(Rule.GROUP_REWOUND, detail)
            if was_read or transaction in effective:
                reached = offset


def _completeness(history: History) -> Iterator[Violation]:
    ends: dict[str, dict[int, int]] = {}
    for replica, entries in history.final.items():
        following: defaultdict[int, int] = defaultdict(int)
        for entry in entries:
            skipped = entry.offset - following[entry.queue]
            # Markers and aborted records take offsets.
            if skipped < 0 or (skipped and not history.transactions):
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


def _variety(history: History) -> Iterator[Violation]:
    if history.breakdown or not history.transactions:
        return
    transactions = history.transactions.values()
    committed = [it for it in transactions if it.end == End.COMMITTED]
    needs = {
        "a commit across queues": any(len({e.queue for e in it.stored}) > 1 for it in committed),
        "an abort of stored records": any(
            it.stored for it in transactions if it.end == End.ABORTED
        ),
        "a committed copy": any(it.sources for it in committed),
        "an offset that was read back": any(
            mark.was_read and mark.transaction for marks in history.marks.values() for mark in marks
        ),
        "a read_committed consumer": any(history.polled.values()),
    }
    for need, met in needs.items():
        if not met:
            yield Violation(Rule.VACUOUS, f"it lacks {need}")
