"""A job: a command for each of some nodes, started together.

Each member keeps its own result under the job's key, so the evidence shows who took part.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodeproof.engine.node import Node, digest
from nodeproof.hardware.base import Tool
from nodeproof.model.command import Command, Result, failed
from nodeproof.model.verdict import Level

_KEY = re.compile(
    r"(?P<job>[^:]+:(?P<stage>[^:]+):(?P<members>[0-9a-f]{12}))(?::(?P<role>\d+|hold(?:@end)?))?(@retry)?"
)
_NOT_SAVED = failed("not-run", "the saved run holds no result from it")


def key(library: str, stage: str, names: Sequence[str]) -> str:
    return f"{library}:{stage}:{digest(' '.join(names))}"


@dataclass(frozen=True)
class JobResult:
    stage: str
    nodes: tuple[str, ...]
    results: list[Result]
    """Of each command. Empty if the job was not started."""
    standby_ends: Mapping[str, Result] = field(default_factory=dict)

    @property
    def trouble(self) -> dict[str, str]:
        """The nodes on standby that could not be had, or that were lost or taken meanwhile."""
        # A standby that merely outlasted a launcher which hung takes nothing from that finding.
        harmless = ("", "timeout") if self.results and self.results[0].failure == "timeout" else ("",)
        return {name: end.cause for name, end in self.standby_ends.items() if end.failure not in harmless}


@dataclass(frozen=True)
class Job:
    library: str
    stage: str
    tool: str
    nodes: Sequence[Node]
    commands: Sequence[Command]
    """One for each node, or only the first node's if that is a launcher such as mpirun."""
    standby: tuple[Command, Command] | None = None
    """With a launcher: the load that keeps each other node idle and locked, and the read that finds it running."""

    def run(self) -> JobResult:
        names = tuple(node.name for node in self.nodes)
        own = key(self.library, self.stage, names)
        if self.standby is None:
            loads = [_load(self.tool, command, f"{own}:{number}") for number, command in enumerate(self.commands)]
            started = [node.request([load])[0] for node, load in zip(self.nodes, loads, strict=True)]
            results = [future.result() for future in started]
            for node, load in zip(self.nodes, loads, strict=True):
                node.forget([load.key])
            return JobResult(self.stage, names, results)
        wait, running = self.standby
        holds = {node.name: node.hold(_load("a collective", wait, f"{own}:hold"), running) for node in self.nodes[1:]}
        results = []
        try:
            if not any(hold.ready.result().failure for hold in holds.values()):
                results = [self.nodes[0].gather(_load(self.tool, self.commands[0], own))]
        finally:
            for hold in holds.values():
                hold.released.set()
        return JobResult(self.stage, names, results, {name: hold.ended.result() for name, hold in holds.items()})


def _load(name: str, command: Command, key: str) -> Tool[Result]:
    return Tool(name, lambda _: command, lambda result: result, when="load", level=Level.DEEP, key=key)


def recorded(nodes: Sequence[Node], library: str) -> dict[str, JobResult] | None:
    """In a saved run, the jobs that ran among these nodes, by key. None in any other run."""
    roles: dict[tuple[str, str, str], dict[str, dict[str, Result]]] = defaultdict(lambda: defaultdict(dict))
    for node in nodes:
        if (saved := node.recorded(f"{library}:")) is None:
            return None
        for name, result in sorted(saved.items()):  # A retry comes after its first try, and replaces it.
            if match := _KEY.fullmatch(name):
                roles[match["job"], match["stage"], match["members"]][match["role"] or ""][node.name] = result
    names, jobs = [node.name for node in nodes], {}
    for (job, stage, members), by_role in roles.items():
        ranked = sorted((int(role), *next(iter(own.items()))) for role, own in by_role.items() if role.isdigit())
        results = {name: result for _, name, result in ranked} or by_role[""]
        ends = by_role["hold"] | by_role["hold@end"]
        if whole := _members([*results, *ends], members, names):
            own = [results.get(name, _NOT_SAVED) for name in whole] if ranked else list(results.values())
            jobs[job] = JobResult(stage, whole, own, ends)
    return jobs


def _members(known: list[str], members: str, fleet: list[str]) -> tuple[str, ...]:
    """One of a pair has no result if the other refused, or if it was only launched on. The key tells which it was."""
    if len(known) > 1:
        return tuple(known)
    before = fleet.index(known[0]) - 1
    pairs = (pair for other in fleet[before:] + fleet[:before] for pair in ((*known, other), (other, *known)))
    return next((pair for pair in pairs if digest(" ".join(pair)) == members), ())
