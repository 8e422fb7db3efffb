"""One call of the prolog: the checks, within the budget, and what follows from them."""

import time
from functools import partial

from msgspec.structs import replace

from nodeproof.model.errors import ServiceError, Untested
from nodeproof.model.identity import Identity
from nodeproof.model.record import NodeRecord
from nodeproof.model.text import counted, one_line
from nodeproof.model.verdict import Verdict
from nodeproof.prolog import child, gpus, passes
from nodeproof.prolog.call import Call
from nodeproof.prolog.examination import Examine, Examined, Order
from nodeproof.prolog.log import Log
from nodeproof.prolog.settings import Mode, Settings

_HEALTH_CHECK_SECONDS = 25
"""Slurm kills a health check at 60 s, and a drain must still fit."""
_UNDO_SECONDS = 15
_SEND_SECONDS = 5
_DRAIN_SECONDS = 10


class Visit:
    def __init__(self, call: Call, settings: Settings, log: Log, examine: Examine) -> None:
        self._call, self._settings, self._log, self._examine = call, settings, log, examine
        health_check = call.by_slurm and not call.job
        self._budget = min(settings.budget, _HEALTH_CHECK_SECONDS) if health_check else settings.budget
        self._deadline = time.monotonic() + self._budget

    def run(self) -> bool:
        """Gives whether the node is unfit, and out of service. By hand: whether it is unfit."""
        call, mode = self._call, self._mode()
        if mode == "off":
            return False
        condemned = self._check(mode)
        if condemned is None:
            self._log.say("the job may run" if call.job else "no hardware fault was found")
            self._send()
            return False
        self._log.say(f"its verdict is {condemned.verdict}", flush=True)
        self._send()
        if not call.by_slurm:
            self._log.say("under Slurm, the node would now be drained")
            return True
        try:
            said = child.within(partial(_drain, call.node, condemned), time.monotonic() + _DRAIN_SECONDS)
        except child.Failed as error:
            self._log.say(f"not drained{', and the job runs' * bool(call.job)}: {error}")
            self._send()
            return False
        self._log.say(f"{said}{'; Slurm requeues the job' * bool(call.job)}")
        return True

    def _mode(self) -> Mode:
        call, settings = self._call, self._settings
        queues = call.queue.split(",") if call.queue else []
        if not queues and settings.queues and call.by_slurm:
            queues = child.within(partial(_partitions, call.node), time.monotonic() + _DRAIN_SECONDS)
        mode = settings.mode_of(call.node, queues)
        return mode if call.job else "passive" if mode != "off" or not call.by_slurm else "off"

    def _check(self, mode: Mode) -> NodeRecord | None:
        """The verdict that condemns the node, if any does."""
        seen = self._run("the passive checks", ())
        if seen and seen.node.verdict.condemns:
            logged = tuple(finding for finding in seen.node.findings if finding.verdict.condemns and finding.logged)
            if not Identity(uptime=passes.now()).settling:
                return seen.node
            if logged:
                return replace(seen.node, verdict=logged[0].verdict, findings=logged)
            self._log.say("the node has only just started, so its links and drivers may yet come up")
        try:
            seen = self._diagnose(seen) if seen and mode == "diagnostics" else None
        except Untested as error:
            self._log.say(f"no GPU diagnostic: {error}")
            return None
        return seen.node if seen and seen.node.verdict.condemns else None

    def _diagnose(self, seen: Examined) -> Examined | None:
        settings = self._settings
        if not (seen.gpus and seen.gpus.devices):
            raise Untested("the node shows no GPU")
        if not self._call.gpus:
            raise Untested("the job has no GPU here")
        own = gpus.of_job(self._call.gpus, seen.gpus, settings.gpu_numbering)
        with passes.locked(self._deadline) as held:
            if not held:
                raise Untested("the budget was spent waiting for another job's")
            known = passes.read(seen.node.boot_id)
            if not (due := known.due(own, settings.reuse)):
                raise Untested("each of the job's GPUs has passed one recently")
            if not (chosen := due[: known.most(self._budget)]):
                raise Untested(f"not even one GPU's fitted the budget of {self._budget} s today")
            had_most_of_the_budget = self._deadline - time.monotonic() > self._budget / 2
            result = self._run(f"the diagnostic of {counted(len(chosen), 'GPU')}", tuple(chosen))
            if result and result.node.verdict.accepted:
                known.passed |= dict.fromkeys(chosen, passes.now())
            elif time.monotonic() >= self._deadline and had_most_of_the_budget:
                known.too_slow(len(chosen), self._budget)
            passes.write(known)
        return result

    def _run(self, what: str, uuids: tuple[str, ...]) -> Examined | None:
        order = Order(self._call.node, self._settings, self._deadline, uuids)
        spent = f"{what} did not fit the budget of {self._budget} s"
        try:
            seen = child.within(partial(self._examine, order), self._deadline, _UNDO_SECONDS)
        except child.Failed as error:
            self._log.say(spent if isinstance(error, child.Late) else f"{what} could not run: {error}")
            return None
        self._log.say(spent if seen.stopped else f"{what}: {seen.node.verdict}")
        shown = [
            f for f in seen.node.findings if f.verdict.condemns or (f.verdict > Verdict.HEALTHY and not seen.stopped)
        ]
        for finding in reversed({finding.text: finding for finding in reversed(shown)}.values()):
            self._log.say(f"{finding.verdict}: {finding.check}: {finding.text}")
        return seen

    def _send(self) -> None:
        events, self._log.events = self._log.events, []
        if self._settings.cloudwatch:
            try:
                step = partial(_to_cloudwatch, self._settings.cloudwatch, self._call.node, events)
                child.within(step, time.monotonic() + _SEND_SECONDS)
            except child.Failed as error:
                self._log.say(f"not sent to CloudWatch: {error}")


# Each of these runs in a child, and imports what only it needs.


def _partitions(node: str) -> list[str]:
    from nodeproof.clients import slurm

    return list(slurm.node(node).partitions)


def _to_cloudwatch(group: str, node: str, events: list[tuple[float, str]]) -> None:
    from nodeproof.reports.cloudwatch import CloudWatch

    CloudWatch(group).send(node, events, seconds=_SEND_SECONDS)


def _drain(node: str, condemned: NodeRecord) -> str:
    from nodeproof.recovery import breaker
    from nodeproof.recovery.backend import Mark
    from nodeproof.recovery.slurm import SlurmBackend

    backend = SlurmBackend()
    member = backend.survey().members.get(node)
    if member is None or member.protected:
        raise ServiceError(f"it is {member.protected if member else 'not a node that Slurm has powered up'}")
    if member.mark or member.held:
        return "it is out of service already"
    try:
        breaker.admit(backend, [member])
    except breaker.Tripped as tripped:
        raise ServiceError(f"the breaker has tripped: {tripped}") from None
    worst = condemned.findings[0]
    reason = one_line(f"{worst.check}: {worst.text}", 200)
    backend.mark_by_drain(member, Mark(action="replace" if worst.verdict == "replace" else "reboot", reason=reason))
    return "drained"
