"""Which node a failed collective is due to. Pairs run in rounds, and a fault must follow a node to be its own."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from nodeproof.model.trial import Trial

ROUNDS = 3
_SMALL_FLEET = 10
"""Below this, every node runs in every round: one round gives too few figures to tell what is usual."""

Pair = tuple[str, str]
RunRound = Callable[[int, list[Pair]], list[Trial]]
"""Runs disjoint pairs at once, given the round's number."""
State = Literal["cleared", "lagging", "erratic", "unproven", "blamed", "with-group"]


@dataclass(frozen=True)
class Standing:
    """What the rounds show of one node.

    `lagging`: always behind its peers, but within the margin. `erratic`: it passed, but also failed with a partner
    that passed too. `unproven`: it neither passed nor failed with two proven partners. `with-group`: it would be
    `blamed`, but so would most of its group.
    """

    state: State
    trials: list[Trial]
    telling: list[Trial]
    """Those with a proven partner."""

    @property
    def busbw(self) -> float | None:
        figures = [trial.busbw for trial in self.telling if trial.ran]
        return fmean(figures) if figures else None

    @property
    def fault(self) -> str:
        """The worst that happened with a proven partner, or with any if it had none."""
        endings = {trial.ending for trial in self.telling or self.trials}
        return next((ending for ending in ("wrong", "hung", "broke", "set-up") if ending in endings), "slow")

    @property
    def usable(self) -> bool:
        return self.state in ("cleared", "lagging") or (self.state == "erratic" and self.fault != "wrong")


@dataclass(frozen=True)
class Blame:
    standings: dict[str, Standing]
    trials: list[Trial]
    usual: float
    """The bus bandwidth of a healthy pair. 0 if no pair ran well."""
    least: float
    """What a pair must reach not to be slow."""


def investigate(
    nodes: Sequence[str], run: RunRound, *, margin: float, floor: float = 0, group_of: Mapping[str, str] | None = None
) -> Blame:
    """`nodes` are like nodes. One is slow when it is `margin`, a share, below the usual pair.

    A pair under the `floor` proves nobody. The floor blames nobody either: only the comparison with peers does.
    """
    groups = {node: (group_of or {}).get(node, "") for node in nodes}
    ordered = sorted(nodes, key=groups.__getitem__)
    seen = _Evidence(ordered, [], margin, floor)
    for number in range(1, ROUNDS + 1):
        if pairs := _pairs(seen, groups):
            seen = _Evidence(ordered, seen.trials + run(number, pairs), margin, floor)
    standings = {node: seen.standing(node) for node in nodes}
    _spare_marginal(standings, seen)
    _spare_groups(standings, groups)
    return Blame(standings, seen.trials, seen.usual, seen.least)


class _Evidence:
    """The trials so far. A node is proven by one trial that comes within half the margin of the usual pair."""

    def __init__(self, nodes: list[str], trials: list[Trial], margin: float, floor: float) -> None:
        self.nodes, self.trials, self.margin = nodes, trials, margin
        self.of: dict[str, list[Trial]] = {node: [] for node in nodes}
        for trial in trials:
            for node in trial.nodes:
                self.of[node].append(trial)
        self.healthy = _healthy([trial for trial in trials if trial.ran and trial.busbw >= floor], margin)
        self.usual = fmean(trial.busbw for trial in self.healthy) if self.healthy else 0.0
        self.slow = self.usual * (1 - margin)
        self.least = max(floor, self.slow)
        proof = max(floor, self.usual * (1 - margin / 2))
        self.proven = {node for trial in trials if trial.ran and trial.busbw >= proof for node in trial.nodes}

    def met(self, node: str) -> set[str]:
        return {trial.partner(node) for trial in self.of[node]}

    def telling(self, node: str) -> list[Trial]:
        """A partner that passed only narrowly cannot witness slowness, but it can witness a hang."""
        return [
            trial
            for trial in self.of[node]
            if trial.partner(node) in self.proven or (not trial.ran and self.passed(trial.partner(node)))
        ]

    def passed(self, node: str) -> bool:
        return any(trial.ran and trial.busbw >= self.least for trial in self.of[node])

    def standing(self, node: str) -> Standing:
        standing = Standing("unproven", self.of[node], self.telling(node))
        faults = [trial for trial in standing.telling if not trial.ran]
        if node in self.proven:
            erratic = any(trial.ending != "set-up" for trial in faults)
            return replace(standing, state="erratic" if erratic else "cleared")
        if not standing.telling and self.passed(node):
            return replace(standing, state="cleared")
        busbw = standing.busbw
        if busbw is not None and busbw >= self.least and not faults:
            return replace(standing, state="lagging" if len(standing.telling) > 1 else "cleared")
        if self.passed(node) and faults and (busbw is None or busbw >= self.least):
            return replace(standing, state="erratic" if standing.fault != "set-up" else "cleared")
        slow = busbw is not None and busbw < self.slow
        against = [t for t in standing.telling if t.ending != "set-up" and (slow or not t.ran)]
        return replace(standing, state="blamed") if len(against) >= 2 else standing


def _healthy(trials: list[Trial], margin: float) -> list[Trial]:
    """Those near the upper quartile of the nodes' best figures, which a slow majority does not drag down."""
    best: dict[str, float] = {}
    for trial in sorted(trials, key=lambda trial: trial.busbw):
        best |= dict.fromkeys(trial.nodes, trial.busbw)
    if not best:
        return []
    anchor = sorted(best.values())[math.ceil(0.75 * (len(best) - 1))]
    near = [trial for trial in trials if trial.busbw >= anchor * (1 - margin)]
    # Among a few nodes, the slowest would otherwise lower the figure that it is held against.
    slowest = min(best, key=best.__getitem__)
    return [trial for trial in near if slowest not in trial.nodes] or near


def _pairs(seen: _Evidence, groups: Mapping[str, str]) -> list[Pair]:
    """Each suspect with a proven node that it has not met, and the suspects left over with each other."""
    suspects = [node for node in seen.nodes if node not in seen.proven]
    suspects.sort(key=lambda node: (seen.passed(node), len(seen.telling(node)), len(seen.of[node])))
    free = [node for node in seen.nodes if node in seen.proven]
    free.sort(key=lambda node: sum(not trial.ran for trial in seen.of[node]))
    pairs, waiting = [], []
    for suspect in suspects:
        met = seen.met(suspect)
        tried = {groups[node] for node in met}
        strangers = [node for node in free if node not in met]
        if not strangers:
            waiting.append(suspect)
            continue
        # Within its group no uplink is in the way. Failing that, no one group supplies both witnesses.
        partner = min(strangers, key=lambda node: 0 if groups[node] == groups[suspect] else 1 + (groups[node] in tried))
        free.remove(partner)
        pairs.append((partner, suspect))
    if len(seen.nodes) < _SMALL_FLEET:
        waiting += free
    while waiting:
        node = waiting.pop(0)
        met = seen.met(node)
        if stranger := next((other for other in waiting if other not in met), None):
            waiting.remove(stranger)
            pairs.append((node, stranger))
    return pairs


def _spare_marginal(standings: dict[str, Standing], seen: _Evidence) -> None:
    """With few healthy pairs, one lucky figure makes the rest look slow. So each further culprit needs more."""
    blamed = [node for node, standing in standings.items() if standing.state == "blamed"]
    blamed.sort(key=lambda node: (standings[node].fault == "slow", standings[node].busbw or 0))
    for node in blamed[1:]:
        standing = standings[node]
        witnesses = sum(node not in trial.nodes for trial in seen.healthy)
        line = seen.usual * (1 - seen.margin * (1 + 0.5 / max(witnesses, 1)))
        if standing.fault == "slow" and (standing.busbw or 0) >= line:
            standings[node] = replace(standing, state="unproven")


def _spare_groups(standings: dict[str, Standing], groups: Mapping[str, str]) -> None:
    """A bad switch follows each of its nodes to any partner."""
    sizes = Counter(groups.values())
    blamed = [node for node, standing in standings.items() if standing.state == "blamed" and groups[node]]
    counts = Counter(groups[node] for node in blamed)
    for node in blamed:
        if counts[groups[node]] >= 2 and counts[groups[node]] * 2 > sizes[groups[node]]:
            standings[node] = replace(standings[node], state="with-group")
