"""Turns the rounds' standings into the facts that the checks get."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nodeproof.engine.rounds import Rounds, Whole
from nodeproof.fleet import rails
from nodeproof.fleet.blame import Standing
from nodeproof.hardware.base import Host
from nodeproof.hardware.collectives.programs import nccl_test
from nodeproof.hardware.collectives.results import BadRail, Pairing, Together
from nodeproof.inventory.names import fold
from nodeproof.model.round import Rail
from nodeproof.model.trial import Trial


def no_nccl_tests(host: Host) -> str:
    program = nccl_test(host)
    return f"{program.name} was not found: {program.fix}"


def of(rounds: Rounds, name: str) -> Pairing:
    blame, library = rounds.blame, rounds.benchmark.name
    standing = blame.standings.get(name)
    if not standing or not standing.trials:
        saved = "it took part in no round of the saved run: test it again"
        why = "no like node could take part" if rounds.members.recorded is None else saved
        never_asked = rounds.members.recorded is not None and rounds.members.places[name].problem
        return Pairing(node=name, library=library, obstacle=why if never_asked else rounds.obstacles.get(name, why))
    state, usable = standing.state, standing.usable
    if rounds.members.first.cycle and state in ("lagging", "erratic"):
        state, usable = "cleared", True  # All of a soak's rounds together will show whose fault it was.
    network, measured = rounds.networks.get(name, ""), [trial for trial in standing.trials if trial.ran]
    shown = standing.telling or standing.trials
    found = Pairing(
        node=name,
        library=library,
        state=state,
        usable=usable and network in ("", rounds.usual_network),
        fault=standing.fault,
        trials=standing.trials,
        witnesses=len({trial.partner(name) for trial in standing.telling}),
        busbw=standing.busbw,
        usual=blame.usual,
        least=blame.least,
        floor=rounds.floor,
        group=rounds.group_of[name],
        network=network,
        usual_network=rounds.usual_network,
        cards=_cards(name, [trial for trial in shown if trial.ran] or measured),
        slow_everywhere=_slow_everywhere(rounds, name, measured),
    )
    if state == "cleared":
        return found
    return replace(found, bad_rails=_bad_rails(rounds, name, standing), by_hand=_by_hand(rounds, shown[-1]))


def with_rails(found: Pairing, by_own_ranks: Pairing) -> Pairing:
    """nccl-tests gives one figure for a pair. Our own ranks have seen which rail it comes from."""
    return replace(found, bad_rails=by_own_ranks.bad_rails) if by_own_ranks.fault == found.fault else found


def _cards(name: str, trials: Sequence[Trial]) -> dict[str, float]:
    """Its best figure with any partner, since a pair is as slow as its slower end."""
    best: dict[str, float] = defaultdict(float)
    for trial in trials:
        for rail in trial.rails:
            card = rail.end(trial.nodes, name)
            best[card] = max(best[card], rail.value)
    return dict(best)


def _bad_rails(rounds: Rounds, name: str, standing: Standing) -> list[BadRail]:
    trials = standing.telling or standing.trials
    failed = [trial for trial in trials if trial.ending == standing.fault] or trials
    found = rails.at_fault(failed, rounds.usual_rails, rounds.margin)
    # If most of its rails are alike, the cause is in none of them.
    if len(found) > max(1, len(rounds.usual_rails) // 2):
        return []
    return [_bad_rail(name, trial, rail, rounds.usual_rails.get(rail.index, 0)) for trial, rail in found]


def _slow_everywhere(rounds: Rounds, name: str, trials: Sequence[Trial]) -> list[BadRail]:
    """Where GPUs share cards, the rails may differ by design."""
    if not (trials and rounds.slow_rails) or len({rail.cards for rail in trials[-1].rails}) < len(trials[-1].rails):
        return []
    best, slow = (
        max(rounds.usual_rails.values()),
        [rail for rail in trials[-1].rails if rail.index in rounds.slow_rails],
    )
    return [_bad_rail(name, trials[-1], rail, best) for rail in slow if rail.value < best * (1 - rounds.margin)]


def _bad_rail(name: str, trial: Trial, rail: Rail, expected: float) -> BadRail:
    partner = trial.partner(name)
    outcome = f"{rail.value:.{1 if expected < 20 else 0}f} of {expected:.{1 if expected < 20 else 0}f} GB/s"
    text = f"{rail.end(trial.nodes, name)}, to {partner}: {outcome if trial.ran else trial.outcome}"
    near, far = (rail.part(trial.nodes, node) for node in (name, partner))
    by_hand = ""
    if near and far and near.kind == far.kind == "cable":
        here, there = (_write_bandwidth(part.component.split()[0], part.index or 1) for part in (near, far))
        by_hand = f"ssh {shlex.quote(partner)} {shlex.quote(there)} & sleep 5; {here} {shlex.quote(partner)}"
    return BadRail(text, rail.index, near, rail.value / expected if expected else 0, by_hand)


def _write_bandwidth(card: str, port: int) -> str:
    return f"ib_write_bw -d {shlex.quote(card)} -i {port} -s 8388608 -D 10 -F --report_gbits"


def _by_hand(rounds: Rounds, trial: Trial) -> str:
    check = "nccl_nvlink_pairs" if rounds.nvlink else "nccl_rails or nccl_pairs"
    again = shlex.join(["nodeproof", "run", "--nodes", ",".join(trial.nodes), "--level", "deep", "-k", check])
    return rounds.by_hand(trial.nodes) or again


def together(rounds: Rounds, name: str, whole: Whole | None, unjudged: Sequence[Pairing]) -> Together:
    members = whole.trial.nodes if whole else ()
    # One that passed in pairs and has no partner left has nothing to answer for.
    left_out = [one for one in unjudged if one.node not in members and (whole or not one.usable)]
    found = Together(name=name, left_out={one.node: _why_left_out(one) for one in left_out})
    if whole is None:
        return found
    sizes, suspected = (Counter(rounds.group_of[node] for node in nodes) for nodes in (members, whole.suspects))
    groups = {group for group, count in suspected.items() if group and count == sizes[group]}
    named = [*sorted(groups), fold(node for node in whole.suspects if rounds.group_of[node] not in groups)]
    floor, threshold = rounds.fleet_floor(len(members))
    return replace(
        found,
        trial=whole.trial,
        floor=floor,
        threshold=threshold,
        passed=whole.passed,
        suspects=whole.suspects,
        suspects_named=", ".join(filter(None, named)),
        search=[f"{step.stage} on {fold(step.nodes)}: {step.account}" for step in whole.search],
    )


def _why_left_out(one: Pairing) -> str:
    if one.usable:
        return "it took no part in the saved run"
    if one.state == "cleared":
        return f"it uses the NCCL network plugin {one.network}, unlike other nodes"
    return one.obstacle or "; ".join(f"with {trial.partner(one.node)}: {trial.account}" for trial in one.trials)
