"""One process's share of the nodes: their sessions, discovery and preflight."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from typing import Any

from nodeproof.engine.coordinator import Coordinator
from nodeproof.engine.node import Node
from nodeproof.engine.sampling import Watched
from nodeproof.engine.saved_files import SavedFiles
from nodeproof.engine.session import Session
from nodeproof.engine.settings import Settings
from nodeproof.engine.sources import SavedRun
from nodeproof.hardware import occupancy, preflight
from nodeproof.hardware.base import Host, Tool
from nodeproof.hardware.host import identity
from nodeproof.model.command import Result
from nodeproof.model.errors import Untested
from nodeproof.model.identity import Identity
from nodeproof.model.plan import Plan
from nodeproof.model.target import Target
from nodeproof.transport.base import Context

_READ_SECONDS = 5
_CLOSE_SECONDS = 60
"""For the nodes to confirm that their jobs have ended."""


class Runner:
    def __init__(self, settings: Settings, coordinator: Coordinator, share: int, shares: int) -> None:
        self.settings = settings
        self.coordinator = coordinator
        self.share = share
        self.hosts: dict[str, Host] = {}
        """The whole fleet."""
        self.own = settings.targets[share::shares]
        self.context = Context(settings.run_id)
        self._stack = contextlib.ExitStack()
        self._connect = self._stack.enter_context(settings.source.open(self.context, shares))
        self._sessions: dict[str, Session] = {}
        self._nodes: dict[str, Node] = {}
        coordinator.halted().add_done_callback(lambda _: self.context.halt.set())

    def discover(self) -> None:
        seen: dict[str, Identity | str] = {target.name: Identity() for target in self.own}
        if not isinstance(self.settings.source, SavedFiles):
            for name, future in [(target.name, self._session(target).discover()) for target in self.own]:
                seen[name] = self._identity(future)
        self.hosts = {host.name: host for host in self.coordinator.discovered(self.share, seen).result()}
        # Another runner may be the one that they answered, such as a dead worker whose share this now is.
        self.context.answered.update(name for name, host in self.hosts.items() if not host.unreachable)

    def node(self, name: str) -> Node:
        if name not in self._nodes:
            source = self.settings.source
            known = source.files[name].facts if isinstance(source, SavedFiles) else {}
            self._nodes[name] = Node(self.hosts[name], self._session(self.hosts[name].target), known)
        return self._nodes[name]

    def preflight(self, tools: Mapping[str, Sequence[Tool[Any]]], plan: Plan) -> None:
        """Adds to the plan what stands in the way of each node's tools, and how long they should take."""
        if isinstance(self.settings.source, SavedFiles | SavedRun | Watched):
            return
        jobs, asked = occupancy.slurm_jobs(self.settings.own_job), []
        for name, wanted in tools.items():
            node = self.node(name)
            commands = [node.command(tool) for tool in wanted]
            loads = [command for tool, command in zip(wanted, commands, strict=True) if tool.when == "load"]
            needs = preflight.unmet(list({need.what: need for c in commands for need in c.needs}.values()))
            node.request([needs, jobs] if loads else [needs])
            asked.append((node, needs, bool(loads)))
            seconds = _READ_SECONDS + sum(command.seconds or command.timeout for command in loads)
            plan.seconds = max(plan.seconds, 0 if node.host.unreachable else seconds)
        for node, needs, loaded in asked:
            try:
                found = [f"missing {need.what}: {need.fix}" for need in node.gather(needs)]
                if loaded and (running := [*node.host.target.occupants, *node.gather(jobs)]):
                    found.append(f"busy, so it gets no load: {', '.join(running)}")
            except Untested as error:
                found = [str(error)]
            if found:
                plan.obstacles[node.name] = found

    def close(self) -> None:
        """Stops whatever still runs."""
        self.context.halt.set()
        for session in self._sessions.values():
            session.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for session in self._sessions.values():
            session.join(max(0, deadline - time.monotonic()))
        self._stack.close()
        self.coordinator.flush()

    def _session(self, target: Target) -> Session:
        if target.name not in self._sessions:
            self._sessions[target.name] = Session(target.name, self._connect(target), self.coordinator, self.settings)
        return self._sessions[target.name]

    def _identity(self, future: Future[Result]) -> Identity | str:
        while not self.context.halt.is_set():
            try:
                return identity.parse(future.result(0.25))
            except FutureTimeout:
                continue
            except Untested as error:
                return str(error)
        return "not reached: the run was stopped"
