"""A SageMaker HyperPod cluster's nodes: from the API, or from the `resource_config.json` on each node."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from nodeproof.clients.aws import Aws, region_of
from nodeproof.model.errors import BadInput
from nodeproof.model.text import one_line, read_settings

_SERVICE_GROUP = re.compile(r"(?<![a-z])(controller|head|login|master)", re.IGNORECASE)


@dataclass(frozen=True)
class Instance:
    id: str
    group: str
    address: str = ""
    status: str = "Running"
    message: str = ""
    serves: bool = False
    """It is a controller or a login node."""


@dataclass(frozen=True)
class Cluster:
    arn: str
    instances: list[Instance]

    @property
    def id(self) -> str:
        return self.arn.rpartition("/")[2]


def resource_config() -> Path:
    return Path(os.environ.get("SAGEMAKER_RESOURCE_CONFIG_PATH") or "/opt/ml/config/resource_config.json")


def connect(cluster: str) -> Aws:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}|arn:aws[\w-]*:sagemaker:[\w-]+:\d+:cluster/[\w-]+", cluster):
        raise BadInput(f"{cluster[:80]!r} is not the name or the ARN of a HyperPod cluster")
    return Aws("sagemaker", region_of(cluster))


def describe(sagemaker: Aws, cluster: str) -> Cluster:
    about = sagemaker.call("describe_cluster", ClusterName=cluster)
    roles = {
        group.get("InstanceGroupName"): group.get("SlurmConfig", {}).get("NodeType")
        for group in about.get("InstanceGroups") or []
    }
    instances = []
    for node in sagemaker.listing("list_cluster_nodes", "ClusterNodeSummaries", ClusterName=cluster, MaxResults=100):
        group, status = node["InstanceGroupName"], node.get("InstanceStatus", {})
        role = roles.get(group)
        instances.append(
            Instance(
                id=node.get("InstanceId") or node.get("NodeLogicalId", ""),
                group=group,
                address=node.get("PrivateDnsHostname", ""),
                status=status.get("Status", "Running"),
                message=one_line(status.get("Message", "")),
                serves=role != "Compute" if role else bool(_SERVICE_GROUP.search(group)),
            )
        )
    return Cluster(about["ClusterArn"], instances)


class _Instance(Struct, rename="pascal"):
    instance_id: str
    customer_ip_address: str = ""


class _Group(Struct, rename="pascal"):
    name: str
    instances: list[_Instance] | None = None


class _Identity(Struct, rename="pascal"):
    cluster_arn: str = ""


class _File(Struct, rename="pascal"):
    instance_groups: list[_Group]
    cluster_config: _Identity = msgspec.field(default_factory=_Identity)


def read(path: Path) -> Cluster:
    try:
        file = msgspec.json.decode(read_settings(path, "HyperPod's resource configuration"), type=_File)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not HyperPod's resource_config.json: {error}") from None
    instances = [
        Instance(one.instance_id, group.name, one.customer_ip_address, serves=bool(_SERVICE_GROUP.search(group.name)))
        for group in file.instance_groups
        for one in group.instances or ()
    ]
    return Cluster(file.cluster_config.cluster_arn, instances)


def service_addresses() -> set[str]:
    """Those of the controller and login nodes, if this machine is in a cluster and may read its configuration."""
    path = resource_config()
    return {one.address for one in read(path).instances if one.serves} if os.access(path, os.R_OK) else set()
