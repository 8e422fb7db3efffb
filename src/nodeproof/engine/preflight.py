"""Before any test: what stands in the way of each node's checks, and how long they should take."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nodeproof.engine.node import Node
from nodeproof.engine.runner import Runner
from nodeproof.engine.sources import Machines, Simulation
from nodeproof.hardware import occupancy
from nodeproof.hardware.base import Tool
from nodeproof.hardware.preflight import unmet
from nodeproof.model.command import Need
from nodeproof.model.errors import Untested
from nodeproof.model.plan import Lack, Plan
from nodeproof.model.record import Test

_READ_SECONDS = 5


def run(runner: Runner, tests: Sequence[tuple[Test, Sequence[Tool[Any]]]], plan: Plan) -> None:
    """Adds what it finds to the plan. All nodes are asked at once."""
    if not isinstance(runner.settings.source, Machines | Simulation):
        return
    by_node: dict[str, list[tuple[Test, Sequence[Tool[Any]]]]] = defaultdict(list)
    for test, tools in tests:
        by_node[test.node].append((test, tools))
    jobs = occupancy.slurm_jobs(runner.settings.own_job)
    for survey in [_Survey(runner.node(name), own, jobs) for name, own in by_node.items()]:
        survey.add_to(plan)


class _Survey:
    def __init__(self, node: Node, tests: Sequence[tuple[Test, Sequence[Tool[Any]]]], jobs: Tool[list[str]]) -> None:
        tools = {tool.evidence_key: tool for _, used in tests for tool in used}
        commands = {key: node.command(tool) for key, tool in tools.items()}
        loads = [commands[key] for key, tool in tools.items() if tool.when == "load"]
        self._node, self._jobs = node, jobs if loads else None
        self._seconds = _READ_SECONDS + sum(command.seconds or command.timeout for command in loads)
        self._needed_by: dict[str, list[Test]] = defaultdict(list)
        needs: dict[str, Need] = {}
        for test, used in tests:
            for need in (need for tool in used for need in commands[tool.evidence_key].needs):
                needs[need.what] = need
                self._needed_by[need.what].append(test)
        # A runner asks only its own nodes for their own checks, and the first asks all of them for the cluster's.
        key = "preflight" if any(not test.cluster for test, _ in tests) else "preflight-cluster"
        self._needs = unmet(list(needs.values()), key) if needs else None
        node.request([tool for tool in (self._needs, self._jobs) if tool])

    def add_to(self, plan: Plan) -> None:
        node, found = self._node, []
        if node.host.unreachable:
            return
        plan.seconds = max(plan.seconds, self._seconds)
        try:
            for need in node.gather(self._needs) if self._needs else ():
                plan.lacks.append(Lack(node.name, need, tuple(self._needed_by[need.what])))
            if self._jobs and (running := [*node.host.target.occupants, *node.gather(self._jobs)]):
                found.append(f"busy, so it gets no load: {', '.join(running)}")
        except Untested as error:
            found.append(str(error))
        if found:
            plan.obstacles[node.name] = found
