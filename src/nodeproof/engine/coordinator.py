"""The controller's side of a run. It keeps the evidence and the outcomes, and holds the barriers.

Each runner, in an xdist worker or in this process, owns one share of the nodes and calls these methods. They
return at once; a question that must wait for the other runners returns a future.
"""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, Protocol, TypeVar

from msgspec.structs import replace

from nodeproof.engine import retest
from nodeproof.engine.evidence import IDENTITY, Evidence
from nodeproof.engine.sampling import Watched
from nodeproof.engine.saved_files import SavedFiles
from nodeproof.engine.settings import Settings
from nodeproof.fleet import profiles, stand_ins
from nodeproof.fleet.judge import judge
from nodeproof.hardware.base import HARDWARE, Host
from nodeproof.hardware.host import identity
from nodeproof.model.command import Command, Result
from nodeproof.model.finding import Finding
from nodeproof.model.identity import Identity
from nodeproof.model.plan import Plan
from nodeproof.model.record import Outcome, Test
from nodeproof.model.secrets import redacted
from nodeproof.model.verdict import Verdict

Answer = TypeVar("Answer")


class Observer(Protocol):
    def stage(self, node: str, stage: str) -> None: ...

    def planned(self, hosts: list[Host], plan: Plan) -> None: ...

    def finished(self, outcome: Outcome) -> None: ...


def answered(value: Answer) -> Future[Answer]:
    future: Future[Answer] = Future()
    future.set_result(value)
    return future


class _Barrier(Generic[Answer]):
    def __init__(self, shares: int, decide: Callable[[], Answer]) -> None:
        self._awaited = set(range(shares))
        self._decide = decide
        self.future: Future[Answer] = Future()

    def arrive(self, share: int) -> Future[Answer]:
        self._awaited.discard(share)
        if not self._awaited:
            self.open()
        return self.future

    def open(self) -> None:
        if not self.future.done():
            try:
                self.future.set_result(self._decide())
            except Exception as error:
                self.future.set_exception(error)


class Coordinator:
    def __init__(self, settings: Settings, shares: int, evidence: Evidence | None, observer: Observer) -> None:
        self._settings = settings
        self._evidence = evidence
        self._observer = observer
        self._lock = threading.RLock()
        self._seen: dict[str, Identity | str] = {}
        self._plans: dict[int, Plan] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._running: dict[int, Test] = {}
        self._boots: dict[str, str] = {}
        self._failures = 0
        self._roster = _Barrier(shares, self._describe)
        self._go = _Barrier(shares, self._announce)
        self._cluster = _Barrier(shares, self._accepted)
        self._halt: Future[str] = Future()
        self.plan = Plan()
        self.jobs: dict[tuple[str, str], Command] = {}
        """The jobs that may still be on a node, by node and key."""
        self.load_seconds: dict[str, float] = defaultdict(float)
        self.fault = ""
        """An error of our own that ended the run."""

    # What runners ask.

    def discovered(self, share: int, seen: dict[str, Identity | str]) -> Future[list[Host]]:
        """Answers with the whole fleet."""
        with self._lock:
            for name, found in seen.items():
                # A resumed run keeps what it knew of a node that does not answer now.
                known = self._evidence.get(name, IDENTITY) if self._evidence and isinstance(found, str) else None
                self._seen[name] = identity.parse(known) if known and known.stdout.endswith("end=yes\n") else found
            return self._roster.arrive(share)

    def planned(self, share: int, plan: Plan) -> Future[bool]:
        """Answers whether to run the tests."""
        with self._lock:
            self._plans.setdefault(share, plan)
            return self._go.arrive(share)

    def judged(self) -> Future[dict[str, Verdict]]:
        """The tests that have an outcome, for a runner that takes over from a dead one."""
        with self._lock:
            return answered({test: outcome.verdict for test, outcome in self._outcomes.items()})

    def saved(self, node: str, keys: list[str]) -> Future[list[Result | None]]:
        with self._lock:
            results = [self._evidence.get(node, key) if self._evidence else None for key in keys]
            if boots := [result.boot_id for result in results if result and result.boot_id]:
                self._boots[node] = boots[-1]
            return answered(results)

    def barrier(self, share: int) -> Future[list[str]]:
        """Answers, once every node has had its own checks, with the nodes still accepted."""
        with self._lock:
            return self._cluster.arrive(share)

    def halted(self) -> Future[str]:
        return self._halt

    # What runners tell.

    def stage(self, node: str, stage: str) -> None:
        self._observer.stage(node, stage)

    def record(self, node: str, key: str, result: Result) -> None:
        with self._lock:
            borrowed = node in self._settings.inherited.carried and self._cluster.future.done()
            if result.boot_id and not borrowed:
                self._boots[node] = result.boot_id
            try:
                if self._evidence:
                    kept = redacted(result, "stdout", "stderr", "command", "cause")
                    self._evidence.add(node, key, kept, cluster=self._cluster.future.done())
            except OSError as error:
                self.fail(f"cannot save evidence: {error}")

    def record_read(self, node: str, key: str, result: Result) -> None:
        """As `record`, for a result that could be had again."""
        self.record(node, key, result)

    def flush(self) -> None:
        """Nothing itself. A worker's channel sends with it whatever it has held back."""

    def job_started(self, node: str, command: Command) -> None:
        with self._lock:
            self.jobs[node, command.key] = command
            try:
                if self._evidence and not self._cluster.future.done():
                    self._evidence.load_begins(node)
            except OSError as error:
                self.fail(f"cannot save evidence: {error}")

    def loaded(self, node: str, seconds: float) -> None:
        with self._lock:
            self.load_seconds[node] += seconds

    def job_removed(self, node: str, key: str) -> None:
        with self._lock:
            self.jobs.pop((node, key), None)

    def began(self, share: int, test: Test) -> None:
        self._running[share] = test

    def finished(self, outcome: Outcome) -> None:
        outcome = redacted(
            outcome,
            "findings",
            "metrics",
            "versions",
            "sections",
            "properties",
            "reason",
            "untested",
            "traits",
            "rounds",
            "location",
        )
        with self._lock:
            self._outcomes[outcome.test.id] = outcome
            self._observer.finished(outcome)
            self._failures += not outcome.verdict.accepted
            if 0 < self._settings.max_failures <= self._failures:
                self.halt(f"the run was stopped at failure number {self._failures}")

    def halt(self, reason: str) -> None:
        """End the run early. Every runner stops its jobs."""
        with self._lock:
            if not self._halt.done():
                self._halt.set_result(reason)
            for barrier in (self._roster, self._go, self._cluster):
                barrier.open()

    def fail(self, error: str) -> None:
        self.fault = self.fault or error
        self.halt("the run was stopped by an error of nodeproof's own")

    # For the controller itself.

    @property
    def stopped(self) -> str:
        return self._halt.result() if self._halt.done() else ""

    @property
    def hosts(self) -> list[Host]:
        with self._lock:
            self._roster.open()
            return self._roster.future.result()

    def runner_died(self, share: int) -> None:
        """The test that it was running is not tried again: it may be what killed it."""
        with self._lock:
            test = self._running.pop(share, None)
            if test and test.id not in self._outcomes:
                self.finished(_unfinished(test, "the worker died while it ran this check"))

    def abandon(self, share: int) -> None:
        """Nobody will finish this share, so the others must not wait for it."""
        with self._lock:
            for barrier in (self._roster, self._go, self._cluster):
                barrier.arrive(share)

    def outcomes(self) -> list[Outcome]:
        """One for every test that was planned, and those that a retest carries over."""
        with self._lock:
            why = f"not finished: {self.stopped or 'its worker was lost'}"
            outcomes = [self._outcomes.get(test.id) or _unfinished(test, why) for test in self.plan.tests]
            if outcomes and 0 not in self._plans:  # The first share has the cluster checks, so nobody has had those.
                outcomes.append(_unfinished(Test("nodeproof::cluster", "cluster", cluster=True), why))
            everyone = tuple(target.name for target in self._settings.targets)
            for gap in self.plan.skipped_files:
                test = Test(f"nodeproof::{gap.check}", gap.check)
                outcomes.append(
                    Outcome(test=test, status="skipped", reason=gap.reason, untested=(gap.reason,), covers=everyone)
                )
            return sorted(retest.merged(outcomes, self._settings.inherited), key=lambda outcome: outcome.test.cluster)

    def hosts_as_left(self) -> list[Host]:
        """A node that crashed under load has another boot id than it was discovered with."""
        with self._lock:
            return [
                replace(host, identity=replace(host.identity, boot_id=self._boots.get(host.name, "")))
                for host in self.hosts
            ]

    def _describe(self) -> list[Host]:
        settings = self._settings
        unseen = f"not reached: {self.stopped or 'its worker was lost'}"
        seen = {target.name: self._seen.get(target.name, unseen) for target in settings.targets}
        for target in settings.targets:
            if target.standing and isinstance(seen[target.name], str):
                seen[target.name] = f"{seen[target.name]} ({target.standing})"
        hosts = profiles.describe(settings.targets, seen, settings.layers, settings.instance_type)
        earlier = {
            stamp: profiles.describe(settings.targets, seen, layers, settings.instance_type)
            for stamp, layers in settings.earlier_layers.items()
        }
        required = {id(host.thresholds): host.thresholds for host in hosts}
        insisted = {key: stand_ins.required(thresholds, settings.required) for key, thresholds in required.items()}
        partners = _partners(hosts)
        hosts = [
            replace(
                host,
                required=insisted[id(host.thresholds)],
                partner=partners.get(host.name),
                earlier={stamp: described[number] for stamp, described in earlier.items()},
            )
            for number, host in enumerate(hosts)
        ]
        if settings.ec2_status:
            hosts = [replace(h, hardware=h.hardware | {"ec2"}) if h.identity.instance_id else h for h in hosts]
        if isinstance(settings.source, Watched):
            hosts = [replace(host, watched=True) for host in hosts]
        if isinstance(settings.source, SavedFiles):
            # Files are not a fleet: none is compared with another.
            hosts = [replace(h, from_file=True, hardware=frozenset(HARDWARE), kind=h.name) for h in hosts]
        return hosts

    def _announce(self) -> bool:
        plans = [plan for _, plan in sorted(self._plans.items())]
        self.plan = Plan(
            tests=[test for plan in plans for test in plan.tests],
            deselected=sum(plan.deselected for plan in plans),
            errors=list(dict.fromkeys(error for plan in plans for error in plan.errors)),
            left_out=list(dict.fromkeys(gap for plan in plans for gap in plan.left_out)),
            skipped_files=list(dict.fromkeys(gap for plan in plans for gap in plan.skipped_files)),
            lacks=[lack for plan in plans for lack in plan.lacks],
            obstacles={node: found for plan in plans for node, found in plan.obstacles.items()},
            seconds=max((plan.seconds for plan in plans), default=0),
        )
        if self.stopped or self.plan.errors or not self.plan.tests:
            return False
        stand_ins.foresee({host.name: host for host in self.hosts}, self.plan)
        self._observer.planned(self.hosts, self.plan)
        return not self._settings.preflight_only

    def _accepted(self) -> list[str]:
        if self.stopped:
            return []
        pending = [test for test in self.plan.tests if test.id not in self._outcomes]
        outcomes = list(self._outcomes.values())
        judgement = judge(self.hosts, outcomes, final=False, day=self._settings.day, pending=pending)
        accepted = {node.name for node in judgement.nodes if node.verdict.accepted}
        return retest.with_partners([host for host in self.hosts if host.name in accepted], self._settings.inherited)


def _partners(hosts: list[Host]) -> dict[str, Identity]:
    """For each node, the next like one that answers."""
    alike: dict[str, list[Host]] = defaultdict(list)
    for host in hosts:
        if not host.unreachable:
            alike[host.kind].append(host)
    rings = (ring for ring in alike.values() if len(ring) > 1)
    return {host.name: ring[(number + 1) % len(ring)].identity for ring in rings for number, host in enumerate(ring)}


def _unfinished(test: Test, message: str) -> Outcome:
    finding = Finding(
        check=test.check, verdict=Verdict.INCONCLUSIVE, code="untested.unfinished", kind="untested", message=message
    )
    return Outcome(test=test, status="unfinished", reason=message, findings=(finding,))
