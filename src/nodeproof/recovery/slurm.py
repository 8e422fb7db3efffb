"""Recovery on Slurm, plain or under HyperPod or ParallelCluster.

A plain node is held by a drain. The two platforms act on a node's state: one ends a drained node, and both return a
repaired one to service untested. There a reservation holds it instead. The mark's details and the breaker's count are
at the end of the node's Comment, since the Reason must sometimes be exact, and goes when the node is resumed.
"""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from nodeproof.clients import hyperpod, slurm
from nodeproof.clients.slurm import SlurmNode
from nodeproof.inventory.slurm import service_nodes
from nodeproof.model.errors import ServiceError
from nodeproof.model.text import one_line
from nodeproof.recovery import breaker, site
from nodeproof.recovery.backend import Action, Backend, Mark, Member, Stored, Survey

Platform = Literal["plain", "hyperpod", "parallelcluster"]

_OURS = "nodeproof: "
_HYPERPOD = {"reboot": "Action:Reboot", "replace": "Action:Replace"}
_IN_COMMENT = re.compile(r"(.*?) ?nodeproof=(\{\S*)(.*)")
_SILENT = {"DOWN", "NOT_RESPONDING"}
_SLURMS_OWN = ("Not responding", "Node unexpectedly rebooted", "Prolog error", "Kill task failed")
"""Reasons that a failing node earns from Slurm itself. On a node that is not ours, they are respected like any."""


class SlurmBackend(Backend):
    name = "slurm"

    def __init__(self, platform: Platform | None = None, commands: site.Commands | None = None) -> None:
        self._configuration = slurm.configuration()
        self._commands = commands or {}
        self._listed: dict[str, SlurmNode] = {}
        self._platform = platform or self._detect()

    def survey(self) -> Survey:
        listed = slurm.nodes()
        self._listed = {node.name: node for node in listed}
        serving = service_nodes(self._configuration, listed)
        reserved = slurm.reservations() if self._platform != "plain" else set()
        stored = {node.name: _stored(node) for node in listed}
        members = {
            node.name: self._member(node, stored[node.name], node.name in serving, _reservation(node.name) in reserved)
            for node in listed
            # A cloud node that is powered down is no machine, and must not raise the breaker's limit.
            if "POWERED_DOWN" not in node.states or stored[node.name].mark
        }
        return Survey(members, {name: one.counted for name, one in stored.items() if one.counted})

    def count(self, member: Member, when: int) -> None:
        node = slurm.node(member.name)
        _store(node, replace(_stored(node), counted=when))

    def mark(self, member: Member, mark: Mark, evict_at: float | None = None) -> None:
        node = slurm.node(member.name)
        _store(node, replace(_stored(node), mark=replace(mark, reason="", part="")))
        if self._platform == "plain":
            self._drain(node, mark)
        elif _reservation(node.name) not in slurm.reservations():
            slurm.run(
                *("scontrol", "create", "reservation", f"ReservationName={_reservation(node.name)}"),
                *(f"Nodes={node.name}", "StartTime=now", "Duration=infinite", "Users=root", "Flags=MAINT,IGNORE_JOBS"),
            )

    def mark_by_drain(self, member: Member, mark: Mark) -> None:
        """For the prolog, whose failure drains the node on any platform."""
        node = slurm.node(member.name)
        _store(node, replace(_stored(node), mark=replace(mark, reason="", part="")))
        self._drain(node, mark)

    def drain(self, member: Member) -> str:
        jobs = slurm.jobs_on(member.name)
        return f"Slurm job {', '.join(jobs[:5])}" if jobs else ""

    def repair(self, members: Sequence[Member], action: Action) -> Mapping[str, str]:
        if action in self._commands:
            return site.repair(self._commands[action], members, action)
        refusals = {}
        for member in members:
            try:
                self._send(member, action)
            except slurm.Refused as error:
                if not error.certain:
                    raise
                refusals[member.name] = str(error)
        return refusals

    def restore(self, member: Member) -> None:
        node = slurm.node(member.name)
        stored = _stored(node)
        if node.out_of_service and (node.reason.startswith(_OURS) or (member.mark and _earned(node, stored))):
            slurm.update(node.name, State="RESUME")
        if self._platform != "plain" and _reservation(node.name) in slurm.reservations():
            slurm.run("scontrol", "delete", f"ReservationName={_reservation(node.name)}")
        recent = time.time() - stored.counted < breaker.WINDOW
        _store(node, replace(stored, mark=None, counted=stored.counted * recent))

    def means(self, member: Member, action: Action) -> str:
        if action in self._commands:
            return "the site's command"
        if self._platform == "hyperpod":
            return f"State=FAIL Reason={_HYPERPOD[action]}"
        if action == "replace":
            return "a drain, on which ParallelCluster terminates it" * (self._platform == "parallelcluster")
        return "scontrol reboot" * (self._configuration.get("RebootProgram", "(null)") != "(null)")

    def beat(self, member: Member) -> None:
        """A reboot leaves the node down and no longer drained, and ReturnToService=2 would then resume it untested."""
        node = self._listed.get(member.name)
        slipping = node and "DOWN" in node.states and not ("DRAIN" in node.states or node.rebooting)
        if node and slipping and self._platform == "plain" and node.reason.startswith(_OURS):
            slurm.update(node.name, State="DRAIN", Reason=node.reason)

    def _detect(self) -> Platform:
        if "parallelcluster" in self._configuration.get("ResumeProgram", ""):
            return "parallelcluster"
        return "hyperpod" if hyperpod.resource_config().exists() else "plain"

    def _member(self, node: SlurmNode, stored: Stored, serves: bool, reserved: bool) -> Member:
        drained = node.out_of_service and node.reason.startswith(_OURS)
        ours = drained or (node.out_of_service and _earned(node, stored))
        mark = None
        if ours or reserved:
            action, _, said = node.reason.removeprefix(_OURS).partition(": ") if drained else ("", "", "")
            mark = replace(stored.mark or Mark(action="replace" if action == "replace" else "reboot"), reason=said)
        with_hyperpod = node.reason in _HYPERPOD.values()
        # While a platform repairs a node that we hold, the reasons are its own.
        with_platform = reserved and (with_hyperpod or bool(mark and mark.sent))
        theirs = (node.out_of_service or node.rebooting) and not (ours or with_platform)
        repairing = node.rebooting or with_hyperpod
        return Member(
            name=node.name,
            aliases=(node.hostname, node.address),
            protected="a controller or login node" * serves,
            held=one_line(node.reason or "+".join(sorted(node.states))) if theirs else "",
            mark=mark,
            repairing=repairing,
            # A reboot that has taken too long leaves the node down, with no flag to show for it.
            at_rest=self._platform == "plain" and not (self._commands or repairing or node.states & _SILENT),
            vacant=self._platform == "parallelcluster" and "POWERED_DOWN" in node.states,
        )

    def _drain(self, node: SlurmNode, mark: Mark) -> None:
        if node.out_of_service and not node.reason.startswith((_OURS, *_SLURMS_OWN)):
            raise ServiceError(f"somebody else has just taken {node.name} out of service: {one_line(node.reason)}")
        if not node.rebooting and not (node.out_of_service and node.reason.startswith(_reason(mark))):
            slurm.update(node.name, State="DRAIN", Reason=_reason(mark))

    def _send(self, member: Member, action: Action) -> None:
        reason = _reason(Mark(action=action, reason=member.mark.reason if member.mark else ""))
        if self._platform == "hyperpod":
            slurm.update(member.name, State="FAIL", Reason=_HYPERPOD[action])
        elif action == "replace":
            slurm.update(member.name, State="DRAIN", Reason=reason)
        else:
            after = "DOWN" if self._platform == "plain" else "RESUME"
            slurm.run("scontrol", "reboot", "ASAP", f"nextstate={after}", f"reason={reason}", member.name)


def _earned(node: SlurmNode, stored: Stored) -> bool:
    """Slurm has put a reason of its own on a node that we were repairing."""
    return bool(stored.mark and stored.mark.sent and node.reason.startswith(_SLURMS_OWN))


def _reason(mark: Mark) -> str:
    return one_line(f"{_OURS}{mark.action}: {mark.reason}".replace('"', "'").removesuffix(": "), 240)


def _reservation(node: str) -> str:
    return f"nodeproof-{node}"


def _stored(node: SlurmNode) -> Stored:
    found = _IN_COMMENT.fullmatch(node.comment)
    return Stored.decode(found[2] if found else "", f"what follows nodeproof= in the Comment of {node.name}")


def _store(node: SlurmNode, stored: Stored) -> None:
    found = _IN_COMMENT.fullmatch(node.comment)
    theirs = (found[1] + found[3]).strip() if found else node.comment
    comment = f"{theirs} nodeproof={stored.encode()}".strip() if stored.mark or stored.counted else theirs
    if comment != node.comment:
        slurm.update(node.name, Comment=comment)
