"""`--nodes hyperpod:CLUSTER[/GROUP]` through the API and SSM, or `hyperpod:[FILE.json]` from inside the cluster."""

import os
import re
import shlex
import shutil
from pathlib import Path

from nodeproof.clients import hyperpod
from nodeproof.clients.aws import region_of
from nodeproof.clients.hyperpod import Cluster, Instance
from nodeproof.inventory.names import check_host
from nodeproof.inventory.notices import notice
from nodeproof.model.errors import BadInput, nearest
from nodeproof.model.target import Target
from nodeproof.model.text import user_path


def nodes(selector: str, folder: Path) -> list[Target]:
    if file := re.fullmatch(r"(|.*\.json)(?:/([\w-]+))?", selector):
        cluster = hyperpod.read(folder / user_path(file[1]) if file[1] else hyperpod.resource_config())
        if not file[1] and not _on_controller(cluster):
            notice("a worker's resource_config.json can be out of date: run on the controller, or name the cluster")
        return [_inside(one) for one in _chosen(cluster, file[2] or "")]
    name, part = split(selector)
    cluster = hyperpod.describe(hyperpod.connect(name), name)
    if not shutil.which("aws"):
        raise BadInput("hyperpod: reaches nodes through SSM: install the AWS CLI and its Session Manager plugin")
    return [_through_ssm(cluster, one) for one in _chosen(cluster, part)]


def split(selector: str) -> tuple[str, str]:
    """The cluster, and the group or instance in it. An ARN has a slash of its own."""
    parts = selector.split("/")
    own = 2 if selector.startswith("arn:") else 1
    return "/".join(parts[:own]), "/".join(parts[own:])


def _chosen(cluster: Cluster, part: str) -> list[Instance]:
    if not part:
        return [one for one in cluster.instances if not one.serves]
    if named := [one for one in cluster.instances if part in (one.group, one.id)]:
        return named
    groups = {one.group for one in cluster.instances}
    raise BadInput(f"the cluster has no instance, and no group with any, called {part!r}{nearest(part, groups)}")


def _on_controller(cluster: Cluster) -> bool:
    """HyperPod names each machine for its address, such as ip-10-1-2-3."""
    address = os.uname().nodename.partition(".")[0].removeprefix("ip-").replace("-", ".")
    return any(one.serves and one.address == address for one in cluster.instances)


def _inside(instance: Instance) -> Target:
    name = check_host(instance.id)
    address = check_host(instance.address) if instance.address else ""
    return Target(name, name, address=address, ssh_options=(f"HostKeyAlias={name}",))


def _through_ssm(cluster: Cluster, instance: Instance) -> Target:
    name = check_host(instance.id)
    command = [
        *("aws", "ssm", "start-session", "--region", check_host(region_of(cluster.arn))),
        *("--target", f"sagemaker-cluster:{check_host(cluster.id)}_{check_host(instance.group)}-{name}"),
        *("--document-name", "AWS-StartSSHSession", "--parameters", "portNumber=%p"),
    ]
    user = "ec2-user" if cluster.on_eks else "ubuntu"  # Nodes under EKS run Amazon Linux.
    said = f": {instance.message}" if instance.message else ""
    return Target(
        name,
        name,
        ssh_options=(f"ProxyCommand={shlex.join(command)}", f"HostKeyAlias={name}", f"User={user}"),
        standing="" if instance.status == "Running" else f"HyperPod has it as {instance.status}{said}",
    )
