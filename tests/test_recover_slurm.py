"""Recovery and `--nodes slurm:` against a real Slurm."""

import json
import signal
import time

import pytest
from bed.fleet import dying
from bed.sshd import wait_until
from running import Run


class Cluster:
    def __init__(self, fleet, operator, count=3, *more):
        self.fleet, self.operator = fleet, operator
        for number in range(1, count + 1):
            fleet.add(f"n{number}")
        self.slurm = fleet.slurm(*more)
        self.env = {"SLURM_CONF": str(self.slurm.conf)}

    def test(self):
        return self.fleet.test(self.operator, "slurm:all", env=self.env)

    def recover(self, *arguments):
        return self.operator.command("nodeproof", "recover", "--with=slurm", *arguments, env=self.env)

    def takes_jobs(self):
        return self.slurm.ask("srun", "--immediate=2", "/bin/echo", "ran") == "ran"

    def all_settings(self):
        return [
            line
            for line in self.slurm.ask("scontrol", "show", "node").splitlines()
            if "Comment=" in line or "State=" in line
        ]


def test_the_cycle_an_escalation_and_an_administrators_drain(fleet, operator):
    cluster = Cluster(fleet, operator)
    slurm = cluster.slurm
    fleet.fault("n1")
    fleet.fault("n2", lasting=True)
    fleet.fault("n3")
    slurm.ask("scontrol", "update", "nodename=s-n3", "state=drain", "reason=new cables")
    slurm.ask("scontrol", "update", "nodename=s-n1", "comment=rack 4")
    run = cluster.test()
    assert run.verdicts == dict.fromkeys(["s-n1", "s-n2", "s-n3"], "reboot")
    assert "Slurm has it as DRAIN: new cables" in run.why("s-n3")
    slurm.ask("sbatch", "-w", "s-n1", "-o", "/dev/null", "--wrap", f"sleep 4; touch {fleet.bed.folder}/finished")
    wait_until(lambda: slurm.node("n1")[0] == "allocated")

    planned = cluster.recover(run.folder)
    assert "scontrol reboot" in planned.output
    assert "Nothing was changed" in planned.output
    assert [slurm.node(name)[1] for name in ("n1", "n2")] == ["none", "none"]

    done = cluster.recover(run.folder, "--execute")
    assert done.status == 1
    assert (fleet.bed.folder / "finished").exists()
    assert [fleet.repairs(name) for name in ("n1", "n2", "n3")] == [["reboot"], ["reboot"], []]
    wait_until(lambda: slurm.node("n1") == ("idle", "none"))
    assert "Comment=rack 4" in slurm.ask("scontrol", "show", "node", "s-n1")
    assert slurm.node("n2")[1].startswith("nodeproof: replace: xid: GPU")
    assert slurm.node("n3") == ("drained", "new cables")
    assert "somebody else has taken it out of service: new cables" in done.output

    assert cluster.recover(run.folder, "--execute").status == 1
    assert fleet.repairs("n1") + fleet.repairs("n2") == ["reboot", "reboot"]

    assert cluster.recover(run.folder, "--execute", "--replace-command", fleet.restart).status == 1
    assert fleet.repairs("n2") == ["reboot", "replace"]
    assert slurm.node("n2")[1] == "none"
    assert cluster.recover("--release=s-n3", "--execute").status == 4
    assert slurm.node("n3") == ("drained", "new cables")


@pytest.mark.long
def test_a_reboot_that_outlasts_slurms_patience_is_still_checked(fleet, operator):
    cluster = Cluster(fleet, operator, 1, "ResumeTimeout=1")
    slow = (fleet.bed.folder / "reboot").read_text().replace("sleep 1;", "sleep 50;")
    fleet.script(
        "reboot",
        slow.replace("NODEPROOF_NODE=", ": ").replace("sleep 50;", f"sleep 50; NODEPROOF_NODE=n1 {fleet.restart};"),
    )
    fleet.fault("n1", lasting=True)

    done = cluster.recover(cluster.test().folder, "--execute")

    assert "reboot timed out" in (cluster.slurm.folder / "ctld.log").read_text()
    assert "to replace by hand" in done.output
    assert (fleet.repairs("n1"), cluster.takes_jobs()) == (["reboot"], False)


def test_the_guards(fleet, operator):
    cluster = Cluster(fleet, operator)
    for name in fleet.bed.nodes:
        fleet.fault(name)
    run, before = cluster.test(), cluster.all_settings()

    refused = cluster.recover(run.folder, "--execute")
    assert (refused.status, cluster.all_settings()) == (1, before)
    assert "over the limit of 2 an hour" in refused.output

    time.sleep(2)
    assert cluster.recover(run.folder, "--execute", "--max-age=1").output.count("its verdict is stale") == 6
    simulated = operator.run("--nodes=sim:p5.48xlarge:1", "-k", "test_xid", "--sim-fault=sim-0001=xid79")
    assert "is simulated" in cluster.recover(simulated.folder, "--execute").output
    assert cluster.all_settings() == before

    fleet.repair("n3")
    marked = cluster.recover(run.folder, "--execute", "--policy=none")
    assert "the node has restarted since it was tested" in marked.output
    assert [cluster.slurm.node(name)[0] for name in fleet.bed.nodes] == ["drained", "drained", "idle"]
    assert fleet.repairs("n1") == []

    # The two still count once they are back in service, and for a run that knows nothing of them.
    assert cluster.recover("--release=s-n[1-2]", "--execute").status == 0
    fleet.fault("n3")
    later = fleet.test(operator, "n3")
    assert "and 2 more in the last hour" in cluster.recover(later.folder, "--execute").output


@pytest.mark.long
def test_killed_at_every_step_it_reboots_once(fleet, operator):
    cluster = Cluster(fleet, operator, 1)
    fleet.fault("n1")
    argv = [*dying(operator.folder), "recover", cluster.test().folder, "--with=slurm", "--execute"]

    while (status := Run(argv, operator.folder, env=cluster.env).wait().status) == -signal.SIGKILL:
        continue

    deaths = (operator.folder / "deaths").read_text()
    assert all(f"{when} {what}" in deaths for when in ("before", "after") for what in ("repair reboot", "restore"))
    assert (status, fleet.repairs("n1"), cluster.slurm.node("n1")[1]) == (0, ["reboot"], "none")


@pytest.mark.long
@pytest.mark.parametrize(("action", "reason"), [("reboot", "Action:Reboot"), ("replace", "Action:Replace")])
def test_hyperpod_gets_its_exact_reason_and_cannot_return_a_node_untested(fleet, operator, action, reason):
    cluster = Cluster(fleet, operator, 1)
    slurm = cluster.slurm
    fleet.bed.nodes["n1"].log(f"NVRM: Xid (PCI:0000:52:00): {79 if action == 'reboot' else 64}, pid=1, a fault")
    config = operator.write("resource_config.json", json.dumps({"InstanceGroups": []}))
    env = cluster.env | {"SAGEMAKER_RESOURCE_CONFIG_PATH": str(config)}
    run = cluster.test()

    recovering = operator.spawn("nodeproof", "recover", run.folder, "--with=slurm", "--execute", env=env)
    wait_until(lambda: slurm.node("n1")[1] == reason)
    recovering.process.send_signal(signal.SIGSTOP)
    fleet.repair("n1")
    slurm.ask("scontrol", "update", "nodename=s-n1", "state=resume")
    assert not cluster.takes_jobs()
    recovering.process.send_signal(signal.SIGCONT)

    assert recovering.wait().status == 0
    wait_until(cluster.takes_jobs)


@pytest.mark.long
def test_parallelcluster_drains_only_to_replace(fleet, operator):
    cluster = Cluster(fleet, operator, 2)
    fleet.fault("n1")
    fleet.bed.nodes["n2"].log("NVRM: Xid (PCI:0000:52:00): 64, pid=1, row remapping failed")
    arguments = [cluster.test().folder, "--platform=parallelcluster", "--execute"]

    assert cluster.recover(*arguments, "--policy=none").status == 0
    assert not cluster.takes_jobs()
    assert "DRAIN" not in "".join(cluster.all_settings())

    recovering = operator.spawn("nodeproof", "recover", "--with=slurm", *arguments, env=cluster.env)
    wait_until(lambda: "DRAIN" in cluster.slurm.ask("scontrol", "show", "node", "s-n2"))
    fleet.repair("n2", "replace")
    assert recovering.wait().status == 0
    assert fleet.repairs("n1") == ["reboot"]
    assert cluster.slurm.ask("scontrol", "show", "reservation") == "No reservations in the system"


@pytest.mark.long
def test_a_partition_lists_down_nodes_and_spares_running_jobs(fleet, operator):
    cluster = Cluster(fleet, operator, 3, "PartitionName=few Nodes=s-n[2-3]")
    fleet.bed.nodes["n3"].stop()
    cluster.slurm.ask("scontrol", "update", "nodename=s-n3", "state=down", "reason=no power")
    cluster.slurm.ask("sbatch", "-w", "s-n2", "-o", "/dev/null", "--wrap", "sleep 1000")
    wait_until(lambda: cluster.slurm.node("n2")[0] == "allocated")
    check = operator.write(
        "test_load.py", "import nodeproof\nload = nodeproof.probe('true')\ndef test_load(load): pass"
    )

    run = operator.run("--nodes=slurm:few", *fleet.options, check, env=cluster.env)

    assert run.verdicts == {"s-n2": "inconclusive", "s-n3": "inconclusive"}
    assert "the node is busy" in run.why("s-n2")
    assert "Slurm has it as DOWN: no power" in run.why("s-n3")
    assert "did you mean 'few'" in operator.run("--nodes=slurm:fwe", env=cluster.env).output
    inside = cluster.env | {"SLURM_JOB_ID": cluster.slurm.ask("squeue", "-h", "-o", "%A")}
    assert operator.run("--nodes=n2", *fleet.options, check, env=inside).verdicts == {"n2": "healthy"}
