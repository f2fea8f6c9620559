"""What a run came to, as text."""

import statistics
from collections import Counter, defaultdict

from soak.history import End, Rule, Step, Violation
from soak.plan import Action
from soak.runs import Outcome

_EXAMPLES = 5


def summary(outcome: Outcome, violations: list[Violation]) -> str:
    history = outcome.history
    lines = [
        f"{outcome.faults} faults in {len(history.interludes)} rounds, of which"
        f" {history.failovers} ended with another master or a restart",
        f"{len(history.attempted):,} sent, {len(history.acknowledged):,} acknowledged,"
        f" {len(history.consumed):,} consumed",
    ]
    if steps := Counter(it.step for commits in history.commits.values() for it in commits):
        lines.append("commits: " + ", ".join(f"{steps[step]:,} {step.value}" for step in Step))
    if ends := Counter(it.end for it in history.transactions.values()):
        lines.append("transactions: " + ", ".join(f"{ends[end]:,} {end.value}" for end in End))
    for name, entries in history.final.items():
        served = len(history.served[name])
        lines.append(f"{name} holds {len(entries):,}, and showed {served:,} along the way")
    if outcome.failover_seconds:
        lines += ["", "Seconds until a new master is in the routes and takes a send:"]
        lines.append(f"{'fault on the master':28}{'count':>6}{'median':>8}{'worst':>8}")
    for action in Action:
        if seconds := outcome.failover_seconds.get(action):
            median, worst = statistics.median(seconds), max(seconds)
            lines.append(f"{action.value:28}{len(seconds):6}{median:8.2f}{worst:8.2f}")

    details: defaultdict[Rule, list[str]] = defaultdict(list)
    for rule, detail in violations:
        details[rule].append(detail)
    lines.append("")
    for rule, found in details.items():
        lines.append(f"VIOLATION, {len(found):,} times: {rule.value}")
        lines += [f"  {detail}" for detail in found[:_EXAMPLES]]
    return "\n".join(lines if violations else [*lines, "No violations."])
