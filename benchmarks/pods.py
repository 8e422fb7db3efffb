"""A passive run through pods, beside the same over SSH. The API server, etcd and the kubelet share this machine."""

import tempfile
from pathlib import Path

from measuring import BIN, hold, measure, medians

from bed.crowd import crowd  # isort: skip (measuring puts it on the path)
from bed.kube import Kube  # isort: skip
from bed.kubelet import Kubelet  # isort: skip

ROLES = Path(__file__).resolve().parents[1] / "deploy/kubernetes/pods.yaml"


def main(count: int = 128, runs: int = 3) -> None:
    with tempfile.TemporaryDirectory() as name, crowd(count) as bed:
        folder, kube = Path(name), Kube(Path(name))
        try:
            kube.start()
            kube.apply(ROLES)
            kubelet = Kubelet(kube, bed)
            for node in bed.nodes:
                kubelet.register(node)
            env = {"KUBECONFIG": str(kube.kubeconfig_for("nodeproof", "nodeproof"))}
            run = [BIN / "nodeproof", "run", "--level=passive", "--history=none"]
            pods, ssh = medians(
                runs,
                lambda: measure([*run, "--nodes=k8s:", "--via=pod"], folder, env=env),
                lambda: measure([*run, *bed.options], folder),
            )
            kubelet.close()
        finally:
            kube.stop()
    hold(f"a passive run on {count} nodes through pods", pods, "s")
    hold("over SSH", ssh, "s")
    hold("pods / SSH", pods / ssh, "times", 2)
    hold("execs for each node", sum(kubelet.execs.values()) / count / (runs + 1), "execs", 3)
