"""Recovery through HyperPod's API. Its instances take no tags, so the marks are in SSM's Parameter Store."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nodeproof.clients import hyperpod
from nodeproof.clients.aws import Aws, AwsError, batches, region_of
from nodeproof.model.errors import ServiceError
from nodeproof.model.text import one_line
from nodeproof.recovery import breaker
from nodeproof.recovery.backend import SCHEMA, Action, Backend, Mark, Member, Stored, Survey

_MEANS = {
    "reboot": "sagemaker:BatchRebootClusterNodes",
    "replace": "sagemaker:BatchReplaceClusterNodes, which erases its volumes",
}
_BATCH = 25
_UNCERTAIN = ("InternalServerError",)


class HyperPodBackend(Backend):
    name = "hyperpod"
    schedules = False

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._sagemaker, self._ssm = hyperpod.connect(cluster), Aws("ssm", region_of(cluster))
        self._path = ""
        self._stored: dict[str, Stored] = {}

    def survey(self) -> Survey:
        cluster = hyperpod.describe(self._sagemaker, self._cluster)
        self._path = f"/nodeproof/{cluster.id}"
        self._stored = {
            one["Name"].rpartition("/")[2]: Stored.decode(one["Value"], f"the SSM parameter {one['Name']}")
            for one in self._ssm.listing("get_parameters_by_path", "Parameters", Path=self._path)
        }
        members = {
            one.id: Member(
                name=one.id,
                instance_id=one.id,
                protected="a controller or login node" if one.serves else "",
                mark=self._stored.get(one.id, Stored(SCHEMA)).mark,
                repairing=one.status not in ("Running", "Failure"),
            )
            for one in cluster.instances
            if one.status != "NotFound"
        }
        return Survey(members, {name: stored.counted for name, stored in self._stored.items()})

    def count(self, member: Member, when: int) -> None:
        self._store(member.name, counted=when)

    def mark(self, member: Member, mark: Mark, evict_at: float | None = None) -> None:
        # Parameter Store reads a pair of braces as a reference to another parameter.
        self._store(member.name, mark=replace(mark, reason=mark.reason.replace("{", "("), part=""))

    def repair(self, members: Sequence[Member], action: Action) -> Mapping[str, str]:
        refusals: dict[str, str] = {}
        doubt: ServiceError | None = None
        for batch in batches([member.name for member in members], _BATCH):
            try:
                call = f"batch_{action}_cluster_nodes"
                reply = self._sagemaker.call(call, repeatable=False, ClusterName=self._cluster, NodeIds=list(batch))
            except AwsError as error:
                refusals |= dict.fromkeys(batch, str(error)) if error.refused else {}
                doubt = doubt if error.refused else error
                continue
            for failure in reply.get("Failed") or []:
                if failure.get("ErrorCode") not in _UNCERTAIN:
                    refusals[failure["NodeId"]] = one_line(f"{failure.get('ErrorCode')}: {failure.get('Message', '')}")
        if doubt and not refusals:
            raise doubt
        return refusals

    def restore(self, member: Member) -> None:
        self._store(member.name, mark=None)

    def means(self, member: Member, action: Action) -> str:
        return _MEANS[action]

    def _store(self, name: str, **changes: object) -> None:
        known, stored = name in self._stored, replace(self._stored.get(name, Stored(SCHEMA)), **changes)
        if stored.mark or time.time() - stored.counted < breaker.WINDOW:
            self._ssm.call(
                "put_parameter", Name=f"{self._path}/{name}", Value=stored.encode(), Type="String", Overwrite=True
            )
            self._stored[name] = stored
        elif known:
            self._ssm.call("delete_parameters", Names=[f"{self._path}/{name}"])
            del self._stored[name]
