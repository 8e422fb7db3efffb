"""The end of a run: its outcomes are judged and made into its record."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nodeproof.engine.coordinator import Coordinator
from nodeproof.engine.settings import Settings
from nodeproof.fleet import recurrence
from nodeproof.fleet.judge import judge
from nodeproof.model.part import Part
from nodeproof.model.record import NodeRecord, Outcome, Record, RunInfo, Sighting
from nodeproof.model.text import timestamp
from nodeproof.reports.folder import read_versioned, write_whole

SCHEMA = 1

Past = dict[str, list[Sighting]]
"""By each machine's present name, oldest first."""


class FleetEvidence(msgspec.Struct, frozen=True, kw_only=True):
    """`evidence/fleet.json`: what the verdicts rest on, besides each node's own results."""

    schema: int = SCHEMA
    cluster_outcomes: list[Outcome] = []
    past: Past = {}

    def write(self, run_folder: Path) -> None:
        (run_folder / "evidence").mkdir(exist_ok=True)
        write_whole(run_folder / "evidence/fleet.json", msgspec.json.encode(self))

    @classmethod
    def read(cls, run_folder: Path) -> "FleetEvidence":
        path = run_folder / "evidence/fleet.json"
        return read_versioned(path, cls, SCHEMA) if path.exists() else cls()


@dataclass(frozen=True)
class Conclusion:
    record: Record
    outcomes: list[Outcome]
    """As judged."""
    fleet: FleetEvidence


def conclude(
    settings: Settings,
    coordinator: Coordinator,
    narrowed: str,
    began: float,
    recall: Callable[[Sequence[NodeRecord]], Past] | None,
) -> Conclusion:
    outcomes, stopped, inherited = coordinator.outcomes(), coordinator.stopped, settings.inherited
    judgement = judge(coordinator.hosts_as_left(), outcomes, final=True, stopped=stopped, day=settings.day)
    parts: dict[str, list[Part]] = defaultdict(list)
    for outcome in outcomes:
        parts[outcome.test.node] += outcome.parts
    nodes = [
        replace(
            node,
            parts=tuple({part.component: part for part in reversed(parts[node.name])}.values())[::-1],
            tested_in=inherited.carried.get(node.name, settings.run_id),
            attempts=inherited.attempts.get(node.name, ()),
        )
        for node in judgement.nodes
    ]
    past = recall(nodes) if recall else {}
    nodes, judged = recurrence.reconsider(nodes, judgement.outcomes, past, settings.started)
    nodes = [replace(node, accepted=settings.gate.admits(node.verdict)) for node in nodes]
    run = RunInfo(
        id=settings.run_id,
        level=settings.level,
        simulated=settings.simulated,
        version=version("nodeproof"),
        started=timestamp(settings.started),
        seconds=round(time.time() - began, 1),
        narrowed=narrowed,
        stopped=stopped,
    )
    record = Record(
        run=run,
        gate=settings.gate.decide(nodes, stopped, judgement.failed_as_a_whole),
        causes=tuple(judgement.causes),
        nodes=tuple(nodes),
        rounds=tuple(one for outcome in outcomes for one in outcome.rounds),
    )
    fleet = FleetEvidence(cluster_outcomes=[outcome for outcome in outcomes if outcome.test.cluster], past=past)
    return Conclusion(record, judged, fleet)
