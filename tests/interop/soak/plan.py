"""The faults of a run, as a function of its seed. Victims are roles, filled when the time comes."""

import random
from dataclasses import dataclass
from enum import Enum


class Action(Enum):
    KILL = "kill -9"
    FREEZE = "freeze"
    TERMINATE = "SIGTERM"
    ISOLATE = "isolate"
    ISOLATE_WITH_CONTROLLER = "isolate with a controller"
    CUT_FROM_SLAVES = "cut from the slaves"
    CUT_FROM_CONTROLLERS = "cut from the controllers"
    HAND_OVER = "hand over"


class Role(Enum):
    MASTER = "master"
    SLAVE = "slave"
    CONTROLLER = "controller"


@dataclass(frozen=True)
class Fault:
    action: Action
    role: Role
    pick: int
    """Chooses among the servers that would do."""
    cuts_clients: bool
    """An isolated broker loses its clients too."""
    start: float
    """Seconds into its round."""
    duration: float

    def __str__(self) -> str:
        return f"{self.action.value}: {self.role.value}"


@dataclass(frozen=True)
class Round:
    """Starts with a whole group, and ends with everything healed."""

    faults: tuple[Fault, ...]
    awaits_failover: bool = False
    """It has one fault, on the master, whose duration counts from when another has taken over."""


_DECK = [
    *[(action, Role.MASTER) for action in Action] * 2,
    *[(action, Role.MASTER) for action in (Action.KILL, Action.FREEZE, Action.ISOLATE)],
    *[
        (action, role)
        for action in (Action.KILL, Action.FREEZE, Action.TERMINATE, Action.ISOLATE)
        for role in (Role.SLAVE, Role.CONTROLLER)
    ],
    (Action.ISOLATE_WITH_CONTROLLER, Role.SLAVE),
]
_OPENING = (Action.KILL, Action.FREEZE, Action.ISOLATE)
"""Done to the master first, so that even a short run has each sort of failover."""
_OVERLAPPING = 0.2
_BRIEF = 0.15
"""The share of faults on the master that end at a random time, often during the election."""
_LONGEST = 3.5
"""Seconds. Well past the timeouts, so that a fault may end before, at or after them."""


def plan(seed: int, faults: int) -> list[Round]:
    dice = random.Random(seed)
    deck: list[tuple[Action, Role]] = []

    def fault(action: Action, role: Role, start: float, longest: float) -> Fault:
        pick, cuts_clients = dice.randrange(6), dice.random() < 0.3
        return Fault(action, role, pick, cuts_clients, start, dice.uniform(0, longest))

    def draw() -> tuple[Action, Role]:
        if not deck:
            deck.extend(dice.sample(_DECK, len(_DECK)))
        return deck.pop()

    def failover(action: Action) -> Round:
        return Round((fault(action, Role.MASTER, 0, 1.0),), awaits_failover=True)

    rounds = [failover(action) for action in _OPENING[:faults]]
    while (left := faults - sum(len(each.faults) for each in rounds)) > 0:
        action, role = draw()
        if left > 1 and dice.random() < _OVERLAPPING:
            overlapping = [fault(action, role, 0, 1.5 * _LONGEST)]
            for _ in range(min(left - 1, dice.choice((1, 1, 2)))):
                last = overlapping[-1]
                start = last.start + dice.uniform(0, last.duration)
                overlapping.append(fault(*draw(), start, _LONGEST))
            rounds.append(Round(tuple(overlapping)))
        elif role == Role.MASTER and dice.random() >= _BRIEF:
            rounds.append(failover(action))
        else:
            rounds.append(Round((fault(action, role, 0, _LONGEST),)))
    return rounds
