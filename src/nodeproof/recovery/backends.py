"""The back end that the options ask for. Each is imported only when it is used."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodeproof.model.errors import BadInput
from nodeproof.recovery.backend import Action, Backend

NAMES = ("slurm", "kubernetes", "hyperpod", "ec2")


@dataclass(frozen=True)
class Choice:
    backend: str
    platform: str | None = None
    cluster: str | None = None
    taint_key: str | None = None
    reboot_command: str | None = None
    replace_command: str | None = None

    def check(self) -> None:
        platforms = {"slurm": ("plain", "hyperpod", "parallelcluster"), "kubernetes": ("ec2", "hyperpod")}
        fits = {
            f"--platform {self.platform}": not self.platform or self.platform in platforms.get(self.backend, ()),
            "--cluster": not self.cluster or self.backend == "hyperpod",
            "--taint-key": not self.taint_key or self.backend == "kubernetes",
            "a command of the site's": not (self.reboot_command or self.replace_command) or self.backend in platforms,
        }
        for option in (option for option, fit in fits.items() if not fit):
            raise BadInput(f"{option} does not go with --with {self.backend}")


def connect(choice: Choice, nodes_spec: str = "", instance_ids: Sequence[str] = ()) -> Backend:
    """`nodes_spec` and `instance_ids` are those of the run."""
    choice.check()
    given: dict[Action, str | None] = {"reboot": choice.reboot_command, "replace": choice.replace_command}
    commands = {action: command for action, command in given.items() if command}
    if choice.backend == "slurm":
        from nodeproof.recovery.slurm import SlurmBackend

        return SlurmBackend(choice.platform, commands)  # type: ignore[arg-type]
    if choice.backend == "kubernetes":
        from nodeproof.recovery.kubernetes.backend import KubernetesBackend
        from nodeproof.recovery.kubernetes.claims import KEY

        return KubernetesBackend(choice.taint_key or KEY, commands, on_ec2=choice.platform == "ec2")
    if choice.backend == "ec2":
        from nodeproof.recovery.ec2 import Ec2Backend

        return Ec2Backend(instance_ids)
    from nodeproof.inventory.hyperpod import split
    from nodeproof.recovery.hyperpod import HyperPodBackend

    listed = nodes_spec.startswith("hyperpod:") and ".json" not in nodes_spec
    if cluster := choice.cluster or (split(nodes_spec.removeprefix("hyperpod:"))[0] if listed else ""):
        return HyperPodBackend(cluster)
    raise BadInput("say which HyperPod cluster the nodes are in, with --cluster")
