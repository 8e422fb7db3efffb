"""NCCL and NCCOM between nodes: in pairs, to name a culprit, then all together."""

import pytest

from nodeproof import Findings, Node
from nodeproof.engine.collectives import Cohort, Whole, pair_rounds
from nodeproof.fleet.blame import Standing
from nodeproof.hardware.collectives.benchmark import is_guess
from nodeproof.hardware.collectives.nccl.commands import NCCL
from nodeproof.hardware.collectives.nccom_rounds import NCCOM
from nodeproof.inventory.names import fold

# Each run has a deadline of its own.
pytestmark = [pytest.mark.deep, pytest.mark.timeout(0)]

Cohorts = dict[str, Cohort]

FAULTS = {
    "slow": ("replace", "is slow"),
    "wrong": ("replace", "gives wrong values"),
    "hung": ("reboot", "hangs"),
    "broke": ("reboot", "loses traffic"),
    "set-up": ("inconclusive", "could not run"),
}


@pytest.fixture(scope="session")
def nccl_cohorts(nodes: list[Node]) -> Cohorts:
    return pair_rounds(nodes, NCCL)


@pytest.fixture(scope="session")
def nccom_cohorts(nodes: list[Node]) -> Cohorts:
    return pair_rounds(nodes, NCCOM)


@pytest.mark.gpu
def test_nccl_pairs(node: Node, nccl_cohorts: Cohorts, findings: Findings) -> None:
    """With a like node, and every byte sent over the network, NCCL is right and as fast as on other pairs.

    Verdicts: `replace` when it is slow or wrong with two proven partners; `reboot` when it hangs or loses traffic
    with two; `monitor` when it lags or fails once; `inconclusive` without two proven partners, or for set-up
    Thresholds: `nccl.margin`, `nccl.pair_busbw`, `nccl.size`, `nccl.timeout`, `nccl.collective`, `nccl.launcher`
    Run against: a stand-in program under real mpirun and srun, simulation
    """
    passes_in_pairs(node, nccl_cohorts[node.name], findings)


@pytest.mark.gpu
def test_nccl_fleet(nccl_cohorts: Cohorts, findings: Findings) -> None:
    """All like nodes that passed in pairs run NCCL together, rightly and above the floor for their number.

    Verdicts: `inconclusive` when it fails, for the group or nodes that a search finds, whatever `--accept` says;
    `monitor` when it only misses a guessed floor
    Thresholds: `nccl.fleet_busbw`, `nccl.fleet_share`, `nccl.scaling_loss`, `nccl.size`, `nccl.timeout`
    Run against: a stand-in program under real mpirun and srun, simulation
    """
    pass_together(nccl_cohorts, findings)


@pytest.mark.neuron
@pytest.mark.efa
def test_nccom_pairs(node: Node, nccom_cohorts: Cohorts, findings: Findings) -> None:
    """With a like node, an all-reduce over every NeuronCore is right and as fast as on other pairs.

    Verdicts: `replace` when it is slow or wrong with two proven partners; `reboot` when it hangs with two; `monitor`
    when it lags or fails once; `inconclusive` without two proven partners, or for set-up
    Thresholds: `nccom.margin`, `nccom.pair_busbw`, `nccom.size`, `nccom.timeout`
    Run against: simulation
    """
    passes_in_pairs(node, nccom_cohorts[node.name], findings)


@pytest.mark.neuron
@pytest.mark.efa
def test_nccom_fleet(nccom_cohorts: Cohorts, findings: Findings) -> None:
    """All like nodes that passed in pairs run an all-reduce together, rightly and above the floor for their number.

    Verdicts: `inconclusive` when it fails, for the group or nodes that a search finds, whatever `--accept` says;
    `monitor` when it only misses a guessed floor
    Thresholds: `nccom.fleet_busbw`, `nccom.fleet_share`, `nccom.scaling_loss`, `nccom.size`, `nccom.timeout`
    Run against: simulation
    """
    pass_together(nccom_cohorts, findings)


def passes_in_pairs(node: Node, cohort: Cohort, findings: Findings) -> None:
    if len(cohort.nodes) < 2:
        pytest.skip("there is no accepted like node to pair it with")
    standing = cohort.blame.standings.get(node.name)
    if not standing or not standing.trials:
        why = cohort.obstacles.get(node.name, "no like node could take part")
        findings.add("inconclusive", f"it could not be tested in a pair: {why}")
        return
    rounds = [f"{trial.stage} with {trial.partner(node.name)}: {trial.account}" for trial in standing.trials]
    least, busbw = cohort.pair_floor, standing.busbw
    if busbw is not None:
        findings.metric(cohort.pair_key, busbw, "GB/s", better="higher" if standing.usable else "", limit=least)
    if standing.state != "cleared":
        report_suspect(node.name, standing, cohort, findings, rounds)
    elif least and busbw is not None and busbw < least and cohort.blame.least < least:
        message = f"{busbw:.1f} GB/s in pairs, expected at least {least:.1f}"
        findings.add("monitor", message, evidence=rounds, threshold=cohort.pair_key, measured=busbw, expected=least)


def report_suspect(name: str, standing: Standing, cohort: Cohort, findings: Findings, rounds: list[str]) -> None:
    blame, section = cohort.blame, cohort.benchmark.name
    verdict, does = FAULTS[standing.fault]
    threshold, measured, figures = f"{section} {standing.fault}", None, ""
    if standing.fault == "slow":
        measured = standing.busbw or max(trial.busbw for trial in standing.trials)
        threshold = f"{section}.margin" if measured >= (cohort.pair_floor or 0) or blame.usual else cohort.pair_key
        figures = f": {measured:.1f} GB/s, expected at least {blame.least:.1f}"
        figures += f" where most pairs reach {blame.usual:.1f}" if blame.usual else ""
    message = f"it {does} with {len(standing.telling)} proven partners{figures}"
    if standing.fault == "set-up":
        cause = next(trial.detail for trial in reversed(standing.trials) if trial.ending == "set-up")
        message = f"it {does} in a pair: {cause}"
    elif standing.state == "lagging":
        verdict, message = "monitor", f"it is behind its peers with every partner{figures}"
    elif standing.state == "erratic":
        verdict = "monitor" if standing.usable else "inconclusive"
        message = f"it passed, but also {does} in a pair, and the fault did not follow either node"
    elif standing.state == "with-group":
        verdict = "inconclusive"
        message += f"; so do most nodes of {cohort.group_of[name]}, so their switch is the likely cause"
    elif standing.state == "unproven":
        verdict = "inconclusive"
        message = f"it {does} in a pair{figures}; too few proven partners show that the fault is its own"
    proof = "; ".join(f"with {trial.partner(name)}: {trial.outcome}" for trial in standing.trials)
    findings.add(
        verdict,
        f"{message} ({proof})",
        component="network",
        evidence=rounds,
        threshold=threshold,
        measured=measured,
        expected=None if measured is None else blame.least,
    )


def pass_together(cohorts: Cohorts, findings: Findings) -> None:
    distinct = list(dict.fromkeys(cohorts.values()))
    if not any(cohort.rounds for cohort in distinct):
        pytest.skip("there are no two accepted like nodes")
    for cohort in distinct:
        whole = cohort.together()
        findings.rounds(cohort.rounds)
        if whole:
            report_whole(whole, cohort, findings)


def report_whole(whole: Whole, cohort: Cohort, findings: Findings) -> None:
    trial, suspects = whole.trial, whole.suspects
    seen = f"{len(trial.nodes)} nodes passed in pairs, but not together: {trial.account}"
    if trial.ran:
        findings.metric(cohort.fleet_key, trial.busbw, "GB/s", component=cohort.kind, limit=whole.floor or None)
        seen += f", expected at least {whole.floor:.1f}"
    if whole.passed:
        return
    verdict = "inconclusive"
    if trial.ran and is_guess(cohort.thresholds, whole.threshold):
        verdict, seen = "monitor", f"{seen} ({whole.threshold} is only a guess)"
    if not suspects:
        where = "a repeat passed, so the fault comes and goes"
    elif len(suspects) == len(trial.nodes):
        where = "no part of them is to blame alone: check the spine switches, the set-up and the floor"
    else:
        groups = {cohort.group_of[name] for name in suspects}
        inside = {group for group in groups if all(n in suspects for n in trial.nodes if cohort.group_of[n] == group)}
        named = [*sorted(inside - {""}), fold(n for n in suspects if cohort.group_of[n] not in inside - {""})]
        where = f"the rest pass without {', '.join(filter(None, named))}: check that switch and its uplinks"
    findings.add(
        verdict,
        f"{seen}; {where}",
        evidence=[f"{step.stage} on {fold(step.nodes)}: {step.account}" for step in whole.search],
        nodes=suspects or trial.nodes,
    )
