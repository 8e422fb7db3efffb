"""Whole runs of the collectives on simulated fleets."""

import pytest
from junitparser import JUnitXml


def simulate(operator, fleet, *faults, options=("-k", "test_nccl")):
    planted = [f"--sim-fault={fault}" for fault in faults]
    return operator.run("--nodes", f"sim:{fleet}", "--level", "deep", "-n", "0", *planted, *options)


def not_healthy(run):
    return {name: verdict for name, verdict in run.verdicts.items() if verdict != "healthy"}


@pytest.mark.parametrize(("kind", "check"), [("p5.48xlarge", "nccl"), ("trn1.32xlarge", "nccom")])
def test_a_bad_cable_costs_one_node_of_64(operator, kind, check):
    run = simulate(operator, f"{kind}:64", "sim-0007=bad-cable", options=("-k", f"test_{check}"))

    assert (run.status, not_healthy(run)) == (1, {"sim-0007": "replace"})
    assert "expected at least" in run.why("sim-0007")
    assert "with sim-0008" in run.why("sim-0007")
    whole = run.record["rounds"][-1]
    assert (len(whole["nodes"]), whole["result"]) == (63, "passed")
    failed = [case.name for suite in JUnitXml.fromfile(run.folder / "junit.xml") for case in suite if case.is_failure]
    assert failed == [f"test_{check}_pairs[sim-0007]"]


def test_each_fault_is_told_from_the_others_and_a_replay_agrees(operator):
    faults = {
        "sim-0001": ("nccl-hang", "reboot", "hangs"),
        "sim-0004": ("nccl-wrong", "replace", "wrong values"),
        "sim-0009": ("nccl-socket-fallback", "inconclusive", "TCP sockets"),
        "sim-0012": ("no-launch", "inconclusive", "Permission denied"),
        "sim-0015": ("nccl-tests-missing", "inconclusive", "all_reduce_perf was not found"),
        "sim-0021": ("bad-switch", "inconclusive", "the rest pass without sim-0021"),
    }

    run = simulate(operator, "p5.48xlarge:21", *(f"{node}={fault}" for node, (fault, _, _) in faults.items()))

    assert not_healthy(run) == {node: verdict for node, (_, verdict, _) in faults.items()}
    for node, (_, _, words) in faults.items():
        assert words in run.why(node)
    assert "missing all_reduce_perf" in run.output
    replayed = operator.rejudge(run)
    assert (replayed.verdicts, replayed.record["rounds"]) == (run.verdicts, run.record["rounds"])


def test_a_bad_switch_is_named_and_accept_does_not_excuse_it(operator):
    run = simulate(
        operator, "p5.48xlarge:32", "sim-[0009-0016]=bad-switch", options=("-k", "test_nccl", "--accept=50%")
    )

    assert run.status == 1
    assert not_healthy(run) == {f"sim-{number:04}": "inconclusive" for number in range(9, 17)}
    assert "the rest pass without rack2:" in run.why("sim-0009")


@pytest.mark.parametrize(("count", "bad"), [(2, "sim-0001"), (5, "sim-[0001-0005]")])
def test_nobody_is_condemned_without_a_proven_partner(operator, count, bad):
    run = simulate(operator, f"p5.48xlarge:{count}", f"{bad}=bad-cable")

    assert set(run.verdicts.values()) == {"inconclusive"}


def test_another_collective_is_compared_with_peers_only(operator):
    site = operator.write("site.toml", '[defaults.nccl]\ncollective = "all_gather"\nlauncher = "srun"\n')

    run = simulate(operator, "p4d.24xlarge:5", "sim-0005=bad-cable", options=("-k", "test_nccl", "--thresholds", site))

    assert not_healthy(run) == {"sim-0005": "replace"}
    limits = {metric["name"]: metric["limit"] for metric in run.nodes["sim-0001"]["metrics"]}
    assert (limits["nccl.busbw"], limits["nccl.pair_busbw"]) == (None, None)


def test_unlike_nodes_are_never_paired(operator):
    site = operator.write("site.toml", '[groups.small]\nnodes = "sim-[0002,0004,0006]"\ngpu.count = 4\n')

    run = simulate(operator, "p5.48xlarge:7", options=("-k", "nccl_pairs or nccl_fleet", "--thresholds", site))

    assert not_healthy(run) == {}
    assert all(len({int(name[-1]) % 2 for name in round["nodes"]}) == 1 for round in run.record["rounds"])
    assert sorted(len(r["nodes"]) for r in run.record["rounds"] if r["stage"] == "all together") == [3, 4]
