"""Runs a collective on like nodes: the proof of the launcher, the pair rounds, then all together."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from nodeproof.engine.node import Node, digest
from nodeproof.fleet import bisection
from nodeproof.fleet.blame import Pair, investigate
from nodeproof.hardware.base import Host, Tool
from nodeproof.hardware.collectives.benchmark import Benchmark, floor, is_guess, scaled
from nodeproof.hardware.collectives.launcher import PLACE, Launch, Place
from nodeproof.model.command import Command, Result
from nodeproof.model.errors import Untested
from nodeproof.model.round import Round
from nodeproof.model.trial import Trial
from nodeproof.model.verdict import Level


@dataclass(frozen=True)
class Whole:
    """All the usable nodes of a cohort together."""

    trial: Trial
    floor: float
    """0 if there is none."""
    threshold: str
    """Where the floor comes from."""
    passed: bool
    suspects: list[str]
    """If it failed: those without which the rest pass. All, if that cannot be told; none, if a repeat passed."""
    search: list[Trial]


class Cohort:
    """Like nodes. Making one runs its pair rounds, with the settings of its first node."""

    def __init__(self, nodes: Sequence[Node], benchmark: Benchmark) -> None:
        self.benchmark = benchmark
        self.nodes = {node.name: node for node in nodes}
        self._host = nodes[0].host
        self.kind, self.thresholds = nodes[0].host.kind, nodes[0].thresholds
        self.settings = benchmark.settings(self.thresholds)
        self.obstacles: dict[str, str] = {}
        """Why a node could not take part."""
        self.rounds: list[Round] = []
        self._places: dict[str, Place] = {}
        self._by_address = False
        if len(nodes) > 1:
            self._find_places()
        self.group_of = bisection.groups_of(
            {name: [*self.nodes[name].host.target.groups, place.switch] for name, place in self._places.items()}
        )
        self.pair_key, self.fleet_key = f"{benchmark.name}.pair_busbw", f"{benchmark.name}.fleet_busbw"
        self.pair_floor = floor(self.thresholds, self.pair_key)
        self.blame = investigate(
            self._prove_launcher(),
            partial(self._round, "pairs", self._pair),
            margin=self.settings.margin / 100,
            floor=0 if is_guess(self.thresholds, self.pair_key) else self.pair_floor or 0,
            group_of=self.group_of,
        )
        for trial in self.blame.trials:
            self._note(trial, trial.busbw >= self.blame.least)

    def together(self) -> Whole | None:
        """None if fewer than two nodes came through the pair rounds."""
        names = [name for name, standing in self.blame.standings.items() if standing.usable]
        if len(names) < 2:
            return None
        trials: list[Trial] = []

        def passes(members: list[str]) -> bool:
            trial = self._collective(members, f"search {len(trials)}" if trials else "all together", pair=False)
            trials.append(trial)
            fast = trial.busbw >= self._fleet_floor(len(members))[0]
            self._note(trial, fast)
            return trial.ran and fast

        passed = passes(names)
        suspects = [] if passed else bisection.locate(names, self.group_of, passes)
        return Whole(trials[0], *self._fleet_floor(len(names)), passed, suspects, trials[1:])

    def _fleet_floor(self, count: int) -> tuple[float, str]:
        if (least := floor(self.thresholds, self.fleet_key, count)) is not None:
            return least, self.fleet_key
        in_pairs = self.blame.usual * self.benchmark.streams(self._host)
        least = scaled(in_pairs * self.settings.fleet_share / 100, self.settings, count)
        return least, f"{self.benchmark.name}.fleet_share"

    def _note(self, trial: Trial, fast: bool) -> None:
        result = ("passed" if fast else "slow") if trial.ran else trial.ending
        busbw = trial.busbw if trial.ran else None
        self.rounds.append(Round(self.benchmark.name, trial.stage, trial.nodes, result, busbw, "GB/s"))

    def _find_places(self) -> None:
        for node in self.nodes.values():
            node.request([PLACE])
        for name, node in self.nodes.items():
            try:
                self._places[name] = node.gather(PLACE)
            except Untested as error:
                self.obstacles[name] = str(error)

    def _prove_launcher(self) -> list[str]:
        """The nodes that can launch on another and be launched on. The same rounds find those that cannot."""
        names = list(self._places)
        if len(names) < 2:
            return []
        attempt = partial(investigate, names, margin=1, group_of=self.group_of)
        proof = attempt(partial(self._round, "launch", self._launches))
        if not proof.usual and self._launch(names, "").launcher == "mpirun":
            self._by_address = True  # Their host names may mean nothing to each other.
            second = attempt(partial(self._round, "launch by address", self._launches))
            proof = second if second.usual else proof
        for name, standing in proof.standings.items():
            if not standing.usable:
                last = (standing.telling or standing.trials)[-1]
                self.obstacles[name] = f"it and {last.partner(name)} cannot launch on each other: {last.detail}"
                self._note(last, False)
        return [name for name in names if name not in self.obstacles]

    def _round(self, title: str, run: Callable[[Pair, str], Trial], number: int, pairs: list[Pair]) -> list[Trial]:
        with ThreadPoolExecutor(len(pairs), "nodeproof round") as pool:
            return list(pool.map(lambda pair: run(pair, f"{title}, round {number}"), pairs))

    def _launch(self, names: Sequence[str], stage: str) -> Launch:
        nccl, leader = self.thresholds.nccl, self.nodes[names[0]]
        own = self.benchmark.name == "nccl"
        return Launch(
            key=f"{self.benchmark.name}:{stage}:{digest(' '.join(names))}",
            places=[self._places[name] for name in names],
            launcher=nccl.launcher if own else "mpirun",
            options=nccl.launcher_options if own else (),
            by_address=self._by_address,
            run_id=leader.run_id,
            allocation=leader.allocation,
        )

    def _launches(self, pair: Pair, stage: str) -> Trial:
        try:
            for names in (pair, pair[::-1]):
                self.nodes[names[0]].gather(self._launch(names, stage).proof())
        except Untested as error:
            return Trial(pair, "set-up", detail=str(error), stage=stage)
        return Trial(pair, busbw=1, stage=stage)

    def _pair(self, pair: Pair, stage: str) -> Trial:
        return self._collective(pair, stage, pair=True)

    def _collective(self, names: Sequence[str], stage: str, *, pair: bool) -> Trial:
        """The first node runs the launcher as a load. Each of the others is held for as long as that takes."""
        launch, leader = self._launch(names, stage), self.nodes[names[0]]
        host, mark = msgspec.structs.replace(leader.host, thresholds=self.thresholds), self.benchmark.mark(launch)
        holds = {name: self.nodes[name].hold(*launch.hold(mark, self.settings.timeout)) for name in names[1:]}
        result = None
        try:
            if not any(hold.ready.result().failure for hold in holds.values()):
                result = leader.gather(self._launcher_job(host, launch, mark, pair))
        finally:
            for hold in holds.values():
                hold.released.set()
        ends = {name: hold.ended.result() for name, hold in holds.items()}
        # A hold that merely outlasted a launcher which hung takes nothing from that finding.
        harmless = ("", "timeout") if result and result.failure == "timeout" else ("",)
        trouble = [f"{name}: {end.cause}" for name, end in ends.items() if end.failure not in harmless]
        if result is None or trouble:
            return Trial(tuple(names), "set-up", detail="; ".join(trouble[:3]), stage=stage)
        return replace(self.benchmark.read(host, launch, result), nodes=tuple(names), stage=stage)

    def _launcher_job(self, host: Host, launch: Launch, mark: str, pair: bool) -> Tool[Result]:
        def command(_: Host) -> Command:
            plain = self.benchmark.command(host, launch, pair)
            return msgspec.structs.replace(plain, undo=launch.cleanup(mark, leader=True), guard=launch.guard)

        return Tool(self.benchmark.tool, command, lambda result: result, when="load", level=Level.DEEP, key=launch.key)


def pair_rounds(nodes: Sequence[Node], benchmark: Benchmark) -> dict[str, Cohort]:
    """Each node's cohort, by the node's name. The cohorts run at once."""
    alike: dict[tuple[str, int], list[Node]] = defaultdict(list)
    for node in nodes:
        if benchmark.applies(node.host):
            alike[node.host.kind, benchmark.ranks(node.host)].append(node)
    with ThreadPoolExecutor(max(1, len(alike)), "nodeproof cohort") as pool:
        cohorts = list(pool.map(partial(Cohort, benchmark=benchmark), alike.values()))
    return {name: cohort for cohort in cohorts for name in cohort.nodes}
